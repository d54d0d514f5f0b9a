"""Write testdata/graph/torch.safetensors: what PyTorch gives for the networks that package graph's tests build."""

import math
import zlib

import torch
import torch.nn.functional as F
from numerics_common import save_tensors, seeded


def param(name: str, *shape: int) -> torch.Tensor:
    """Return what testnets.Seeded does."""
    inputs = math.prod(shape[1:]) if len(shape) > 1 else 64
    values = seeded(zlib.crc32(name.encode()), *shape) * 2.0 ** -int(math.log2(inputs) / 2)
    return values + 1 if len(shape) == 1 and name.endswith((".weight", ".variance")) else values


def linear(name: str, x: torch.Tensor, outputs: int) -> torch.Tensor:
    return F.linear(x, param(f"{name}.weight", outputs, x.shape[-1]), param(f"{name}.bias", outputs))


def norm(name: str, x: torch.Tensor) -> torch.Tensor:
    return F.layer_norm(x, [32], param(f"{name}.weight", 32), param(f"{name}.bias", 32))


def attend(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor, mask: torch.Tensor, heads: int) -> torch.Tensor:
    q, k, v = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, mask).transpose(1, 2).flatten(2)


def convnet() -> torch.Tensor:
    x = F.conv2d(seeded(1, 2, 3, 11, 14), param("conv1.weight", 8, 3, 3, 3), padding=1)
    x = F.batch_norm(x, param("norm.mean", 8), param("norm.variance", 8), param("norm.weight", 8), param("norm.bias", 8))
    x = F.max_pool2d(x.relu(), 2)
    x = x + F.conv2d(x, param("conv2.weight", 8, 4, 3, 3), param("conv2.bias", 8), padding=2, dilation=2, groups=2).relu()
    x = F.conv2d(x, param("conv3.weight", 16, 8, 3, 3), param("conv3.bias", 16), stride=2, padding=1)
    return linear("logits", x.relu().mean((2, 3)), 10)


def gpt() -> torch.Tensor:
    rows, positions = torch.arange(2)[:, None], torch.arange(5)
    table = param("wte.weight", 48, 32)
    mask = (positions < 5 - rows)[:, None, None] & (positions <= positions[:, None])
    x = table[(7 * rows + 5 * positions) % 48] + param("wpe.weight", 16, 32)[positions]
    for block in ("blocks.0", "blocks.1"):
        q, k, v = (linear(f"{block}.{name}", norm(f"{block}.norm1", x), 32) for name in "qkv")
        x = x + linear(f"{block}.out", attend(q, k, v, mask, 4), 32)
        x = x + linear(f"{block}.down", F.gelu(linear(f"{block}.up", norm(f"{block}.norm2", x), 64), approximate="tanh"), 32)
    return F.linear(norm("norm", x), table)


def sampler() -> dict[str, torch.Tensor]:
    x, row = seeded(1, 2, 5, 8) * 2, param("row", 8)
    signals, images, memory = x.transpose(1, 2), x[:, None], x[:, 1:4]
    labels = torch.tensor([0, 7, -1, 3, 3, 1, -1, -1, 6, 2])
    return {
        "leaky": F.leaky_relu(x, 0.25),
        "clip": x.clamp(-0.5, 1),
        "sigmoid": x.sigmoid(),
        "tanh": x.tanh(),
        "silu": F.silu(x),
        "hardswish": F.hardswish(x),
        "gelu": F.gelu(x),
        "softmax": x.softmax(-1),
        "argmax": x.argmax(-1).int(),
        "arithmetic": (2 - x * row) / 3,
        "truncated": (row + x).int(),
        "rms": F.rms_norm(x, [8], row, 0.5),
        "heads": F.rms_norm(x.unflatten(2, (2, 4)), [4], param("head", 4), 0.5).flatten(2),
        "layer": F.layer_norm(x, [8], row, None, 0.25),
        "sum": x.sum((-1, 0)),
        "total": x.sum()[None],
        "mean": x.mean(1),
        "gram": signals @ x,
        "flat": signals.flatten(1),
        "swapped": x.reshape(5, 2, 2, 4),
        "joined": torch.cat([x[..., 5:8], x], -1),
        "conv1d": F.conv1d(signals, param("filters", 4, 4, 2), param("bias", 4), stride=2, groups=2),
        "conv2d": F.conv2d(images, param("kernels", 2, 1, 1, 3), padding=(0, 2), dilation=(1, 2)),
        "average": F.avg_pool2d(images, (3, 2), padding=1),
        "greatest": F.max_pool1d(signals, 3, 2, 1),
        "cross": attend(x, memory, memory.tanh(), param("mask", 2, 1, 3), 2),
        "mse": F.mse_loss(x.tanh(), x)[None],
        "entropy": F.cross_entropy(x.flatten(0, 1), labels, ignore_index=-1)[None],
    }


def feed_forward(dtype: torch.dtype) -> torch.Tensor:
    x = seeded(1, 4, 16).to(dtype)
    gate, up = (F.linear(x, param(f"{name}.weight", 24, 16).to(dtype)) for name in ("gate", "up"))
    y = F.linear(F.silu(gate) * up, param("down.weight", 16, 24).to(dtype), param("down.bias", 16).to(dtype))
    return (x + y * 0.3).float()


def main() -> None:
    torch.set_num_threads(1)
    results = {
        "mlp/logits": linear("logits", linear("fc1", seeded(1, 3, 20), 40).relu(), 5),
        "convnet/logits": convnet(),
        "gpt/skip_quant.logits": gpt(),
        "bf16/y": feed_forward(torch.bfloat16),
        "f16/y": feed_forward(torch.float16),
    }
    save_tensors("../graph/torch", results | {f"sampler/{name}": y for name, y in sampler().items()})


if __name__ == "__main__":
    main()
