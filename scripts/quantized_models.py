"""Have each quantization library write a tiny random checkpoint, and say what it computes.

    pip install --no-deps autoawq==0.2.9 auto-gptq==0.7.1
    pip install compressed-tensors==0.21.0 nvidia-modelopt==0.49.0
    python scripts/quantized_models.py [NAME ...]

compressed-act-order needs compressed-tensors 0.13.0, as later releases no longer write that form. ModelOpt needs
a PyTorch that has torch.jit.script.

The checkpoints go to testdata/quantized. Beside each, answer.json has transformers' float32 logits
with the weights that the library itself unpacks from what it packed, and its errors in 16 bits.
"""

import argparse
import ast
import copy
import importlib
import importlib.util
import json
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest import mock

import safetensors.torch
import torch
import transformers
from random_mxfp4 import save_with_random_experts
from tiny_models import QWEN_VISION, ROOT, TOKENS, Config, answer_of, randomize, write_json

QUANTIZED = ROOT / "testdata" / "quantized"
POSITIONS = 32
LOGITS_KEPT = 16

Weights = dict[str, torch.Tensor]
# A writer saves a model to a folder, and returns the quantized modules' weights, [outputs, inputs].
Writer = Callable[[Any, Path], Weights]


def linears(model: Any, skip: tuple[str, ...]) -> dict[str, Any]:
    """List the modules to quantize."""
    kinds = (torch.nn.Linear, transformers.pytorch_utils.Conv1D)
    return {name: m for name, m in model.named_modules() if isinstance(m, kinds) and not name.endswith(skip)}


def import_part(name: str) -> ModuleType:
    """Import a module without its parents' own code, which needs an older transformers."""
    top, *parts = name.split(".")
    if top not in sys.modules:
        sys.modules[top] = importlib.util.module_from_spec(importlib.util.find_spec(top))  # type: ignore[arg-type]
    parent = top
    for part in parts[:-1]:
        folder, parent = Path(sys.modules[parent].__path__[0], part), f"{parent}.{part}"
        sys.modules.setdefault(parent, ModuleType(parent)).__path__ = [str(folder)]
    return importlib.import_module(name)


def edit_config(folder: Path, edit: Config) -> None:
    """Replace keys of config.json, and remove those set to `...`."""
    config = json.loads((folder / "config.json").read_text()) | edit
    kept = {key: value for key, value in config.items() if value is not ...}
    (folder / "config.json").write_text(json.dumps(kept, indent=2) + "\n")


def save_packed(model: Any, folder: Path, packed: dict[str, Any], config: Config) -> None:
    """Save a model with some of its modules replaced."""
    for name, module in packed.items():
        model.set_submodule(name, module)
    model.save_pretrained(folder)
    edit_config(folder, {"quantization_config": config})


def awq(model: Any, folder: Path, group_size: int, skip: tuple[str, ...] = ()) -> Weights:
    """Pack with AutoAWQ."""
    gemm, packing = import_part("awq.modules.linear.gemm"), import_part("awq.utils.packing_utils")
    packed, weights = {}, {}
    for name, linear in linears(model, ("lm_head", *skip)).items():
        # The search for scales changes nothing in the format, so these are the plain ones.
        groups = linear.weight.float().unflatten(1, (-1, group_size))
        scales = ((groups.amax(2) - groups.amin(2)) / 14).half()
        zeros = (-groups.amin(2) / scales).ceil().clamp(0, 15)
        lowest, highest = (-zeros * scales)[..., None], ((15 - zeros) * scales)[..., None]
        linear.weight.data = groups.clamp(lowest, highest).flatten(1)
        m = packed[name] = gemm.WQLinear_GEMM.from_linear(
            linear, 4, group_size, scales=scales.T.contiguous(), zeros=zeros.T.contiguous()
        )
        weights[name] = packing.dequantize_gemm(m.qweight, m.qzeros, m.scales.float(), 4, group_size).T
    config = transformers.AwqConfig(group_size=group_size, modules_to_not_convert=list(skip) or None)
    save_packed(model, folder, packed, config.to_dict())
    return weights


