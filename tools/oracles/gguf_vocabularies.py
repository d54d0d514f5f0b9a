"""Write testdata/gguf/vocabularies: one of each kind, and the ids that llama.cpp gives with each setting."""

import json
import os
import re
import shutil
import subprocess
import tempfile
import unicodedata
from pathlib import Path
from typing import Any

import sentencepiece
from gguf_common import OUT, PHRASES, SOURCE, corpus, finish, gguf, train_pieces
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

FOLDER = OUT / "vocabularies"
PREFIX = "tokenizer.ggml."
NORMAL, UNKNOWN, CONTROL, WHOLE, UNUSED, BYTE = range(1, 7)
TEXTS = [
    *PHRASES,
    "",
    " ",
    " the sky 🦊 \t\n \n  e\u0301 é",
    "<s>the</s> the <|end|>\n sky<think> blue[PAD9] <|en [CLS]a",
    "Why",
]
PATTERNS = """gpt-2 phi-2 mpt olmo jais trillion granite-docling mellum a.x-4.0 gigachat smollm starcoder refact command-r
codeshell exaone minerva-7b llama-bpe llama3 llama-v3 falcon3 midm-2.0 dbrx smaug-bpe qwen2 deepseek-r1-qwen stablelm2
megrez tekken pixtral gpt-4o llama4 deepseek-coder deepseek-llm falcon default"""

# Prints a line of ids for each text that follows the file's name.
DRIVER = r"""
#include <llama.h>
#include <stdio.h>
#include <string.h>
int main(int argc, char **argv) {
    struct llama_model_params params = llama_model_default_params();
    params.vocab_only = true;
    struct llama_model *model = llama_model_load_from_file(argv[1], params);
    for (int i = 2; model && i < argc; i++) {
        llama_token ids[1024];
        int n = llama_tokenize(llama_model_get_vocab(model), argv[i], strlen(argv[i]), ids, 1024, true, true);
        for (int j = 0; j < n; j++) printf("%d ", ids[j]);
        puts("");
    }
    return !model;
}
"""

Keys = dict[str, Any]


def byte_level() -> Keys:
    """Is trained on uncut text, so that its merges cross every boundary that some pattern draws."""
    inner = Tokenizer(models.BPE())
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    inner.train_from_iterator(corpus(), trainers.BpeTrainer(vocab_size=470, initial_alphabet=alphabet, max_token_length=9))
    model = json.loads(inner.to_str())["model"]
    tokens = sorted(model["vocab"], key=model["vocab"].get)
    tokens += [word for word in ["Why", "Ġblue", "Ġsure"] if word not in tokens]  # which no merge makes
    return {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": [*tokens, "<s>", "</s>", "<|end|>", "<think>", "[PAD9]"],
        "token_type": [NORMAL] * len(tokens) + [CONTROL, CONTROL, CONTROL, WHOLE, UNUSED],
        "merges": [" ".join(pair) for pair in model["merges"]],
        "bos_token_id": len(tokens),
        "eos_token_id": len(tokens) + 1,
    }


def sentence_piece(pieces: Any) -> Keys:
    ids = range(pieces.vocab_size())
    kinds = {UNKNOWN: pieces.is_unknown, CONTROL: pieces.is_control, BYTE: pieces.is_byte}
    types = [next((kind for kind, has in kinds.items() if has(i)), NORMAL) for i in ids]
    return {
        "model": "llama",
        "tokens": [*map(pieces.id_to_piece, ids), "<|end|>", "<|endoftext|>", "<think>", "[PAD9]"],
        "token_type": [*types, CONTROL, CONTROL, WHOLE, UNUSED],
        "scores": [*map(pieces.get_score, ids), -1000.0, -1000.0, -1000.0, -10000.0],
    }


def word_piece() -> Keys:
    """Lists its pieces by rule, since the library's trainer breaks ties at random."""
    text = " ".join(PHRASES[:4])
    words = pre_tokenizers.BertPreTokenizer().pre_tokenize_str(f"{text} {normalizers.BertNormalizer().normalize_str(text)}")
    pieces = {piece for word, _ in words for piece in ["▁" + word[0], "▁" + word[:3], word[3:6], *word[1:]] if piece}
    special = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
    return {
        "model": "bert",
        "tokens": special + sorted(pieces),
        "token_type": [CONTROL] * len(special) + [NORMAL] * len(pieces),
        **{name + "_token_id": i for i, name in enumerate(["padding", "unknown", "bos", "seperator"])},
    }


def write(path: Path, keys: Keys, architecture: str) -> None:
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_name(architecture)  # by which llama.cpp knows Phi-3
    adders = {bool: writer.add_bool, int: writer.add_uint32, str: writer.add_string, list: writer.add_array}
    for key, value in keys.items():
        adders[type(value)](PREFIX + key, value)
    finish(writer)


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=train_pieces(420))
    bases = {"bytes": byte_level(), "pieces": sentence_piece(pieces), "words": word_piece()}
    settings: list[tuple[str, str, Keys]] = [
        *[("bytes", "llama", {"pre": name}) for name in PATTERNS.split()],
        ("bytes", "llama", {"pre": "llama-bpe", "add_bos_token": False, "add_eos_token": True}),
        ("bytes", "llama", {"pre": "qwen2", "add_bos_token": True, "normalizer.nfc": True}),
        ("pieces", "llama", {}),
        ("pieces", "llama", {"add_space_prefix": False, "add_bos_token": False, "add_eos_token": True}),
        ("pieces", "phi3", {}),
        ("words", "bert", {}),
        ("words", "bert", {"normalizer.lowercase": False}),
    ]
    cases = []
    with tempfile.TemporaryDirectory() as temp:
        driver, path, lib = f"{temp}/driver", Path(temp) / "case.gguf", os.environ["LLAMA_LIB"]
        includes = [f"-I{SOURCE}/include", f"-I{SOURCE}/ggml/include"]
        command = ["cc", "-xc", "-", "-o", driver, *includes, f"-L{lib}", f"-Wl,-rpath,{lib}", "-lllama"]
        subprocess.run(command, input=DRIVER.encode(), check=True)
        for base, architecture, changes in settings:
            write(path, bases[base] | changes, architecture)
            # llama.cpp ignores this key in a byte-level vocabulary, though the model was trained on normalized text.
            texts = [unicodedata.normalize("NFC", text) for text in TEXTS] if "normalizer.nfc" in changes else TEXTS
            if base == "words" and not changes:
                # Stripping accents, it keeps only the first letter of a Hangul syllable, where BERT keeps all.
                texts = [re.sub("[가-힣]", lambda found: unicodedata.normalize("NFD", found[0]), text) for text in texts]
            lines = subprocess.run([driver, path, *texts], capture_output=True, check=True).stdout.splitlines()
            ids = [[int(word) for word in line.split()] for line in lines]
            if (base, architecture, changes) == ("pieces", "llama", {}):
                assert ids[: len(PHRASES)] == pieces.encode(PHRASES, add_bos=True), "sentencepiece disagrees"
            cases.append({"base": base, "architecture": architecture, "changes": changes, "ids": ids})
    for base, keys in bases.items():
        write(FOLDER / f"{base}.gguf", keys, "llama")
    text = json.dumps({"texts": TEXTS, "cases": cases}, ensure_ascii=False, separators=(",", ":"))
    (FOLDER / "cases.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
