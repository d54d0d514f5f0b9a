"""Write the compressed-tensors checkpoints of testdata/checkpoints, with that package.

Run it again with version 0.14.0 first on PYTHONPATH for the older packing and weight_g_idx, which later ones dropped.
"""

import copy
import json
from functools import partial
from typing import Any

import compressed_tensors as ct
import torch
from checkpoint_common import (
    OUT,
    Layer,
    block_ranges,
    input_ranges,
    linears,
    new_model,
    plain_tensors,
    scattered_groups,
    write_expected,
    write_folder,
    write_json,
)
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationConfig,
    apply_quantization_config,
)
from compressed_tensors.quantization.lifecycle.forward import fake_quantize
from compressed_tensors.quantization.utils import (
    calculate_qparams,
    compute_dynamic_scales_and_zp,
)

FP8 = {"num_bits": 8, "type": "float"}
INT8 = {"num_bits": 8, "strategy": "channel"}
DYNAMIC = {"strategy": "token", "dynamic": True}


def group(targets: list[str], weights: dict[str, Any], inputs: dict[str, Any] | None = None) -> dict[str, Any]:
    return {"targets": targets, "weights": weights, "input_activations": inputs}


def ints(bits: int, size: int = 32, **more: Any) -> dict[str, Any]:
    return {"num_bits": bits, "group_size": size, "symmetric": False, **more}


def find_scales(weight: torch.Tensor, args: Any) -> Any:
    rows, cols = {
        "tensor": weight.shape,
        "channel": (1, weight.shape[1]),
        "group": (1, args.group_size),
        "block": args.block_structure,
    }[args.strategy]
    return calculate_qparams(*block_ranges(weight, rows, cols), args)


def quantize_input(args: Any, static: Any, x: torch.Tensor) -> torch.Tensor:
    scale, zero = static or compute_dynamic_scales_and_zp(x, args, torch.nn.Identity())
    result: torch.Tensor = fake_quantize(x, scale.float(), zero, args)
    return result


def write(name: str, groups: list[dict[str, Any]], ignore: list[str], dtype: torch.dtype = torch.bfloat16, **shape: Any) -> None:
    """Lets the package match the targets, compress the model, write the config and decompress each module."""
    original = new_model(name, dtype, **shape)
    model, ranges, inputs = copy.deepcopy(original), input_ranges(original), {}
    apply_quantization_config(model, QuantizationConfig(config_groups={f"group_{i}": g for i, g in enumerate(groups)}, ignore=ignore))
    modules = {key: module for key, module in model.named_modules() if hasattr(module, "quantization_scheme")}
    for key, module in modules.items():
        for target, value in zip(["scale", "zero_point"], find_scales(module.weight.data, module.quantization_scheme.weights), strict=True):
            parameter = getattr(module, f"weight_{target}")
            parameter.data = value.reshape(parameter.shape).to(parameter.dtype)
        if args := module.quantization_scheme.input_activations:
            static = None
            if not args.dynamic:
                least, greatest = (torch.tensor([x], dtype=dtype) for x in ranges[key])
                static = module.input_scale.data, module.input_zero_point.data = calculate_qparams(least, greatest, args)
            inputs[key] = partial(quantize_input, args, static)
    compressor = ct.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    layers = {}
    for key, module in modules.items():
        scheme, state = module.quantization_scheme, module.state_dict()
        reader = ct.compressors.BaseCompressor.get_value_from_registry(getattr(scheme.format, "value", scheme.format))
        values = [reader.decompress(state | {"weight_scale": s}, scheme)["weight"] for s in (state["weight_scale"], state["weight_scale"].float())]
        layers[key] = Layer(values[0], values[1], inputs.get(key))
    tensors = model.state_dict()
    if original.config.tie_word_embeddings and "lm_head" not in modules:
        del tensors["lm_head.weight"]
    write_folder(name, original, tensors, {})
    compressor.update_config(OUT / name)
    write_json(OUT / name / "config.json", json.loads((OUT / name / "config.json").read_text()))
    write_expected(name, original, layers)


def write_current() -> None:
    head = ["lm_head"]
    write("ct-fp8-static", [group(["Linear"], FP8, FP8)], head)
    write("ct-fp8-channel", [group(["Linear", "Embedding"], FP8 | {"strategy": "channel"})], [], tied=True)
    blocks = FP8 | {"strategy": "block", "block_structure": [32, 32]}
    write("ct-fp8-block-phi3", [group(["Linear"], blocks, FP8 | {"group_size": 32, "dynamic": True})], head, family="phi3")
    write("ct-w8a8", [group(["Linear"], INT8, DYNAMIC)], head, torch.float16)
    write("ct-w8a8-static", [group(["Linear"], INT8 | {"symmetric": False}, {"symmetric": False})], [])
    widths = [
        group(["Linear"], ints(4, symmetric=True)),
        group(["re:.*self_attn"], ints(3)),
        group(["model.layers.0.self_attn.o_proj"], ints(5, 16)),
        group(["re:.*\\.k_proj$"], ints(1)),
        group(["re:model.layers.\\d+.mlp.(?!gate|down)"], ints(6, -1)),
        group(["re:.*down_proj"], ints(7)),
        group(["Embedding"], ints(8)),
        group(["lm_head"], ints(2)),
    ]
    write("ct-packed", widths, ["re:.*q_proj"])
    write("ct-packed-tied", [group(["Linear", "Embedding"], ints(4, actorder="weight"))], head, torch.float32, tied=True)


def write_older(name: str, widths: dict[str, dict[str, Any]], **shape: Any) -> None:
    """Calls the packer layer by layer, since this version's model code predates transformers 5."""
    model = new_model(name, torch.bfloat16, **shape)
    packer, layers = ct.compressors.PackedQuantizationCompressor(), {}
    tensors: dict[str, torch.Tensor] = {}
    groups: dict[str, Any] = {}
    for key, weight in linears(model).items():
        keys = next(value for part, value in widths.items() if part in key)
        args = QuantizationArgs(**keys)
        g_idx = scattered_groups(weight.shape[1], args.group_size, key) if args.actorder else None
        scale, zero = find_scales(weight if g_idx is None else weight[:, g_idx.argsort()], args)
        state = packer.compress_weight(weight, scale, args, zero, g_idx) | ({} if g_idx is None else {"weight_g_idx": g_idx})
        layers[key] = Layer(*(packer.decompress_weight(state | {"weight_scale": s}, args) for s in (scale, scale.float())))
        tensors |= {f"{key}.{suffix}": value for suffix, value in (state | {"weight_scale": scale}).items()}
        groups[f"group_{len(groups)}"] = group([key], keys)
    config = QuantizationConfig(config_groups=groups, format="pack-quantized", quantization_status="compressed")
    write_folder(name, model, tensors | plain_tensors(model, layers), {"quantization_config": config.model_dump(mode="json")})
    write_expected(name, model, layers)


def main() -> None:
    if not ct.__version__.startswith("0.14"):
        write_current()
        return
    # 40 codes of 3 bits fill four words in either packing.
    widths = {"q_proj": ints(5), "k_proj": ints(6), "v_proj": ints(7), "down_proj": ints(3, 8), "": ints(3)}
    write_older("ct-older-packing", widths, inner=40)
    write_older("ct-actorder", {"mlp": ints(3, 16, actorder="group"), "": ints(4, 16, symmetric=True, actorder="group")})


if __name__ == "__main__":
    main()