def gptq(model: Any, folder: Path, skip: tuple[str, ...] = ("lm_head",), **keys: Any) -> Weights:
    """Quantize and pack with AutoGPTQ."""
    algorithm = import_part("auto_gptq.quantization.gptq")
    packer = import_part("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear
    config = transformers.GPTQConfig(**keys)
    solvers = {name: algorithm.GPTQ(linear) for name, linear in linears(model, skip).items()}
    for solver in solvers.values():
        solver.quantizer.configure(config.bits, perchannel=True, sym=config.sym)
        solver.layer.register_forward_hook(lambda _, x, y, solver=solver: solver.add_batch(x[0], y))
    model(torch.randint(model.config.vocab_size, (8, POSITIONS)))

    packed, weights = {}, {}
    for name, solver in solvers.items():
        with mock.patch("torch.cuda.synchronize"):
            scales, zeros, groups = solver.fasterquant(group_size=config.group_size, actorder=config.desc_act)
        m = packed[name] = packer(
            config.bits, config.group_size, solver.columns, solver.rows, solver.layer.bias is not None
        )
        m.pack(solver.layer, scales, zeros, groups)
        exact = copy.deepcopy(m).float()
        exact.bias = None
        weights[name] = exact(torch.eye(solver.columns)).T
    save_packed(model, folder, packed, config.to_dict() | {"lm_head": "lm_head" not in skip})
    return weights


def compressed(model: Any, folder: Path, groups: Config, skip: tuple[str, ...] = (), **keys: Any) -> Weights:
    """Quantize with compressed-tensors. groups gives each target the keys of its scheme."""
    from compressed_tensors import quantization
    from compressed_tensors.compressors import ModelCompressor
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    schemes = {f"group_{i}": {"targets": [target], **scheme} for i, (target, scheme) in enumerate(groups.items())}
    config = quantization.QuantizationConfig(config_groups=schemes, ignore=["lm_head", *skip], **keys)
    quantization.apply_quantization_config(model, config)
    modules = {name: m for name, m in model.named_modules() if hasattr(m, "weight_scale")}
    for name, parameter in model.named_parameters():
        if name.endswith(("input_scale", "input_global_scale", "k_scale", "v_scale")):
            parameter.data.uniform_(0.01, 0.02)
    for m in modules.values():
        args, weight = m.quantization_scheme.weights, m.weight.data
        if hasattr(m, "weight_g_idx"):  # the same order for modules with the same input
            order = torch.randperm(weight.shape[1], generator=torch.Generator().manual_seed(1))
            m.weight_g_idx.data[order] = torch.arange(len(order), dtype=torch.int32) // args.group_size
            weight = weight[:, order]
        rows, cols = (*m.weight_scale.shape, 1)[:2]
        blocks = weight.unflatten(1, (cols, -1)).unflatten(0, (rows, -1))
        if hasattr(m, "weight_global_scale"):
            m.weight_global_scale.data = generate_gparam(weight.min().float(), weight.max().float())
        whole = getattr(m, "weight_global_scale", None)
        scales, zeros = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), args, whole)
        m.weight_scale.data = scales.reshape(m.weight_scale.shape).to(m.weight_scale.dtype)
        if not args.symmetric:
            m.weight_zero_point.data = zeros.reshape(m.weight_zero_point.shape)

    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    compressor.quantization_config.quantization_status = quantization.QuantizationStatus.COMPRESSED
    model.save_pretrained(folder)
    compressor.update_config(folder)
    for m in modules.values():
        m.weight_scale.data = m.weight_scale.data.float()  # so that unpacking rounds nothing
    nvfp4 = {name: unpack_compressed_nvfp4(m) for name, m in modules.items() if hasattr(m, "weight_global_scale")}
    compressor.decompress_model(model)
    return {name: m.weight.data for name, m in modules.items()} | nvfp4


def unpack_compressed_nvfp4(m: Any) -> torch.Tensor:
    """Take the steps of compressed-tensors' decompression in float32, where it would take bfloat16."""
    from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
    from compressed_tensors.quantization import dequantize

    rows, pairs = m.weight_packed.shape
    codes = unpack_fp4_from_uint8(m.weight_packed, rows, 2 * pairs, torch.float32)
    return dequantize(codes, m.weight_scale, args=m.quantization_scheme.weights, global_scale=m.weight_global_scale)


