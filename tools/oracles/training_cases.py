"""Write testdata/training: PyTorch's gradients and optimizer steps, and torchao's float8 casts. train/models_test.go has the same models."""

import zlib
from collections.abc import Callable, Iterable
from typing import Any
from unittest import mock

import torch
from torch import nn
from torch.nn import functional as F
from torchao.float8 import Float8LinearConfig, convert_to_float8_training

# isort: split
from numerics_common import OUT, digest, save_digests, save_tensors, seeded

FOLDER = "../training"
RATES = (0.02, 0.01, 0.03)


def named(name: str, *shape: int) -> torch.Tensor:
    return seeded(zlib.crc32(name.encode()) & 0xFFFF, *shape)


def labels(classes: int, step: int, *shape: int) -> torch.Tensor:
    index = torch.arange(torch.Size(shape).numel())
    return ((index * index + 3 * index + step) // 2 % classes).reshape(shape)


class Model:
    """Makes each tensor when a model first asks for it."""

    def __init__(self) -> None:
        self.tensors: dict[str, torch.Tensor] = {}

    def weight(self, name: str, *shape: int) -> torch.Tensor:
        return self.tensors.setdefault(name, (named(name, *shape) / 4).requires_grad_())

    def linear(self, name: str, x: torch.Tensor, outputs: int, bias: bool = True) -> torch.Tensor:
        return F.linear(x, self.weight(f"{name}.weight", outputs, x.shape[-1]), self.weight(f"{name}.bias", outputs) if bias else None)

    def affine(self, name: str, width: int) -> tuple[torch.Tensor, torch.Tensor]:
        return self.weight(f"{name}.weight", width), self.weight(f"{name}.bias", width)

    def weights(self) -> dict[str, torch.Tensor]:
        return {name: t for name, t in self.tensors.items() if t.requires_grad}


def mlp(m: Model, step: int) -> torch.Tensor:
    rows = 5 + step // 2
    x = torch.relu(m.linear("first", named(f"x{step}", rows, 7), 12))
    return F.mse_loss(m.linear("last", torch.tanh(m.linear("second", x, 9).float()), 3).float(), named(f"y{step}", rows, 3))


def conv(m: Model, step: int) -> torch.Tensor:
    x = F.conv2d(named(f"x{step}", 3, 3, 13, 11), m.weight("stem.weight", 6, 3, 3, 3), stride=2, padding=1)
    mean, variance = m.tensors.setdefault("norm.mean", torch.zeros(6)), m.tensors.setdefault("norm.variance", torch.ones(6))
    x = F.max_pool2d(torch.relu(F.batch_norm(x, mean, variance, *m.affine("norm", 6), training=True)), 3, 1, 1)
    x = F.conv2d(x, m.weight("grouped.weight", 4, 3, 2, 3), m.weight("grouped.bias", 4), padding=(1, 2), dilation=2, groups=2)
    return F.cross_entropy(m.linear("head", F.avg_pool2d(x, 2, 2, 1).mean((2, 3)), 5), labels(5, step, 3))


def gpt(m: Model, step: int) -> torch.Tensor:
    batch, tokens, width, heads, vocabulary = 2, 6, 12, 3, 11
    table = m.weight("tokens", vocabulary, width)
    x = F.embedding(labels(vocabulary, step, batch, tokens), table) + m.weight("positions", tokens, width)
    h = F.layer_norm(x, (width,), *m.affine("norm1", width))
    # A bias of the keys has no gradient but rounding noise, which AdamW would magnify.
    q, k, v = (m.linear(name, h, width, name != "k").reshape(batch, tokens, heads, -1).transpose(1, 2) for name in "qkv")
    x = x + m.linear("out", F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2), width)
    h = F.gelu(m.linear("up", F.layer_norm(x, (width,), *m.affine("norm2", width)), 2 * width), approximate="tanh")
    x = F.rms_norm(x + m.linear("down", h, width), (width,), m.weight("final.weight", width), 1e-5)
    return F.cross_entropy(F.linear(x, table).flatten(0, 1), labels(vocabulary, step + 5, batch * tokens))


