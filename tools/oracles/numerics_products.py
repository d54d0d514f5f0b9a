"""Write testdata/numerics/products.*: torchao's quantized linear, tied head and emulated float8 matmul."""

from itertools import product
from unittest import mock

import torch
from torch import nn
from torchao.float8.config import ScalingGranularity
from torchao.float8.float8_scaling_utils import hp_tensor_to_float8_dynamic
from torchao.float8.float8_training_tensor import (
    GemmInputRole,
    LinearMMConfig,
    ScaledMMConfig,
)
from torchao.quantization import Int8DynamicActivationIntxWeightConfig, quantize_
from torchao.quantization.quantize_.workflows.intx import (
    intx_unpacked_to_int8_tensor as unpacked,
)

# isort: split
from numerics_common import FLOAT8S, awkward, digest, save_digests, save_tensors, seeded
from numerics_integers import BLOCKS, MAPPINGS, embedding

N, K = 17, 256
WEIGHT, BIAS = seeded(5, N, K) / 16, seeded(6, N)
# Row 11 is left out because a GPU may flush its subnormals. One row is a matrix-vector product, and 33 a GEMM.
TOKENS = torch.cat([seeded(7, 22, K), awkward()[:11]])
BATCHES = (1, 33)


def linear(bits: int, block: str, mapping: str, bias: bool) -> nn.Module:
    module = nn.Linear(K, N, bias=False)
    module.weight = nn.Parameter(WEIGHT.clone())
    if bias:
        module.bias = nn.Parameter(BIAS.clone())
    config = Int8DynamicActivationIntxWeightConfig(
        weight_dtype=getattr(torch, f"int{bits}"),
        weight_granularity=BLOCKS[block],
        weight_mapping_type=MAPPINGS[mapping],
        intx_packing_format="unpacked_to_int8",
    )
    quantize_(module, config)
    return module


def activations(x: torch.Tensor) -> list[str]:
    """Return digests of the codes, scales and zero points that the linear layer really gives its input."""
    module = linear(8, "row", "sym", False)
    with mock.patch.object(unpacked, "dequantize_affine", wraps=unpacked.dequantize_affine) as spy:
        module(x)
    codes, _, scales, zeros = spy.call_args_list[0].args[:4]
    assert codes.shape == x.shape
    return [digest(codes), digest(scales), digest(zeros)]


def float8(x: torch.Tensor, code: str, block: str, role: GemmInputRole, axis: int) -> torch.Tensor:
    rows = {"scaling_granularity": ScalingGranularity.AXISWISE, "axiswise_dim": axis} if block == "row" else {}
    config = LinearMMConfig(output=ScaledMMConfig(emulate=True))
    result: torch.Tensor = hp_tensor_to_float8_dynamic(x, FLOAT8S[code], config, gemm_input_role=role, **rows)
    return result


def main() -> None:
    tensors, digests = {}, {"int8/awkward": activations(awkward())}
    for m in BATCHES:
        x = TOKENS[:m]
        digests[f"int8/{m}"] = activations(x)
        for bits in range(1, 9):
            for block, mapping in product(("group=32", "row"), MAPPINGS):
                tensors[f"linear/{m}/int{bits},{block},{mapping}"] = linear(bits, block, mapping, mapping == "asym")(x)
            rows = embedding(WEIGHT, bits, "group=128", "asym")((torch.arange(m) * 5 + 3) % N)
            digests[f"tied/{m}/int{bits}"] = [digest(rows)]
            tensors[f"tied/{m}/int{bits}"] = linear(bits, "group=128", "asym", True)(rows)
        for left, right, block in product(FLOAT8S, FLOAT8S, ("tensor", "row")):
            # Outliers would leave most of a tensor-wide range unused.
            a = float8(seeded(7, m, K), left, block, GemmInputRole.INPUT, -1)
            b = float8(WEIGHT.t(), right, block, GemmInputRole.WEIGHT, 0)
            tensors[f"scaled/{m}/{left}/{right},{block}/plain"] = torch.mm(a, b)
            tensors[f"scaled/{m}/{left}/{right},{block}/bias"] = torch.addmm(BIAS, a, b)
    save_digests("products", digests)
    save_tensors("products", tensors)


if __name__ == "__main__":
    main()
