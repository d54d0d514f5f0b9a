"""Write testdata/numerics/gptq.safetensors: the codes that GPTQ gives one layer, a column at a time in float64.

This is the paper's form (Frantar et al., 2022), which updates the inverse Hessian after each column and so shares no
arithmetic with our factored one. The order and the damping are ours.
"""

from pathlib import Path

import torch
from safetensors.torch import save_file

TOKENS, OUTPUTS, INPUTS, GROUP, DAMPING = 160, 12, 200, 40, 0.05


def main() -> None:
    torch.manual_seed(1)
    mixed = torch.randn(TOKENS, 24) @ torch.randn(24, INPUTS) + 2 * torch.randn(TOKENS, INPUTS)
    x = (mixed * (1 + 4 * torch.rand(INPUTS))).round().clamp(-127, 127).double()
    weights = (30 * torch.randn(OUTPUTS, INPUTS)).round().clamp(-127, 127).double()
    scales = (weights.abs().reshape(OUTPUTS, -1, GROUP).amax(2) / 7.3).float()

    hessian = x.T @ x
    diagonal, rising = hessian.diagonal().sort(stable=True)
    inverse = torch.linalg.inv(hessian + torch.diag(1e-4 * hessian.diagonal() + DAMPING * diagonal[INPUTS // 2]))
    w, codes = weights.clone(), torch.zeros_like(weights)
    for j in reversed(rising.tolist()):
        scale = scales[:, j // GROUP].double()
        codes[:, j] = (w[:, j] / scale).round().clamp(-8, 7)
        w -= torch.outer(w[:, j] - codes[:, j] * scale, inverse[j] / inverse[j, j])
        inverse = inverse - torch.outer(inverse[:, j], inverse[j] / inverse[j, j])

    integers = {"inputs": x, "weights": weights, "codes": codes}
    path = Path(__file__).resolve().parents[2] / "testdata" / "numerics" / "gptq.safetensors"
    save_file({"scales": scales} | {name: t.to(torch.int8) for name, t in integers.items()}, path)


if __name__ == "__main__":
    main()
