"""Write testdata/onnx/networks.zip: a small conv net and a small BERT as PyTorch exports them and onnxruntime quantizes them,
and the ways in which a file can hold a tensor."""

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

RNG = np.random.default_rng(8)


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


def export(module: nn.Module, feed: Feed, outputs: list[str], symbols: dict[int, str], opset: int, path: Path) -> None:
    for name, value in module.state_dict().items():
        if value.is_floating_point():
            value.uniform_(*((0.5, 1.5) if name.endswith("running_var") else (-0.6, 0.6)))
    arguments = tuple(torch.from_numpy(x) for x in feed.values())
    # Without folding, the batch norms stay in the file.
    torch.onnx.export(
        module.eval(), arguments, path, input_names=list(feed), output_names=outputs, dynamic_axes=dict.fromkeys(feed, symbols),
        opset_version=opset, dynamo=False, do_constant_folding=isinstance(module, Encoder),
    )


def tokens(batch: int, length: int) -> Feed:
    return {"ids": RNG.integers(0, 20, (batch, length)), "mask": (np.arange(length) < length - 2 * np.arange(batch)[:, None]).astype(np.int64)}


def storage() -> tuple[onnx.ModelProto, list[tuple[Feed, Feed]]]:
    """Return a model whose outputs are its tensors, of each type, as raw bytes and in typed fields."""
    dtypes: list[Any] = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, np.bool_]
    dtypes += [np.int64, np.int32, np.int16, np.uint16, np.int8, np.uint8, ml_dtypes.int4, ml_dtypes.uint4, ml_dtypes.int2, ml_dtypes.uint2]
    tensors, expected = [], {}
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
        export(ConvNet(), images[0], ["logits"], {0: "batch", 2: "height", 3: "width"}, 13, folder / "conv.onnx")
        export(Encoder(), texts[0], ["states", "pooled"], {0: "batch", 1: "length"}, 14, folder / "bert.onnx")
        for net, feeds, layers in [("conv", images, None), ("bert", texts, ["MatMul", "Gemm"])]:
            source = folder / f"{net}.onnx"
            types = {"activation_type": quantization.QuantType.QUInt8, "weight_type": quantization.QuantType.QInt8}
            quantization.quantize_static(source, folder / f"{net}_qdq.onnx", Samples(feeds), per_channel=True, op_types_to_quantize=layers, **types)
            quantization.quantize_dynamic(source, folder / f"{net}_dynamic.onnx", weight_type=quantization.QuantType.QUInt8)
            for variant in (net, net + "_qdq", net + "_dynamic"):
                model = onnx.load(folder / f"{variant}.onnx")
                del model.graph.value_info[:]
                cases[variant] = model, [(feed, evaluate(model, feed)) for feed in feeds]
    save(OUT / "networks.zip", cases)


if __name__ == "__main__":
    main()
