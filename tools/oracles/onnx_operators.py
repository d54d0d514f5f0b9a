"""Write testdata/onnx/operators.zip: single operators in their attributes and opsets, with onnxruntime's results.

Each case is written twice: with all its operands as inputs, and with all but the first as constants.
"""

import itertools
from typing import Any

import ml_dtypes
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx_common import OUT, Array, Feed, assemble, evaluate, save

RNG = np.random.default_rng(8)
CASES: dict[str, tuple[onnx.ModelProto, list[tuple[Feed, Feed]]]] = {}
E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2


def real(*shape: int) -> Array:
    return np.asarray(RNG.integers(-300, 300, shape) / 100, np.float32)


def positive(*shape: int) -> Array:
    return np.asarray(RNG.integers(5, 200, shape) / 100, np.float32)


def step(*shape: int) -> Array:
    return np.asarray(RNG.integers(110, 400, shape) / 9973, np.float32)


def whole(dtype: Any, *shape: int) -> Array:
    info = ml_dtypes.iinfo(dtype)
    return np.asarray(RNG.integers(max(info.min, -3000), min(info.max, 3000) + 1, shape)).astype(dtype)


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


def floats(*values: float) -> Array:
    return np.array(values, np.float32)


def case(op: str, *operands: Array | None, opset: int = 21, outputs: int = 1, reference: bool = False, **attributes: Any) -> None:
    arrays = {f"x{i}": np.asarray(x) for i, x in enumerate(operands) if x is not None}
    results = [f"y{i}" for i in range(outputs)]
    node = helper.make_node(op, [f"x{i}" if x is not None else "" for i, x in enumerate(operands)], results, **attributes)
    name = f"{op}_{sum(key.startswith(op + '_') and '.' not in key for key in CASES)}"
    expected = evaluate(assemble([node], arrays, {}, results, opset), arrays, reference)
    first = {"x0": arrays["x0"]}
    CASES[name] = assemble([node], first, {k: x for k, x in arrays.items() if k != "x0"}, results, opset), [(first, expected)]
    if len(arrays) > 1:
        CASES[name + ".inputs"] = assemble([node], arrays, {}, results, opset), [(arrays, expected)]


def elementwise() -> None:
    for op in ["Abs", "Neg", "Sign", "Floor", "Ceil", "Exp", "Erf", "Tanh", "Sigmoid", "Relu", "HardSwish", "Softplus", "Softsign", "Mish", "Sin", "Cos"]:
        case(op, real(7))
    for op in ["Reciprocal", "Sqrt", "Log", "Identity"]:
        case(op, positive(5))
    for op, alpha in [("LeakyRelu", 0.3), ("Elu", 2.0), ("Celu", 0.4), ("Selu", 2.0), ("HardSigmoid", 0.4), ("ThresholdedRelu", 0.5)]:
        case(op, real(8))
        case(op, real(8), alpha=alpha)
    case("Celu", real(8), alpha=-0.5, reference=True)
    case("Round", floats(0.5, 1.5, 2.5, -2.5, 0.7))
    case("Shrink", real(9), bias=0.5, lambd=1.0)
    case("Gelu", real(9))
    case("Gelu", real(9), approximate="tanh")
    case("Swish", real(9), alpha=1.5, opset=24, reference=True)
    case("PRelu", real(2, 3, 2), real(3, 1))
    case("Clip", real(9), min=-1.0, max=0.5, opset=10)
    case("Clip", real(9), None, real())
    case("Clip", whole(np.int8, 9), np.array(-20, np.int8), np.array(50, np.int8))
    for op in ["Add", "Sub", "Mul", "Div", "Min", "Max", "Pow", "Mean", "Sum"]:
        case(op, positive(2, 1, 3), positive(2, 1))
    for op in ["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"]:
        case(op, ints(1, 2, 3), ints(2))
    for op in ["And", "Or", "Xor"]:
        case(op, np.array([[True], [False]]), np.array([True, False]))
    case("Not", np.array([True, False]))
    case("Add", whole(np.uint8, 8), whole(np.uint8, 8))
    case("Mul", real(8).astype(np.float16), real(8).astype(np.float16))
    case("Div", ints(7, -7, 6, 1), ints(2, 2, -3, 5))
    case("Pow", ints(3, 2, 5), floats(0.5, 10, 3))
    for fmod in (0, 1):
        case("Mod", ints(7, -7, 7, -7, 0, 6), ints(3, 3, -3, -3, 2, 3), fmod=fmod)
    odd = floats(np.inf, -np.inf, np.nan, 1)
    case("IsNaN", odd)
    case("IsInf", odd)
    case("IsInf", odd, detect_negative=0)
    case("Where", np.array([[True], [False]]), real(3), np.array(-np.inf, np.float32))
    for to in (TensorProto.INT32, TensorProto.BOOL, TensorProto.FLOAT16, TensorProto.DOUBLE):
        case("Cast", floats(0, -1.7, 2.5, 1000.1), to=to)
    case("Cast", ints(300, -129, 5), to=TensorProto.INT8)
    for to, saturate in itertools.product((TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2), (0, 1)):
        case("Cast", floats(0.3, 464, 465, -61439, -61440), to=to, saturate=saturate, reference=True)
    case("CastLike", real(4), ints(1))
    case("Dropout", real(4), np.array(0.3, np.float32), outputs=2)


