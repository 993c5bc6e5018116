"""Have PEFT write the random adapters in testdata/adapters, and its logits with each.

    python scripts/lora_answers.py

The adapters are for the tiny checkpoints of tiny_models.py. The logits go to
internal/runtime/engine/testdata/adapters.json.
"""

import base64
import json
import shutil
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import peft
import torch
import transformers

ROOT = Path(__file__).resolve().parent.parent
ADAPTERS = ROOT / "testdata" / "adapters"
ANSWERS = ROOT / "internal" / "runtime" / "engine" / "testdata" / "adapters.json"

TOKENS = torch.randint(4, 48, (1, 20), generator=torch.Generator().manual_seed(0))  # past a KV block
LOGITS_KEPT = 32  # of each position: as many as the models are wide, so no error can hide


@dataclass
class Adapter:
    """A checkpoint, the arguments of a LoraConfig, the precision to save in, and the arguments to save with."""

    checkpoint: str
    config: dict[str, Any]
    dtype: torch.dtype = torch.bfloat16
    saving: dict[str, bool] = field(default_factory=dict)


def all_linear(checkpoint: str) -> Adapter:
    """Adapt every module that a family has, whatever it fuses or transposes."""
    return Adapter(checkpoint, {"r": 2, "lora_alpha": 3, "target_modules": "all-linear"})


CASES = {
    "llama-qv": Adapter("llama", {"r": 4, "lora_alpha": 8, "lora_dropout": 0.1}, torch.float32),
    "llama-rslora": Adapter("llama", {"r": 3, "lora_alpha": 2, "target_modules": "all-linear", "use_rslora": True}),
    "llama-patterns": Adapter(
        "llama",
        {
            "r": 2,
            "lora_alpha": 2,
            "target_modules": ["k_proj", "o_proj", "up_proj"],
            "rank_pattern": {"^model.layers.0.self_attn.k_proj": 5, "k_proj": 1, "proj": 7},
            "alpha_pattern": {"layers.1.*(o|up)_proj": 0.75, "up_proj": 3},
        },
    ),
    "llama-last-mlp": Adapter(
        "llama",
        {"r": 17, "lora_alpha": 17, "target_modules": ["gate_proj", "down_proj"], "layers_to_transform": [1]},
        torch.float16,
    ),
    "gemma3-vision": Adapter("gemma3-vision", {"r": 2, "lora_alpha": 3, "target_modules": ["q_proj", "v_proj"]}),
    "gemma4": all_linear("gemma4"),
    "gemma4-keys-as-values": Adapter(
        "gemma4-unified-towers",
        {"r": 2, "lora_alpha": 3, "target_modules": ["k_proj", "v_proj", "embedding_projection"]},
    ),
    "mixtral": Adapter("mixtral", {"r": 2, "lora_alpha": 3, "target_modules": ["q_proj", "o_proj"]}),
    "gpt-oss": Adapter("gpt-oss", {"r": 2, "lora_alpha": 3, "target_modules": ["q_proj", "v_proj", "o_proj"]}),
    "deepseek-v2": Adapter(
        "deepseek-v2", {"r": 2, "lora_alpha": 3, "target_modules": ["q_proj", "kv_a_proj_with_mqa", "o_proj"]}
    ),
    "deepseek-v3": Adapter(
        "deepseek-v3", {"r": 2, "lora_alpha": 3, "target_modules": ["q_a_proj", "q_b_proj", "kv_a_proj_with_mqa"]}
    ),
    "minimax-m2": Adapter("minimax-m2", {"r": 2, "lora_alpha": 3, "target_modules": ["q_proj", "k_proj", "v_proj"]}),
    "qwen3.5": all_linear("qwen3.5"),
    "qwen3-next": Adapter(
        "qwen3-next", {"r": 2, "lora_alpha": 3, "target_modules": ["in_proj_qkvz", "in_proj_ba", "out_proj", "q_proj"]}
    ),
    "granite-hybrid": Adapter("granite-hybrid", {"r": 2, "lora_alpha": 3, "target_modules": ["in_proj", "v_proj"]}),
    "nemotron-h": Adapter("nemotron-h", {"r": 2, "lora_alpha": 3, "target_modules": ["in_proj", "q_proj", "o_proj"]}),
    "mamba": Adapter("mamba-untied", {"r": 2, "lora_alpha": 3, "target_modules": ["in_proj", "x_proj"]}),
    "pickled-with-embeddings": Adapter(
        "qwen3", {"r": 2, "lora_alpha": 6}, saving={"safe_serialization": False, "save_embedding_layers": True}
    ),
    "modules-to-save": Adapter("llama-tied", {"r": 2, "lora_alpha": 6, "modules_to_save": ["embed_tokens", "lm_head"]}),
} | {m: all_linear(m) for m in ["gpt2", "gpt-bigcode", "gpt-bigcode-mha", "gpt-neox", "granite", "opt", "phi3"]}


def load(checkpoint: str) -> Any:  # noqa: ANN401
    """Load a tiny checkpoint in float32."""
    return transformers.AutoModelForCausalLM.from_pretrained(
        ROOT / "testdata" / "models" / checkpoint, dtype=torch.float32, attn_implementation="eager"
    )


def write_adapter(name: str, adapter: Adapter) -> None:
    """Draw LoRA matrices whose update is about as large as the output of the base matmul."""
    model = peft.get_peft_model(load(adapter.checkpoint), peft.LoraConfig(task_type="CAUSAL_LM", **adapter.config))
    torch.manual_seed(zlib.crc32(name.encode()))
    for key, parameter in model.named_parameters():
        if ".lora_" in key:
            parameter.data = (0.7 * parameter.shape[1] ** -0.5 * torch.randn_like(parameter)).to(adapter.dtype)
    config: Any = model.peft_config["default"]
    config.base_model_name_or_path = adapter.checkpoint
    config.target_modules = sorted(config.target_modules)
    model.save_pretrained(str(ADAPTERS / name), **{"save_embedding_layers": False} | adapter.saving)
    (ADAPTERS / name / "README.md").unlink()


def answer(name: str, adapter: Adapter) -> dict[str, Any]:
    """Load the saved adapter as a user would, and run it."""
    model = peft.PeftModel.from_pretrained(load(adapter.checkpoint), ADAPTERS / name)
    with torch.no_grad():
        logits = model(TOKENS).logits[0, :, :LOGITS_KEPT]
    return {
        "adapter": name,
        "checkpoint": adapter.checkpoint,
        "tokens": TOKENS[0].tolist(),
        "logits": base64.b64encode(logits.numpy().astype("<f4").tobytes()).decode(),
    }


def main() -> None:
    """Write them all."""
    torch.set_num_threads(1)
    transformers.logging.disable_progress_bar()
    shutil.rmtree(ADAPTERS, ignore_errors=True)
    lines = []
    for name, adapter in CASES.items():
        write_adapter(name, adapter)
        lines.append(json.dumps(answer(name, adapter)))
    ANSWERS.parent.mkdir(exist_ok=True)
    ANSWERS.write_text("[\n" + ",\n".join(lines) + "\n]\n")


if __name__ == "__main__":
    main()
