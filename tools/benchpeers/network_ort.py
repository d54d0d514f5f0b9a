"""Times onnxruntime on a network of images, with all its optimizations, and prints the median rate as JSON."""

import argparse
import json
import statistics
import timeit

import numpy as np
import onnxruntime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("network")
    for name in ("batch", "threads"):
        parser.add_argument(name, type=int)
    args = parser.parse_args()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = args.threads
    session = onnxruntime.InferenceSession(args.network, options, providers=["CPUExecutionProvider"])
    random = np.random.default_rng(1)
    feed = {port.name: random.standard_normal([args.batch, *port.shape[1:]], np.float32) for port in session.get_inputs()}
    timer = timeit.Timer(lambda: session.run(None, feed))
    runs, _ = timer.autorange()
    print(json.dumps({"onnxruntime": onnxruntime.__version__, "runs_per_s": runs / statistics.median(timer.repeat(5, runs))}))


if __name__ == "__main__":
    main()