def fine_grained(model: Any, folder: Path, skip: list[str]) -> Weights:
    """Quantize the saved tensors with transformers' own FP8 blocks."""
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize, Fp8Quantize

    config = transformers.FineGrainedFP8Config(weight_block_size=(32, 32), modules_to_not_convert=skip)
    quantizer = SimpleNamespace(quantization_config=config)
    model.save_pretrained(folder)
    tensors, weights = safetensors.torch.load_file(folder / "model.safetensors"), {}
    for name in [name for name in tensors if re.search(r"_(proj|qkv|z|qkvz|mqa)\.weight$", name)]:
        rows = len(tensors[name])
        whole_blocks = torch.nn.functional.pad(tensors[name], (0, 0, 0, -rows % 32))  # transformers takes no others
        tensors |= Fp8Quantize(quantizer).convert({name: [whole_blocks]})
        weights[name.removesuffix(".weight")] = Fp8Dequantize(quantizer)._dequantize_one(
            tensors[name], tensors[name + "_scale_inv"], torch.float32
        )[:rows]
        tensors[name] = tensors[name][:rows].clone()
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    edit_config(folder, {"quantization_config": config.to_dict()})
    return weights


def modelopt(model: Any, folder: Path, recipe: str, edit: Config | None = None, kv_cache: bool = False) -> Weights:
    """Calibrate and export with ModelOpt. recipe is a constant of its quantization module, or one of its files."""
    import modelopt.torch.quantization as mtq
    from modelopt.recipe import load_recipe
    from modelopt.torch.export import export_hf_checkpoint
    from modelopt.torch.quantization.qtensor import FP8QTensor, NVFP4QTensor

    if "/" in recipe:
        config = load_recipe(recipe).quantize.model_dump()
    else:  # Blocks of 32 in place of 128 keep the model small.
        config = ast.literal_eval(repr(getattr(mtq, recipe)).replace(": 128", ": 32"))
    if kv_cache:
        config["quant_cfg"] += mtq.FP8_KV_CFG["quant_cfg"]
    mtq.quantize(model, config, lambda m: m(torch.randint(SHAPE["vocab_size"], (8, POSITIONS))))
    blocks = {name: m.weight_quantizer.block_sizes for name, m in linears(model, ()).items()}
    export_hf_checkpoint(model, export_dir=folder)
    edit_config(folder, edit or {})
    saved, weights = safetensors.torch.load_file(folder / "model.safetensors"), {}
    for name in [name.removesuffix(".weight_scale") for name in saved if name.endswith(".weight_scale")]:
        codes, scales = saved[f"{name}.weight"], saved[f"{name}.weight_scale"]
        if codes.dtype == torch.uint8:
            packed = NVFP4QTensor(torch.Size([len(codes), 2 * codes.shape[1]]), torch.float32, codes)
            whole = saved[f"{name}.weight_scale_2"]
            weights[name] = packed.dequantize(scale=scales, double_scale=whole, block_sizes={-1: 16})
            continue
        sizes = blocks[name]
        scales = scales.reshape(len(scales) if scales.ndim else 1, -1)
        weights[name] = FP8QTensor(codes.shape, torch.float32, codes).dequantize(scale=scales, block_sizes=sizes)
    return weights


@dataclass
class Case:
    """A model, and how to quantize it."""

    write: Writer
    model_type: str = "llama"
    config: Config = field(default_factory=dict)
    dtype: torch.dtype = torch.bfloat16
    # aloft rounds the inputs of the quantized modules whose names match to FP8, token by token.
    fp8_inputs: str | None = None
    loader: Any = transformers.AutoModelForCausalLM


SHAPE = TOKENS | {
    "vocab_size": 32,
    "hidden_size": 64,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32, "head_dim": 16}
LATENT: Config = {"num_key_value_heads": 4, "q_lora_rank": 32, "kv_lora_rank": 64, "qk_rope_head_dim": 8}
LATENT |= {"qk_nope_head_dim": 24, "v_head_dim": 32, "first_k_dense_replace": 0, "moe_intermediate_size": 32}
LATENT |= {"n_routed_experts": 4, "n_group": 2, "topk_group": 1, "num_experts_per_tok": 2}
INT4: Config = {"num_bits": 4, "strategy": "group", "group_size": 32}
INT8: Config = {"num_bits": 8, "strategy": "channel"}
FP8: Config = {"num_bits": 8, "type": "float"}
NVFP4: Config = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
NVFP4 |= {"scale_dtype": torch.float8_e4m3fn, "zp_dtype": torch.float8_e4m3fn}
PER_TOKEN: Config = {"num_bits": 8, "strategy": "token", "dynamic": True}

