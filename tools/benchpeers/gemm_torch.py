"""Times PyTorch's f32 product of two square matrices on the CPU, and prints the median rate as JSON."""

import argparse
import json
import statistics
import timeit

import torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("size", "threads", "repeats"):
        parser.add_argument(name, type=int)
    args = parser.parse_args()
    torch.set_num_threads(args.threads)
    x, w, y = (torch.randn(args.size, args.size) for _ in range(3))

    def seconds(right: torch.Tensor) -> float:
        times = timeit.repeat(lambda: torch.mm(x, right, out=y), number=1, repeat=1 + args.repeats)
        return statistics.median(times[1:])

    # The weights may lie either way round, so PyTorch gets the faster.
    best = min(seconds(w), seconds(w.t()))
    print(json.dumps({"torch": torch.__version__, "flops_per_s": 2 * args.size**3 / best}))


if __name__ == "__main__":
    main()
