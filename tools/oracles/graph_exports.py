"""Write testdata/graph/{exports.txt,onnxruntime.safetensors}: run ONNX's checker and onnxruntime on our exports.

It needs Go, whose test writes the exports, and beside those two files the programs that the workflows give.
"""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import torch
from numerics_common import OUT, save_digests, save_tensors
from safetensors import safe_open

LEVELS = {"plain": ort.GraphOptimizationLevel.ORT_DISABLE_ALL, "optimized": ort.GraphOptimizationLevel.ORT_ENABLE_ALL}


def run(path: Path, level: str, inputs: dict[str, np.ndarray]) -> dict[str, torch.Tensor]:
    options = ort.SessionOptions()
    options.graph_optimization_level = LEVELS[level]
    options.intra_op_num_threads = 1
    # Without VNNI, the fastest int8 kernels saturate their sums of pairs. They need activations with constant scales.
    graph = onnx.load(path).graph
    constants = {tensor.name for tensor in graph.initializer}
    if any(node.op_type == "QuantizeLinear" and node.input[1] in constants for node in graph.node):
        options.add_session_config_entry("session.x64quantprecision", "1")
    session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    outputs = zip(session.get_outputs(), session.run(None, inputs), strict=True)
    return {port.name: torch.from_numpy(np.atleast_1d(y)) for port, y in outputs}


def main() -> None:
    digests = {}
    results: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        command = ["go", "test", "./graph", "-count=1", "-run", "TestExportsRunInOnnxruntimeAndHere", "-export-to", folder]
        subprocess.run(command, cwd=OUT.parents[1], check=True)
        for path in sorted(Path(folder).glob("*.onnx")):
            onnx.checker.check_model(path, full_check=True)
            with safe_open(path.with_suffix(".safetensors"), "numpy") as file:
                digests[path.stem] = [file.metadata()["structure"]]
                inputs = {name: file.get_tensor(name) for name in file.offset_keys()}
            for level in LEVELS:
                results |= {f"{path.stem}/{level}/{name}": y for name, y in run(path, level, inputs).items()}
    save_digests("../graph/exports", digests)
    save_tensors("../graph/onnxruntime", results)
    print(f"{len(digests)} files pass onnx {onnx.__version__} and run in onnxruntime {ort.__version__}")


if __name__ == "__main__":
    main()
