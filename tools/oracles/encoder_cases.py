"""Write testdata/encoders: a small random BERT, and what transformers and sentence-transformers make of it and of MiniLM."""

import json
import shutil
import string
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from safetensors.torch import save_file
from sentence_transformers import SentenceTransformer

OUT = Path(__file__).resolve().parents[2] / "testdata" / "encoders"
REAL = "sentence-transformers/all-MiniLM-L6-v2"
SHORT, LONG = "The Sky is blue.", "Why is the sky blue? Because the air scatters short waves of light the most."
REAL_TEXTS = [SHORT, "", "Öl für 5 € 🦊 空は青い。\n\tdef f(x):  return x**2", " ".join([LONG] * 20)]


def modules(*kinds: str) -> list[dict[str, Any]]:
    return [
        {"idx": i, "name": str(i), "path": f"{i}_{kind}" if i else "", "type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(["Transformer", *kinds])
    ]


def flags(first: bool) -> dict[str, Any]:
    return {"word_embedding_dimension": 32, "pooling_mode_cls_token": first, "pooling_mode_mean_tokens": not first}


POOLING = "1_Pooling/config.json"
FILES: dict[str, Any] = {
    "modules.json": modules("Pooling", "Normalize"),
    POOLING: flags(first=False),
    "sentence_bert_config.json": {"max_seq_length": 24, "do_lower_case": False},
    "tokenizer_config.json": {"tokenizer_class": "BertTokenizer", "do_lower_case": True, "model_max_length": 30},
}
# Each case replaces some of those files. None removes one.
CASES: dict[str, dict[str, Any]] = {
    "mean, normalized": {},
    "cls": {POOLING: flags(first=True), "modules.json": modules("Pooling")},
    "in the new keys": {POOLING: {"embedding_dimension": 32, "pooling_mode": "cls"}, "sentence_bert_config.json": {}},
    "no modules": {"modules.json": None},
    "no limit": {"sentence_bert_config.json": None, "tokenizer_config.json": {"model_max_length": int(1e30)}},
    "lowered, keeping the end": {
        "sentence_bert_config.json": {"max_seq_length": 20, "do_lower_case": True},
        "tokenizer_config.json": {"do_lower_case": False, "truncation_side": "left"},
    },
    "prompt and fewer values": {
        "config_sentence_transformers.json": {"prompts": {"query": "query: "}, "default_prompt_name": "query", "truncate_dim": 8}
    },
}


def write_files(folder: Path, files: dict[str, Any]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        if content is None:
            (folder / name).unlink()
        else:
            (folder / name).write_text(json.dumps(content) + "\n")


def write_checkpoint(folder: Path) -> int:
    letters = string.ascii_lowercase
    vocab = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "sky", *".?:", *letters, *["##" + c for c in letters]]
    sizes: dict[str, Any] = {"hidden_size": 32, "intermediate_size": 40, "num_hidden_layers": 2, "num_attention_heads": 4}
    model: Any = tf.BertModel(tf.BertConfig(vocab_size=len(vocab), max_position_embeddings=40, **sizes))
    for key, value in model.named_parameters():
        value.normal_(1.0 if value.ndim == 1 and key.endswith("weight") else 0.0, 0.2)
    model.save_pretrained(folder)
    (folder / "vocab.txt").write_text("\n".join(vocab) + "\n")
    write_files(folder, FILES)
    return len(vocab)


def main() -> None:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    shutil.rmtree(OUT, ignore_errors=True)
    vocab = write_checkpoint(OUT / "bert")
    ids, types = torch.randint(vocab, (1, 37)), torch.randint(2, (1, 37))
    encoder = tf.AutoModel.from_pretrained(OUT / "bert", attn_implementation="eager")
    results = {"hidden": encoder(ids, token_type_ids=types).last_hidden_state}
    for name, files in CASES.items():
        with tempfile.TemporaryDirectory() as temp:
            write_files(shutil.copytree(OUT / "bert", Path(temp) / "bert"), files)
            results[name] = torch.tensor(SentenceTransformer(temp + "/bert", device="cpu").encode([SHORT, LONG]))
    results[REAL] = torch.tensor(SentenceTransformer(REAL, device="cpu").encode(REAL_TEXTS))
    save_file(results, OUT / "results.safetensors")
    cases = {"ids": ids[0].tolist(), "types": types[0].tolist(), "texts": [SHORT, LONG], "cases": CASES, "realTexts": REAL_TEXTS}
    (OUT / "cases.json").write_text(json.dumps(cases, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
