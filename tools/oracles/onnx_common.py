"""What the onnx_* scripts share. A case is a model, its inputs and its outputs, and a zip file holds them all."""

import json
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

OUT = Path(__file__).resolve().parents[2] / "testdata" / "onnx"
Array: TypeAlias = NDArray[Any]
Feed = dict[str, Array]


def assemble(nodes: Sequence[onnx.NodeProto], feed: Feed, constants: Feed, outputs: Sequence[str], opset: int) -> onnx.ModelProto:
    """Return a model that takes the arrays of feed."""
    graph = helper.make_graph(
        nodes,
        "case",
        [helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for name, x in feed.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(x, name) for name, x in constants.items()],
    )
    imports = [helper.make_opsetid("", opset)]
    return helper.make_model(graph, opset_imports=imports, ir_version=helper.find_min_ir_version_for(imports))


def evaluate(model: onnx.ModelProto, feed: Feed, reference: bool = False) -> Feed:
    """Run onnxruntime with its rewrites off, or ONNX's reference for what onnxruntime lacks."""
    if reference:
        results = ReferenceEvaluator(model).run(None, feed)
    else:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        results = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)
    return {port.name: np.asarray(x) for port, x in zip(model.graph.output, results, strict=True)}


def listed(feed: Feed) -> dict[str, Any]:
    """Spell arrays for JSON, which has no infinity or NaN, as a session takes them: f32 or int32, with an axis at least."""
    spelled = {}
    for name, x in feed.items():
        whole = "float" not in x.dtype.name
        values = x.astype(np.int64).clip(-(2**31), 2**31 - 1) if whole else x.astype(np.float32)
        spelled[name] = {"Shape": x.shape or [1], "Int": whole, "Values": " ".join(map(str, values.flat))}
    return spelled


def save(path: Path, cases: dict[str, tuple[onnx.ModelProto, list[tuple[Feed, Feed]]]]) -> None:
    """Write NAME.onnx for each case, and the inputs and outputs of their runs in runs.json."""
    files = {f"{name}.onnx": model.SerializeToString() for name, (model, _) in cases.items()}
    runs = {name: [{"Inputs": listed(given), "Outputs": listed(got)} for given, got in pairs] for name, (_, pairs) in cases.items()}
    files["runs.json"] = json.dumps(runs).encode()
    path.parent.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
