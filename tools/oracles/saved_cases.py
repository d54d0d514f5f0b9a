"""Write testdata/saved/transformers.*: what transformers computes from the folders that `vkquant quantize` writes.

It builds the command, and prints how far each folder's logits in transformers are from the command's own.
With --real it does only that, for SmolLM2-135M-Instruct with the default options.
"""

import hashlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from safetensors.torch import load_file, save_file

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "testdata"
IDS = [(7 * i * i + 3) % 64 for i in range(20)]
STRIDE = 5  # one logit in this many is kept

# The hashes must outlive any change of defaults, so each scheme names every option, and the method is minmax.
FP8, INT8, INT4 = "e4m3,row,scale=f32", "int8,row,sym,scale=bf16", "int4,group=8,asym,scale=bf16"
PLAIN = "act=none,embed=bf16,kv=f32"

# Each case is a source, a scheme and layers to skip. A source is a folder of testdata, or an earlier case.
CASES: dict[str, tuple[str, str, list[str]]] = {
    "fp8": ("models/llama", f"{FP8},{PLAIN}", []),
    "int8": ("models/llama", f"{INT8},{PLAIN}", []),
    "int4": ("models/llama", f"{INT4},{PLAIN}", []),
    "fp8 inputs": ("models/llama", f"{FP8},act=e4m3,embed=bf16,kv=f32", []),
    "int8 inputs": ("models/llama", f"{INT8},act=int8,embed=bf16,kv=f32", []),
    "int4 with int8 inputs": ("models/llama", f"{INT4},act=int8,embed=bf16,kv=f32", []),
    "int4 with fp8 inputs": ("models/llama", f"{INT4},act=e4m3,embed=bf16,kv=f32", []),
    "fp8 cache": ("models/llama", f"{FP8},act=none,embed=bf16,kv=e4m3", []),
    "fp8 by tensor": ("models/llama", f"e4m3,tensor,scale=bf16,{PLAIN}", []),
    "partial blocks": ("models/llama", f"e4m3,block=48,scale=f32,{PLAIN}", []),
    "partial groups": ("models/llama", f"int4,group=32,asym,scale=f16,{PLAIN}", []),
    "int1": ("models/llama", f"int1,group=8,asym,scale=bf16,{PLAIN}", []),
    "int3 by row": ("models/llama", f"int3,row,asym,scale=f32,{PLAIN}", []),
    "int6 by tensor": ("models/llama", f"int6,tensor,asym,scale=f32,{PLAIN}", []),
    # We round a table's rows to the model's type, as transformers does only if it runs in that type.
    "f32": ("models/llama", "f32,act=none,embed=f32,kv=f32", []),
    "tied table": ("f32", "int5,group=8,asym,scale=bf16,act=none,embed=int5,kv=f32", []),
    # Rows of fp8 put fp8 inputs on exact rounding ties, where transformers does not agree with itself.
    "tied fp8 table": ("f32", f"{FP8},act=none,embed=e4m3,kv=f32", []),
    "tied head with int8 inputs": ("f32", f"{INT8},act=int8,embed=int8,kv=f32", []),
    "untied f32": ("models/llama-sharded", "f32,act=none,embed=f32,kv=f32", []),
    "table, head and biases": ("untied f32", "int4,row,asym,scale=f16,act=none,embed=int4,kv=f32", []),
    "skipped": ("models/llama", f"{INT4},{PLAIN}", ["layers.1"]),
    "mixed widths": ("skipped", f"int7,row,sym,scale=bf16,{PLAIN}", ["layers.0"]),
    "floats": ("models/llama", "f16,act=none,embed=f16,kv=f32", []),
    "gpt2 floats": ("models/gpt2", "bf16,act=none,embed=bf16,kv=f32", []),
    **{f: (f"families/{f}", f"{INT4},{PLAIN}", []) for f in ["mistral", "qwen2", "qwen3", "gemma3", "phi3"]},
    "gemma3 with images": ("families/gemma3-multimodal", f"{INT4},{PLAIN}", []),
    "phi3 by tensor": ("families/phi3", f"e4m3,tensor,scale=f32,{PLAIN}", []),
    "phi3 by block": ("families/phi3", f"e4m3,block=32,scale=f32,{PLAIN}", []),
}

