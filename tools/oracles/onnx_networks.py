"""Write testdata/onnx/networks.zip: a small conv net and a small BERT as both of PyTorch's exporters write them and as onnxruntime
quantizes them, and the ways in which a file can hold a tensor."""

import tempfile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import torch
import transformers
from onnx import TensorProto, helper, numpy_helper
from onnx_common import OUT, Feed, assemble, evaluate, save
from onnxruntime import quantization
from torch import nn

# With some seeds an activation lies within rounding of a tie, and devices then differ by a code.
RNG = np.random.default_rng(9)


class ConvNet(nn.Module):  # type: ignore[misc]
    """Has a residual block with a depthwise conv, a gate and an upsampling."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, groups=8), nn.BatchNorm2d(8), nn.ReLU6(), nn.Conv2d(8, 8, 1), nn.Sigmoid())
        self.head = nn.Sequential(nn.Upsample(scale_factor=2), nn.Conv2d(8, 4, 2), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5))

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        x = self.stem(image)
        return self.head(x + self.block(x))


class Encoder(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        sizes = {"vocab_size": 20, "hidden_size": 16, "intermediate_size": 32, "max_position_embeddings": 12}
        self.bert = transformers.BertModel(transformers.BertConfig(num_hidden_layers=1, num_attention_heads=2, **sizes))

    def forward(self, ids: torch.Tensor, mask: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        result = self.bert(input_ids=ids, attention_mask=mask)
        return result.last_hidden_state, result.pooler_output


class Samples(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: list[Feed]) -> None:
        self.feeds = iter(feeds)

    def get_next(self) -> Feed | None:
        return next(self.feeds, None)


def export(module: nn.Module, feed: Feed, outputs: list[str], symbols: dict[int, str], stem: Path) -> None:
    """Write STEM.onnx by tracing, STEM_unfolded.onnx with its batch norms and constants as they are, and STEM_dynamo.onnx."""
    for name, value in module.state_dict().items():
        if value.is_floating_point():
            value.uniform_(*((0.5, 1.5) if name.endswith("running_var") else (-0.6, 0.6)))
    arguments = tuple(torch.from_numpy(x) for x in feed.values())
    names: dict[str, Any] = {"input_names": list(feed), "output_names": outputs}
    for suffix, folds in [("", True), ("_unfolded", False)]:
        traced = {"dynamic_axes": dict.fromkeys(feed, symbols), "opset_version": 14, "dynamo": False, "do_constant_folding": folds}
        torch.onnx.export(module.eval(), arguments, f"{stem}{suffix}.onnx", **names, **traced)
    torch.onnx.export(module, arguments, f"{stem}_dynamo.onnx", dynamic_shapes=[symbols] * len(feed), opset_version=23, verbose=False, **names)


def quantize(stem: Path, feeds: list[Feed], layers: list[str] | None) -> None:
    """Write onnxruntime's three forms. Unsigned weights keep its sums from saturating on x86."""
    source, unsigned = f"{stem}.onnx", quantization.QuantType.QUInt8
    static = {"per_channel": True, "activation_type": unsigned}
    quantization.quantize_static(source, f"{stem}_qdq.onnx", Samples(feeds), op_types_to_quantize=layers, **static)
    # It writes any other operator in a domain of its own.
    operators = {"quant_format": quantization.QuantFormat.QOperator, "op_types_to_quantize": ["Conv", "MatMul"]}
    quantization.quantize_static(source, f"{stem}_qoperator.onnx", Samples(feeds), weight_type=unsigned, **operators, **static)
    quantization.quantize_dynamic(source, f"{stem}_dynamic.onnx", weight_type=unsigned)


def tokens(batch: int, length: int) -> Feed:
    return {"ids": RNG.integers(0, 20, (batch, length)), "mask": (np.arange(length) < length - 2 * np.arange(batch)[:, None]).astype(np.int64)}


def storage() -> tuple[onnx.ModelProto, list[tuple[Feed, Feed]]]:
    """Return a model whose outputs are its tensors, of each type, as raw bytes and in typed fields."""
    dtypes: list[Any] = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, np.bool_]
    dtypes += [np.int64, np.int32, np.int16, np.uint16, np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]
    tensors = []
    expected: Feed = {}
    for dtype in dtypes:
        x = np.array([[-2, 0, 1], [3, -7, 100], [5, -1, 6]]).astype(dtype)
        name, elem = x.dtype.name, helper.np_dtype_to_tensor_dtype(x.dtype)
        tensors += [numpy_helper.from_array(x, name + ".raw"), helper.make_tensor(name + ".typed", elem, x.shape, x)]
        expected |= {name + ".raw": x, name + ".typed": x}
    feed = {"unused": np.zeros(1, np.float32)}
    model = assemble([], feed, {}, list(expected), 25)
    model.graph.initializer.extend(tensors)
    model.graph.input.append(helper.make_tensor_value_info("float32.raw", TensorProto.FLOAT, [3, 3]))
    return model, [(feed, expected)]


def main() -> None:
    torch.manual_seed(8)
    torch.set_num_threads(1)
    images = [{"image": (RNG.integers(-20, 20, shape) / 10).astype(np.float32)} for shape in [(2, 3, 12, 12), (1, 3, 9, 17)]]
    texts = [tokens(2, 5), tokens(3, 7), tokens(1, 1)]
    cases = {"storage": storage()}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        export(ConvNet(), images[0], ["logits"], {0: "batch", 2: "height", 3: "width"}, folder / "conv")
        export(Encoder(), texts[0], ["states", "pooled"], {0: "batch", 1: "length"}, folder / "bert")
        for net, feeds, layers in [("conv", images, None), ("bert", texts, ["MatMul", "Gemm"])]:
            quantize(folder / net, feeds, layers)
            for suffix in ("", "_unfolded", "_dynamo", "_qdq", "_qoperator", "_dynamic"):
                model = onnx.load(folder / f"{net}{suffix}.onnx")
                del model.graph.value_info[:]
                for node in model.graph.node:
                    del node.metadata_props[:]  # stack traces
                model.graph.ClearField("metadata_props")
                cases[net + suffix] = model, [(feed, evaluate(model, feed)) for feed in feeds]
    save(OUT / "networks.zip", cases)


if __name__ == "__main__":
    main()
