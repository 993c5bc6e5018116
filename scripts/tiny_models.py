"""Write the tiny random checkpoints in testdata/models, and transformers' logits for them.

    python scripts/tiny_models.py [NAME ...]

A checkpoint's numbers depend only on its name. The logits go to internal/model/testdata, one file
for each case: a checkpoint under its own config, or under an edited one. Each also says how far
transformers itself strays from them in 16 bits.
"""

# The type stubs of tokenizers lack much of its API.
# mypy: disable-error-code="arg-type, attr-defined, call-arg"

import argparse
import base64
import json
import shutil
import tempfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import tokenizers
import torch
import transformers

ROOT = Path(__file__).resolve().parent.parent
MODELS = ROOT / "testdata" / "models"
ANSWERS = ROOT / "internal" / "model" / "testdata"

POSITIONS = 40  # past two KV blocks and every window below
LOGITS_KEPT = 32  # of each position: as many as the models are wide, so no error can hide

Config = dict[str, Any]


@dataclass
class Tiny:
    """A checkpoint, and other configs for the same weights."""

    model_type: str
    config: Config
    dtype: torch.dtype = torch.bfloat16
    shard_size: str = "1GB"
    # Otherwise the experts are saved as transformers holds them, in tensors of three dimensions.
    as_published: bool = True
    # A few channels of the residual stream and of the convolutions' biases are hundreds of times larger.
    outliers: bool = False
    loader: Any = transformers.AutoModelForCausalLM
    # An edit replaces keys of the saved config.json, and removes those set to `...`.
    edits: dict[str, Config] = field(default_factory=dict)


