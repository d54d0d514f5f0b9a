"""What the GGUF oracles share.

They need llama.cpp f5e6915, the copy inside llama-cpp-python 0.3.38. LLAMA_CPP names its source, whose converter and
`gguf` package they use (the released package lacks F8_E4M3). LLAMA_LIB names the folder of its built libllama.so.
"""

import importlib
import io
import os
import random
import sys
from pathlib import Path
from typing import Any

import sentencepiece

SOURCE = Path(os.environ["LLAMA_CPP"])
OUT = Path(__file__).resolve().parents[2] / "testdata" / "gguf"

sys.path[:0] = [str(SOURCE / "gguf-py"), str(SOURCE)]
gguf: Any = importlib.import_module("gguf")

PHRASES = [
    "Why is the sky blue? It's the air; they'RE sure, and I'll say so.",
    "Öl für 5 € in 1999, or $3.50 for 1234567 (a/b)/\n/c",
    "def f(x):\r\n\tif x>=10:\n        return a_b[-1]  # `camelCase` HTTPServer's\n\n",
    "Небо синее. 空は青い。하늘 ΟΔΟΣ աբ ა abcაբ",
    "x =\n    5\n\n1. a  ½ ٣٤ e\u0301a the   sky  \n",
]


def corpus() -> list[str]:
    rng = random.Random(0)
    return [" ".join(rng.choices(PHRASES, k=3)) for _ in range(60)]


def train_pieces(size: int) -> bytes:
    """Returns a SentencePiece model with byte fallback, set up as Llama's is."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus()),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        byte_fallback=True,
        character_coverage=0.98,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    return model.getvalue()


def finish(writer: Any) -> None:
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
