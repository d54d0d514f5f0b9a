"""What the numerics_* scripts share. internal/oracle is its counterpart in Go."""

import zlib
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file

OUT = Path(__file__).resolve().parents[2] / "testdata" / "numerics"
FLOATS = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}
FLOAT8S = {"e4m3": torch.float8_e4m3fn, "e5m2": torch.float8_e5m2}


def seeded(seed: int, *shape: int) -> torch.Tensor:
    """Return bell-shaped f32 values within ±5, whose size changes every 32 elements."""
    index = np.arange(np.prod(shape), dtype=np.uint64)
    bits = (index + np.uint64(seed << 32)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(31))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0x94D049BB133111EB)
    fields = [(bits >> np.uint64(shift)) % np.uint64(1 << 21) for shift in (1, 22, 43)]
    centred = (fields[0] + fields[1] + fields[2]).astype(np.int64) - (3 << 20)
    size = index.astype(np.int64) // 32 % 5 + 1
    return torch.from_numpy((centred * size / (3 << 20)).astype(np.float32)).reshape(shape)


def awkward() -> torch.Tensor:
    """Return a 13×256 table with a different hazard in each row but the last."""
    table = seeded(1, 13, 256)
    table[0] = 0
    table[1] = table[1].abs() + 1
    table[2] = -table[2].abs() - 1
    table[3] = 0.3
    table[4] = torch.arange(256) - 127.5  # ties, at a scale of 1
    table[5] = torch.arange(256) % 31 / 2 - 7.5
    table[6, :128] = 0
    table[6, 200] = 900
    table[7] *= 2.0**11
    # These reach f16's least normal and its subnormals, f32's machine epsilon, and f32's least normal.
    for row, exponent in ((8, -12), (9, -20), (10, -30), (11, -126)):
        table[row] *= 2.0**exponent
    return table


def digest(tensor: torch.Tensor) -> str:
    """Return the CRC-32 of a tensor's row-major bytes."""
    return f"{zlib.crc32(tensor.detach().contiguous().flatten().view(torch.uint8).numpy().tobytes()):08x}"


def pack(codes: torch.Tensor, width: int) -> torch.Tensor:
    """Pack each row of int8 codes as fields of that width, lowest bit first."""
    bits = np.unpackbits(codes.view(torch.uint8).numpy()[..., None], axis=-1, count=width, bitorder="little")
    return torch.from_numpy(np.packbits(bits.reshape(len(codes), -1), axis=-1, bitorder="little"))


def save_digests(name: str, cases: dict[str, list[str]]) -> None:
    lines = [" ".join([key, *digests]) for key, digests in cases.items()]
    (OUT / f"{name}.txt").write_text("\n".join(lines) + "\n", newline="\n")


def save_tensors(name: str, tensors: dict[str, torch.Tensor]) -> None:
    save_file({key: t.detach().contiguous().clone() for key, t in tensors.items()}, OUT / f"{name}.safetensors")
