"""Times PyTorch's products on a card, and prints a line of JSON for each.

With no --card it runs on the CPU, as a rehearsal. It exits with 3 if PyTorch or the card is not there.
"""

from __future__ import annotations

import argparse
import json
import statistics
import sys
import timeit
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NoReturn


def absent(reason: str) -> NoReturn:
    print(reason, file=sys.stderr)
    sys.exit(3)


try:
    import torch
except ImportError as error:
    absent(f"this Python has no PyTorch: {error}")

# A pass goes through copies of the operands that add up to more than any card's caches.
PAST_CACHES = 256 << 20
MOST_COPIES = 32
REPEATS = 10
INT4_GROUP = 128


@dataclass
class Product:
    """One call, and the tensors that it reads."""

    call: str
    run: Callable[[], torch.Tensor]
    operands: list[torch.Tensor]


def normal(device: str, *shape: int) -> torch.Tensor:
    return torch.randn(shape, device=device).to(torch.bfloat16)


def bf16(device: str, m: int, n: int, k: int) -> Product:
    x, w = normal(device, m, k), normal(device, n, k)
    return Product("matmul", lambda: x @ w.t(), [x, w])


def fp8(device: str, m: int, n: int, k: int) -> Product:
    x, w = (normal(device, rows, k).to(torch.float8_e4m3fn) for rows in (m, n))
    one = torch.ones((), device=device)
    return Product("_scaled_mm", partial(torch._scaled_mm, x, w.t(), one, one, out_dtype=torch.bfloat16), [x, w])


def int8(device: str, m: int, n: int, k: int) -> Product:
    # On CUDA it refuses 16 rows or fewer, so one token is padded.
    x, w = (torch.randint(-127, 128, (rows, k), dtype=torch.int8, device=device) for rows in (max(m, 32), n))
    return Product("_int_mm", partial(torch._int_mm, x, w.t()), [x, w])


def int4(device: str, m: int, n: int, k: int) -> Product:
    x, factors = normal(device, m, k), normal(device, k // INT4_GROUP, n, 2)
    if device == "cpu":
        w = torch._convert_weight_to_int4pack_for_cpu(torch.randint(16, (n, k), dtype=torch.int32), 1)
        run = partial(torch._weight_int4pack_mm_for_cpu, x, w, INT4_GROUP, factors)
    else:
        w = torch._convert_weight_to_int4pack(torch.randint(256, (n, k // 2), dtype=torch.uint8, device=device), 8)
        run = partial(torch._weight_int4pack_mm, x, w, INT4_GROUP, factors)
    return Product("_weight_int4pack_mm", run, [x, w, factors])


def time_on_card(run: Callable[[], None]) -> list[float]:
    """Replays a CUDA graph, since Python takes longer to launch a matrix-vector product than the card to run it."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    graph.replay()
    times = []
    for _ in range(REPEATS):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        times.append(start.elapsed_time(end) / 1e3)
    return times


def time_on_cpu(run: Callable[[], None]) -> list[float]:
    return timeit.repeat(run, number=1, repeat=REPEATS)


def measure(device: str, make: Callable[[], Product]) -> dict[str, object]:
    copies = [make()]
    size = sum(t.numel() * t.element_size() for t in [*copies[0].operands, copies[0].run()])
    while device != "cpu" and len(copies) < MOST_COPIES and size * len(copies) <= PAST_CACHES:
        copies.append(make())

    def run() -> None:
        for product in copies:
            product.run()

    times = time_on_cpu(run) if device == "cpu" else time_on_card(run)
    return {"call": copies[0].call, "seconds": statistics.median(times) / len(copies), "bytes": size}


def select(card: str) -> str:
    """Makes current the card that Vulkan calls by that name, to which a driver may have added its own."""
    names = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count() if torch.cuda.is_available() else 0)]
    matches = [name for name in names if name in card]
    if not matches:
        absent(f"PyTorch {torch.__version__} does not see {card}, only {names or 'the CPU'}")
    torch.cuda.set_device(names.index(max(matches, key=len)))
    return "cuda"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--card", help="the card's name")
    parser.add_argument("--n", type=int, default=14336, help="rows of the matrix-vector product's weights")
    parser.add_argument("--k", type=int, default=4096, help="their columns")
    parser.add_argument("--cube", type=int, default=4096, help="each size of the GEMM")
    args = parser.parse_args()
    device = select(args.card) if args.card else "cpu"
    print(json.dumps({"torch": torch.__version__, "cuda": torch.version.cuda, "device": device}), flush=True)
    works = [("gemm", make, (args.cube,) * 3) for make in (bf16, fp8, int8)]
    works += [("matvec", make, (1, args.n, args.k)) for make in (bf16, fp8, int8, int4)]
    measured = 0
    for kind, make, (m, n, k) in works:
        line: dict[str, object] = {"work": f"{kind} {make.__name__}", "flops": 2 * m * n * k}
        try:
            line.update(measure(device, partial(make, device, m, n, k)))
            measured += 1
        except (RuntimeError, AttributeError, TypeError, ValueError) as error:
            # Older cards and releases lack some of these calls.
            line["error"] = str(error)
            print(f"{line['work']}: {error}", file=sys.stderr)
        print(json.dumps(line), flush=True)
    return 0 if measured else 1


if __name__ == "__main__":
    sys.exit(main())
