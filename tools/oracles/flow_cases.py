"""Write what torchao's QAT and PT2E flows give, for the tests of quant/flow."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from numerics_common import FLOATS, awkward, digest, save_digests, save_tensors, seeded
from torch import nn
from torchao.quantization import pt2e
from torchao.quantization.granularity import PerAxis, PerGroup
from torchao.quantization.pt2e.quantize_pt2e import (
    convert_pt2e,
    prepare_pt2e,
    prepare_qat_pt2e,
)
from torchao.quantization.pt2e.quantizer import QuantizationConfig, QuantizationSpec
from torchao.quantization.qat import (
    FakeQuantizedEmbedding,
    FakeQuantizedLinear,
    IntxFakeQuantizeConfig,
)
from torchao.testing.pt2e._xnnpack_quantizer import XNNPACKQuantizer

Named = Iterator[tuple[str, torch.Tensor]]
FLOOR = 2.0**-23
GRANULARITIES = {"group=32": PerGroup(32), "group=128": PerGroup(128), "row": PerAxis(0)}


class Histogram(pt2e.HistogramObserver):  # type: ignore[misc]
    """Counts in f64. With millions of values an f32 total depends on the order of summation, and moves the range by a bin or two."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        self.double()
        super().forward(x.double())
        return x


OBSERVERS = {"minmax": pt2e.MinMaxObserver, "moving-average": pt2e.MovingAverageMinMaxObserver, "histogram": Histogram}


def embeddings() -> dict[str, list[str]]:
    """Return the digest of each fake-quantized table."""
    digests = {}
    for model, bits, granularity, scale in itertools.product(FLOATS, range(1, 9), GRANULARITIES, FLOATS):
        table = awkward().to(FLOATS[model])
        config = IntxFakeQuantizeConfig(getattr(torch, f"int{bits}"), GRANULARITIES[granularity], scale_precision=FLOATS[scale])
        layer = FakeQuantizedEmbedding(*table.shape, weight_config=config, dtype=FLOATS[model])
        layer.weight.data = table
        rows = layer(torch.arange(len(table))).float()
        # A zero times the reciprocal of an f16 scale that underflowed is NaN in torchao's QAT, and 0 once it is converted.
        assert not rows[table != 0].isnan().any() and (scale == "f16" or not rows.isnan().any())
        digests[f"{model}/int{bits},{granularity},sym,scale={scale}"] = [digest(rows.masked_fill(rows.isnan(), 0))]
    return digests


def straight_through() -> Named:
    """Yield the result and gradients of two linear layers with int4 weights and int8 tokens."""
    layers = []
    for seed, (inputs, outputs) in enumerate([(64, 32), (32, 8)], 1):
        tokens = IntxFakeQuantizeConfig(torch.int8, "per_token", is_symmetric=False)
        layers.append(FakeQuantizedLinear(inputs, outputs, False, tokens, IntxFakeQuantizeConfig(torch.int4, group_size=32)))
        layers[-1].weight.data = seeded(seed, outputs, inputs) / 8
    y = nn.Sequential(*layers)(seeded(3, 6, 64))
    (y * seeded(4, 6, 8)).sum().backward()
    yield "through/y", y
    for i, layer in enumerate(layers, 1):
        yield f"through/w{i}", layer.weight.grad


def spec(observer: Any, training: bool, **options: Any) -> QuantizationSpec:
    make = pt2e.FakeQuantize.with_args(observer=observer, eps=FLOOR) if training else observer.with_args(eps=FLOOR)
    return QuantizationSpec(observer_or_fake_quant_ctr=make, **options)