REAL, REAL_TOKENS = "HuggingFaceTB/SmolLM2-135M-Instruct", 64
REAL_FLAGS = ["-q fp8", "-q int8", "-q int4", "-q fp8,act=e4m3", "-q int8,act=int8", "-q int4,act=int8", "--bits 5"]


def run(command: Path, *args: str | Path) -> str:
    return subprocess.run([command, *args], check=True, stdout=subprocess.PIPE, text=True).stdout


def digest(folder: Path) -> str:
    """Hashes the config and then the weights."""
    return hashlib.sha256(b"".join((folder / f).read_bytes() for f in ["config.json", "model.safetensors"])).hexdigest()


def theirs(folder: Path, ids: list[int], dtype: Any = torch.float32) -> torch.Tensor:
    model, report = tf.AutoModelForCausalLM.from_pretrained(
        folder, dtype=dtype, attn_implementation="eager", output_loading_info=True
    )
    if any(report.values()):
        raise RuntimeError(f"{folder} did not load cleanly: {report}")
    logits: torch.Tensor = model(torch.tensor([ids])).logits.float()
    return logits


def ours(command: Path, folder: Path, ids: list[int]) -> torch.Tensor:
    given, result = command.with_name("in.safetensors"), command.with_name("out.safetensors")
    save_file({"input_ids": torch.tensor([ids])}, given)
    run(command, "infer", folder, "-d", "cpu", "-i", given, "-o", result)
    logits: torch.Tensor = load_file(result)["logits"].clone()
    return logits


def decibels(got: torch.Tensor, want: torch.Tensor) -> str:
    return f"{10 * torch.log10(want.double().square().sum() / (got - want).double().square().sum()):.1f} dB"


def encoder(command: Path) -> None:
    """Checks that transformers runs a saved encoder, and agrees with the command."""
    folder, text = command.with_name("encoder"), "a small model"
    run(command, "quantize", DATA / "encoders/bert", "-q", "int8,kv=f32", "-o", folder)
    ids = tf.AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt")
    states = tf.AutoModel.from_pretrained(folder, dtype=torch.float32)(**ids)
    got = torch.tensor(json.loads(run(command, "embed", folder, "-d", "cpu", "--json", "-p", text))["embedding"])
    print(f"encoder: {decibels(got, torch.nn.functional.normalize(states.last_hidden_state[0].mean(0), dim=0))}")


def small(command: Path) -> None:
    cases, logits = [], {}
    for name, (source, scheme, skip) in CASES.items():
        folder, origin = command.with_name(name), command.with_name(source) if source in CASES else DATA / source
        run(command, "quantize", origin, "-q", scheme, "--method", "minmax", "-o", folder, *[f"--skip={s}" for s in skip])
        want = theirs(folder, IDS)
        print(f"{name}: {decibels(ours(command, folder, IDS), want)}", flush=True)
        logits[name] = want.flatten()[::STRIDE].contiguous()
        cases.append({"name": name, "source": source, "scheme": scheme, "skip": skip, "sha256": digest(folder)})
    (DATA / "saved").mkdir(exist_ok=True)
    save_file(logits, DATA / "saved" / "transformers.safetensors")
    text = json.dumps({"ids": IDS, "stride": STRIDE, "cases": cases}).replace('{"name"', '\n{"name"')
    (DATA / "saved" / "transformers.json").write_text(text + "\n", encoding="utf-8")


def real(command: Path) -> None:
    folder = command.with_name("real")
    for flags in REAL_FLAGS:
        saved = json.loads(run(command, "quantize", REAL, *flags.split(), "-o", folder, "--json"))
        ids = tf.AutoTokenizer.from_pretrained(folder)((ROOT / "LICENSE").read_text())["input_ids"][:REAL_TOKENS]
        got = ours(command, folder, ids)
        in_f32, as_saved = decibels(got, theirs(folder, ids)), decibels(got, theirs(folder, ids, "auto"))
        print(f"{flags}: {saved['scheme']}, {saved['file_bytes'] / 1e6:.1f} MB: {in_f32} in f32, {as_saved} in bf16", flush=True)


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temp:
        command = Path(temp) / "vkquant"
        subprocess.run(["go", "build", "-o", command, "./cmd/vkquant"], cwd=ROOT, check=True)
        if "--real" in sys.argv:
            real(command)
        else:
            small(command)
            encoder(command)


if __name__ == "__main__":
    main()
