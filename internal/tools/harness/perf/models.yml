# The models that perf names stand for. A shape is its family's keys and its own, as a config.json.

families:
  gemma: {torch_dtype: bfloat16, vocab_size: 256000}
  gemma2: {torch_dtype: bfloat16}
  gemma3_text: {torch_dtype: bfloat16, sliding_window: 1024, rope_scaling: {rope_type: linear, factor: 8}}
  gpt2: {torch_dtype: float16, vocab_size: 51200}
  gpt_bigcode: {torch_dtype: float16, vocab_size: 49152}
  gpt_neox: {torch_dtype: float16, vocab_size: 50432}
  gptj: {torch_dtype: float16, vocab_size: 50401}
  granite: {torch_dtype: bfloat16, vocab_size: 49159, num_hidden_layers: 40, num_attention_heads: 32, num_key_value_heads: 8,
    max_position_embeddings: 131072, rope_theta: 10000000, tie_word_embeddings: true, embedding_multiplier: 12, residual_multiplier: 0.22}
  llama: {torch_dtype: bfloat16, vocab_size: 32000, max_position_embeddings: 4096, rms_norm_eps: 0.00001}
  mistral: {torch_dtype: bfloat16, vocab_size: 32000, max_position_embeddings: 32768, rms_norm_eps: 0.00001, num_attention_heads: 32,
    head_dim: 128, sliding_window: null, rope_theta: 1000000}
  mixtral: {torch_dtype: bfloat16, vocab_size: 32000, num_key_value_heads: 8, num_local_experts: 8, num_experts_per_tok: 2}
  opt: {torch_dtype: float16, vocab_size: 50272}
  phi: {torch_dtype: float16, vocab_size: 51200}
  phi3: {torch_dtype: bfloat16, vocab_size: 32064, sliding_window: null, max_position_embeddings: 131072} # for speed, plain RoPE is LongRoPE
  qwen2: {torch_dtype: bfloat16, vocab_size: 152064, rope_theta: 1000000}
  qwen3: {torch_dtype: bfloat16, vocab_size: 151936, rope_theta: 1000000, max_position_embeddings: 40960, num_key_value_heads: 8}
  qwen3_moe: {torch_dtype: bfloat16, vocab_size: 151936, rope_theta: 1000000, max_position_embeddings: 40960, num_key_value_heads: 4,
    head_dim: 128, num_experts: 128, num_experts_per_tok: 8, norm_topk_prob: true}
  smollm3: {torch_dtype: bfloat16, vocab_size: 128256}
  starcoder2: {torch_dtype: bfloat16, vocab_size: 49152, max_position_embeddings: 16384, sliding_window: 4096}

