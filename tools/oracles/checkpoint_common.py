"""Share what the checkpoint_* scripts need to write a folder of testdata/checkpoints and what is expected of it."""

import copy
import hashlib
import json
import shutil
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers as tf
from safetensors.torch import save_file

OUT = Path(__file__).resolve().parents[2] / "testdata" / "checkpoints"
IDS = [3, 17, 30, 9, 22, 1]
Tensors = dict[str, torch.Tensor]


@dataclass
class Layer:
    """Holds a module's weights as its format's package dequantizes them, as [outputs, inputs]."""

    values: torch.Tensor
    unrounded: torch.Tensor  # the same from f32 scales, which is what a product uses
    quantize_input: Callable[[torch.Tensor], torch.Tensor] | None = None


def new_model(name: str, dtype: torch.dtype, family: str = "llama", tied: bool = False, inner: int = 96, kv_heads: int = 1) -> Any:
    """Makes one layer whose rows and columns differ in size, so that no two blocks have one scale."""
    torch.manual_seed(zlib.crc32(name.encode()))
    sizes: dict[str, Any] = {"vocab_size": 32, "hidden_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4}
    sizes |= {"max_position_embeddings": 32, "tie_word_embeddings": tied, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
    sizes |= {"n_inner": inner} if family == "gpt2" else {"intermediate_size": inner, "num_key_value_heads": kv_heads}
    model = tf.AutoModelForCausalLM.from_config(tf.AutoConfig.for_model(family, **sizes), attn_implementation="eager")
    for key, value in model.named_parameters():
        value.data.normal_(1.0 if value.ndim == 1 and key.endswith("weight") else 0.0, 0.15)
        if value.ndim == 2:
            value.data *= (0.5 + torch.rand(value.shape[0], 1)) * (0.5 + torch.rand(1, value.shape[1]))
        value.data = value.data.to(dtype)  # model.to would round RoPE's frequencies too
    model.config.dtype = dtype
    return model.eval().requires_grad_(False)


def linears(model: Any) -> Tensors:
    """Gives the weights of each layer but the head, as [outputs, inputs]."""
    found = {}
    for name, module in model.named_modules():
        if type(module).__name__ == "Conv1D":
            found[name] = module.weight.data.T.contiguous()
        elif isinstance(module, torch.nn.Linear) and name != "lm_head":
            found[name] = module.weight.data
    return found


def plain_tensors(model: Any, layers: dict[str, Layer]) -> Tensors:
    """Gives what is stored beside the quantized layers."""
    left_out = {f"{name}.weight" for name in layers} | ({"lm_head.weight"} if model.config.tie_word_embeddings else set())
    return {name: value for name, value in model.state_dict().items() if name not in left_out}


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value) + "\n", encoding="utf-8")


def write_folder(name: str, model: Any, tensors: Tensors, keys: dict[str, Any], metadata: dict[str, str] | None = None) -> None:
    shutil.rmtree(OUT / name, ignore_errors=True)
    (OUT / name).mkdir(parents=True)
    write_json(OUT / name / "config.json", json.loads(model.config.to_json_string()) | keys)
    save_file({key: value.contiguous().clone() for key, value in tensors.items()}, OUT / name / "model.safetensors", metadata)


def write_expected(name: str, model: Any, layers: dict[str, Layer]) -> None:
    """Writes a digest of each module's values, and the logits of transformers' f32 model with those weights."""
    dense = copy.deepcopy(model).float()
    for key, layer in layers.items():
        module = dense.get_submodule(key)
        if isinstance(module, torch.nn.Embedding):
            if model.config.tie_word_embeddings:
                dense.lm_head.weight = torch.nn.Parameter(layer.unrounded, requires_grad=False)
            module.weight = torch.nn.Parameter(layer.values.float(), requires_grad=False)
        else:
            module.weight.data = layer.unrounded if isinstance(module, torch.nn.Linear) else layer.unrounded.T
        if layer.quantize_input:
            module.register_forward_pre_hook(lambda _, args, quantize=layer.quantize_input: quantize(args[0]))
    logits = dense(torch.tensor([IDS])).logits.flatten().tolist()
    # Adding 0 leaves one kind of zero.
    digests = {f"{key}.weight": hashlib.sha256((v.values.float() + 0.0).numpy().tobytes()).hexdigest()[:16] for key, v in layers.items()}
    write_json(OUT / name / "expected.json", {"ids": IDS, "digests": digests, "logits": [float(f"{x:.7g}") for x in logits]})


def input_ranges(model: Any) -> dict[str, tuple[float, float]]:
    """Gives a little less than the range of each layer's input, so that static scales also saturate."""
    dense, ranges = copy.deepcopy(model).float(), {}

    def observe(name: str, x: torch.Tensor) -> None:
        shrink = 0.8 + 0.15 * float(torch.rand(1))
        ranges[name] = (shrink * float(x.min()), shrink * float(x.max()))

    for name in [*linears(dense), "lm_head"]:
        dense.get_submodule(name).register_forward_pre_hook(lambda _, args, name=name: observe(name, args[0]))
    dense(torch.tensor([IDS]))
    return ranges


def block_ranges(weight: torch.Tensor, rows: int, cols: int) -> tuple[torch.Tensor, torch.Tensor]:
    """Gives the least and greatest value of each block, with 0 in every range."""
    padded = torch.nn.functional.pad(weight, (0, -weight.shape[1] % cols, 0, -weight.shape[0] % rows))
    blocks = padded.reshape(padded.shape[0] // rows, rows, -1, cols)
    return blocks.amin((1, 3)).clamp(max=0), blocks.amax((1, 3)).clamp(min=0)


def scattered_groups(columns: int, size: int, name: str) -> torch.Tensor:
    """Gives each column's group as act-order does: the same for layers that share an input."""
    kind = next((i for i, part in enumerate(["o_proj", "down_proj", "mlp"]) if part in name), 9)
    return (torch.randperm(columns, generator=torch.Generator().manual_seed(kind)) // size).int()