TOKENS: Config = {"vocab_size": 48, "bos_token_id": 1, "eos_token_id": 2, "pad_token_id": None}
MHA: Config = TOKENS | {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 64,
}
GQA: Config = MHA | {"intermediate_size": 40, "num_key_value_heads": 1}
GPT: Config = TOKENS | {"n_embd": 32, "n_layer": 2, "n_head": 2, "n_positions": 64, "n_inner": 40}
GEMMA: Config = GQA | {"head_dim": 16, "query_pre_attn_scalar": 24, "sliding_window": 8}
GRANITE: Config = {
    "embedding_multiplier": 3.0,
    "residual_multiplier": 0.22,
    "attention_multiplier": 0.1,
    "logits_scaling": 1.5,
    "rms_norm_eps": 0.01,
}
MOE: Config = GQA | {"intermediate_size": 16, "num_local_experts": 8, "num_experts_per_tok": 2}
QWEN3_MOE: Config = GQA | {"moe_intermediate_size": 16, "num_experts": 8, "num_experts_per_tok": 3}
GPT_OSS: Config = MOE | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "sliding_window": 8}
GPT_OSS |= {"num_hidden_layers": 3, "num_local_experts": 6, "num_experts_per_tok": 3, "intermediate_size": 48}
HYBRID = ["linear_attention", "full_attention", "linear_attention"]
DELTA_NET: Config = MHA | {"num_hidden_layers": 3, "layer_types": HYBRID, "num_key_value_heads": 1, "head_dim": 32}
DELTA_NET |= {"linear_num_key_heads": 2, "linear_num_value_heads": 6, "linear_key_head_dim": 16}
DELTA_NET |= {"linear_value_head_dim": 8}
TWO_HYBRID_LAYERS: Config = {"num_hidden_layers": 2, "layer_types": HYBRID[1:]}
QWEN_VISION: Config = {"depth": 1, "hidden_size": 8, "intermediate_size": 8, "num_heads": 1, "patch_size": 2}
QWEN_VISION |= {"out_hidden_size": 32, "num_position_embeddings": 4}
SHARED_EXPERT: Config = {"moe_intermediate_size": 16, "shared_expert_intermediate_size": 32, "num_experts": 5}
SHARED_EXPERT |= {"num_experts_per_tok": 2}
NEMOTRON: Config = {key: value for key, value in GQA.items() if key != "num_hidden_layers"} | {"head_dim": 24}
NEMOTRON |= {"mamba_num_heads": 6, "mamba_head_dim": 16, "n_groups": 2, "ssm_state_size": 8, "chunk_size": 16}
NEMOTRON |= {"n_routed_experts": 6, "moe_intermediate_size": 16, "moe_shared_expert_intermediate_size": 32}
NEMOTRON |= {"routed_scaling_factor": 2.5}
MAMBA2: Config = TOKENS | {"hidden_size": 32, "num_hidden_layers": 2, "num_heads": 8, "head_dim": 8, "state_size": 24}
MAMBA2 |= {"n_groups": 2, "chunk_size": 16}
GRANITE_MAMBA: Config = {"num_hidden_layers": 3, "layer_types": HYBRID, "shared_intermediate_size": 48}
GRANITE_MAMBA |= {"mamba_n_heads": 4, "mamba_d_state": 16, "mamba_chunk_size": 16}
GEMMA4: Config = GQA | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8, "global_head_dim": 24}
GEMMA4 |= {"sliding_window": 8, "final_logit_softcapping": 3.0, "layer_types": ["sliding_attention", "full_attention"]}
GEMMA4 |= {"pad_token_id": 0}
GEMMA4_LARGE: Config = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_MOE: Config = GEMMA4_LARGE | {"hidden_size_per_layer_input": 0, "enable_moe_block": True, "num_experts": 5}
GEMMA4_MOE |= {"top_k_experts": 2, "moe_intermediate_size": 16, "use_bidirectional_attention": "vision"}
GEMMA4_SMALL: Config = GEMMA4 | {"hidden_size_per_layer_input": 8, "vocab_size_per_layer_input": 50}
GEMMA4_SMALL |= {"num_hidden_layers": 6, "layer_types": 3 * GEMMA4["layer_types"], "num_kv_shared_layers": 3}
GEMMA4_SMALL |= {"use_double_wide_mlp": True, "intermediate_size": 16, "rms_norm_eps": 0.01}
GEMMA4_ALL: Config = GEMMA4_SMALL | GEMMA4_MOE | {"hidden_size_per_layer_input": 8, "num_kv_shared_layers": 1}
GEMMA4_ALL |= {"num_hidden_layers": 3, "layer_types": ["full_attention", "sliding_attention", "full_attention"]}
GEMMA4_VISION: Config = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "head_dim": 8}
GEMMA4_VISION |= {"num_attention_heads": 1, "num_key_value_heads": 1, "patch_size": 2, "position_embedding_size": 4}
GEMMA4_AUDIO: Config = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "output_proj_dims": 8}
GEMMA4_AUDIO |= {"subsampling_conv_channels": [8, 4]}
PUBLISHED_HEADS: Config = {"per_layer_config": ..., "global_head_dim": 24, "num_global_key_value_heads": 1}
DEEPSEEK_MOE: Config = {"intermediate_size": 48, "moe_intermediate_size": 16, "first_k_dense_replace": 1}
DEEPSEEK_MOE |= {"n_routed_experts": 9, "n_group": 3, "topk_group": 2, "num_experts_per_tok": 3}
LATENT: Config = MHA | DEEPSEEK_MOE | {"num_key_value_heads": 2, "q_lora_rank": 24, "kv_lora_rank": 40}
LATENT |= {"qk_nope_head_dim": 16, "qk_rope_head_dim": 8, "v_head_dim": 24}
FEW_EXPERTS: Config = {"n_routed_experts": 5, "n_group": 1, "topk_group": 1, "num_experts_per_tok": 2}
SIGMOID_KEYS: Config = {"scoring_func": "sigmoid", "topk_method": "noaux_tc", "moe_layer_freq": 1}
MINIMAX: Config = MOE | {"num_attention_heads": 8, "num_key_value_heads": 2, "head_dim": 8, "num_local_experts": 5}
PIXTRAL: Config = {"model_type": "pixtral", "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
PIXTRAL |= {"num_attention_heads": 1, "head_dim": 8, "image_size": 4, "patch_size": 2}
KIMI_VISION: Config = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
KIMI_VISION |= {"patch_size": 2, "pos_emb_height": 2, "pos_emb_width": 2}
TRAINED = "original_max_position_embeddings"


def older_rope(scaling: Config | None, **keys: float) -> Config:
    """Describe RoPE as configs did before transformers 5."""
    return {"rope_parameters": ..., "rope_scaling": scaling, **keys}


def newer_rope(rope_type: str, **keys: object) -> Config:
    """Describe RoPE as transformers 5 does."""
    return {"rope_parameters": {"rope_type": rope_type, "rope_theta": 1000.0, **keys}}


LONG_ROPE: Config = {"short_factor": [1 + i / 4 for i in range(8)], "long_factor": [1.1 + 3 * i for i in range(8)]}
YARN: Config = {"type": "yarn", "factor": 4, TRAINED: 16, "beta_fast": 32, "beta_slow": 1, "mscale": 1.0}
YARN |= {"mscale_all_dim": 1.0}
MINISTRAL: Config = GQA | {"head_dim": 24, "rope_parameters": YARN | {"rope_theta": 1e3, "llama_4_scaling_beta": 0.3}}

TINY = {
    "llama": Tiny(
        "llama",
        GQA
        | {"vocab_size": 320, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16}
        | {"intermediate_size": 64, "max_position_embeddings": 4096, "bos_token_id": 0, "eos_token_id": 1},
        edits={
            "rope-null": older_rope(None, rope_theta=500.0),
            "rope-linear-type": older_rope({"type": "linear", "factor": 2.0}),
            "rope-linear-rope-type": older_rope({"rope_type": "linear", "factor": 2.0}),
            "rope-linear-parameters": newer_rope("linear", factor=2.0),
            "rope-dynamic": newer_rope("dynamic", factor=2.0),
            "rope-dynamic-long": newer_rope("dynamic", factor=4.0) | {"max_position_embeddings": 16},
            "rope-llama3": newer_rope(
                "llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, **{TRAINED: 128}
            ),
            "rope-yarn": newer_rope("yarn", factor=16.0, **{TRAINED: 256}),
            "rope-yarn-tuned": newer_rope(
                "yarn", factor=4.0, beta_fast=8, truncate=False, mscale=2.0, mscale_all_dim=0.5, **{TRAINED: 1024}
            ),
            "rope-yarn-other-keys": older_rope(
                {"rope_type": "yarn", "factor": 4.0, TRAINED: 1024, "truncate": None}
                | {"attn_factor": 0.878, "finetuned": True, "extrapolation_factor": 1},
                rope_theta=1000.0,
            ),
            "tie-contradicted": {"tie_word_embeddings": True},
        },
    ),
    "gpt2": Tiny(
        "gpt2",
        GPT | {"vocab_size": 320, "n_positions": 256, "n_inner": None, "bos_token_id": 0, "eos_token_id": 0},
        dtype=torch.float16,
        edits={
            "scale-by-layer": {"scale_attn_by_inverse_layer_idx": True},
            "unscaled-relu": {"scale_attn_weights": False, "activation_function": "relu"},
        },
    ),
    "llama-tied": Tiny(
        "llama",
        GQA | {"hidden_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": True},
        edits={"null-head-dim": {"head_dim": None}},
    ),
    "llama-sharded": Tiny(
        "llama",
        GQA
        | {"hidden_size": 48, "num_attention_heads": 4, "head_dim": 32, "num_hidden_layers": 1}
        | {"attention_bias": True, "mlp_bias": True},
        dtype=torch.float32,
        shard_size="40KB",
    ),
    "mistral": Tiny(
        "mistral",
        GQA | {"sliding_window": 8},
        edits={
            "no-window": {"sliding_window": None},
            "ministral": {
                "model_type": "ministral",
                "architectures": ["MinistralForCausalLM"],
                "layer_types": ["full_attention", "sliding_attention"],
            },
        },
    ),
    "qwen2": Tiny(
        "qwen2",
        GQA,
        edits={
            "window-off": {"layer_types": ..., "sliding_window": 8, "max_window_layers": 1},
            "window": {"layer_types": ..., "sliding_window": 8, "max_window_layers": 1, "use_sliding_window": True},
        },
    ),
    "qwen3": Tiny("qwen3", GQA | {"head_dim": 32}),
    "phi3": Tiny(
        "phi3",
        GQA | {"sliding_window": 19, TRAINED: 64},
        edits={
            "partial": older_rope(None, partial_rotary_factor=0.75),
            "longrope": older_rope({"type": "longrope"} | LONG_ROPE, max_position_embeddings=2048),
            "longrope-long": older_rope({"type": "longrope"} | LONG_ROPE, max_position_embeddings=2048) | {TRAINED: 32},
        },
    ),
    "smollm3": Tiny(
        "smollm3",
        GQA | {"no_rope_layer_interval": 2},
        edits={
            "window": {"no_rope_layers": ..., "layer_types": ..., "use_sliding_window": True, "sliding_window": 8},
            "window-by-type": {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 8},
        },
    ),
    "starcoder2": Tiny("starcoder2", GQA | {"sliding_window": 8}),
    "gemma": Tiny("gemma", GQA | {"head_dim": 16}, edits={"exact-gelu": {"hidden_act": "gelu_python"}}),
    "gemma2": Tiny(
        "gemma2",
        GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0},
        edits={"older": {"layer_types": ...}},
    ),
    "gemma3": Tiny(
        "gemma3_text",
        GEMMA | {"num_hidden_layers": 3, "sliding_window_pattern": 2},
        edits={
            "older": older_rope({"rope_type": "linear", "factor": 8.0}, rope_theta=5e3, rope_local_base_freq=100.0)
            | {"layer_types": ..., "_sliding_window_pattern": ..., "sliding_window_pattern": 3}
        },
    ),
    "gemma3-vision": Tiny(
        "gemma3",
        {
            "text_config": GEMMA | {"sliding_window_pattern": 2},
            "vision_config": {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
            | {"num_attention_heads": 1, "image_size": 4, "patch_size": 2, "vision_use_head": False},
            "mm_tokens_per_image": 1,
        },
    ),
    "gemma4": Tiny(
        "gemma4_text",
        GEMMA4_SMALL,
        edits={
            "published": PUBLISHED_HEADS | {"num_experts": None, "expert_intermediate_size": None},
            "rope": {
                "rope_parameters": {
                    "sliding_attention": {"rope_type": "linear", "rope_theta": 100.0, "factor": 2.0},
                    "full_attention": {"rope_type": "proportional", "rope_theta": 50.0, "factor": 3.0}
                    | {"partial_rotary_factor": 0.45},
                }
            },
        },
    ),
    "gemma4-moe": Tiny(
        "gemma4_text",
        GEMMA4_MOE | {"attention_bias": True},
        edits={"published": PUBLISHED_HEADS | {"layer_types": ..., "rope_parameters": ...}},
    ),
    "gemma4-towers-outliers": Tiny(
        "gemma4",
        {"text_config": GEMMA4_ALL, "vision_config": GEMMA4_VISION, "audio_config": GEMMA4_AUDIO},
        outliers=True,
    ),
    "gemma4-unified": Tiny("gemma4_unified_text", GEMMA4_LARGE),
    "gemma4-unified-towers": Tiny(
        "gemma4_unified",
        {
            "text_config": GEMMA4_LARGE,
            "vision_config": {"patch_size": 2, "mm_embed_dim": 8, "mm_posemb_size": 4, "output_proj_dims": 8},
            "audio_config": {"audio_embed_dim": 8},
        },
    ),
    "granite": Tiny("granite", GQA | GRANITE),
    "granite-moe": Tiny("granitemoe", MOE | GRANITE),
    "granite-moe-stacked": Tiny("granitemoe", MOE | {"num_local_experts": 3}, as_published=False),
    "mixtral": Tiny("mixtral", MOE, edits={"window": {"sliding_window": 8}}),
    "mixtral-stacked": Tiny("mixtral", MOE | {"num_local_experts": 3}, as_published=False),
    "qwen3-moe": Tiny(
        "qwen3_moe",
        QWEN3_MOE | {"num_hidden_layers": 3, "mlp_only_layers": [1], "norm_topk_prob": True},
        edits={
            "older": {"num_local_experts": ..., "num_experts": 8, "norm_topk_prob": False, "use_qk_norm": True},
            "window": {"use_sliding_window": True, "sliding_window": 8, "max_window_layers": 28},
        },
    ),
    "qwen3-moe-stacked": Tiny("qwen3_moe", QWEN3_MOE | {"decoder_sparse_step": 2}, as_published=False),
    "qwen2-moe": Tiny(
        "qwen2_moe",
        QWEN3_MOE | {"shared_expert_intermediate_size": 48, "num_attention_heads": 4, "num_key_value_heads": 2},
        edits={
            "window": {"layer_types": ..., "use_sliding_window": True, "sliding_window": 8, "norm_topk_prob": True},
        },
    ),
    "qwen2-moe-outliers": Tiny("qwen2_moe", GQA | SHARED_EXPERT, outliers=True),
    "gpt-oss": Tiny(
        "gpt_oss",
        GPT_OSS,
        edits={
            "published": older_rope(
                {"rope_type": "yarn", "factor": 4.0, "truncate": False, TRAINED: 16}, rope_theta=150
            )
            | {"layer_types": ..., "swiglu_alpha": ...},
            "default-rope": {"rope_parameters": ..., "max_position_embeddings": 131072},
        },
    ),
    "qwen3.5": Tiny(
        "qwen3_5_text",
        DELTA_NET | {"intermediate_size": 40},
        edits={"interval": {"layer_types": ..., "full_attention_interval": 2}},
    ),
    "qwen3.5-outliers": Tiny("qwen3_5_text", DELTA_NET | TWO_HYBRID_LAYERS | {"intermediate_size": 40}, outliers=True),
    "qwen3.5-moe": Tiny("qwen3_5_moe_text", DELTA_NET | SHARED_EXPERT | TWO_HYBRID_LAYERS, as_published=False),
    "qwen3.5-vision": Tiny(
        "qwen3_5",
        {"text_config": DELTA_NET | TWO_HYBRID_LAYERS | {"intermediate_size": 40}, "vision_config": QWEN_VISION},
        loader=transformers.AutoModelForImageTextToText,
    ),
    "qwen3.5-moe-vision": Tiny(
        "qwen3_5_moe",
        {"text_config": DELTA_NET | SHARED_EXPERT | TWO_HYBRID_LAYERS, "vision_config": QWEN_VISION},
        loader=transformers.AutoModelForImageTextToText,
        as_published=False,  # which stacks the experts, as Qwen's own files do
        outliers=True,
    ),
    "qwen3-next": Tiny("qwen3_next", DELTA_NET | SHARED_EXPERT | {"intermediate_size": 40, "mlp_only_layers": [1]}),
    "qwen3-next-outliers": Tiny("qwen3_next", DELTA_NET | SHARED_EXPERT | {"intermediate_size": 40}, outliers=True),
    "granite-hybrid": Tiny(
        "granitemoehybrid",
        MOE | GRANITE | GRANITE_MAMBA,
        edits={"published": {"layer_types": ["mamba", "attention", "mamba"], "position_embedding_type": "nope"}},
    ),
    "granite-hybrid-dense": Tiny(
        "granitemoehybrid",
        GQA
        | GRANITE_MAMBA
        | {"num_local_experts": 0, "position_embedding_type": "rope", "mamba_n_groups": 2, "mamba_proj_bias": True},
        outliers=True,
    ),
    "mamba": Tiny(
        "mamba",
        TOKENS | {"hidden_size": 120, "num_hidden_layers": 1, "expand": 1},
        edits={"auto": {"time_step_rank": "auto", "intermediate_size": ...}, "stale-expand": {"expand": 3}},
    ),
    "mamba-untied": Tiny(
        "mamba",
        TOKENS
        | {"hidden_size": 32, "num_hidden_layers": 2, "state_size": 24, "time_step_rank": 8, "use_bias": True}
        | {"tie_word_embeddings": False},
        outliers=True,
    ),
    "mamba2": Tiny("mamba2", MAMBA2),
    "mamba2-outliers": Tiny("mamba2", MAMBA2 | {"n_groups": 1}, outliers=True),
    "nemotron-h": Tiny(
        "nemotron_h",
        NEMOTRON | {"layers_block_type": ["linear_attention", "mlp", "full_attention", "moe", "linear_attention"]},
        edits={"published": {"layers_block_type": ..., "hybrid_override_pattern": "M-*EM", "num_hidden_layers": 5}},
    ),
    "nemotron-h-latent": Tiny(
        "nemotron_h",
        NEMOTRON
        | {"layers_block_type": ["full_attention", "linear_attention", "moe"], "moe_latent_size": 24, "mlp_bias": True},
        as_published=False,
        outliers=True,
    ),
    "deepseek-v2": Tiny(
        "deepseek_v2",
        LATENT | {"q_lora_rank": None, "routed_scaling_factor": 2.0, "rms_norm_eps": 0.01},
        edits={
            "published": older_rope(YARN | {"mscale": 0.707, "mscale_all_dim": 0.707}, rope_theta=1000)
            | {"topk_method": "group_limited_greedy", "scoring_func": "softmax", "moe_layer_freq": 1, "head_dim": ...}
        },
    ),
    "deepseek-v2-outliers": Tiny(
        "deepseek_v2",
        LATENT | FEW_EXPERTS | {"q_lora_rank": None, "attention_bias": True},
        as_published=False,
        outliers=True,
    ),
    "deepseek-v3": Tiny(
        "deepseek_v3",
        LATENT,
        edits={
            "published": older_rope(YARN, rope_theta=1000) | SIGMOID_KEYS | {"rope_interleave": ..., "head_dim": ...},
            "kimi-k2": {"model_type": "kimi_k2", "num_nextn_predict_layers": 0, "rms_norm_eps": 0.01},
            "other-keys": {"rope_interleave": False, "norm_topk_prob": False, "n_group": 1, "topk_group": 1},
        },
    ),
    "deepseek-v3-outliers": Tiny("deepseek_v3", LATENT | FEW_EXPERTS | {"attention_bias": True}, outliers=True),
    "kimi-k2.5": Tiny(
        "kimi_k25",
        {
            "text_config": LATENT | FEW_EXPERTS | {"rope_scaling": YARN | {"beta_fast": 1}, "rope_theta": 50.0},
            "vision_config": KIMI_VISION,
            "projection_hidden_size": 8,
            "tie_word_embeddings": False,
        },
        loader=transformers.AutoModelForImageTextToText,
        edits={"published": {"architectures": ["KimiK25ForConditionalGeneration"]}},
    ),
    "glm4-moe": Tiny(
        "glm4_moe",
        GQA
        | DEEPSEEK_MOE
        | {"head_dim": 24, "attention_bias": True, "use_qk_norm": True, "routed_scaling_factor": 2.5},
        edits={"published": older_rope(None, rope_theta=1000, partial_rotary_factor=0.5)},
    ),
    "glm4-moe-outliers": Tiny("glm4_moe", GQA | DEEPSEEK_MOE | FEW_EXPERTS, outliers=True),
    "glm4-moe-lite": Tiny(
        "glm4_moe_lite",
        LATENT | FEW_EXPERTS | {"num_hidden_layers": 3, "mlp_layer_types": ["sparse", "dense", "dense"]},
    ),
    "glm4-moe-lite-outliers": Tiny(
        "glm4_moe_lite",
        LATENT | FEW_EXPERTS,
        outliers=True,
        edits={
            "published": older_rope(None, rope_theta=1000, partial_rotary_factor=1.0)
            | {"mlp_layer_types": ..., "rope_interleave": ..., "topk_method": "noaux_tc"}
        },
    ),
    "minimax-m2": Tiny(
        "minimax_m2",
        MINIMAX,
        edits={
            "published": older_rope(None, rope_theta=1000, rotary_dim=4)
            | {"use_qk_norm": True, "qk_norm_type": "per_layer", "scoring_func": "sigmoid", "use_routing_bias": True}
            | {"shared_intermediate_size": 0, "use_mtp": True, "num_mtp_modules": 3, "attn_type_list": [1, 1]}
        },
    ),
    "minimax-m2-outliers": Tiny("minimax_m2", MINIMAX | {"num_key_value_heads": 1}, as_published=False, outliers=True),
    "ministral3": Tiny("ministral3", MINISTRAL, edits={"window": {"sliding_window": 8}}),
    "mistral3": Tiny(
        "mistral3",
        {"text_config": GQA | {"model_type": "mistral", "sliding_window": None}, "vision_config": PIXTRAL}
        | {"tie_word_embeddings": False},
        loader=transformers.AutoModelForImageTextToText,
        edits={"published": {"tie_word_embeddings": ...}},
    ),
    "mistral3-ministral-outliers": Tiny(
        "mistral3",
        {"text_config": MINISTRAL | {"model_type": "ministral3"}, "vision_config": PIXTRAL}
        | {"tie_word_embeddings": False},
        loader=transformers.AutoModelForImageTextToText,
        outliers=True,
    ),
    "phi": Tiny("phi", GQA),
    "phi-tied": Tiny("phi", GQA | {"tie_word_embeddings": True, "hidden_act": "gelu_accurate"}),
    "opt": Tiny("opt", MHA | {"ffn_dim": 40}),
    "gpt-bigcode": Tiny("gpt_bigcode", GPT),
    "gpt-bigcode-mha": Tiny("gpt_bigcode", GPT | {"multi_query": False}),
    "gptj": Tiny("gptj", GPT | {"rotary_dim": 8}),
    "gpt-neox": Tiny(
        "gpt_neox",
        MHA | {"intermediate_size": 40},
        edits={"serial": older_rope(None, rotary_pct=0.5, rotary_emb_base=100.0) | {"use_parallel_residual": False}},
    ),
}

CORPUS = """the quick brown fox jumps over the lazy dog. we sail at dawn, and the tide is with us.
red green blue. hello there, what is the weather in the north? user assistant system"""
CHAT_TEMPLATE = (
    "{{ bos_token }}{% for message in messages %}"
    "<|turn|>{{ message['role'] }}\n{{ message['content'] }}<|end_of_turn|>"
    "{% endfor %}{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


def randomize(model: torch.nn.Module) -> None:
    """Draw every parameter, large enough that attention is sharp and every norm and bias matters."""
    for name, parameter in model.named_parameters():
        module = model.get_submodule(name.rpartition(".")[0])
        if parameter.ndim == 1:
            parameter.data += 0.3 * torch.randn_like(parameter)
        elif isinstance(module, torch.nn.Embedding):
            parameter.data.normal_(std=0.3)
        else:
            parameter.data.normal_(std=1.3 * min(parameter.shape[-2:]) ** -0.5)
        if name.endswith("gate_up_proj_bias"):  # so that some inputs of the clamped SwiGLU lie past its limit
            parameter.data *= 8
        elif name.endswith("sinks"):
            parameter.data.normal_(mean=2)
        elif name.endswith("A_log"):  # so that some heads remember across all positions
            parameter.data.uniform_(-5, 1)
        elif name.endswith(("conv1d.weight", "x_proj.weight")):
            parameter.data *= 0.5
        elif name.endswith("k_norm.weight") and "Gemma4" in type(module).__name__:  # nothing else scales its scores
            parameter.data *= 1.5 * len(parameter) ** -0.5
    for name, buffer in model.named_buffers():
        if name.endswith("layer_scalar"):
            buffer.uniform_(0.3, 1.3)
        elif name.endswith("e_score_correction_bias"):
            buffer.normal_(std=0.2)


def plant_outliers(model: torch.nn.Module) -> None:
    """Make a few channels hundreds of times larger, as they are in trained models."""
    channels = [3, 17]
    for name, parameter in model.named_parameters():
        if name.endswith(("embed_tokens.weight", "embeddings.weight")):
            parameter.data[:, channels] *= 200
        elif name.endswith(("conv1d.bias", "dt_bias", "dt_proj.bias")):
            parameter.data[1] *= 100
        elif "kv_a_proj" in name or (name.endswith("k_proj.weight") and "MiniMax" in type(model).__name__):
            parameter.data[1] *= 100  # one number then rules the norm of a latent, or of all keys


def byte_level_tokenizer(vocab_size: int, special: list[str]) -> tokenizers.Tokenizer:
    """Train a byte-level BPE whose first ids are the special tokens."""
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=vocab_size, special_tokens=special, initial_alphabet=byte_level.alphabet(), show_progress=False
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    return tokenizer


def write_text_files(name: str, folder: Path, vocab_size: int) -> None:
    """Make whole checkpoints of the two models that other packages' tests run."""
    if name == "gpt2":
        end = "<|endoftext|>"
        tokenizer = byte_level_tokenizer(vocab_size, [end])
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token=end).save_pretrained(folder)
    elif name == "llama":
        begin, end = "<|begin_of_text|>", "<|end_of_text|>"
        tokenizer = byte_level_tokenizer(vocab_size, [begin, end, "<|turn|>", "<|end_of_turn|>"])
        tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
            single=f"{begin} $A", special_tokens=[(begin, 0)]
        )
        transformers.PreTrainedTokenizerFast(
            tokenizer_object=tokenizer, bos_token=begin, eos_token=end, chat_template=CHAT_TEMPLATE
        ).save_pretrained(folder)
        transformers.GenerationConfig(bos_token_id=0, eos_token_id=[1, 3]).save_pretrained(folder)
    else:
        (folder / "generation_config.json").unlink()