def shapes() -> None:
    x = real(2, 3, 4)
    case("Shape", x, start=-2)
    case("Size", x)
    case("Reshape", x, ints(0, -1, 2))
    case("Flatten", x, axis=-1)
    case("Flatten", x, axis=0, opset=10)
    case("Squeeze", real(1, 3, 1))
    case("Squeeze", real(1, 3, 1), axes=[2], opset=10)
    case("Squeeze", real(1, 3, 1), ints(-3))
    case("Unsqueeze", real(2, 3), axes=[3, 0], opset=11)
    case("Unsqueeze", real(2, 3), ints(-1, 1))
    case("Transpose", x)
    case("Transpose", x, perm=[1, 2, 0])
    case("Concat", *[real(2, 1 + i % 2) for i in range(8)], axis=-1)
    case("Split", x, axis=2, split=[1, 3], outputs=2, opset=11)
    case("Split", x, ints(2, 1), axis=-2, outputs=2)
    case("Split", real(7), num_outputs=3, outputs=3)
    case("Slice", x, ints(1, -1), ints(2**63 - 1, -(2**63)), ints(1, -1), ints(1, -2))
    case("Slice", x, ints(-9, 1), ints(1, 100), opset=10)
    case("Expand", real(3, 1), ints(2, 1, 2))
    case("Tile", real(2, 2), ints(2, 3))
    case("Pad", real(2, 3), pads=[1, 0, 0, 2], value=1.5, opset=10)
    case("Pad", x, ints(-1, 2), real(), ints(-1))
    for mode in ("edge", "reflect", "wrap"):
        case("Pad", real(3, 3), ints(2, 0, 1, 2), mode=mode)
    case("Trilu", x, np.array(1))
    case("Trilu", x, upper=0)
    case("Gather", x, ints(-1, 0, 2, 1).reshape(2, 2), axis=1)
    case("Gather", x, np.array(3), axis=-1)
    case("GatherElements", real(3, 3), ints(2, -1, 0, 1).reshape(2, 2), axis=1)
    case("GatherND", x, ints(2, 1, -1, 3).reshape(2, 2), batch_dims=1)
    case("Range", np.array(9), np.array(2), np.array(-3))
    case("ConstantOfShape", ints(2, 3), value=numpy_helper.from_array(ints(7)))
    case("SpaceToDepth", real(1, 2, 2, 4), blocksize=2)
    for mode in ("DCR", "CRD"):
        case("DepthToSpace", real(1, 8, 1, 2), blocksize=2, mode=mode)


def resizes() -> None:
    x, scales = real(1, 1, 4, 3), floats(1, 1, 0.6, 2.5)
    for mode in ("nearest", "linear"):
        case("Resize", x, scales, mode=mode, opset=10)
    for rounding in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"):
        case("Resize", x, None, None, ints(1, 1, 2, 6), nearest_mode=rounding, coordinate_transformation_mode="asymmetric")
    for mapping in ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"):
        case("Resize", x, None, scales, mode="linear", coordinate_transformation_mode=mapping)
    case("Resize", x, None, scales, mode="cubic", cubic_coeff_a=-0.5, exclude_outside=1)
    case("Resize", x, None, scales, mode="linear", antialias=1, reference=True)
    case("Resize", x, None, None, ints(5, 8), axes=[3, 2], keep_aspect_ratio_policy="not_larger", reference=True)
    crop: dict[str, Any] = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    case("Resize", x, floats(0, 0, 0.2, 0.4, 1, 1, 0.9, 1.5), None, ints(1, 1, 3, 4), mode="linear", **crop)


