"""Write testdata/gguf/types.*: seeded blocks of each type, and the values that the gguf package reads from them."""

import numpy as np
from gguf_common import OUT, finish, gguf
from safetensors.numpy import save_file

ROWS, COLS = 3, 512
# Where each type's block has an f16. All its other bytes may be anything.
HALVES = {
    "Q4_0": [0],
    "Q4_1": [0, 2],
    "Q5_0": [0],
    "Q5_1": [0, 2],
    "Q8_0": [0],
    "IQ4_NL": [0],
    "Q2_K": [80, 82],
    "Q3_K": [108],
    "Q4_K": [0, 2],
    "Q5_K": [0, 2],
    "Q6_K": [208],
}


def main() -> None:
    rng = np.random.default_rng(0)
    OUT.mkdir(exist_ok=True)
    writer = gguf.GGUFWriter(OUT / "types.gguf", "none")
    writer.add_custom_alignment(64)
    for kind, value in {
        "uint8": 255,
        "int8": -128,
        "uint16": 65535,
        "int16": -32768,
        "uint32": 2**32 - 1,
        "int32": -(2**31),
        "uint64": 2**40,
        "int64": -(2**40),
        "float32": 0.5,
        "float64": 0.1,
        "bool": True,
        "string": "Öl 🦊",
    }.items():
        getattr(writer, "add_" + kind)(kind, value)
    for key, values in {"ints": [1, -2], "floats": [0.25], "flags": [True, False], "texts": ["a", ""]}.items():
        writer.add_array(key, values)

    expected = {}
    for name in ["F32", "F16", "BF16", "F8_E4M3", *HALVES]:
        kind = gguf.GGMLQuantizationType[name]
        per_block, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = rng.integers(256, size=(ROWS * COLS // per_block, size), dtype=np.uint8)
        for at in HALVES.get(name, []):
            halves = rng.normal(0, 0.01, len(blocks)).astype(np.float16)
            halves[-2:] = 0, 3e-7  # and a subnormal one
            blocks[:, at : at + 2] = halves.view(np.uint8).reshape(-1, 2)
        data = blocks.reshape(ROWS, -1)
        if name == "F8_E4M3":
            data[data & 0x7F == 0x7F] = 0x7E  # no NaN
        elif name not in HALVES:
            data = gguf.quantize(rng.normal(size=(ROWS, COLS)).astype(np.float32), kind)
        writer.add_tensor(name, data, raw_dtype=kind)
        expected[name] = np.ascontiguousarray(gguf.dequantize(data, kind), dtype=np.float32)
    writer.add_tensor("IQ4_XS", np.zeros((1, 136), np.uint8), raw_dtype=gguf.GGMLQuantizationType.IQ4_XS)
    finish(writer)
    save_file(expected, OUT / "types.safetensors")


if __name__ == "__main__":
    main()
