"""Write testdata/models: small random checkpoints, and what transformers computes for them and for two real models."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

OUT = Path(__file__).resolve().parents[2] / "testdata" / "models"
VOCAB = 264
TOKENS = 40  # three pages of the KV cache
SMALL_STRIDE, REAL_STRIDE = 7, 193  # one logit in this many is kept
TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]{{ m.content }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}[assistant]{% endif %}"
)
LLAMA3 = {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}

# Each case is a checkpoint and changes to its config.json. None removes a key.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("llama", {}),
    "theta in the old key": ("llama", {"rope_parameters": None, "rope_theta": 1e6}),
    "default theta": ("llama", {"rope_parameters": None}),
    "linear in the old key": ("llama", {"rope_parameters": None, "rope_scaling": {"type": "linear", "factor": 4.0}}),
    "llama3": ("llama", {"rope_parameters": {"rope_type": "llama3", "rope_theta": 500.0, **LLAMA3}}),
    "llama3 in the old key": (
        "llama",
        {"rope_parameters": None, "rope_theta": 500.0, "rope_scaling": {"rope_type": "llama3", **LLAMA3}},
    ),
    "gelu and a large epsilon": ("llama", {"hidden_act": "gelu_pytorch_tanh", "rms_norm_eps": 0.01}),
    "sharded": ("llama-sharded", {}),
    "keys left out": (
        "llama-sharded",
        dict.fromkeys(["head_dim", "num_key_value_heads", "tie_word_embeddings", "hidden_act", "rms_norm_eps"]),
    ),
    "gpt2": ("gpt2", {}),
    "gpt2 keys left out": ("gpt2", dict.fromkeys(["tie_word_embeddings", "activation_function", "scale_attn_weights"])),
    "gpt2 unscaled": ("gpt2", {"scale_attn_weights": False}),
    "gpt2 scaled by depth": ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "reorder_and_upcast_attn": True}),
    "gpt2 with llama's keys": ("gpt2", {"n_head": None, "num_attention_heads": 2, "activation_function": "silu"}),
}

REAL = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]
REAL_PROMPT = "The history of the steam engine begins"


def save_model(name: str, model: Any, dtype: torch.dtype, **options: Any) -> None:
    """Saves weights large enough for attention to matter, with no norm at 1 and no bias at 0."""
    with torch.no_grad():
        for key, value in model.named_parameters():
            value.normal_(1.0 if value.ndim == 1 and key.endswith("weight") else 0.0, 0.2)
    model.to(dtype).save_pretrained(OUT / name, **options)


def byte_tokenizer(template: str | None) -> Any:
    """Has one token for each byte. With a template, both that and the tokenizer add BOS."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    inner = Tokenizer(models.BPE({char: i for i, char in enumerate(alphabet)}, []))
    inner.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    inner.decoder = decoders.ByteLevel()
    inner.add_special_tokens(["<s>", "</s>", "<|end|>"])
    if template:
        inner.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 256)])
    wrap: Any = tf.PreTrainedTokenizerFast
    return wrap(tokenizer_object=inner, bos_token="<s>", eos_token="</s>", chat_template=template)


def write_checkpoints() -> None:
    common: dict[str, Any] = {"vocab_size": VOCAB, "bos_token_id": 256, "eos_token_id": 257}
    llama: dict[str, Any] = {"num_hidden_layers": 2, "num_attention_heads": 4, "max_position_embeddings": 1024, **common}
    tied = tf.LlamaForCausalLM(
        tf.LlamaConfig(
            hidden_size=64,
            intermediate_size=40,
            num_key_value_heads=2,
            head_dim=32,
            tie_word_embeddings=True,
            rope_parameters={"rope_type": "default", "rope_theta": 1e6},
            **llama,
        )
    )
    tied.generation_config.eos_token_id = [257, 258]
    save_model("llama", tied, torch.bfloat16)
    byte_tokenizer(TEMPLATE).save_pretrained(OUT / "llama")

    biased = tf.LlamaConfig(hidden_size=32, intermediate_size=50, attention_bias=True, mlp_bias=True, **llama)
    save_model("llama-sharded", tf.LlamaForCausalLM(biased), torch.float16, max_shard_size="40KB")

    gpt2 = tf.GPT2Config(n_embd=32, n_head=4, n_layer=2, n_inner=48, n_positions=128, **common)
    save_model("gpt2", tf.GPT2LMHeadModel(gpt2), torch.float32)
    byte_tokenizer(None).save_pretrained(OUT / "gpt2")


