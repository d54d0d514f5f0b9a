"""Write testdata/numerics/integers.txt: torchao's codes, scales, zero points and embedding outputs."""

from itertools import product

import torch
from torch import nn
from torchao.quantization import (
    IntxWeightOnlyConfig,
    MappingType,
    PerAxis,
    PerGroup,
    quantize_,
)

# isort: split
from numerics_common import FLOATS, awkward, digest, pack, save_digests, seeded

BLOCKS = {"group=32": PerGroup(32), "group=128": PerGroup(128), "row": PerAxis(0)}
MAPPINGS = {"sym": MappingType.SYMMETRIC, "asym": MappingType.ASYMMETRIC}


def embedding(table: torch.Tensor, bits: int, block: str, mapping: str, scale: torch.dtype | None = None) -> nn.Module:
    module = nn.Embedding(len(table), table.shape[1], _weight=table.clone())
    config = IntxWeightOnlyConfig(
        weight_dtype=getattr(torch, f"int{bits}"),
        granularity=BLOCKS[block],
        mapping_type=MAPPINGS[mapping],
        scale_dtype=scale,
    )
    quantize_(module, config, filter_fn=lambda m, _: isinstance(m, nn.Embedding))
    return module


def main() -> None:
    digests = {}
    for name, table in {"awkward": awkward(), "large": seeded(4, 131, 4096) / 64}.items():
        for model, bits, block, mapping, scale in product(FLOATS, range(1, 9), BLOCKS, MAPPINGS, FLOATS):
            module = embedding(table.to(FLOATS[model]), bits, block, mapping, FLOATS[scale])
            rows = module(torch.arange(len(table)).flip(0))
            weight = module.get_parameter("weight")
            codes, scales, zeros = (getattr(weight, plane) for plane in ("qdata", "scale", "zero_point"))
            assert (scales.dtype, zeros.dtype, rows.dtype) == (FLOATS[scale], torch.int8, FLOATS[model])
            parts = [pack(codes, bits), scales, zeros, rows.float(), rows[::13].float()]
            digests[f"{name}/{model}/int{bits},{block},{mapping},scale={scale}"] = [digest(p) for p in parts]
    save_digests("integers", digests)


if __name__ == "__main__":
    main()
