"""Write testdata/tokenizer: three small vocabularies, and what tokenizers and transformers make of them.

A case is a real repository, or a trained vocabulary with some keys replaced. A case with a tokenizer_config.json goes
through transformers' AutoTokenizer, and any other through the tokenizers library.
"""

import json
import random
import tempfile
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer

Json = dict[str, Any]
OUT = Path(__file__).resolve().parents[2] / "testdata" / "tokenizer"

TEXTS = [
    "",
    " ",
    "Why is the sky blue? It's the air; they'RE sure, and I'll say so.",
    "Öl für 5 € 🦊",
    "Небо синее. 空は青い。하늘 ΟΔΟΣ السماء आकाश ฟ้า",
    "👩‍👩‍👧 🇳🇴 👍🏽 ❤️!",
    "def f(x):\r\n\tif x>=10:\n        return a_b[-1]  # $3.50\n\n",
    "  the   sky \t\n \n\u00a0\u3000\u0085\x1c\u200b the    ",
    "x =\n    5\n\n1. a  1234567 ½ ٣٤",
    "<s>the</s> the <s> <unk>\n<|im_start|>user\nthe<|im_end|> <|endoftext|><|im_",
    "the  <left>  the  <right>  sky skyblue blue_sky Blue <left><right> <<s>",
    "e\u0301 é ﬁ Å İ ① \u1112\u1161\u11ab \x00\x7f\u00ad\ufffd ▁the",
    "a" + "\u0301\u0323" * 17,
    "--the-sky--blue- the--",
]
CORPUS = [
    *[TEXTS[2], TEXTS[6], "the the the sky is the colour of the air, thethethe", " " * 32, "Öl für 1234567"] * 3,
    *[TEXTS[7], TEXTS[8], TEXTS[13], "Небо синее. Небо"],
]
LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def part(kind: str, **settings: Any) -> Json:
    return {"type": kind, **settings}