def load(name: str | Path) -> Any:
    return tf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")


def load_changed(base: str, changes: dict[str, Any]) -> Any:
    with tempfile.TemporaryDirectory() as temp:
        folder = shutil.copytree(OUT / base, Path(temp) / base)
        config = json.loads((folder / "config.json").read_text()) | changes
        (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v is not None}))
        return load(folder)


def sample_logits(model: Any, ids: list[int], stride: int) -> torch.Tensor:
    logits: torch.Tensor = model(torch.tensor([ids])).logits
    return logits.flatten()[::stride].contiguous()


def greedy(model: Any, ids: list[int], count: int, **options: Any) -> list[int]:
    out = model.generate(torch.tensor([ids]), do_sample=False, max_new_tokens=count, **options)
    tokens: list[int] = out[0, len(ids) :].tolist()
    return tokens


def sampling_cases() -> dict[str, Any]:
    """Gives the probabilities that transformers' processors leave, in the order in which generate applies them."""
    logits, prompt = torch.randn(1, 48) * 2, torch.tensor([[3, 7, 7, 20, 41]])
    cases = []
    for penalty, temperature, k, p, min_p in [
        (1.0, 1.0, 0, 1.0, 0.0),
        (1.5, 0.7, 0, 1.0, 0.0),
        (1.0, 1.0, 5, 1.0, 0.0),
        (1.0, 1.3, 0, 0.8, 0.0),
        (1.0, 1.0, 0, 0.01, 0.0),
        (1.0, 1.0, 0, 1.0, 0.1),
        (0.8, 2.0, 30, 0.9, 0.05),
    ]:
        steps: list[Any] = [
            tf.RepetitionPenaltyLogitsProcessor(penalty),
            tf.TemperatureLogitsWarper(temperature),
            tf.TopKLogitsWarper(k or logits.numel()),
            tf.TopPLogitsWarper(p),
            tf.MinPLogitsWarper(min_p),
        ]
        scores = logits.clone()
        for step in steps:
            scores = step(prompt, scores)
        settings = {"RepeatPenalty": penalty, "Temperature": temperature, "TopK": k, "TopP": p, "MinP": min_p}
        cases.append({"settings": settings, "probabilities": scores.softmax(-1)[0].tolist()})
    return {"logits": logits[0].tolist(), "prompt": prompt[0].tolist(), "cases": cases}


def chat_case() -> dict[str, Any]:
    messages = [{"role": "system", "content": "Sei kurz."}, {"role": "user", "content": "Öl für 5 € 🦊"}]
    tokenizer: Any = tf.AutoTokenizer.from_pretrained(OUT / "llama")
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    model = load(OUT / "llama")
    return {
        "messages": messages,
        "ids": ids,
        "greedy": greedy(model, ids, 12),
        "penalized": greedy(model, ids, 12, repetition_penalty=1.7),
    }


def main() -> None:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    shutil.rmtree(OUT, ignore_errors=True)
    write_checkpoints()
    ids = torch.randint(VOCAB, (TOKENS,)).tolist()
    expected: dict[str, Any] = {"sampling": sampling_cases(), "chat": chat_case(), "small": [], "real": []}
    logits = {}
    for name, (base, changes) in CASES.items():
        logits[name] = sample_logits(load_changed(base, changes), ids, SMALL_STRIDE)
        expected["small"].append({"name": name, "base": base, "changes": changes, "ids": ids, "stride": SMALL_STRIDE})
    for name in REAL:
        model, tokenizer = load(name), tf.AutoTokenizer.from_pretrained(name)
        ids = tokenizer(REAL_PROMPT)["input_ids"]
        logits[name] = sample_logits(model, ids, REAL_STRIDE)
        case = {"name": name, "prompt": REAL_PROMPT, "ids": ids, "stride": REAL_STRIDE, "greedy": greedy(model, ids, 32)}
        expected["real"].append(case)
    save_file(logits, OUT / "logits.safetensors")
    (OUT / "expected.json").write_text(json.dumps(expected, ensure_ascii=False) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
