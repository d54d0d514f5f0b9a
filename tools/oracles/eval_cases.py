"""Write testdata/eval.json: perplexity, KL divergence and top-1 agreement from transformers in f32.

With --text, print instead the perplexity of the two real models on that file.
"""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers as tf

ROOT = Path(__file__).resolve().parents[2]
MODELS = ROOT / "testdata" / "models"
REAL = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]


def bf16(weight: torch.Tensor) -> torch.Tensor:
    return weight.bfloat16().float()


def e4m3(weight: torch.Tensor) -> torch.Tensor:
    """Has a scale for each output, which is a column of GPT-2's matrices."""
    scale = weight.abs().amax(0, keepdim=True) / 448
    return (weight / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale


# What each scheme does to GPT-2's layers.
SCHEMES: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {"bf16,embed=f32": bf16, "e4m3,embed=f32": e4m3}

# All score LICENSE. The small Llama's tokenizer adds BOS, and GPT-2's does not. The base takes the model's tokenizer.
CASES: list[dict[str, Any]] = [
    {"name": "BOS", "model": "llama", "base": "", "scheme": "", "context": 512, "chunks": 2},
    {"name": "another base", "model": "llama", "base": "llama-sharded", "scheme": "", "context": 37, "chunks": 6},
    {"name": "no BOS", "model": "gpt2", "base": "", "scheme": "e4m3,embed=f32", "context": 128, "chunks": 4},
    {"name": "small KL", "model": "gpt2", "base": "", "scheme": "bf16,embed=f32", "context": 64, "chunks": 8},
    {"name": "real", "model": REAL[1], "base": "", "scheme": "e4m3,embed=f32", "context": 64, "chunks": 3},
]


def locate(name: str) -> str | Path:
    return name if name in REAL else MODELS / name


def load(name: str, scheme: str = "") -> Any:
    model = tf.AutoModelForCausalLM.from_pretrained(locate(name), dtype=torch.float32, attn_implementation="eager")
    if scheme:
        for weight in model.transformer.h.parameters():
            if weight.ndim == 2:
                weight.copy_(SCHEMES[scheme](weight))
    return model


def cut(name: str, path: Path, context: int, count: int) -> torch.Tensor:
    tokenizer: Any = tf.AutoTokenizer.from_pretrained(locate(name))
    ids = tokenizer(path.read_text(encoding="utf-8"))["input_ids"]
    chunks = torch.tensor(ids[: count * context]).view(count, context)
    if tokenizer("")["input_ids"] == [tokenizer.bos_token_id]:
        chunks[:, 0] = tokenizer.bos_token_id
    return chunks


def log_probabilities(model: Any, chunks: torch.Tensor) -> torch.Tensor:
    """Gives a row for positions n/2 to n-2 of each chunk."""
    half = chunks.shape[1] // 2
    return torch.cat([model(chunk[None]).logits[0, half:-1].double().log_softmax(-1) for chunk in chunks])


def mean_and_error(values: torch.Tensor) -> list[float]:
    return [float(values.mean()), float(values.std() / len(values) ** 0.5)]


def perplexity(rows: torch.Tensor, chunks: torch.Tensor) -> list[float]:
    targets = chunks[:, chunks.shape[1] // 2 + 1 :].flatten()
    losses = torch.nn.functional.nll_loss(rows, targets, reduction="none")
    value = float(losses.mean().exp())
    return [value, value * mean_and_error(losses)[1]]


def measure(case: dict[str, Any]) -> dict[str, Any]:
    chunks = cut(case["model"], ROOT / "LICENSE", case["context"], case["chunks"])
    base = log_probabilities(load(case["base"] or case["model"]), chunks)
    rows = log_probabilities(load(case["model"], case["scheme"]), chunks)
    divergences = torch.nn.functional.kl_div(rows, base, log_target=True, reduction="none").sum(-1)
    return case | {
        "tokens": len(rows),
        "perplexity": perplexity(rows, chunks),
        "base_perplexity": perplexity(base, chunks),
        "kl": mean_and_error(divergences),
        "agreeing": int((rows.argmax(-1) == base.argmax(-1)).sum()),
    }


def main() -> None:
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)  # the last digits depend on it
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path)
    parser.add_argument("--context", type=int, default=512)
    parser.add_argument("--chunks", type=int, default=16)
    args = parser.parse_args()
    if args.text:
        for name in REAL:
            chunks = cut(name, args.text, args.context, args.chunks)
            print(name, *perplexity(log_probabilities(load(name), chunks), chunks))
    else:
        lines = ",\n".join(json.dumps(measure(case)) for case in CASES)
        (ROOT / "testdata" / "eval.json").write_text(f"[\n{lines}\n]\n", encoding="utf-8")


if __name__ == "__main__":
    main()