def rest(m: Model, step: int) -> torch.Tensor:
    x = named(f"x{step}", 2, 4, 5, 3)
    deep = F.hardswish(F.conv2d(x, m.weight("deep.weight", 4, 1, 3, 3), m.weight("deep.bias", 4), padding=1, groups=4))
    gate = torch.sigmoid(F.conv2d(deep, m.weight("point.weight", 4, 4, 1, 1)))
    rows = torch.cat((x - deep, deep / (gate + 1)), 1)[:, 1:7].flatten(2).transpose(1, 2)
    q, k, v = (t.reshape(2, 15, 2, 3).transpose(1, 2) for t in (F.gelu(rows), F.silu(rows @ m.weight("keys.weight", 6, 6)), rows))
    seen = F.scaled_dot_product_attention(q, k, v, (torch.arange(30) < 26).reshape(2, 1, 1, 15)).transpose(1, 2).flatten(2)
    logits = m.weight("mix", 1, 4, 15).softmax(-1) @ seen
    return F.cross_entropy(logits.flatten(0, 1), torch.tensor([0, 5, -1, 2, 2, -1, 3, 1]), ignore_index=-1) + m.linear("flat", gate.flatten(1), 2).mean()


def ties(m: Model, step: int) -> torch.Tensor:
    """Whole numbers land on the corners of functions, and tie in a pool."""
    w = m.tensors.setdefault("w", (labels(5, 0, 1, 2, 4, 6) - 2.0).requires_grad_())
    corners = torch.relu(w) + 2 * w.clamp(-1, 1) + 4 * F.leaky_relu(w, 0.25)
    return (corners * named(f"x{step}", 1, 2, 4, 6)).sum() + F.max_pool2d(w, 3, 1, 1).sum()


OPTIMIZERS: dict[str, Callable[[Iterable[torch.Tensor]], torch.optim.Optimizer]] = {
    "sgd": lambda weights: torch.optim.SGD(weights, momentum=0.9, weight_decay=0.1),
    "adamw": lambda weights: torch.optim.AdamW(weights, betas=(0.8, 0.99), weight_decay=0.1),
}


def gradients(prefix: str, m: Model, loss: torch.Tensor, scale: float = 1) -> dict[str, torch.Tensor]:
    found = torch.autograd.grad(loss * scale, list(m.weights().values()))
    return {f"{prefix}/loss": loss.reshape(1)} | {f"{prefix}/{name}": g / scale for name, g in zip(m.weights(), found, strict=True)}


def steps() -> dict[str, torch.Tensor]:
    results: dict[str, torch.Tensor] = {}
    for model in (mlp, conv, gpt, rest, ties):
        m = Model()
        results |= gradients(f"{model.__name__}/gradient", m, model(m, 0))
        for name, make in OPTIMIZERS.items() if model in (mlp, conv, gpt) else ():
            m, optimizer = Model(), None
            for step, rate in enumerate(RATES):
                loss = model(m, step)
                optimizer = optimizer or make(m.weights().values())
                optimizer.param_groups[0]["lr"] = rate
                optimizer.zero_grad()
                torch.autograd.backward(loss)
                optimizer.step()
            results |= {f"{model.__name__}/{name}/{key}": t for key, t in m.tensors.items()}
    for name, dtype, scale in (("f16", torch.float16, 1024), ("bf16", torch.bfloat16, 1)):
        m = Model()
        with torch.autocast("cpu", dtype):
            loss = mlp(m, 0)
        results |= gradients(f"mlp/{name}", m, loss, scale)
    return results


class Imported(nn.Module):  # type: ignore[misc]
    """Has layers that only an ONNX file can bring."""

    def __init__(self) -> None:
        super().__init__()
        self.image = nn.Sequential(
            nn.Conv2d(2, 4, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 4), nn.PReLU(4), nn.ConvTranspose2d(4, 4, 2, 2), nn.ELU(),
            nn.MaxPool2d(3, 2, ceil_mode=True), nn.Upsample(scale_factor=1.5, mode="bilinear"), nn.Conv2d(4, 8, 2, 2), nn.Softplus(),
        )
        self.places = nn.Embedding(12, 8)
        self.encoder = nn.TransformerEncoderLayer(8, 2, 12, dropout=0, activation="gelu", batch_first=True)
        self.head = nn.Linear(8, 5)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        tokens = self.image(x).flatten(2).transpose(1, 2)
        return self.head(self.encoder(tokens + self.places(torch.arange(tokens.shape[1]))).amax(1))