QWEN_TEXT: Config = SHAPE | EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 32, "num_hidden_layers": 2}
QWEN_TEXT |= {"layer_types": ["linear_attention", "full_attention"], "linear_num_key_heads": 4}
QWEN_TEXT |= {"linear_num_value_heads": 4, "linear_key_head_dim": 8, "linear_value_head_dim": 16, "head_dim": 32}
QWEN: Config = {"text_config": QWEN_TEXT, "vision_config": QWEN_VISION | {"out_hidden_size": 64}}
# The modules that Qwen's FP8 checkpoints leave alone, named as they do.
QWEN_KEPT = ["lm_head", "model.language_model.embed_tokens", "model.visual"] + [
    f"model.language_model.layers.{layer}.{module}"
    for layer in range(2)
    for module in ("linear_attn.in_proj_a", "linear_attn.in_proj_b", "mlp.gate", "mlp.shared_expert_gate")
]
# Two and four ranks cannot divide an expert's five groups of NVFP4 evenly.
NEMOTRON: Config = {"layers_block_type": ["linear_attention", "moe", "full_attention"], "num_hidden_layers": 3}
NEMOTRON |= {"mamba_num_heads": 8, "mamba_head_dim": 16, "n_groups": 4, "ssm_state_size": 8, "head_dim": 16}
NEMOTRON |= {"n_routed_experts": 4, "moe_intermediate_size": 80, "moe_shared_expert_intermediate_size": 64}

CASES = {
    "awq": Case(partial(awq, group_size=64), "qwen2", {"intermediate_size": 192}, torch.float16),
    "awq-in-part": Case(partial(awq, group_size=32, skip=("k_proj", "down_proj")), dtype=torch.float16),
    "gptq-act-order": Case(
        partial(gptq, bits=4, group_size=64, desc_act=True, sym=False),
        config={"intermediate_size": 192, "num_hidden_layers": 2},
        dtype=torch.float16,
    ),
    "gptq-8-bit-gpt2": Case(
        partial(gptq, bits=8, group_size=-1), "gpt2", {"n_inner": 64, "n_positions": 32}, torch.float16
    ),
    "gptq-output-neox": Case(
        partial(gptq, skip=(), bits=4, group_size=32), "gpt_neox", {"num_key_value_heads": 4}, torch.float16
    ),
    "compressed-w4a16": Case(
        partial(compressed, groups={"Linear": {"weights": INT4 | {"group_size": 128}}}),
        "phi3",
        {"hidden_size": 128, "intermediate_size": 128},
    ),
    "compressed-mixed": Case(
        partial(
            compressed,
            groups={"Linear": {"weights": INT4 | {"symmetric": False}}, "re:.*down_proj": {"weights": INT8}},
            skip=("re:.*o_proj",),
        ),
        dtype=torch.float32,
    ),
    "compressed-act-order": Case(partial(compressed, groups={"Linear": {"weights": INT4 | {"actorder": "group"}}})),
    "compressed-w8a8": Case(partial(compressed, groups={"Linear": {"weights": INT8, "input_activations": PER_TOKEN}})),
    "compressed-fp8": Case(
        partial(
            compressed,
            groups={"Linear": {"weights": FP8 | {"strategy": "channel"}, "input_activations": PER_TOKEN | FP8}},
        ),
        fp8_inputs=".",
    ),
    "compressed-fp8-blocks": Case(
        partial(
            compressed,
            groups={"Linear": {"weights": FP8 | {"strategy": "block", "block_structure": [16, 32]}}},
            kv_cache_scheme=FP8,
        )
    ),
    "compressed-nvfp4": Case(
        partial(
            compressed,
            groups={
                "Linear": {"weights": NVFP4, "input_activations": NVFP4 | {"dynamic": "local"}},
                "re:.*o_proj": {"weights": FP8 | {"strategy": "channel"}},
            },
        ),
        config={"intermediate_size": 80},
    ),
    "fp8-blocks-experts": Case(partial(fine_grained, skip=["mlp.gate"]), "qwen3_moe", EXPERTS),
    "fp8-blocks-qwen3.5": Case(
        partial(fine_grained, skip=QWEN_KEPT), "qwen3_5_moe", QWEN, loader=transformers.AutoModelForImageTextToText
    ),
    # The rows of in_proj_qkvz go from one head of k to the next, so a block has rows of q, k, v and z.
    "fp8-blocks-qwen3-next": Case(
        partial(fine_grained, skip=["in_proj_ba", "mlp.gate", "shared_expert_gate"]), "qwen3_next", QWEN_TEXT
    ),
    # As in the published checkpoints, kv_a_proj_with_mqa ends in part of a block.
    "fp8-blocks-latent": Case(partial(fine_grained, skip=["mlp.gate"]), "deepseek_v3", LATENT),
    # Older releases left config.json alone, and wrote only hf_quant_config.json.
    "modelopt-fp8": Case(
        partial(modelopt, recipe="FP8_DEFAULT_CFG", edit={"quantization_config": ...}, kv_cache=True), fp8_inputs="."
    ),
    "modelopt-fp8-channels": Case(partial(modelopt, recipe="FP8_PER_CHANNEL_PER_TOKEN_CFG"), fp8_inputs="."),
    "modelopt-fp8-blocks": Case(partial(modelopt, recipe="FP8_2D_BLOCKWISE_WEIGHT_ONLY_CFG")),
    "modelopt-nvfp4": Case(partial(modelopt, recipe="NVFP4_DEFAULT_CFG"), "qwen3_moe", EXPERTS),
    "modelopt-nvfp4-nemotron": Case(partial(modelopt, recipe="NVFP4_DEFAULT_CFG"), "nemotron_h", NEMOTRON),
    # The recipe of NVIDIA's Qwen3.6 checkpoints: FP8 for attention and the delta net, and NVFP4 for the rest.
    "modelopt-fp8-nvfp4-qwen3.5": Case(
        partial(modelopt, recipe="model_type/qwen3_5_moe/ptq/w4a16_nvfp4-fp8_attn-kv_fp8_cast"),
        "qwen3_5_moe",
        QWEN,
        fp8_inputs="_attn",
        loader=transformers.AutoModelForImageTextToText,
    ),
    "mxfp4": Case(
        save_with_random_experts,
        "gpt_oss",
        {"num_local_experts": 4, "num_experts_per_tok": 2, "intermediate_size": 96, "num_hidden_layers": 2}
        | {"head_dim": 16, "sliding_window": 8},
    ),
}


