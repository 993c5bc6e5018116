"""Give a gpt-oss model random MXFP4 experts, since transformers can pack weights only with Triton's kernels."""

import json
import math
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

CODE_DEVIATION = 2.9  # of uniform E2M1 codes
KEPT = ["model.layers.*.self_attn", "model.layers.*.mlp.router", "model.embed_tokens", "lm_head"]


def save_with_random_experts(model: Any, folder: Path) -> dict[str, torch.Tensor]:
    """Save the model as gpt-oss is published, and return its new experts as transformers unpacks them."""
    tensors, unpacked = dict(model.state_dict()), {}
    for name in [name for name in tensors if name.endswith(("experts.gate_up_proj", "experts.down_proj"))]:
        old = tensors.pop(name)
        experts, inputs, outputs = old.shape
        exponent = 127 + round(math.log2(inputs**-0.5 / CODE_DEVIATION))
        groups = (experts, outputs, inputs // 32)
        scales = torch.randint(exponent - 1, exponent + 2, groups, dtype=torch.uint8, device=old.device)
        blocks = torch.randint(256, (*groups, 16), dtype=torch.uint8, device=old.device)
        tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        unpacked[name] = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)
    folder.mkdir(parents=True, exist_ok=True)
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = model.config.to_diff_dict() | {"dtype": str(model.dtype).removeprefix("torch.")}
    config["quantization_config"] = {"quant_method": "mxfp4", "modules_to_not_convert": KEPT}
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
    return unpacked