def byte_level(prefix: bool = False, regex: bool = True) -> Json:
    return part("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=regex)


def metaspace(scheme: str, split_words: bool) -> Json:
    return part("Metaspace", replacement="▁", prepend_scheme=scheme, split=split_words)


def split(regex: str, behavior: str = "Isolated", invert: bool = False) -> Json:
    return part("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def then_bytes(*steps: Json) -> Json:
    return part("Sequence", pretokenizers=[*steps, byte_level(regex=False)])


def token(content: str, **flags: bool) -> Json:
    unset = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    return {"content": content, **unset, **flags}


def template(*items: str) -> Json:
    ids = {"<s>": 1, "</s>": 2}
    single = [{"SpecialToken" if item in ids else "Sequence": {"id": item, "type_id": 0}} for item in items]
    specials = {name: {"id": name, "ids": [i], "tokens": [name]} for name, i in ids.items()}
    return part("TemplateProcessing", single=single, pair=single, special_tokens=specials)


def train(pre_tokenizer: Any, alphabet: list[str]) -> Json:
    """Train across word boundaries, so that a wrong split gives wrong ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    trainer = trainers.BpeTrainer(
        vocab_size=len(alphabet) + 300,
        special_tokens=["<unk>", "<s>", "</s>"],
        initial_alphabet=alphabet,
        max_token_length=9,
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    trained: Json = json.loads(tokenizer.to_str())
    return trained


def word_pieces() -> Json:
    """Has most characters of the texts, in every form that a normalizer gives them, and a few longer pieces."""
    text = "".join(TEXTS)
    forms = text + text.lower() + unicodedata.normalize("NFD", text + text.lower())
    letters = sorted({c for c in forms if not c.isspace()} - set("🦊qk"))
    specials = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
    vocab = [*specials, *letters, *["##" + c for c in letters], "the", "th", "sky", "blue", "##blue", "##re", "12", "небо"]
    tokenizer = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(vocab)}, unk_token="[UNK]"))
    tokenizer.add_special_tokens(specials)
    file: Json = json.loads(tokenizer.to_str())
    return file | {
        "normalizer": part("BertNormalizer", clean_text=True, handle_chinese_chars=True, strip_accents=None, lowercase=True),
        "pre_tokenizer": part("BertPreTokenizer"),
        "post_processor": part("BertProcessing", cls=["[CLS]", 2], sep=["[SEP]", 3]),
        "decoder": part("WordPiece", prefix="##", cleanup=True),
    }


def train_bases() -> dict[str, Json]:
    raw = train(pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False), pre_tokenizers.ByteLevel.alphabet())
    raw |= {"pre_tokenizer": byte_level(), "decoder": byte_level(), "post_processor": byte_level()}
    vocab = raw["model"]["vocab"]
    vocab.setdefault("Ġsure", len(vocab))  # only ignore_merges reaches a token that no merge makes
    vocab.setdefault("Ġreturn", len(vocab))

    pieces = train(pre_tokenizers.Metaspace(split=False), [])
    vocab = pieces["model"]["vocab"]
    vocab |= {f"<0x{b:02X}>": len(vocab) + b for b in range(256)}
    pieces["model"] |= {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    to_mark = part("Replace", pattern={"String": " "}, content="▁")
    to_space = part("Replace", pattern={"String": "▁"}, content=" ")
    strip = part("Strip", content=" ", start=1, stop=0)
    pieces |= {
        "normalizer": part("Sequence", normalizers=[part("Prepend", prepend="▁"), to_mark]),
        "pre_tokenizer": None,
        "post_processor": template("<s>", "A"),
        "decoder": part("Sequence", decoders=[to_space, part("ByteFallback"), part("Fuse"), strip]),
    }
    return {"bytes": raw, "pieces": pieces, "words": word_pieces()}


def case(name: str, base: str, model: Json | None = None, config: Json | None = None, **patch: Any) -> Json:
    fields = {"name": name, "base": base, "model": model, "config": config, "patch": patch}
    return {key: value for key, value in fields.items() if value}


def family_cases(bases: dict[str, Json]) -> Iterator[Json]:
    yield {"name": "smollm2", "repo": "HuggingFaceTB/SmolLM2-135M-Instruct"}
    yield {"name": "gpt2", "repo": "openai-community/gpt2"}
    yield case("string-merges", "bytes", {"merges": [" ".join(pair) for pair in bases["bytes"]["model"]["merges"]]})
    yield case(
        "llama3",
        "bytes",
        {"ignore_merges": True},
        {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<s>", "add_bos_token": False},
        pre_tokenizer=then_bytes(split(LLAMA3_WORDS)),
        post_processor=part("Sequence", processors=[byte_level(), template("<s>", "A")]),
    )
    yield case(
        "qwen",
        "bytes",
        config={
            "tokenizer_class": "Qwen2Tokenizer",
            "add_bos_token": True,
            "bos_token": "<s>",
            "eos_token": "<|im_end|>",
            "pad_token": {"__type": "AddedToken", **token("<|endoftext|>", lstrip=True)},
            "unk_token": None,
            "additional_special_tokens": ["<|im_start|>"],
        },
        normalizer=part("NFC"),
        pre_tokenizer=then_bytes(split(LLAMA3_WORDS.replace("{1,3}", ""))),
    )
    named = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    yield case("gpt2-prefix", "bytes", config={"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True, **named})
    yield case("llama2", "pieces")
    for name, extra in {"new": {}, "legacy": {"legacy": True}, "no-prefix": {"add_prefix_space": False}}.items():
        yield case(f"llama2-{name}", "pieces", config={"tokenizer_class": "LlamaTokenizer", **named, **extra})
    yield case("llama-class-on-bytes", "bytes", config={"tokenizer_class": "LlamaTokenizerFast", **named})


def more_family_cases() -> Iterator[Json]:
    named = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    llama = {"tokenizer_class": "LlamaTokenizer", "legacy": False, **named}
    yield case("phi3", "pieces", config=llama) | {"modelType": "phi3"}
    yield case("mistral", "pieces", config=llama, normalizer=None, pre_tokenizer=metaspace("first", False)) | {
        "modelType": "mistral"
    }
    yield case("mistral-legacy", "pieces", config=llama | {"legacy": True}) | {"modelType": "mistral"}
    yield case(
        "gemma3",
        "pieces",
        config={"tokenizer_class": "GemmaTokenizer", "pad_token": "<unk>", "mask_token": "<unk>", **named},
        normalizer=part("Replace", pattern={"String": " "}, content="▁"),
        pre_tokenizer=part("Split", pattern={"String": " "}, behavior="MergedWithPrevious", invert=False),
        decoder=part(
            "Sequence", decoders=[part("Replace", pattern={"String": "▁"}, content=" "), part("ByteFallback"), part("Fuse")]
        ),
    ) | {"modelType": "gemma3_text"}

    yield {"name": "minilm", "repo": "sentence-transformers/all-MiniLM-L6-v2"}
    yield case("wordpiece", "words")
    raw = part("BertNormalizer", clean_text=False, handle_chinese_chars=False, strip_accents=True, lowercase=False)
    short = {"max_input_chars_per_word": 4}
    yield case("wordpiece-raw", "words", short, normalizer=raw, decoder=part("WordPiece", prefix="##", cleanup=False))
    configs: dict[str, Json] = {
        "bert": {"model_max_length": 512},
        "bert-cased": {"tokenizer_class": "BertTokenizerFast", "do_lower_case": False},
        "bert-accents": {"strip_accents": False, "tokenize_chinese_chars": False, "cls_token": "[MASK]"},
    }
    for name, config in configs.items():
        yield case(name, "words", config=config) | {"modelType": "bert"}


def added_token_cases(bases: dict[str, Json]) -> Iterator[Json]:
    tokens = [
        token("<left>", lstrip=True, special=True),
        token("<right>", rstrip=True),
        token("sky", single_word=True),
        token("BLUE", normalized=True),
        token("<|im_"),
        token("<|im_start|>", special=True),
        token("für 5"),
    ]
    for base, patch in {"bytes": {"normalizer": part("Lowercase")}, "pieces": {}}.items():
        added = bases[base]["added_tokens"] + [{"id": 0, **t} for t in tokens]
        yield case(f"added-{base}", base, added_tokens=added, **patch)
    decoder = {"1": token("<s>", lstrip=True, rstrip=True, special=True), "9000": token("<left>")}
    yield case("added-in-config", "bytes", config={"tokenizer_class": "TokenizersBackend", "added_tokens_decoder": decoder})


def component_cases() -> Iterator[Json]:
    for form in ["NFD", "NFKC"]:
        yield case(form, "pieces", normalizer=part(form))
    cleaners = [part("NFKD"), part("StripAccents"), part("Strip", strip_left=True, strip_right=True)]
    cleaners.append(part("Replace", pattern={"Regex": " {2,}"}, content=" "))
    yield case("cleaners", "bytes", normalizer=part("Sequence", normalizers=cleaners))
    for behavior in ["Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"]:
        for invert in [False, True]:
            yield case(f"{behavior}-{invert}", "bytes", pre_tokenizer=then_bytes(split("[- ]", behavior, invert)))
    for step in [
        part("Digits", individual_digits=False),
        part("Punctuation", behavior="Contiguous"),
        part("CharDelimiterSplit", delimiter="-"),
        part("Whitespace"),
        part("BertPreTokenizer"),
    ]:
        yield case(step["type"], "bytes", pre_tokenizer=then_bytes(step))
    roberta = part("RobertaProcessing", cls=["<s>", 1], sep=["</s>", 2], trim_offsets=True, add_prefix_space=True)
    yield case("roberta", "bytes", post_processor=roberta, pre_tokenizer=byte_level(prefix=True))
    for scheme, fuse in {"always": True, "first": False}.items():
        space = metaspace(scheme, split_words=fuse)
        model = {"byte_fallback": False, "fuse_unk": fuse}
        ends = template("<s>", "A", "</s>")
        yield case(f"metaspace-{scheme}", "pieces", model, normalizer=None, pre_tokenizer=space, decoder=space, post_processor=ends)
    vocab = ["<unk>", "<s>", "</s>", "t", "#h", "#e</w>", "th", "the</w>", "a</w>"]
    affixes = {"continuing_subword_prefix": "#", "end_of_word_suffix": "</w>", "merges": [["t", "#h"], ["th", "#e</w>"]]}
    affixes_model = {**affixes, "vocab": {piece: i for i, piece in enumerate(vocab)}}
    words = part("WhitespaceSplit")
    yield case("affixes", "pieces", affixes_model, normalizer=None, pre_tokenizer=words, decoder=part("BPEDecoder", suffix="</w>"))
    yield case("no-decoder", "pieces", {"byte_fallback": False, "unk_token": None}, decoder=None)


def load(c: Json, bases: dict[str, Json]) -> Any:
    if "repo" in c:
        # Not AutoTokenizer, which drops SmolLM2's split at digits.
        tokenizer = Tokenizer.from_file(hf_hub_download(c["repo"], "tokenizer.json"))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        return tokenizer
    base = bases[c["base"]]
    text = json.dumps({**base, **c.get("patch", {}), "model": {**base["model"], **c.get("model", {})}})
    if "config" not in c:
        return Tokenizer.from_str(text)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "tokenizer.json").write_text(text, encoding="utf-8")
        Path(folder, "tokenizer_config.json").write_text(json.dumps(c["config"]), encoding="utf-8")
        if "modelType" in c:
            Path(folder, "config.json").write_text(json.dumps({"model_type": c["modelType"]}), encoding="utf-8")
        return AutoTokenizer.from_pretrained(folder).backend_tokenizer


def expected(c: Json, tokenizer: Any) -> Json:
    ids = [tokenizer.encode(text, add_special_tokens=False).ids for text in TEXTS]
    framed = tokenizer.encode("the sky")
    start = framed.special_tokens_mask.index(0)
    end = len(framed.ids) - framed.special_tokens_mask[::-1].index(0)
    size = tokenizer.get_vocab_size()
    samples = [ids[3], ids[7], ids[9], ids[10]] if "Merged" not in c["name"] else [ids[3]]
    if c["name"] in ("gpt2", "smollm2", "llama3"):
        samples += [ids[5][1:-2], random.Random(0).choices(range(256), k=100)]  # broken UTF-8
    decodes = [
        {"ids": s, "text": tokenizer.decode(s, skip_special_tokens=False), "skipped": tokenizer.decode(s)} for s in samples
    ]
    return {"size": size, "before": framed.ids[:start], "after": framed.ids[end:], "ids": ids, "decodes": decodes}


def compact(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def write_lines(name: str, values: list[Any]) -> None:
    (OUT / name).write_text("[\n" + ",\n".join(map(compact, values)) + "\n]\n", encoding="utf-8")


def main() -> None:
    OUT.mkdir(parents=True, exist_ok=True)
    bases = train_bases()
    for name, base in bases.items():
        (OUT / f"{name}.json").write_text(compact(base) + "\n", encoding="utf-8")
    cases = [*family_cases(bases), *more_family_cases(), *added_token_cases(bases), *component_cases()]
    write_lines("texts.json", TEXTS)
    write_lines("cases.json", [c | expected(c, load(c, bases)) for c in cases])


if __name__ == "__main__":
    main()