def reductions() -> None:
    x = real(2, 3, 4)
    for op in ["Sum", "Max", "Min", "Mean", "L1", "L2", "SumSquare", "Prod"]:
        case("Reduce" + op, x, axes=[0, 2], keepdims=0, opset=11)
        case("Reduce" + op, x, ints(-2))
    case("ReduceSum", x, noop_with_empty_axes=1)
    case("ReduceProd", ints(2, 3, 5), keepdims=0)
    for op, last in itertools.product(("ArgMax", "ArgMin"), (0, 1)):
        case(op, floats(1, 3, 3, 1, 0, 0, 2, 2).reshape(2, 4), axis=1, keepdims=last, select_last_index=last)
    for exclusive, reverse in itertools.product((0, 1), (0, 1)):
        case("CumSum", real(2, 5), np.array(-1), exclusive=exclusive, reverse=reverse)
    for op, opset in itertools.product(("Softmax", "LogSoftmax", "Hardmax"), (11, 13)):
        case(op, x, axis=1, opset=opset)
    case("Softmax", floats(1000, 1001, -np.inf))


def norms() -> None:
    x = real(2, 4, 3)
    case("LayerNormalization", x, real(3), real(3), epsilon=0.1)
    case("LayerNormalization", x, real(4, 3), axis=1, outputs=3)
    case("RMSNormalization", x, real(3), opset=23, reference=True)
    case("RMSNormalization", x, real(4, 3), axis=-2, opset=23, reference=True)
    case("BatchNormalization", x, real(4), real(4), real(4), positive(4), epsilon=0.1, opset=10)
    case("BatchNormalization", x, real(4), real(4), real(4), positive(4), training_mode=1, momentum=0.7, outputs=3, reference=True)
    case("InstanceNormalization", x, real(4), real(4))
    case("GroupNormalization", x, real(4), real(4), num_groups=2)
    case("LpNormalization", x, axis=1, p=1)
    case("LpNormalization", x)
    case("LRN", real(1, 5, 2, 2), size=3, alpha=0.5, beta=0.6, bias=2.0)


def windows() -> None:
    x = real(1, 4, 5, 4)
    settings: list[dict[str, Any]] = [
        {"pads": [1, 0, 2, 1], "strides": [2, 1]},
        {"dilations": [1, 2]},
        {"auto_pad": "SAME_UPPER", "strides": [3, 1]},
        {"auto_pad": "SAME_LOWER"},
        {"auto_pad": "VALID", "strides": [2, 2]},
    ]
    for setting in settings:
        case("Conv", x, real(2, 4, 3, 2), real(2), **setting)
        case("ConvTranspose", real(1, 2, 2, 3), real(2, 2, 3, 2), real(2), **setting)
        for op in ("MaxPool", "AveragePool", "LpPool"):
            case(op, x[:, :2], kernel_shape=[3, 2], **setting)
    case("Conv", x, real(4, 1, 3, 3), group=4, opset=10)
    case("Conv", real(2, 4, 6), real(6, 2, 3), real(6), group=2, pads=[1, 2], strides=[2])
    case("ConvTranspose", real(1, 4, 2, 2), real(4, 1, 2, 2), group=2, strides=[2, 2], output_padding=[1, 0])
    case("ConvTranspose", real(1, 2, 3), real(2, 1, 3), strides=[2], output_shape=[6])
    ceil: dict[str, Any] = {"kernel_shape": [2, 3], "strides": [2, 2], "pads": [1, 0, 1, 0], "ceil_mode": 1}
    case("MaxPool", x, **ceil)
    for counts in (0, 1):
        case("AveragePool", x, count_include_pad=counts, **ceil)
        case("MaxPool", real(2, 2, 3, 4), kernel_shape=[2, 2], pads=[1, 0, 0, 1], storage_order=counts, outputs=2)
    case("MaxPool", whole(np.uint8, 1, 2, 6), kernel_shape=[3], pads=[1, 1])
    for op in ("MaxPool", "AveragePool"):
        case(op, real(1, 2, 3, 3, 3), kernel_shape=[2, 2, 3], pads=[0, 1, 1, 1, 0, 1], strides=[2, 1, 2])
    for op in ("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"):
        case(op, x)


