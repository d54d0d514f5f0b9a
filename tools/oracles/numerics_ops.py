"""Write testdata/numerics/ops.safetensors: PyTorch's float64 results for the ops between the products."""

import torch
from torch.nn import functional
from transformers.models.llama.modeling_llama import apply_rotary_pos_emb

# isort: split
from numerics_common import save_tensors, seeded

TOKENS, HEADS, KV_HEADS, HEAD_DIM, POSITIONS = 5, 6, 2, 8, 37
EPSILON = 2.0**-10


def heads(x: torch.Tensor) -> torch.Tensor:
    """Turn [tokens, heads × HEAD_DIM] into [1, heads, tokens, HEAD_DIM]."""
    return x.reshape(1, len(x), -1, HEAD_DIM).transpose(1, 2)


def rows(x: torch.Tensor) -> torch.Tensor:
    return x[0].transpose(0, 1).flatten(1)


def attention(q: torch.Tensor, window: int) -> torch.Tensor:
    """Attend from the last tokens of one sequence."""
    keys, values = (heads(seeded(seed, POSITIONS, KV_HEADS * HEAD_DIM).double()) for seed in (12, 13))
    age = torch.arange(POSITIONS - TOKENS, POSITIONS)[:, None] - torch.arange(POSITIONS)
    mask = (age >= 0) & (age < window)
    return rows(functional.scaled_dot_product_attention(heads(q), keys, values, mask, scale=0.375, enable_gqa=True))


def main() -> None:
    width = HEADS * HEAD_DIM
    x, up = (seeded(seed, TOKENS, width).double() for seed in (8, 9))
    weight, bias = (seeded(seed, width).double() for seed in (10, 11))
    wide = torch.cat([x.flatten() * 4, torch.tensor([0, -13.24, 20.625, 1e4, -1e4, 1e-20]).double()])
    turns = torch.tensor([0.0, 1, 2, 77, 4000])[:, None] / 10000 ** (torch.arange(0, HEAD_DIM, 2) / HEAD_DIM)
    cos, sin = (f(turns).repeat(1, 2).double()[None] for f in (torch.cos, torch.sin))
    ties = x.round()
    results = {
        "wide": wide,
        "angles": torch.cat([turns.cos(), turns.sin()], 1),
        "ties": ties,
        "rms": functional.rms_norm(x, [width], weight, EPSILON),
        "layer": functional.layer_norm(x, [width], weight, bias, EPSILON),
        "rope": rows(apply_rotary_pos_emb(heads(x), heads(x), cos, sin)[0]),
        "silu": functional.silu(wide),
        "gelu": functional.gelu(wide, approximate="tanh"),
        "softcap": torch.tanh(wide / 7) * 7,
        "gated": functional.silu(x) * up,
        "add": x + up,
        "mul": x * up,
        "gather": x[[4, 0, 4]],
        "linear": functional.linear(x, up, bias[:TOKENS]),
        "attention": attention(x, POSITIONS),
        "window": attention(x, 7),
    }
    save_tensors("ops", {name: t.float() for name, t in results.items()} | {"argmax": ties.argmax(1).int()})


if __name__ == "__main__":
    main()
