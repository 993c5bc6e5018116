"""Write internal/weights/quant/testdata/mxfp4: a stack of random MXFP4 experts, and what transformers unpacks it to.

python scripts/mxfp4_answers.py
"""

import json
from pathlib import Path

import safetensors.torch
import torch
from transformers import Mxfp4Config
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

FOLDER = Path(__file__).resolve().parent.parent / "internal" / "weights" / "quant" / "testdata" / "mxfp4"
NAME = "model.layers.0.mlp.experts.down_proj"
EXPERTS, OUTPUTS, INPUTS = 3, 5, 160


def main() -> None:
    """Write the config and the tensors."""
    torch.manual_seed(0)
    scales = torch.randint(100, 140, (EXPERTS, OUTPUTS, INPUTS // 32), dtype=torch.uint8)
    scales[0, 0, :3] = torch.tensor([1, 2, 252])
    blocks = torch.randint(0, 256, (*scales.shape, 16), dtype=torch.uint8)
    unpacked = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32).transpose(1, 2).contiguous()
    FOLDER.mkdir(parents=True, exist_ok=True)
    tensors = {NAME + "_blocks": blocks, NAME + "_scales": scales, "unpacked": unpacked}
    safetensors.torch.save_file(tensors, FOLDER / "model.safetensors")
    config = {"quantization_config": Mxfp4Config(["model.layers.*.self_attn", "lm_head"]).to_dict()}
    (FOLDER / "config.json").write_text(json.dumps(config, indent=2) + "\n")


if __name__ == "__main__":
    main()
