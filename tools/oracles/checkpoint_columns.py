"""Write the GPTQ and AWQ checkpoints of testdata/checkpoints, packed and unpacked by GPTQModel and AutoAWQ."""

import importlib
import importlib.util
import sys
from functools import partial
from typing import Any

import torch
from checkpoint_common import (
    OUT,
    Layer,
    block_ranges,
    linears,
    new_model,
    plain_tensors,
    scattered_groups,
    write_expected,
    write_folder,
    write_json,
)
from gptqmodel.nn_modules.qlinear.torch import TorchLinear
from gptqmodel.quantization import FORMAT, QuantizeConfig
from gptqmodel.utils.model import (
    convert_gptq_v1_to_v2_format_module,
    convert_gptq_v2_to_v1_format_module,
)
from transformers import AwqConfig


def find_scales(weight: torch.Tensor, bits: int, size: int, symmetric: bool) -> tuple[torch.Tensor, torch.Tensor]:
    least, greatest = block_ranges(weight.float(), 1, size)
    if symmetric:
        scales = (torch.maximum(-least, greatest) / (2 ** (bits - 1) - 0.5)).half()
        return scales, torch.full_like(scales, 2 ** (bits - 1))
    scales = ((greatest - least) * 1.01 / (2**bits - 1)).half()
    return scales, (-least / scales).round().half()


def as_linear(weight: torch.Tensor) -> Any:
    linear = torch.nn.Linear(weight.shape[1], weight.shape[0], bias=False)
    linear.weight.data = weight.float()
    return linear


def write_gptq(name: str, config: Any, family: str = "llama", own_file: bool = False) -> None:
    model, layers = new_model(name, torch.float16, family), {}
    tensors: dict[str, torch.Tensor] = {}
    for key, weight in linears(model).items():
        if config.dynamic_get(key) is False:
            continue
        bits, size, symmetric = (config.dynamic_get(key, k, getattr(config, k)) for k in ("bits", "group_size", "sym"))
        rows, cols = weight.shape
        width = cols if size < 0 else size
        g_idx = scattered_groups(cols, width, key) if config.desc_act else (torch.arange(cols) // width).int()
        if not symmetric:
            weight[1] = weight[1].abs()  # for zero points of 0, which the first version cannot store in their own field
        scales, zeros = find_scales(weight[:, g_idx.argsort()], bits, width, symmetric)
        module = TorchLinear(bits, size, symmetric, config.desc_act, cols, rows)
        module.pack_original(as_linear(weight), scales.float(), zeros.float(), g_idx)
        if config.format == FORMAT.GPTQ:
            convert_gptq_v2_to_v1_format_module(module, config)
        tensors |= {f"{key}.{suffix}": getattr(module, suffix).clone() for suffix in ("qweight", "qzeros", "scales", "g_idx")}
        if config.format == FORMAT.GPTQ:
            convert_gptq_v1_to_v2_format_module(module, bits, torch.int32)
        module.optimize = lambda *_, **__: None  # no torch.compile
        module.post_init()
        values = module.dequantize_weight().T.contiguous()
        module.scales = module.scales.float()
        layers[key] = Layer(values, module.dequantize_weight().T.contiguous())
    write_folder(name, model, tensors | plain_tensors(model, layers), {} if own_file else {"quantization_config": config.to_dict()})
    if own_file:
        write_json(OUT / name / "quantize_config.json", config.to_dict())
    write_expected(name, model, layers)


def write_awq(name: str) -> None:
    # The package's __init__ needs transformers 4, and its packer does not.
    spec = importlib.util.find_spec("awq")
    assert spec
    sys.modules["awq"] = importlib.util.module_from_spec(spec)
    gemm = importlib.import_module("awq.modules.linear.gemm")
    model, layers = new_model(name, torch.float16, kv_heads=2), {}
    tensors: dict[str, torch.Tensor] = {}
    for key, weight in linears(model).items():
        if "o_proj" in key:
            continue
        scales, zeros = (x.T.contiguous().float() for x in find_scales(weight, 4, 32, False))
        module = gemm.WQLinear_GEMM.from_linear(as_linear(weight), 4, 32, scales=scales, zeros=zeros)
        tensors |= {f"{key}.{suffix}": value for suffix, value in module.state_dict().items()}
        values = [gemm.dequantize_gemm(module.qweight, module.qzeros, s, 4, 32).T.contiguous() for s in (module.scales, scales)]
        layers[key] = Layer(values[0], values[1])
    config: Any = AwqConfig
    keys = {"quantization_config": config(bits=4, group_size=32, modules_to_not_convert=["o_proj"]).to_dict()}
    write_folder(name, model, tensors | plain_tensors(model, layers), keys)
    write_expected(name, model, layers)


def main() -> None:
    settings = partial(QuantizeConfig, offload_to_disk=False)
    widths = {
        "-:.*o_proj": {},
        "+:.*\\.k_proj": {"bits": 2, "group_size": 16},
        ".*\\.[kv]_proj": {"bits": 8, "group_size": -1},
        "+:.*\\.(up|down)_proj": {"bits": 3},
        "+:.*gate_proj": {"sym": True},
    }
    write_gptq("gptq-v1-widths", settings(bits=4, group_size=32, sym=False, desc_act=False, dynamic=widths))
    write_gptq("gptq-v2-actorder", settings(bits=4, group_size=32, sym=False, desc_act=True, dynamic=widths, format=FORMAT.GPTQ_V2))
    write_gptq("gptq-actorder-phi3", settings(bits=4, group_size=16, sym=True, desc_act=True), "phi3", own_file=True)
    # Groups of 64 leave a short one in 96 inputs.
    write_gptq("gptq-actorder-gpt2", settings(bits=4, group_size=64, sym=True, desc_act=True), "gpt2")
    write_awq("awq")


if __name__ == "__main__":
    main()