def products() -> None:
    case("Gemm", real(2, 3), real(4, 3), real(4), transB=1)
    case("Gemm", real(3, 2), real(3, 4), real(2, 1), transA=1, alpha=0.5, beta=2.0)
    case("Gemm", real(2, 3), real(3, 4), alpha=3.0)
    for a, b in [((2, 2, 3), (3, 4)), ((3,), (2, 3, 2)), ((2, 3), (3,)), ((3,), (3,)), ((2, 1, 2, 3), (3, 3, 2))]:
        case("MatMul", real(*a), real(*b))
    q, k, v = real(2, 4, 3, 2), real(2, 2, 5, 2), real(2, 2, 5, 3)
    case("Attention", q, k, v, real(3, 5), scale=0.3, opset=23)
    case("Attention", q, k, v, is_causal=1, softcap=1.5, opset=23)
    case("Attention", q, k, v, np.arange(5) < ints(2, 0, 5)[:, None], opset=24)
    case("Attention", q, k, v, real(2, 1, 3, 4), opset=24, reference=True)
    case("Attention", real(1, 3, 4), real(1, 2, 4), real(1, 2, 6), q_num_heads=2, kv_num_heads=2, opset=23)


def quantizers() -> None:
    x = real(3, 5, 2)
    grains: list[tuple[tuple[int, ...], dict[str, Any]]] = [((), {}), ((5,), {}), ((3,), {"axis": -3}), ((3, 3, 2), {"block_size": 2})]
    for dtype in (np.uint8, np.int8, np.uint16, np.int16, ml_dtypes.uint4, ml_dtypes.int4):
        for shape, grain in grains if dtype in (np.uint8, ml_dtypes.int4) else grains[:1]:
            nibbles = ml_dtypes.iinfo(dtype).bits == 4
            case("QuantizeLinear", x, step(*shape) * (20 if nibbles else 1), whole(dtype, *shape), reference=nibbles, **grain)
            case("DequantizeLinear", whole(dtype, *x.shape), step(*shape), whole(dtype, *shape), reference=nibbles, **grain)
    case("QuantizeLinear", floats(1, 3, 5, -1, 1000), np.array(2, np.float32), opset=10)
    case("QuantizeLinear", x, step(), output_dtype=TensorProto.INT8)
    case("DequantizeLinear", whole(np.int32, 4), step(4), axis=0)
    case("DequantizeLinear", whole(np.int8, 4), step().astype(np.float16))
    for float8 in (E4M3, E5M2):
        case("QuantizeLinear", floats(0.1, -3, 17, 1e6), step(), np.zeros((), float8), reference=True)
        case("DequantizeLinear", real(2, 3).astype(float8), step(3), reference=True)
    for values in (x, positive(5), -positive(5), np.zeros(3, np.float32)):
        case("DynamicQuantizeLinear", values, outputs=3)


def integer_products() -> None:
    u8, i8 = np.uint8, np.int8
    wide = np.array(0.5, np.float32)
    window: dict[str, Any] = {"pads": [1, 0, 1, 1], "strides": [1, 2], "group": 2}
    for a, b, shape in [(u8, u8, ()), (u8, i8, (4,)), (i8, i8, (4,))]:
        # On x86, onnxruntime's sums of uint8 × int8 may saturate, so the reference judges those.
        exact = a == b == u8
        x, w, zeros = whole(a, 1, 4, 3, 4), whole(b, 4, 2, 2, 2), whole(b, *shape)
        case("QLinearConv", x, step(), whole(a), w, step(*shape), zeros, wide, whole(a), whole(np.int32, 4), reference=not exact, **window)
        case("ConvInteger", x, w, whole(a), zeros, reference=not exact, **window)
        x, w = whole(a, 2, 3, 5), whole(b, 5, 4)
        case("QLinearMatMul", x, step(), whole(a), w, step(*shape), zeros, wide, whole(a), reference=not exact)
        case("MatMulInteger", x, w, whole(a), zeros, reference=not exact)
    case("ConvInteger", whole(u8, 1, 1, 3, 3), whole(u8, 1, 1, 2, 2), opset=10)
    case("MatMulInteger", whole(u8, 2, 2, 3), whole(u8, 2, 3, 2), None, whole(u8), opset=10)
    # A sum that an f32 cannot hold.
    case("MatMulInteger", np.full((1, 301), 255, u8), np.full((301, 1), 255, u8))


def main() -> None:
    for group in (elementwise, shapes, resizes, reductions, norms, windows, products, quantizers, integer_products):
        group()
    save(OUT / "operators.zip", CASES)


if __name__ == "__main__":
    main()
