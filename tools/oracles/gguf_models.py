"""Write testdata/gguf/models: small random models through llama.cpp's converter, and transformers' results for them."""

import importlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

import torch
import transformers as tf
from gguf_common import OUT, gguf, train_pieces
from model_cases import TEMPLATE, byte_tokenizer
from safetensors.torch import load_file, save_file

converter: Any = importlib.import_module("convert_hf_to_gguf")
base: Any = importlib.import_module("conversion.base")

FOLDER = OUT / "models"
VOCAB, TOKENS, STRIDE = 352, 24, 7  # one logit in STRIDE is kept
SMALL = {
    "vocab_size": VOCAB,
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 128,
    "tie_word_embeddings": True,
    "pad_token_id": None,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
PACKED = {"q_proj": "Q4_1", "k_proj": "Q5_0", "v_proj": "Q8_0", "o_proj": "Q5_1", "mlp": "Q4_0", "embed_tokens": "Q8_0"}


def rope(kind: str, **settings: Any) -> dict[str, Any]:
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 500.0, **settings}}


def configs() -> dict[str, Any]:
    grouped = SMALL | {"hidden_size": 64, "num_attention_heads": 8, "attention_bias": True, "mlp_bias": True}
    llama3 = rope("llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=64)
    long_rope = rope("longrope", short_factor=[1.0, 1.5, 2.0], long_factor=[2.0, 3.0, 5.0], partial_rotary_factor=0.75)
    gemma = {
        "full_attention": {"rope_type": "linear", "factor": 8.0, "rope_theta": 1e6},
        "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
    }
    gemma_sizes = {"num_hidden_layers": 7, "hidden_size": 16, "intermediate_size": 8, "head_dim": 8}
    return {
        "llama": tf.LlamaConfig(**grouped | {"tie_word_embeddings": False}),
        "llama3-joined": tf.LlamaConfig(**SMALL, **llama3, head_dim=16, attention_bias=True),
        "llama-packed": tf.LlamaConfig(**grouped),
        "llama-f8": tf.LlamaConfig(**SMALL),
        "mistral-split": tf.MistralConfig(**SMALL, **rope("linear", factor=4.0), sliding_window=None),
        "qwen2": tf.Qwen2Config(**SMALL, **rope("yarn", factor=4.0, original_max_position_embeddings=32)),
        "qwen3": tf.Qwen3Config(**SMALL, head_dim=16),
        "gemma3": tf.Gemma3TextConfig(
            **SMALL | gemma_sizes,
            query_pre_attn_scalar=8,
            sliding_window=5,
            final_logit_softcapping=3.0,
            rope_parameters=gemma,
        ),
        "phi3": tf.Phi3Config(**SMALL, sliding_window=9, original_max_position_embeddings=128),
        "phi3-long": tf.Phi3Config(**SMALL, **long_rope, original_max_position_embeddings=16),
        "gpt2": tf.GPT2Config(
            vocab_size=VOCAB, n_embd=32, n_head=4, n_layer=2, n_positions=64, n_ctx=64, bos_token_id=256, eos_token_id=257
        ),
    }


def randomize(model: Any) -> Any:
    """Gives weights that f16 holds exactly and that are large enough for attention to matter."""
    for key, value in model.named_parameters():
        value.normal_(1.0 if value.ndim == 1 and key.endswith("weight") else 0.0, 0.2)
        value.copy_(value.half())
    return model.eval()


def packed_type(name: str, axes: int) -> Any:
    kinds = [kind for part, kind in PACKED.items() if part in name and axes == 2]
    return gguf.GGMLQuantizationType[kinds[0]] if kinds else False


def unpack_in_place(model: Any) -> None:
    """Gives the model the values that its packed file will hold. Blocks lie in rows, so their order does not matter."""
    for key, value in model.named_parameters():
        if kind := packed_type(key, value.ndim):
            value.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(value.detach().numpy(), kind), kind)))


def store_as_fp8(model: Any, folder: Path) -> None:
    """Turns the saved model into an fp8 checkpoint with a scale for each tensor, and gives the model its values."""
    tensors = load_file(folder / "model.safetensors")
    for key, value in model.named_parameters():
        if "_proj" in key:
            scale = value.abs().max() / 448
            tensors[key], tensors[key + "_scale"] = (value / scale).to(torch.float8_e4m3fn), scale
            tensors[key.replace("weight", "input_scale")] = torch.tensor(1.0)
            value.copy_(tensors[key].float() * scale)
    save_file(tensors, folder / "model.safetensors")
    config = json.loads((folder / "config.json").read_text()) | {"quantization_config": {"quant_method": "fp8"}}
    (folder / "config.json").write_text(json.dumps(config))


def convert(name: str, folder: Path) -> None:
    options = {"joined": ["--fuse-qkv"], "split": ["--split-max-tensors", "12", "--no-tensor-first-split"]}
    kind = {"llama-f8": "auto", "bert": "f32"}.get(name, "f16")
    sys.argv = ["", str(folder), "--outfile", str(FOLDER / f"{name}.gguf"), "--outtype", kind, "--model-name", name]
    sys.argv += options.get(name.split("-")[-1], [])
    choose = base.ModelBase.tensor_force_quant

    def force(self: Any, key: str, stored: str, layer: int | None, axes: int) -> Any:
        return packed_type(key, axes) if name.endswith("packed") else choose(self, key, stored, layer, axes)

    # The converter knows a pattern by the ids that a published vocabulary gives.
    with (
        mock.patch.object(base.TextModel, "get_vocab_base_pre", return_value="gpt-2"),
        mock.patch.object(base.ModelBase, "tensor_force_quant", force),
    ):
        converter.main()


def save_tokenizer(name: str, folder: Path, pieces: bytes) -> None:
    if name in ("llama", "gpt2"):  # the vocabularies of testdata/models, with their ids
        byte_tokenizer(TEMPLATE if name == "llama" else None).save_pretrained(folder)
    else:
        (folder / "tokenizer.model").write_bytes(pieces)


def main() -> None:
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir(parents=True)
    pieces, ids = train_pieces(VOCAB), torch.randint(VOCAB, (1, TOKENS))
    results = {"ids": ids.int()}
    for name, config in configs().items():
        model = randomize(tf.AutoModelForCausalLM.from_config(config, attn_implementation="eager"))
        if name == "qwen3":
            model.generation_config.update(do_sample=True, temperature=0.5, top_k=20, top_p=0.75)
        with tempfile.TemporaryDirectory() as temp:
            model.save_pretrained(temp)
            save_tokenizer(name, Path(temp), pieces)
            if name.endswith("f8"):
                store_as_fp8(model, Path(temp))
            convert(name, Path(temp))
        if name.endswith("packed"):
            unpack_in_place(model)
        results[name] = model(ids).logits.flatten()[::STRIDE].contiguous()
    convert("bert", OUT.parent / "encoders" / "bert")  # whose results are beside it
    save_file(results, FOLDER / "results.safetensors")


if __name__ == "__main__":
    main()
