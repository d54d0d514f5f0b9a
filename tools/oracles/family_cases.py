"""Write testdata/families: a small random checkpoint of each decoder family, and transformers' logits for it."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from safetensors.torch import save_file

OUT = Path(__file__).resolve().parents[2] / "testdata" / "families"
TOKENS, WINDOW, SWITCH = 40, 7, 24  # SWITCH is where LongRoPE changes its factors
STRIDE = 5  # one logit in this many is kept
SIZES: dict[str, Any] = {
    "vocab_size": 64,
    "hidden_size": 32,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 96,
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": None,
}
FULL, SLIDING = "full_attention", "sliding_attention"
OLD = {"rope_parameters": None, "layer_types": None}  # what transformers 4 does not write
YARN = {"factor": 4.0, "original_max_position_embeddings": 32}


def factors(pairs: int) -> dict[str, list[float]]:
    return {"short_factor": [1 + i / 8 for i in range(pairs)], "long_factor": [1.5 + i for i in range(pairs)]}


# Each case is a checkpoint and changes to its config.json. None removes a key, and "null" sets it to null.
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "mistral": ("mistral", {}),
    "mistral with no window": ("mistral", {**OLD, "sliding_window": "null", "head_dim": "null", "rope_theta": 1e6}),
    "mistral with layer types": ("mistral", {"layer_types": [FULL, SLIDING], "hidden_act": "gelu"}),
    "mistral dynamic": ("mistral", {**OLD, "rope_scaling": {"type": "dynamic", "factor": 2.0}}),
    "qwen2": ("qwen2", {}),
    "qwen2 window unused": ("qwen2", {**OLD, "use_sliding_window": False, "rope_theta": 1e6, "rope_scaling": "null"}),
    "qwen2 later windows": ("qwen2", {"layer_types": None}),
    "qwen2 yarn": ("qwen2", {**OLD, "rope_theta": 100.0, "rope_scaling": {"type": "yarn", **YARN}}),
    "qwen3": ("qwen3", {}),
    "qwen3 yarn": (
        "qwen3",
        {"rope_parameters": {"rope_type": "yarn", "beta_fast": 4.0, "beta_slow": 0.5, "truncate": False, **YARN}},
    ),
    "qwen3 yarn with a gain": ("qwen3", {"rope_parameters": {"rope_type": "yarn", "attention_factor": 0.8, **YARN}}),
    "qwen3 yarn with mscale": (
        "qwen3",
        {"rope_parameters": {"rope_type": "yarn", "mscale": 2.0, "mscale_all_dim": 0.5, **YARN}},
    ),
    "gemma3": ("gemma3", {}),
    "gemma3 in the old keys": (
        "gemma3",
        {
            **OLD,
            "sliding_window_pattern": 2,
            "rope_theta": 3e4,
            "rope_local_base_freq": 50.0,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
    ),
    "gemma3 keys left out": (
        "gemma3",
        dict.fromkeys(["rope_parameters", "query_pre_attn_scalar", "hidden_activation", "tie_word_embeddings"]),
    ),
    "gemma3 capped": ("gemma3", {"final_logit_softcapping": 2.0, "attn_logit_softcapping": 1.0}),
    "gemma3 multimodal": ("gemma3-multimodal", {}),
    "phi3": ("phi3", {}),
    "phi3 plain": ("phi3", {**OLD, "rope_theta": 2e4, "sliding_window": "null"}),
    "phi3 su": ("phi3", {**OLD, "rope_scaling": {"type": "su", **factors(8)}}),
    "phi3 partial": (
        "phi3",
        {**OLD, "partial_rotary_factor": 0.75, "rope_scaling": {"type": "longrope", **factors(6)}},
    ),
}


def save_model(name: str, model: Any) -> None:
    """Saves weights large enough for attention to matter, with no norm at 1 and no bias at 0."""
    for key, value in model.named_parameters():
        value.normal_(1.0 if value.ndim == 1 and key.endswith("weight") and "gemma" not in name else 0.0, 0.2)
    model.to(torch.bfloat16).save_pretrained(OUT / name)
    (OUT / name / "generation_config.json").unlink()


def write_checkpoints() -> None:
    save_model("mistral", tf.MistralForCausalLM(tf.MistralConfig(sliding_window=WINDOW, **SIZES)))
    later: dict[str, Any] = {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 1}
    save_model("qwen2", tf.Qwen2ForCausalLM(tf.Qwen2Config(layer_types=[SLIDING, FULL], **later, **SIZES)))
    save_model("qwen3", tf.Qwen3ForCausalLM(tf.Qwen3Config(head_dim=16, tie_word_embeddings=True, **SIZES)))

    gemma: dict[str, Any] = {
        "head_dim": 16,
        "sliding_window": WINDOW,
        "query_pre_attn_scalar": 12,
        "layer_types": [SLIDING, FULL],
        "rope_parameters": {
            FULL: {"rope_type": "linear", "factor": 2.0, "rope_theta": 1e5},
            SLIDING: {"rope_type": "default", "rope_theta": 100.0},
        },
        **SIZES,
    }
    save_model("gemma3", tf.Gemma3ForCausalLM(tf.Gemma3TextConfig(**gemma)))
    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    both = tf.Gemma3Config(
        text_config={**gemma, "final_logit_softcapping": 2.0},
        vision_config={**vision, "image_size": 4, "patch_size": 2},
        mm_tokens_per_image=4,
    )
    save_model("gemma3-multimodal", tf.Gemma3ForConditionalGeneration(both))

    phi: dict[str, Any] = {**SIZES, "hidden_size": 64, "sliding_window": 20, "original_max_position_embeddings": SWITCH}
    save_model("phi3", tf.Phi3ForCausalLM(tf.Phi3Config(rope_parameters={"rope_type": "longrope", **factors(8)}, **phi)))


def changed_config(base: str, changes: dict[str, Any]) -> dict[str, Any]:
    config = json.loads((OUT / base / "config.json").read_text())
    removed = {key for key, value in changes.items() if value is None}
    return {key: None if value == "null" else value for key, value in (config | changes).items() if key not in removed}


def load(base: str, config: dict[str, Any]) -> Any:
    with tempfile.TemporaryDirectory() as temp:
        folder = shutil.copytree(OUT / base, Path(temp) / base)
        (folder / "config.json").write_text(json.dumps(config))
        return tf.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")


def main() -> None:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    shutil.rmtree(OUT, ignore_errors=True)
    write_checkpoints()
    ids = torch.randint(SIZES["vocab_size"], (1, TOKENS))
    logits, cases = {}, []
    for name, (base, changes) in CASES.items():
        config = changed_config(base, changes)
        model = load(base, config)
        logits[name] = model(ids).logits.flatten()[::STRIDE].contiguous()
        if base == "phi3":  # LongRoPE makes a position's logits depend on the length of the sequence
            steps = torch.cat([model(ids[:, : i + 1]).logits[0, -1] for i in range(TOKENS)])
            logits[name + " by steps"] = steps[::STRIDE].contiguous()
        cases.append({"name": name, "base": base, "config": config})
    save_file(logits, OUT / "logits.safetensors")
    (OUT / "cases.json").write_text(json.dumps({"ids": ids[0].tolist(), "stride": STRIDE, "cases": cases}) + "\n")


if __name__ == "__main__":
    main()
