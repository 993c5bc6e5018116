"""Make a transformers model round as aloft does. internal/op/quant.go is the definition."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

MAX_FP8 = 448
GROUP_SIZE = 64
CLIPS = {8: [1.0], 4: [1.0, 0.96, 0.92, 0.88, 0.84, 0.8]}


@dataclass(frozen=True)
class Precision:
    """The values of aloft's three flags of the same names."""

    dtype: str = "bfloat16"
    quantization: str = "none"
    kv_cache_dtype: str = "auto"


def round_to_fp8(x: torch.Tensor) -> torch.Tensor:
    """Round to E4M3, saturating."""
    return x.clamp(-MAX_FP8, MAX_FP8).to(torch.float8_e4m3fn).to(x.dtype)


def round_rows_to_fp8(rows: torch.Tensor) -> torch.Tensor:
    """Round each row under a scale of its own."""
    scale = rows.abs().amax(-1, keepdim=True).clamp(min=1e-12) / MAX_FP8
    return round_to_fp8(rows / scale) * scale


def round_heads_to_fp8(heads: torch.Tensor) -> torch.Tensor:
    """Round each head under the power of two that puts its largest number between 128 and 256."""
    scale = (heads.float().abs().amax(-1, keepdim=True).clamp(min=2**-50).log2().floor() - 7).exp2()
    return (round_to_fp8(heads / scale) * scale).to(heads.dtype)


def round_groups(matrix: torch.Tensor, bits: int) -> torch.Tensor:
    """Round each group of a row to integers, with a zero point and the clip of least squared error."""
    rows, columns = matrix.shape
    top = 2**bits - 1
    # Zeros change neither a group's range nor its error.
    groups = torch.nn.functional.pad(matrix, (0, -columns % GROUP_SIZE)).reshape(rows, -1, GROUP_SIZE)
    low, high = groups.amin(-1, keepdim=True).clamp(max=0), groups.amax(-1, keepdim=True).clamp(min=0)
    best, least_error = groups, torch.full_like(low, torch.inf)
    for clip in CLIPS[bits]:
        scale = ((high - low) * clip / top).half().float().clamp(min=2**-24)
        zero = (-low * clip * scale.reciprocal()).round().clamp(0, top)
        rounded = (((groups * scale.reciprocal()).round() + zero).clamp(0, top) - zero) * scale
        error = (rounded - groups).square().sum(-1, keepdim=True)
        best, least_error = torch.where(error < least_error, rounded, best), torch.minimum(error, least_error)
    return best.reshape(rows, -1)[:, :columns]


def fp8_matmul(matrix: torch.Tensor, bias: torch.Tensor | None, x: torch.Tensor) -> torch.Tensor:
    """Multiply FP8 operands exactly, accumulate in float32, and round once."""
    return torch.nn.functional.linear(round_rows_to_fp8(x.float()), matrix, bias).to(x.dtype)


class FP8Cache(torch.overrides.TorchFunctionMode):
    """While active, attention rounds its keys and values to FP8, and also the given number of leading queries."""

    def __init__(self, rounded_queries: int) -> None:
        super().__init__()
        self.rounded_queries = rounded_queries
        self.used = False

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.scaled_dot_product_attention:
            self.used = True
            queries = args[0].clone()
            queries[..., : self.rounded_queries, :] = round_heads_to_fp8(queries[..., : self.rounded_queries, :])
            args = (queries, round_to_fp8(args[1]), round_to_fp8(args[2]), *args[3:])
        return function(*args, **(kwargs or {}))


class RoundedModel:
    """A copy of a float32 model in one of aloft's precisions."""

    def __init__(self, exact: Any, precision: Precision) -> None:
        self.model = copy.deepcopy(exact)
        self.precision = precision
        for module in self.model.modules():
            if isinstance(module, torch.nn.Linear | Conv1D):
                self.quantize(module)
        # Not model.to(), which would round RoPE's frequencies too.
        for parameter in self.model.parameters():
            parameter.data = parameter.data.to(getattr(torch, precision.dtype))

    def quantize(self, module: Any) -> None:
        """Round one matrix. The output matrix keeps 16 bits, except for integers on the CPU."""
        matrix = module.weight.data.T if isinstance(module, Conv1D) else module.weight.data
        is_output = module is self.model.get_output_embeddings()
        match self.precision.quantization:
            case "fp8" if not is_output:
                bias = None if module.bias is None else module.bias.data
                module.forward = partial(fp8_matmul, round_rows_to_fp8(matrix), bias)
            case "int8" | "int4" as name if not is_output or matrix.is_cpu:
                matrix.copy_(round_groups(matrix, bits=int(name[-1])))

    def __call__(self, tokens: torch.Tensor, prefill: int | None = None) -> torch.Tensor:
        """Return the logits after each token of one sequence. The given number of tokens, or all, are prefill."""
        if self.precision.kv_cache_dtype != "fp8":
            return logits(self.model, tokens)
        with FP8Cache(len(tokens) if prefill is None else prefill) as cache:
            result = logits(self.model, tokens)
        if not cache.used:
            raise RuntimeError("the model does not call scaled_dot_product_attention, so its cache was not rounded")
        return result


def logits(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    """Return a model's logits after each token of one sequence, as float32."""
    return model(tokens[None], use_cache=False).logits[0].float()
