"""Print the table of docs/quantization.md: how far each precision moves a model's predictions.

    head -c 11000 "$(go env GOROOT)/doc/go_mem.html" > text
    python scripts/quantization_quality.py HuggingFaceTB/SmolLM2-360M-Instruct text

It needs aloft on the PATH, and the packages torch, transformers and gguf. It runs on the CPU.
"""

import argparse
import copy
import json
import os
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gguf
import torch
import transformers
from eval_answers import WINDOW, Report, cut_into_windows, measure
from same_rounding import Precision, RoundedModel, logits, round_groups

Predictor = Callable[[torch.Tensor], torch.Tensor]
Rounding = Callable[[torch.Tensor], torch.Tensor]


class Float32Matmuls(torch.overrides.TorchFunctionMode):
    """While active, matmuls accumulate in float32 and round once, as on a GPU. Most CPUs are slow in bfloat16."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.linear:
            return function(*(None if x is None else x.float() for x in args)).to(args[0].dtype)
        return function(*args, **(kwargs or {}))


class GPUModel(RoundedModel):
    """Rounds as aloft does on a GPU, but runs on the CPU."""

    def quantize(self, module: Any) -> None:
        if module is not self.model.get_output_embeddings():
            super().quantize(module)

    def __call__(self, tokens: torch.Tensor, prefill: int | None = None) -> torch.Tensor:
        with Float32Matmuls():
            return super().__call__(tokens, prefill)


def integer_model(round_weights: Rounding, round_inputs: Rounding, exact: Any) -> Predictor:
    """Round every matrix and the input of every matmul, and leave the rest in float32, as CPU engines do."""
    model = copy.deepcopy(exact)
    for parameter in model.parameters():
        if parameter.ndim == 2:
            parameter.data = round_weights(parameter.data)
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.register_forward_pre_hook(lambda _, inputs: round_inputs(inputs[0]))
    return partial(logits, model)


def round_to_bytes(x: torch.Tensor) -> torch.Tensor:
    """Round activations as aloft's 8-bit dot products do beside 8-bit weights: see kernel.Tile.Group."""
    groups = x.unflatten(-1, (-1, 32))
    scale = groups.abs().amax(-1, keepdim=True).clamp(min=1e-30) / 127
    return ((groups / scale).round() * scale).flatten(-2)


def ggml_rounding(name: str) -> Rounding:
    """Return llama.cpp's own quantizer."""
    kind = gguf.GGMLQuantizationType[name]
    return lambda x: torch.from_numpy(gguf.dequantize(gguf.quantize(x.numpy(), kind), kind))


# A row is a way to round transformers' model, or a --quantization for aloft itself to run.
ROWS: dict[str, Callable[[Any], Predictor] | str] = {
    "bf16, GPU": partial(GPUModel, precision=Precision()),
    "FP8 KV cache, GPU": partial(GPUModel, precision=Precision(kv_cache_dtype="fp8")),
    "FP8, GPU": partial(GPUModel, precision=Precision(quantization="fp8")),
    "FP8 and FP8 KV cache, GPU": partial(GPUModel, precision=Precision(quantization="fp8", kv_cache_dtype="fp8")),
    "INT8, GPU": partial(GPUModel, precision=Precision(quantization="int8")),
    "INT8, CPU": "int8",
    "INT8, CPU with dot products": partial(integer_model, partial(round_groups, bits=8), round_to_bytes),
    "llama.cpp Q8_0": partial(integer_model, ggml_rounding("Q8_0"), ggml_rounding("Q8_0")),
    "INT4, GPU": partial(GPUModel, precision=Precision(quantization="int4")),
    "INT4, CPU": "int4",
    "llama.cpp Q4_0": partial(integer_model, ggml_rounding("Q4_0"), ggml_rounding("Q8_0")),
}


def run_aloft(model: str, text: Path, quantization: str) -> Report:
    """Measure the CPU back end itself, with the kernels that every recent x86-64 processor has."""
    flags = [f"--quantization={quantization}", f"--max-seq-len={WINDOW}", f"--threads={torch.get_num_threads()}"]
    command = ["aloft", "eval", model, f"--reference={model}", f"--text={text}", "--device=cpu", "--json", *flags]
    environment = os.environ | {"ALOFT_CPU_ISA": "avx2"}
    return json.loads(subprocess.run(command, check=True, env=environment, stdout=subprocess.PIPE).stdout)


def main() -> None:
    """Print a row for each precision as it is measured."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a 16-bit checkpoint of the Llama kind")
    parser.add_argument("text", type=Path)
    parser.add_argument("--only", nargs="+", choices=ROWS, default=ROWS, metavar="ROW")
    args = parser.parse_args()

    torch.set_grad_enabled(False)
    exact = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    windows = cut_into_windows(args.model, args.text, WINDOW)
    reference = [logits(exact, window) for window in windows]
    unrounded = measure(windows, reference, reference)
    print(f"{unrounded['tokens']} tokens, on which the reference's perplexity is {unrounded['perplexity']:.3f}\n")
    print("| Precision | KL divergence | Top-1 agreement | Perplexity |\n|---|---|---|---|", flush=True)
    for name in args.only:
        form = ROWS[name]
        if isinstance(form, str):
            report = run_aloft(args.model, args.text, form)
            if report["tokens"] != unrounded["tokens"]:
                raise SystemExit(f"aloft scored {report['tokens']} tokens, so it did not read the same text")
        else:
            report = measure(windows, map(form(exact), windows), reference)
        figures = "{kl_divergence:.3g} | {top1_agreement:.1%} | {perplexity:.3f}".format_map(report)
        print(f"| {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