def prepare(model: nn.Module, x: torch.Tensor, observer: str, training: bool, symmetric: bool) -> torch.fx.GraphModule:
    """Return the model with quint8 activations and per-channel qint8 weights. What follows a ReLU is always affine."""

    def activations(signed: bool) -> QuantizationSpec:
        scheme = torch.per_tensor_symmetric if signed else torch.per_tensor_affine
        # Spelling out the range 0 to 255 would move the symmetric zero point from 128 to 127.
        return spec(OBSERVERS[observer], training, dtype=torch.uint8, qscheme=scheme)

    by_channel = pt2e.MovingAveragePerChannelMinMaxObserver
    weights = spec(by_channel, training, dtype=torch.int8, quant_min=-128, quant_max=127, qscheme=torch.per_channel_symmetric, ch_axis=0)
    config = QuantizationConfig(activations(symmetric), activations(symmetric and isinstance(model, nn.Linear)), weights, None, training)
    exported = torch.export.export(model, (x,)).module()
    prepared: torch.fx.GraphModule = (prepare_qat_pt2e if training else prepare_pt2e)(exported, XNNPACKQuantizer().set_global(config))
    return prepared


def parameters(name: str, converted: torch.fx.GraphModule) -> Named:
    """Yield the scale and zero point of the input and of the output, and the weights' scales."""
    calls: dict[str, list[Any]] = defaultdict(list)
    for node in converted.graph.nodes:
        if "quantize_per" in str(node.target):
            calls[str(node.target).split(".")[1]].append(node.args)
    yield f"{name}/activations", torch.tensor([args[1:3] for args in calls["quantize_per_tensor"]])
    yield f"{name}/weights", getattr(converted, calls["dequantize_per_channel"][0][1].target)


def convolution() -> nn.Conv2d:
    conv = nn.Conv2d(3, 16, 3, padding=1)
    conv.weight.data, conv.bias = seeded(1, 16, 3, 3, 3) / 16, nn.Parameter(seeded(2, 16) / 8)
    return conv


def single_layers() -> Named:
    linear = nn.Linear(5, 10)
    linear.weight.data, linear.bias.data = seeded(1, 10, 5) / 4, seeded(2, 10) / 8
    models = {"conv": (nn.Sequential(convolution(), nn.ReLU()), (1, 3, 256, 256)), "linear": (linear, (64, 5))}
    modes = [*itertools.product(OBSERVERS, [False]), ("moving-average", True), ("minmax", True)]
    for (kind, (model, shape)), (observer, training), symmetric in itertools.product(models.items(), modes, [False, True]):
        batches = [seeded(10 + i, *shape) * size for i, size in enumerate([0.25, 0.125, 0.5])]
        prepared = prepare(model, batches[0], observer, training, symmetric)
        for batch in batches:
            prepared(batch)
        yield from parameters(f"{kind}/{observer}/training={training}/symmetric={symmetric}".lower(), convert_pt2e(prepared))


def batch_norm() -> Named:
    """Yield the course of five steps of SGD. Observers stop at the fourth, and the batch norm freezes at the fifth.

    Quantizing starts at the second, since at the first each channel's extreme weight lies on a tie.
    """
    norm = nn.BatchNorm2d(16)
    norm.weight.data, norm.bias.data = 1 + seeded(3, 16) / 2, seeded(4, 16) / 8
    norm.running_mean, norm.running_var = seeded(5, 16) / 8, 1 + seeded(6, 16) / 2
    prepared = prepare(nn.Sequential(convolution(), norm, nn.ReLU()), seeded(10, 2, 3, 6, 6), "moving-average", True, False)
    optimizer, losses = torch.optim.SGD(prepared.parameters(), lr=0.5), []
    for step in range(5):
        prepared.apply(pt2e.enable_fake_quant if step else pt2e.disable_fake_quant)
        if step == 3:
            prepared.apply(pt2e.disable_observer)
        if step == 4:
            pt2e.move_exported_model_to_eval(prepared)
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(prepared(seeded(10 + step, 2, 3, 6, 6)), seeded(20 + step, 2, 16, 6, 6) / 4)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    yield "norm/losses", torch.stack(losses)
    for key, value in prepared.state_dict().items():
        if key in ("0.weight", "1.weight", "1.running_mean", "1.running_var"):
            yield f"norm/{key}", value.clone()
    yield from parameters("norm", convert_pt2e(prepared))


def main() -> None:
    torch.set_num_threads(1)
    save_digests("fake", embeddings())
    save_tensors("flow", dict(itertools.chain(straight_through(), single_layers(), batch_norm())))


if __name__ == "__main__":
    main()