def imported() -> dict[str, torch.Tensor]:
    m, module, x = Model(), Imported(), named("x0", 3, 2, 4, 4)
    m.tensors = dict(module.named_parameters())
    for name, w in m.tensors.items():
        w.data = named(name, *w.shape) / 2
    # Folding would rename the weights that it transposes.
    torch.onnx.export(
        module, (x,), OUT / FOLDER / "imported.onnx", input_names=["x"], output_names=["logits"], dynamic_axes={"x": {0: "n"}},
        opset_version=14, dynamo=False, do_constant_folding=False, training=torch.onnx.TrainingMode.TRAINING,
    )
    return gradients("imported/gradient", m, F.cross_entropy(module(x), labels(5, 0, 3)))


def in_float8(recipe: str, weights: dict[str, torch.Tensor]) -> nn.ModuleDict:
    """Return a bf16 linear layer for each matrix."""
    config = Float8LinearConfig.from_recipe_name(recipe)
    object.__setattr__(config, "emulate", True)
    layers = nn.ModuleDict()
    for name, w in weights.items():
        layers[name] = nn.Linear(w.shape[1], w.shape[0], bias=False)
        layers[name].weight = nn.Parameter(w.bfloat16())
    return convert_to_float8_training(layers, config=config)


def llama(recipe: str) -> dict[str, torch.Tensor]:
    shapes = {"gate": (112, 32), "up": (112, 32), "y": (32, 112)}
    layers = in_float8(recipe, {name: named(f"{name}.weight", *shape) / 8 for name, shape in shapes.items()})
    x = named("x", 16, 32).bfloat16()
    y = layers["y"](F.silu(layers["gate"](x)) * layers["up"](x))
    y.sum().backward()
    results = {"y": y} | {name: w.grad for name, w in layers.named_parameters()}
    return {f"llama/{recipe}/{name}": t.float() for name, t in results.items()}


def layer(recipe: str) -> tuple[dict[str, torch.Tensor], dict[str, list[str]]]:
    """Return one layer's results, and digests of the codes and scales that its products read, with the summed axis last."""
    rows, inputs, outputs = 16, 48, 32
    model = in_float8(recipe, {"y": named("w", outputs, inputs) / 4})["y"]
    x = (named("x", rows, inputs) / 4).bfloat16().requires_grad_()
    with mock.patch("torch.mm", wraps=torch.mm) as spy:
        y = model(x)
        y.backward((named("g", rows, outputs) / 1024).bfloat16())
    calls: list[Any] = [call.args for call in spy.call_args_list]
    # Emulating a product of casts calls torch.mm again, on f32.
    products = [(a, b) for a, b in calls if a.dtype == torch.bfloat16]
    digests = {}
    for name, (a, b) in zip(("output", "input_gradient", "weight_gradient"), products, strict=True):
        if hasattr(a, "_data"):
            digests[f"{recipe}/{name}"] = [digest(t) for t in (a._data, a._scale.reciprocal(), b._data.t(), b._scale.reciprocal())]
    results = {"y": y, "x": x.grad, "w": next(model.parameters()).grad}
    return {f"layer/{recipe}/{name}": t.float() for name, t in results.items() if t is not None}, digests


def main() -> None:
    torch.set_num_threads(1)
    (OUT / FOLDER).mkdir(exist_ok=True)
    tensors = steps() | imported()
    digests: dict[str, list[str]] = {}
    for recipe in ("tensorwise", "rowwise", "rowwise_with_gw_hp"):
        results, casts = layer(recipe)
        tensors |= results | llama(recipe)
        digests |= casts
    save_tensors(f"{FOLDER}/results", tensors)
    save_digests(f"{FOLDER}/casts", digests)


if __name__ == "__main__":
    main()
