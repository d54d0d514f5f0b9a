"""Write the fp8, torchao and MLX checkpoints of testdata/checkpoints, with transformers, torchao and mlx-lm."""

import json
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import mlx.core as mx
import torch
import torchao.quantization as ao
import transformers as tf
from checkpoint_common import (
    OUT,
    Layer,
    input_ranges,
    linears,
    new_model,
    plain_tensors,
    write_expected,
    write_folder,
    write_json,
)
from mlx_lm import utils as mlx_lm
from torchao.prototype.safetensors.safetensors_support import flatten_tensor_state_dict
from torchao.quantization.quantize_.workflows.float8.float8_tensor import (
    QuantizeTensorToFloat8Kwargs,
)
from torchao.quantization.quantize_.workflows.int8.int8_tensor import (
    QuantizeTensorToInt8Kwargs,
)
from torchao.quantization.quantize_.workflows.intx import (
    intx_unpacked_to_int8_tensor as intx,
)
from transformers.integrations import finegrained_fp8

Quantizer = Callable[[torch.Tensor], torch.Tensor]


def through_fp8(scale: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    return (x / scale).clamp(-448, 448).to(torch.float8_e4m3fn).float() * scale


def through_fp8_groups(size: int, x: torch.Tensor) -> torch.Tensor:
    groups = x.unflatten(-1, (-1, size))
    return through_fp8(groups.abs().amax(-1, keepdim=True) / 448, groups).flatten(-2)


def write_fp8(name: str, names: tuple[str, str], keys: dict[str, Any] | None = None, **settings: Any) -> None:
    """Quantizes with transformers. AutoFP8's files differ only in their names and keys."""
    fp8: Any = finegrained_fp8
    make_config: Any = tf.FineGrainedFP8Config
    model, layers = new_model(name, torch.bfloat16), {}
    tensors: dict[str, torch.Tensor] = {}
    owner, ranges = SimpleNamespace(quantization_config=make_config(**settings)), input_ranges(model)
    for key, weight in linears(model).items():
        codes, scales = fp8.Fp8Quantize(owner).convert({f"{key}.weight": weight}).values()
        tensors |= {f"{key}.weight": codes, f"{key}.{names[0]}": scales if settings["weight_block_size"] else scales.reshape(())}
        if settings.get("activation_scheme") == "static":
            tensors[f"{key}.{names[1]}"] = torch.tensor(max(map(abs, ranges[key])) / 448)
            quantize = partial(through_fp8, tensors[f"{key}.{names[1]}"])
        else:
            quantize = partial(through_fp8_groups, (settings["weight_block_size"] or weight.shape)[1])
        values = fp8.Fp8Dequantize(owner)._dequantize_one(codes, scales, torch.float32)
        layers[key] = Layer(values.bfloat16(), values, quantize)
    write_folder(name, model, tensors | plain_tensors(model, layers), {"quantization_config": keys or owner.quantization_config.to_dict()})
    write_expected(name, model, layers)


def through(make: Any, x: torch.Tensor, **options: Any) -> torch.Tensor:
    values: torch.Tensor = make.from_hp(x[0], **options).dequantize()
    return values[None]


def write_torchao(name: str, config: Any, quantize: Callable[[str, torch.Tensor, float], tuple[Any, Quantizer | None]]) -> None:
    model, layers, subclasses = new_model(name, torch.bfloat16), {}, {}
    ranges = input_ranges(model)
    for key, weight in (linears(model) | {"model.embed_tokens": model.model.embed_tokens.weight.data}).items():
        w, quantize_input = quantize(key, weight, max(map(abs, ranges.get(key, [0]))))
        subclasses[f"{key}.weight"] = w
        if isinstance(w, ao.IntxUnpackedToInt8Tensor):
            unrounded = ao.dequantize_affine(w.qdata, w.block_size, w.scale.float(), w.zero_point, torch.int8)
        else:
            unrounded = w.dequantize(torch.float32)
        layers[key] = Layer(w.dequantize(), unrounded, quantize_input)
    tensors, metadata = flatten_tensor_state_dict(subclasses | plain_tensors(model, layers))
    make_config: Any = tf.TorchAoConfig
    write_folder(name, model, tensors, {"quantization_config": make_config(config).to_dict()}, metadata)
    write_expected(name, model, layers)


def torchao_float8(key: str, weight: torch.Tensor, _: float) -> tuple[Any, Quantizer | None]:
    """Calls from_hp, because quantize_ wants a GPU for float8 activations."""
    if "self_attn" not in key:
        kind = torch.float8_e5m2 if "up_proj" in key else torch.float8_e4m3fn
        return ao.Float8Tensor.from_hp(weight, kind, ao.PerTensor() if "gate" in key else ao.PerRow()), None
    weights, inputs = (ao.PerBlock((32, 32)), ao.PerBlock((1, 32))) if "o_proj" in key else (ao.PerRow(), ao.PerRow())
    w = ao.Float8Tensor.from_hp(weight, granularity=weights, act_quant_kwargs=QuantizeTensorToFloat8Kwargs(granularity=inputs))
    return w, partial(through, ao.Float8Tensor, granularity=inputs)


def torchao_int8(key: str, weight: torch.Tensor, amax: float) -> tuple[Any, Quantizer | None]:
    if "self_attn" in key:
        inputs = {"granularity": ao.PerRow(), "mapping_type": ao.MappingType.ASYMMETRIC}
        w = ao.Int8Tensor.from_hp(weight, ao.PerRow(), act_quant_kwargs=QuantizeTensorToInt8Kwargs(**inputs))
        return w, partial(through, ao.Int8Tensor, **inputs)
    if "down_proj" in key:
        scale, kwargs = torch.tensor([[amax / 127]]), QuantizeTensorToInt8Kwargs(ao.PerTensor())
        w = ao.Int8Tensor.from_hp(weight, ao.PerTensor(), act_quant_kwargs=kwargs, act_quant_scale=scale)
        return w, partial(through, ao.Int8Tensor, granularity=ao.PerTensor(), scale=scale)
    return ao.Int8Tensor.from_hp(weight, ao.PerGroup(32), ao.MappingType.ASYMMETRIC), None


def torchao_intx(key: str, weight: torch.Tensor, _: float) -> tuple[Any, Quantizer | None]:
    if "mlp" in key:
        w = ao.IntxUnpackedToInt8Tensor.from_hp(weight, (1, 32), torch.int4, activation_quantization="int8_asym_per_token")
        return w, intx._apply_int8_act_asym_per_token_quant_dequant
    code = torch.int6 if "embed" in key else torch.int3
    return ao.IntxUnpackedToInt8Tensor.from_hp(weight, (1, 16), code, mapping_type=ao.MappingType.ASYMMETRIC), None


def write_mlx(name: str, dtype: torch.dtype, widths: dict[str, Any], tied: bool) -> None:
    model, layers = new_model(name, dtype, tied=tied), {}
    write_folder(name, model, plain_tensors(model, {}), {"rope_theta": 10000.0})
    theirs, config = mlx_lm.load_model(OUT / name)
    theirs, config = mlx_lm.quantize_model(theirs, config, 32, 4, quant_predicate=lambda key, _: widths.get(key.split(".")[-1], True))
    for key, m in theirs.named_modules():
        if "scales" in m:
            pairs = [(m.scales, m.biases), (m.scales.astype(mx.float32), m.biases.astype(mx.float32))]
            values = [torch.tensor(mx.dequantize(m.weight, *pair, m.group_size, m.bits).tolist()) for pair in pairs]
            layers[key] = Layer(values[0], values[1])
    with tempfile.TemporaryDirectory() as temp:
        mlx_lm.save_model(temp, theirs)
        mlx_lm.save_config(config, Path(temp) / "config.json")
        (OUT / name / "model.safetensors").write_bytes((Path(temp) / "model.safetensors").read_bytes())
        write_json(OUT / name / "config.json", json.loads((Path(temp) / "config.json").read_text()))
    write_expected(name, model, layers)


def main() -> None:
    ours = ("weight_scale_inv", "activation_scale")
    write_fp8("fp8-block", ours, weight_block_size=(16, 32))
    write_fp8("fp8-block-e8m0", ours, weight_block_size=(16, 32), scale_fmt="ue8m0")
    write_fp8("fp8-tensor", ours, weight_block_size=None, activation_scheme="static")
    keys = {"quant_method": "fp8", "activation_scheme": "static", "ignored_layers": ["lm_head"]}
    write_fp8("fp8-autofp8", ("weight_scale", "input_scale"), keys, weight_block_size=None, activation_scheme="static")

    write_torchao("torchao-float8", ao.Float8DynamicActivationFloat8WeightConfig(), torchao_float8)
    write_torchao("torchao-int8", ao.Int8DynamicActivationInt8WeightConfig(version=2), torchao_int8)
    embedding, others = ao.IntxWeightOnlyConfig(), ao.Int8DynamicActivationIntxWeightConfig()
    write_torchao("torchao-intx", ao.FqnToConfig({"model.embed_tokens": embedding, "_default": others}), torchao_intx)

    bits = {"q_proj": 2, "k_proj": 3, "v_proj": 5, "up_proj": 6, "down_proj": 8}
    write_mlx("mlx-widths", torch.bfloat16, {key: {"bits": b, "group_size": 32} for key, b in bits.items()} | {"o_proj": False}, False)
    write_mlx("mlx-tied", torch.float16, {"embed_tokens": {"bits": 6, "group_size": 64}}, True)


if __name__ == "__main__":
    main()
