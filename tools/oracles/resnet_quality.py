"""Measure quantizers on timm/resnet18.a1_in1k, by how often a model's first choice is the float model's.

  export PHOTOS OUT   write the model, onnxruntime's int8 of it, and two halves of a folder of 224×224 photographs
  judge OUT FILE...   score ONNX files on the held-out half, or safetensors files of the logits that they gave for it
"""

import argparse
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from PIL import Image
from safetensors.numpy import load_file, save_file

MODEL, BATCH = "resnet18.a1_in1k", 10
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
Floats: TypeAlias = NDArray[np.float32]


def photographs(paths: list[Path]) -> Floats:
    pixels = np.stack([np.asarray(Image.open(path).convert("RGB")) for path in paths])
    return np.ascontiguousarray(((pixels / 255 - MEAN) / DEVIATION).transpose(0, 3, 1, 2), dtype=np.float32)


def batches(images: Floats) -> list[dict[str, Floats]]:
    return [{"image": images[i : i + BATCH]} for i in range(0, len(images), BATCH)]


def logits(model: Path, images: Floats) -> Floats:
    if model.suffix == ".safetensors":
        return np.asarray(load_file(model)["logits"])
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(model, options)
    return np.concatenate([session.run(None, batch)[0] for batch in batches(images)])


class Reader:
    """Hands batches to onnxruntime's calibrator."""

    def __init__(self, images: Floats) -> None:
        self.batches = iter(batches(images))

    def get_next(self) -> Any:
        return next(self.batches, None)


def export(photos: Path, out: Path) -> None:
    # These take seconds to import, and judging needs none of them.
    import timm
    import torch
    from onnxruntime import quantization

    out.mkdir(parents=True, exist_ok=True)
    paths = sorted(photos.glob("*.jpg"))
    calibration, held_out = photographs(paths[0::2]), photographs(paths[1::2])
    save_file({"image": calibration}, out / "calibration.safetensors")
    save_file({"image": held_out}, out / "held-out.safetensors")

    model = out / "resnet18.onnx"
    torch.onnx.export(
        timm.create_model(MODEL, pretrained=True).eval(),
        (torch.from_numpy(calibration[:2]),),
        model,
        input_names=["image"],
        output_names=["logits"],
        dynamic_shapes=({0: "batch"},),
        external_data=False,
    )
    quantization.quantize_static(
        model,
        out / "resnet18-ort.onnx",
        Reader(calibration),
        quant_format=quantization.QuantFormat.QDQ,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    save_file({"logits": logits(model, held_out)}, out / "float.safetensors")


def judge(out: Path, files: list[Path]) -> None:
    images = load_file(out / "held-out.safetensors")["image"]
    want = logits(out / "float.safetensors", images)
    for file in files:
        got = logits(file, images)
        agreement = np.mean(got.argmax(1) == want.argmax(1))
        sqnr = 20 * np.log10(np.linalg.norm(want) / np.linalg.norm(got - want))
        print(f"{file}: top-1 agreement {agreement:.1%}, logits at {sqnr:.1f} dB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", choices=["export", "judge"])
    parser.add_argument("paths", nargs="+", type=Path)
    args = parser.parse_args()
    if args.command == "export":
        export(*args.paths)
    else:
        judge(args.paths[0], args.paths[1:])


if __name__ == "__main__":
    main()