def write_checkpoint(name: str, tiny: Tiny) -> None:
    """Have transformers save the model."""
    folder = MODELS / name
    shutil.rmtree(folder, ignore_errors=True)
    config = transformers.AutoConfig.for_model(tiny.model_type, **tiny.config)
    torch.manual_seed(0)  # randomize adds to the first values of vectors, and a recurrent layer draws its dt_bias
    model = tiny.loader.from_config(config)
    torch.manual_seed(zlib.crc32(name.encode()))
    randomize(model)
    if tiny.outliers:
        plant_outliers(model)
    model.to(tiny.dtype).save_pretrained(folder, max_shard_size=tiny.shard_size, save_original_format=tiny.as_published)
    write_text_files(name, folder, config.get_text_config().vocab_size)


def answer_of(load: Callable[..., Any], positions: int, kept: int) -> Config:
    """Run random tokens through what load returns, which takes the arguments of from_pretrained."""
    model = load(dtype=torch.float32, attn_implementation="eager")
    text = model.config.get_text_config()
    tokens = torch.randint(text.vocab_size, (1, positions), generator=torch.Generator().manual_seed(0))
    logits = model(tokens).logits[0, :, :kept]
    attention = "eager" if getattr(text, "attn_logit_softcapping", None) else None  # the default has no soft cap
    errors = {}
    for dtype in "bfloat16", "float16":
        rounded = load(dtype=getattr(torch, dtype), attn_implementation=attention)(tokens).logits[0, :, :kept]
        errors[dtype] = [float(f"{error:.3g}") for error in (rounded - logits).square().mean(-1).sqrt()]
    encoded = base64.b64encode(logits.numpy().astype("<f4").tobytes()).decode()
    return {"tokens": tokens[0].tolist(), "logits": encoded, "errors": errors}


