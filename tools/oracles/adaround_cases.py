"""Write testdata/numerics/adaround.safetensors: AdaRound's error, gradient and steps on a grouped convolution.

Autograd and torch.optim.Adam work on the convolution itself, so they share no arithmetic with our sums of products.
The penalty's weights, and keeping V where the rectified sigmoid has a slope, are ours.
"""

import math
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch.nn.functional import conv2d, unfold

STEPS, RATE, PENALTY, EDGE, GROUPS = 10, 0.3, 0.05, 2.3978, 2
STRIDE, PADDING, DILATION = (2, 1), (1, 2), (1, 2)


def conv(x: torch.Tensor, w: torch.Tensor) -> torch.Tensor:
    return conv2d(x, w, None, STRIDE, PADDING, DILATION, GROUPS)


def main() -> None:
    torch.manual_seed(1)
    exact = (torch.randn(3, 6, 7, 5) + torch.randn(3, 1, 7, 5)).double()
    x = (exact + 0.1 * torch.randn_like(exact)).float().double()
    w = torch.randn(4, 3, 3, 2).double()
    scale = (w.abs().amax((1, 2, 3), keepdim=True) / 9.3).float().double()  # which clips a few
    target, floor = conv(exact, w), (w / scale).floor()

    power = unfold(x, (3, 2), DILATION, PADDING, STRIDE).square().mean((0, 2)).reshape(GROUPS, 3, 3, 2)
    cost = scale.square() * power.repeat_interleave(2, 0)
    v = (-torch.log(1.2 / (w / scale - floor + 0.1) - 1)).requires_grad_()
    optimizer = torch.optim.Adam([v], lr=RATE)

    def errors(weights: torch.Tensor) -> torch.Tensor:
        return (conv(x, weights) - target).square().mean((0, 2, 3))

    nearest = (w / scale).round().clamp(-8, 7)
    out = {"x": x, "exact": exact, "w": w, "scale": scale.expand_as(w), "nearest": nearest}
    out |= {"errors.nearest": errors(nearest * scale), "errors.float": errors(w)}
    for step in range(STEPS):
        h = (v.sigmoid() * 1.2 - 0.1).clamp(0, 1)
        loss = errors((floor + h).clamp(-8, 7) * scale).sum()
        if step >= 0.2 * STEPS:
            beta = 2 + 9 * (1 + math.cos(math.pi * (step - 0.2 * STEPS) / (0.8 * STEPS)))
            loss = loss + PENALTY * (cost * (1 - (2 * h - 1).abs() ** beta)).sum()
        (v.grad,) = torch.autograd.grad(loss / cost.mean(), v)
        optimizer.step()
        with torch.no_grad():
            v.clamp_(-EDGE, EDGE)
        out |= {f"gradient.{step}": v.grad.clone(), f"V.{step}": v.detach().clone()}

    last = {name: t.permute(0, 2, 3, 1) if t.dim() == 4 else t for name, t in out.items()}
    path = Path(__file__).resolve().parents[2] / "testdata" / "numerics" / "adaround.safetensors"
    save_file({name: t.float().contiguous() for name, t in last.items()}, path)


if __name__ == "__main__":
    main()