shapes:
  - names: gpt_350m
    config: {model_type: gpt2, n_layer: 24, n_head: 16, n_embd: 1024}
  - names: gpt_1.5b
    config: {model_type: gpt2, n_layer: 48, n_head: 25, n_embd: 1600}
  - names: gpt_175b
    config: {model_type: gpt2, n_layer: 96, n_head: 96, n_embd: 12288, n_positions: 2048}
  - names: starcoder_15.5b starcoder_15b
    config: {model_type: gpt_bigcode, n_layer: 40, n_head: 48, n_embd: 6144, n_positions: 8192}
  - names: gptj_6b
    config: {model_type: gptj, n_layer: 28, n_head: 16, n_embd: 4096, n_positions: 1024}
  - names: gptneox_20b
    config: {model_type: gpt_neox, num_hidden_layers: 44, num_attention_heads: 64, hidden_size: 6144, intermediate_size: 24576}
  - names: opt_125m
    config: {model_type: opt, num_hidden_layers: 12, num_attention_heads: 12, hidden_size: 768, ffn_dim: 3072}
  - names: opt_350m
    config: {model_type: opt, num_hidden_layers: 24, num_attention_heads: 16, hidden_size: 1024, ffn_dim: 4096}
  - names: opt_1.3b
    config: {model_type: opt, num_hidden_layers: 24, num_attention_heads: 32, hidden_size: 2048, ffn_dim: 8192}
  - names: opt_2.7b
    config: {model_type: opt, num_hidden_layers: 32, num_attention_heads: 32, hidden_size: 2560, ffn_dim: 10240}
  - names: opt_6.7b
    config: {model_type: opt, num_hidden_layers: 32, num_attention_heads: 32, hidden_size: 4096, ffn_dim: 16384}
  - names: opt_13b
    config: {model_type: opt, num_hidden_layers: 40, num_attention_heads: 40, hidden_size: 5120, ffn_dim: 20480}
  - names: opt_30b
    config: {model_type: opt, num_hidden_layers: 48, num_attention_heads: 56, hidden_size: 7168, ffn_dim: 28672}
  - names: opt_66b
    config: {model_type: opt, num_hidden_layers: 64, num_attention_heads: 72, hidden_size: 9216, ffn_dim: 36864}
  - names: starcoder2_3b
    config: {model_type: starcoder2, num_hidden_layers: 30, num_attention_heads: 24, num_key_value_heads: 2, hidden_size: 3072, intermediate_size: 12288}
  - names: starcoder2_7b
    config: {model_type: starcoder2, num_hidden_layers: 32, num_attention_heads: 36, num_key_value_heads: 4, hidden_size: 4608, intermediate_size: 18432}
  - names: starcoder2_15b
    config: {model_type: starcoder2, num_hidden_layers: 40, num_attention_heads: 48, num_key_value_heads: 4, hidden_size: 6144, intermediate_size: 24576,
      tie_word_embeddings: false}
  - names: llama_7b llama_v2_7b
    config: {model_type: llama, torch_dtype: float16, num_hidden_layers: 32, num_attention_heads: 32, hidden_size: 4096, intermediate_size: 11008}
  - names: llama_13b llama_v2_13b
    config: {model_type: llama, torch_dtype: float16, num_hidden_layers: 40, num_attention_heads: 40, hidden_size: 5120, intermediate_size: 13824}
  - names: llama_30b
    config: {model_type: llama, torch_dtype: float16, num_hidden_layers: 60, num_attention_heads: 52, hidden_size: 6656, intermediate_size: 17920,
      max_position_embeddings: 2048}
  - names: llama_70b llama_v2_70b
    config: {model_type: llama, torch_dtype: float16, num_hidden_layers: 80, num_attention_heads: 64, num_key_value_heads: 8, hidden_size: 8192,
      intermediate_size: 28672}
  - names: llama_v3_8b
    config: {model_type: llama, num_hidden_layers: 32, num_attention_heads: 32, num_key_value_heads: 8, hidden_size: 4096, intermediate_size: 14336,
      vocab_size: 128256, rope_theta: 500000, max_position_embeddings: 8192}
  - names: llama_v3_70b
    config: {model_type: llama, num_hidden_layers: 80, num_attention_heads: 64, num_key_value_heads: 8, hidden_size: 8192, intermediate_size: 28672,
      vocab_size: 128256, rope_theta: 500000, max_position_embeddings: 8192}
  - names: llama_v3.1_8b llama_v3.1_nemotron_nano_8b deepseek_r1_distill_llama_8b
    config: {model_type: llama, num_hidden_layers: 32, num_attention_heads: 32, num_key_value_heads: 8, hidden_size: 4096, intermediate_size: 14336,
      vocab_size: 128256, rope_theta: 500000, max_position_embeddings: 131072,
      rope_scaling: {rope_type: llama3, factor: 8, low_freq_factor: 1, high_freq_factor: 4, original_max_position_embeddings: 8192}}
  - names: llama_v3.1_70b llama_v3.3_70b deepseek_r1_distill_llama_70b
    config: {model_type: llama, num_hidden_layers: 80, num_attention_heads: 64, num_key_value_heads: 8, hidden_size: 8192, intermediate_size: 28672,
      vocab_size: 128256, rope_theta: 500000, max_position_embeddings: 131072,
      rope_scaling: {rope_type: llama3, factor: 8, low_freq_factor: 1, high_freq_factor: 4, original_max_position_embeddings: 8192}}
  - names: llama_v3.1_405b
    config: {model_type: llama, num_hidden_layers: 126, num_attention_heads: 128, num_key_value_heads: 8, hidden_size: 16384, intermediate_size: 53248,
      vocab_size: 128256, rope_theta: 500000, max_position_embeddings: 131072,
      rope_scaling: {rope_type: llama3, factor: 8, low_freq_factor: 1, high_freq_factor: 4, original_max_position_embeddings: 8192}}
  - names: llama_v3.2_1b
    config: {model_type: llama, num_hidden_layers: 16, num_attention_heads: 32, num_key_value_heads: 8, hidden_size: 2048, intermediate_size: 8192,
      vocab_size: 128256, rope_theta: 500000, max_position_embeddings: 131072, tie_word_embeddings: true,
      rope_scaling: {rope_type: llama3, factor: 32, low_freq_factor: 1, high_freq_factor: 4, original_max_position_embeddings: 8192}}
  - names: llama_v3.2_3b
    config: {model_type: llama, num_hidden_layers: 28, num_attention_heads: 24, num_key_value_heads: 8, hidden_size: 3072, intermediate_size: 8192,
      vocab_size: 128256, rope_theta: 500000, max_position_embeddings: 131072, tie_word_embeddings: true,
      rope_scaling: {rope_type: llama3, factor: 32, low_freq_factor: 1, high_freq_factor: 4, original_max_position_embeddings: 8192}}
  - names: bielik_11b_v2.2
    config: {model_type: llama, num_hidden_layers: 50, num_attention_heads: 32, num_key_value_heads: 8, hidden_size: 4096, intermediate_size: 14336,
      vocab_size: 32128, rope_theta: 1000000, max_position_embeddings: 32768}
  - names: smollm2_135m
    config: {model_type: llama, num_hidden_layers: 30, num_attention_heads: 9, num_key_value_heads: 3, hidden_size: 576, intermediate_size: 1536,
      vocab_size: 49152, rope_theta: 100000, max_position_embeddings: 8192, tie_word_embeddings: true}
  - names: smollm3_3b
    config: {model_type: smollm3, num_hidden_layers: 36, num_attention_heads: 16, num_key_value_heads: 4, hidden_size: 2048, intermediate_size: 11008,
      max_position_embeddings: 65536}
  - names: granite_3.3_2b
    config: {model_type: granite, hidden_size: 2048, intermediate_size: 8192, attention_multiplier: 0.015625, logits_scaling: 8}
  - names: granite_3.3_8b
    config: {model_type: granite, hidden_size: 4096, intermediate_size: 12800, attention_multiplier: 0.0078125, logits_scaling: 16}
  - names: mistral_7b_v0.1 mistral_7b
    config: {model_type: mistral, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 14336, sliding_window: 4096, rope_theta: 10000}
  - names: mistral_7b_v0.3
    config: {model_type: mistral, num_hidden_layers: 32, hidden_size: 4096, intermediate_size: 14336, vocab_size: 32768}
  - names: ministral_8b
    config: {model_type: mistral, num_hidden_layers: 36, hidden_size: 4096, intermediate_size: 12288, vocab_size: 131072, rope_theta: 100000000}
  - names: mistral_nemo_12b mistral_nemo_12b_base
    config: {model_type: mistral, num_hidden_layers: 40, hidden_size: 5120, intermediate_size: 14336,
      vocab_size: 131072, max_position_embeddings: 131072}
  - names: mistral_small_v3.1_24b
    config: {model_type: mistral, num_hidden_layers: 40, hidden_size: 5120, intermediate_size: 32768,
      vocab_size: 131072, max_position_embeddings: 131072}
  - names: mixtral_8x7b mixtral_8x7b_v0.1
    config: {model_type: mixtral, num_hidden_layers: 32, num_attention_heads: 32, hidden_size: 4096, intermediate_size: 14336,
      max_position_embeddings: 32768}
  - names: mixtral_8x22b mixtral_8x22b_v0.1
    config: {model_type: mixtral, num_hidden_layers: 56, num_attention_heads: 48, hidden_size: 6144, intermediate_size: 16384,
      max_position_embeddings: 65536}
  - names: qwen2_0.5b qwen2.5_0.5b
    config: {model_type: qwen2, num_hidden_layers: 24, num_attention_heads: 14, num_key_value_heads: 2, hidden_size: 896, intermediate_size: 4864,
      vocab_size: 151936, tie_word_embeddings: true}
  - names: qwen2_1.5b qwen2.5_1.5b
    config: {model_type: qwen2, num_hidden_layers: 28, num_attention_heads: 12, num_key_value_heads: 2, hidden_size: 1536, intermediate_size: 8960,
      vocab_size: 151936, tie_word_embeddings: true}
  - names: qwen2.5_3b
    config: {model_type: qwen2, num_hidden_layers: 36, num_attention_heads: 16, num_key_value_heads: 2, hidden_size: 2048, intermediate_size: 11008,
      vocab_size: 151936, tie_word_embeddings: true}
  - names: qwen1.5_7b
    config: {model_type: qwen2, num_hidden_layers: 32, num_attention_heads: 32, num_key_value_heads: 32, hidden_size: 4096, intermediate_size: 11008,
      vocab_size: 151936}
  - names: qwen1.5_14b
    config: {model_type: qwen2, num_hidden_layers: 40, num_attention_heads: 40, num_key_value_heads: 40, hidden_size: 5120, intermediate_size: 13696}
  - names: qwen2_7b qwen2.5_7b
    config: {model_type: qwen2, num_hidden_layers: 28, num_attention_heads: 28, num_key_value_heads: 4, hidden_size: 3584, intermediate_size: 18944}
  - names: qwen2.5_14b
    config: {model_type: qwen2, num_hidden_layers: 48, num_attention_heads: 40, num_key_value_heads: 8, hidden_size: 5120, intermediate_size: 13824}
  - names: qwen2.5_32b qwq_32b deepseek_r1_distill_qwen_32b
    config: {model_type: qwen2, num_hidden_layers: 64, num_attention_heads: 40, num_key_value_heads: 8, hidden_size: 5120, intermediate_size: 27648}
  - names: qwen2_72b qwen2.5_72b
    config: {model_type: qwen2, num_hidden_layers: 80, num_attention_heads: 64, num_key_value_heads: 8, hidden_size: 8192, intermediate_size: 29568}
  - names: qwen3_0.6b
    config: {model_type: qwen3, num_hidden_layers: 28, num_attention_heads: 16, hidden_size: 1024, intermediate_size: 3072,
      tie_word_embeddings: true}
  - names: qwen3_1.7b
    config: {model_type: qwen3, num_hidden_layers: 28, num_attention_heads: 16, hidden_size: 2048, intermediate_size: 6144,
      tie_word_embeddings: true}
  - names: qwen3_4b
    config: {model_type: qwen3, num_hidden_layers: 36, num_attention_heads: 32, hidden_size: 2560, intermediate_size: 9728,
      tie_word_embeddings: true}
  - names: qwen3_8b
    config: {model_type: qwen3, num_hidden_layers: 36, num_attention_heads: 32, hidden_size: 4096, intermediate_size: 12288}
  - names: qwen3_14b
    config: {model_type: qwen3, num_hidden_layers: 40, num_attention_heads: 40, hidden_size: 5120, intermediate_size: 17408}
  - names: qwen3_32b
    config: {model_type: qwen3, num_hidden_layers: 64, num_attention_heads: 64, hidden_size: 5120, intermediate_size: 25600}
  - names: qwen3_30b_a3b
    config: {model_type: qwen3_moe, num_hidden_layers: 48, num_attention_heads: 32, hidden_size: 2048, intermediate_size: 6144,
      moe_intermediate_size: 768}
  - names: qwen3_235b_a22b
    config: {model_type: qwen3_moe, num_hidden_layers: 94, num_attention_heads: 64, hidden_size: 4096, intermediate_size: 12288,
      moe_intermediate_size: 1536}
  - names: phi_2
    config: {model_type: phi, num_hidden_layers: 32, num_attention_heads: 32, hidden_size: 2560, intermediate_size: 10240,
      partial_rotary_factor: 0.4}
  - names: phi_3_mini_4k phi_3_mini_128k phi_3.5_mini
    config: {model_type: phi3, num_hidden_layers: 32, num_attention_heads: 32, num_key_value_heads: 32, hidden_size: 3072, intermediate_size: 8192}
  - names: phi_3_medium_4k phi_3_medium_128k
    config: {model_type: phi3, num_hidden_layers: 40, num_attention_heads: 40, num_key_value_heads: 10, hidden_size: 5120, intermediate_size: 17920}
  - names: phi_4 phi_4_reasoning_plus
    config: {model_type: phi3, num_hidden_layers: 40, num_attention_heads: 40, num_key_value_heads: 10, hidden_size: 5120, intermediate_size: 17920,
      vocab_size: 100352, rope_theta: 250000, max_position_embeddings: 16384}
  - names: phi_4_mini
    config: {model_type: phi3, num_hidden_layers: 32, num_attention_heads: 24, num_key_value_heads: 8, hidden_size: 3072, intermediate_size: 8192,
      vocab_size: 200064, partial_rotary_factor: 0.75, tie_word_embeddings: true}
  - names: gemma_2b
    config: {model_type: gemma, num_hidden_layers: 18, num_attention_heads: 8, num_key_value_heads: 1, hidden_size: 2048, intermediate_size: 16384}
  - names: gemma_7b
    config: {model_type: gemma, num_hidden_layers: 28, num_attention_heads: 16, num_key_value_heads: 16, hidden_size: 3072, intermediate_size: 24576}
  - names: gemma_2_2b
    config: {model_type: gemma2, num_hidden_layers: 26, num_attention_heads: 8, num_key_value_heads: 4, hidden_size: 2304, intermediate_size: 9216}
  - names: gemma_2_9b
    config: {model_type: gemma2, num_hidden_layers: 42, num_attention_heads: 16, num_key_value_heads: 8, hidden_size: 3584, intermediate_size: 14336}
  - names: gemma_2_27b
    config: {model_type: gemma2, num_hidden_layers: 46, num_attention_heads: 32, num_key_value_heads: 16, hidden_size: 4608, intermediate_size: 36864,
      head_dim: 128, query_pre_attn_scalar: 144}
  - names: gemma_3_1b
    config: {model_type: gemma3_text, num_hidden_layers: 26, num_attention_heads: 4, num_key_value_heads: 1, hidden_size: 1152, intermediate_size: 6912,
      vocab_size: 262144, max_position_embeddings: 32768, sliding_window: 512, rope_scaling: null}
  - names: gemma_3_4b
    config: {model_type: gemma3_text, num_hidden_layers: 34, num_attention_heads: 8, num_key_value_heads: 4, hidden_size: 2560, intermediate_size: 10240}
  - names: gemma_3_12b
    config: {model_type: gemma3_text, num_hidden_layers: 48, num_attention_heads: 16, num_key_value_heads: 8, hidden_size: 3840, intermediate_size: 15360}
  - names: gemma_3_27b
    config: {model_type: gemma3_text, num_hidden_layers: 62, num_attention_heads: 32, num_key_value_heads: 16, hidden_size: 5376, intermediate_size: 21504,
      head_dim: 128, query_pre_attn_scalar: 168}