def write_json(path: Path, answer: Config) -> None:
    """Write an object, a key to a line."""
    lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in answer.items())
    path.write_text(f"{{\n{lines}\n}}\n")


def write_answer(case: str, name: str, edit: Config) -> None:
    """Load a checkpoint under an edited config, and save its logits."""
    saved = json.loads((MODELS / name / "config.json").read_text())
    config = {key: value for key, value in (saved | edit).items() if value is not ...}
    with tempfile.TemporaryDirectory() as scratch:
        shutil.copytree(MODELS / name, scratch, dirs_exist_ok=True)
        # Kimi K2 is published with code of its own, and transformers runs it as DeepSeek-V3.
        Path(scratch, "config.json").write_text(json.dumps(config).replace('"kimi_k2"', '"deepseek_v3"'))
        answer = answer_of(partial(TINY[name].loader.from_pretrained, scratch), POSITIONS, LOGITS_KEPT)
    write_json(ANSWERS / f"{case}.json", {"checkpoint": name, "config": config} | answer)


def main() -> None:
    """Write the named checkpoints, or all."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TINY))
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    ANSWERS.mkdir(parents=True, exist_ok=True)
    for name in parser.parse_args().names or TINY:
        write_checkpoint(name, TINY[name])
        write_answer(name, name, {})
        for variant, edit in TINY[name].edits.items():
            write_answer(f"{name}.{variant}", name, edit)


if __name__ == "__main__":
    main()