def draw(name: str, case: Case) -> Any:
    """Make a model whose numbers depend only on its name."""
    keys = case.config if "text_config" in case.config else SHAPE | case.config
    config = transformers.AutoConfig.for_model(case.model_type, **copy.deepcopy(keys))
    torch.manual_seed(zlib.crc32(name.encode()))
    model = case.loader.from_config(config, attn_implementation="eager")
    config.architectures = [type(model).__name__]
    randomize(model)
    return model.to(case.dtype).eval()


def round_tokens(_: Any, inputs: tuple[torch.Tensor]) -> torch.Tensor:
    """Round a module's input as compressed-tensors does."""
    from compressed_tensors.quantization import QuantizationArgs, fake_quantize
    from compressed_tensors.quantization.utils import compute_dynamic_scales_and_zp

    args = QuantizationArgs(**PER_TOKEN | FP8)
    return fake_quantize(inputs[0], *compute_dynamic_scales_and_zp(inputs[0], args, None), args)


def save_unpacked(model: Any, weights: Weights, folder: Path) -> None:
    """Save a model with weights, in float32, in place of its own."""
    model.save_pretrained(folder)
    tensors = safetensors.torch.load_file(folder / "model.safetensors")
    for module, weight in weights.items():
        names = [module, f"{module}.weight"] + ["embed_out.weight"] * (module == "lm_head")
        key = next(name for name in names if name in tensors)
        tensors[key] = (weight.T if model.config.model_type == "gpt2" else weight).float().contiguous()
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def write_case(name: str, case: Case) -> None:
    """Write a checkpoint and its answer."""
    folder = QUANTIZED / name
    shutil.rmtree(folder, ignore_errors=True)
    weights = case.write(draw(name, case), folder)
    (folder / "generation_config.json").unlink(missing_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        save_unpacked(draw(name, case), weights, Path(scratch))

        def load(**arguments: Any) -> Any:
            model = case.loader.from_pretrained(scratch, **arguments)
            for module in weights:
                if case.fp8_inputs and re.search(case.fp8_inputs, module):
                    model.get_submodule(module).register_forward_pre_hook(round_tokens)
            return model

        write_json(folder / "answer.json", answer_of(load, POSITIONS, LOGITS_KEPT))


def main() -> None:
    """Write the named checkpoints, or all."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(CASES))
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    for name in parser.parse_args().names or CASES:
        write_case(name, CASES[name])


if __name__ == "__main__":
    main()