# Where TensorRT-LLM keeps a model under LLM_MODELS_ROOT. A folder with the model's own name comes first.
folders:
  bielik_11b_v2.2_instruct: Bielik-11B-v2.2-Instruct
  gpt_350m: gpt2-medium
  gptj_6b: gpt-j-6b
  llama_v2_7b: llama-models-v2/llama-v2-7b-hf
  llama_v2_13b: llama-models-v2/llama-v2-13b-hf
  llama_v2_70b: llama-models-v2/llama-v2-70b-hf
  llama_v3.1_8b: llama-3.1-model/Meta-Llama-3.1-8B
  llama_v3.1_8b_instruct: llama-3.1-model/Llama-3.1-8B-Instruct
  llama_v3.1_8b_instruct_fp8: llama-3.1-model/Llama-3.1-8B-Instruct-FP8
  llama_v3.1_70b: llama-3.1-model/Meta-Llama-3.1-70B
  llama_v3.2_1b: llama-3.2-models/Llama-3.2-1B
  llama_v3.3_70b_instruct: llama-3.3-models/Llama-3.3-70B-Instruct
  ministral_8b: Ministral-8B-Instruct-2410
  mistral_7b_v0.1: mistral-7b-v0.1
  mixtral_8x7b_v0.1: Mixtral-8x7B-v0.1
  mixtral_8x7b_v0.1_instruct: Mixtral-8x7B-Instruct-v0.1
  mixtral_8x22b_v0.1: Mixtral-8x22B-v0.1
  phi_3_mini_4k_instruct: Phi-3/Phi-3-mini-4k-instruct
  phi_4_mini_instruct: Phi-4-mini-instruct
  qwen2_7b_instruct: Qwen2-7B-Instruct
  starcoder2_3b: starcoder2-3b

# How the names of other models start, and what those are.
absent:
  bert roberta: an encoder
  t5 flan_t5 bart mbart whisper: an encoder-decoder model
  mamba recurrentgemma nemotron_nano nemotron_h: a recurrent model
  phi_4_multimodal llava qwen2_vl qwen2.5_vl: a multimodal model
  gpt_350m_moe gpt_oss deepseek_v deepseek_r1 llama_v4 qwen1.5_moe kimi dbrx: another family's mixture of experts
  falcon bloom chatglm glm baichuan internlm qwen_ mpt gpt_next llama_v3.3_nemotron llama_v3.1_nemotron_ultra: of another family
