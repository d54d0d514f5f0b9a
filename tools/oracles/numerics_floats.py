"""Write testdata/numerics/floats.*: PyTorch's casts, and torchao's float8 scales and codes."""

from itertools import product

import torch
from torchao.float8.config import ScalingGranularity
from torchao.float8.float8_scaling_utils import hp_tensor_to_float8_dynamic
from torchao.float8.float8_training_tensor import LinearMMConfig
from torchao.float8.float8_utils import amax_to_scale, to_fp8_saturated

# isort: split
from numerics_common import (
    FLOAT8S,
    FLOATS,
    awkward,
    digest,
    save_digests,
    save_tensors,
    seeded,
)


def every(dtype: torch.dtype) -> torch.Tensor:
    """Return each bit pattern of an 8- or 16-bit type, in order."""
    return torch.arange(1 << 8 * dtype.itemsize).to(torch.uint8 if dtype.itemsize == 1 else torch.int16).view(dtype)


def around(values: torch.Tensor, ulps: int) -> torch.Tensor:
    """Return f32 values with their neighbours."""
    return (values.view(torch.int32)[:, None] + torch.arange(-ulps, ulps + 1, dtype=torch.int32)).flatten().view(torch.float32)


def edges() -> torch.Tensor:
    """Return the f32 values next to each float8 tie, and the extremes, with both signs."""
    ties = []
    for dtype in FLOAT8S.values():
        grid = every(dtype)[:128].float()
        grid = grid[grid.isfinite()]
        ties.append((grid[1:] + grid[:-1]) / 2)
    beyond = torch.tensor([448, 464, 480, 57344, 61440, 65536, 1e5, 2.0**-126, 3e38])
    values = torch.cat([around(torch.cat([*ties, beyond]), 1), torch.tensor([0, 2.0**-149, 465, torch.inf, torch.nan])])
    return torch.cat([values, -values])


def roundings() -> torch.Tensor:
    """Return every f32 but NaN whose low 12 bits are all zeros, all ones or 1: each 16-bit tie and its neighbours."""
    values = around((torch.arange(1 << 20) << 12).to(torch.int32).view(torch.float32), 1)
    return values[~values.isnan()]


def scaled(x: torch.Tensor, dtype: torch.dtype, block: str) -> list[str]:
    """Return digests of the codes, and of the reciprocal scales that torch._scaled_mm takes."""
    if block in ("tensor", "row"):
        rows = {"scaling_granularity": ScalingGranularity.AXISWISE, "axiswise_dim": -1} if block == "row" else {}
        whole = hp_tensor_to_float8_dynamic(x, dtype, LinearMMConfig(), **rows)
        return [digest(whole._data), digest(whole._scale.reciprocal())]
    kind, size = block.split("=")
    bands = torch.split(x, int(size) if kind == "block" else 1)
    tiles = [[hp_tensor_to_float8_dynamic(t, dtype, LinearMMConfig()) for t in torch.split(band, int(size), 1)] for band in bands]
    codes = torch.cat([torch.cat([t._data.view(torch.uint8) for t in band], 1) for band in tiles])
    return [digest(codes), digest(torch.stack([t._scale for band in tiles for t in band]).reciprocal())]


def main() -> None:
    digests = {f"round/{name}": [digest(roundings().to(FLOATS[name]))] for name in ("f16", "bf16")}
    tensors = {"edges": edges(), "awkward": awkward()}
    tables = {"awkward": awkward(), "large": seeded(2, 300, 577)}
    for name, dtype in FLOAT8S.items():
        tensors[f"{name}/values"] = every(dtype).float()
        tensors[f"{name}/edges/cast"] = edges().to(dtype)
        tensors[f"{name}/edges/saturate"] = to_fp8_saturated(edges(), dtype)
        for source in ("f16", "bf16"):
            x = every(FLOATS[source])
            digests[f"{name}/every/{source}"] = [digest(x.to(dtype)), digest(to_fp8_saturated(x.float(), dtype))]
        # Ranges whose scales fall a few ulps either side of a power of two, then ordinary and extreme ones.
        powers = torch.finfo(dtype).max * 2.0 ** torch.tensor([-30.0, -12, -3, -1, 0, 1, 5, 20])
        amax = torch.cat([around(powers, 12), seeded(3, 100).abs(), torch.tensor([0, 1e-30, 1e-12, 2e-12, 3e38])])
        tensors[f"{name}/amax"] = amax
        tensors[f"{name}/scale"] = amax_to_scale(amax, dtype)
        tensors[f"{name}/power"] = amax_to_scale(amax, dtype, round_scales_to_power_of_2=True)
        for table, model, block in product(tables, FLOATS, ("tensor", "row", "group=128", "block=128", "block=5")):
            if (table, block) != ("large", "block=5"):
                digests[f"scaled/{table}/{model}/{name},{block}"] = scaled(tables[table].to(FLOATS[model]), dtype, block)
    save_digests("floats", digests)
    save_tensors("floats", tensors)


if __name__ == "__main__":
    main()
