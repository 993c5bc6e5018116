# The Triton backend's test of in-flight batching, with the parameters that its lists have.
# The texts are what transformers writes, greedily and in float32.
name: test_gpt_350m_ib
aliases: [test_gpt_350m_ifb]
file: test_triton_llm.py

axes:
  feature: [test_basic, batched_inputs, test_log_probs, test_request_id, test_stop_words, test_embedding_bias]
  exclude_input: [False]
  beam_width: [1]
  decoding_mode: ["", top_k_top_p]
  gpu_ids: [""]
  chunked_context: [False]
  normalize_log_probs: [True]
  kv_reuse: [False]
  queue_delay: [0]
  max_batch_size: [128]
  decoupled: {enableDecoupleMode: true, disableDecoupleMode: false}
  batching: [inflight_fused_batching, V1]
  trt_overlap: [disableTrtOverlap]
  kv_fraction: [""]
  policy: [max_utilization, guaranteed_no_evict]
  attention_window: [""]
  kv_tokens: [""]
  instances: [1-1-1]
  accumulate: [True, False]
  model: [ensemble, tensorrt_llm_bls]

skip:
  - {when: {batching: V1, policy: max_utilization}, reason: V1 has no max_utilization in Triton}
  - {when: {batching: V1, feature: test_embedding_bias}, reason: V1 has no embedding bias in Triton}
  - {when: {model: ensemble, accumulate: True}, reason: only BLS accumulates tokens}

model: gpt2
build: {dtype: float16, max-batch-size: 8, max-num-tokens: 7392}
repository:
  max_batch_size: ${max_batch_size}
  decoupled: ${decoupled}
  parameters:
    tensorrt_llm:
      exclude_input_in_output: ${exclude_input}
      decoding_mode: ${decoding_mode}
      enable_kv_cache_reuse: ${kv_reuse}
      gpt_model_type: ${batching}
      batch_scheduler_policy: ${policy}
    tensorrt_llm_bls:
      accumulate_tokens: ${accumulate}

requests:
  - when: {feature: test_basic, decoupled: disableDecoupleMode}
    model: ${model}
    inputs: {text_input: This is a test, max_tokens: 16}
    expect: {text_output: {matches: ^This is a test of the power of the Internet}}
  - when: {feature: test_basic, decoupled: enableDecoupleMode}
    model: ${model}
    inputs: {text_input: This is a test, max_tokens: 16, stream: true}
    accumulated: ${accumulate}
    expect: {text_output: {matches: ^ of the power of the Internet}}

  - when: {feature: batched_inputs, decoupled: disableDecoupleMode}
    model: ${model}
    inputs: {text_input: [This is a test, I want you to, The cat is], max_tokens: [5, 5, 5]}
    expect:
      text_output: {equals: [This is a test of the power of the, I want you to know that I am not, The cat is a very good cat.]}
  - when: {feature: batched_inputs, decoupled: enableDecoupleMode}
    model: ${model}
    inputs: {text_input: [This is a test, I want you to, The cat is], max_tokens: [5, 5, 5], stream: [true, true, true]}
    accumulated: ${accumulate}
    expect:
      text_output: {equals: [" of the power of the", " know that I am not", " a very good cat."]}

  - when: {feature: test_log_probs}
    model: ${model}
    inputs: {text_input: This is a test, max_tokens: 10, top_k: 2, end_id: -1, return_log_probs: true}
    expect:
      output_log_probs: {count: 10, at_least: -10, at_most: 0}
      cum_log_probs: {count: 1, at_least: -60, at_most: -0.1}

  - when: {feature: test_request_id}
    model: ${model}
    id: my_request
    inputs: {text_input: I want you to, max_tokens: 5}
    expect: {id: {equals: my_request}, text_output: {equals: I want you to know that I am not}}

  # The first request shows that the other two have something to prevent.
  - when: {feature: [test_stop_words, test_embedding_bias]}
    model: ${model}
    inputs: {text_input: The only thing we have to fear is, max_tokens: 10}
    expect: {text_output: {contains: that the government will}}
  - when: {feature: test_stop_words}
    model: ${model}
    inputs: {text_input: The only thing we have to fear is, max_tokens: 10, stop_words: [" government"]}
    expect: {text_output: {equals: The only thing we have to fear is that the government}}
  - when: {feature: test_embedding_bias}
    model: ${model}
    inputs: {text_input: The only thing we have to fear is, max_tokens: 10, embedding_bias_words: [" government"], embedding_bias_weights: [-20]}
    expect: {text_output: {matches: '^The only thing we have to fear is that the \w+ \w+', lacks: government}}

metrics:
  - {when: {feature: test_basic}, name: nv_inference_request_success, labels: {model: tensorrt_llm}, increase: 1}
  - {when: {feature: test_basic}, name: nv_inference_count, labels: {model: tensorrt_llm}, increase: 1}
  - {when: {feature: test_basic}, name: nv_inference_exec_count, labels: {model: tensorrt_llm}, increase: 1}
  - name: nv_trt_llm_kv_cache_block_metrics
    labels: {model: tensorrt_llm, kv_cache_block_type: used}
    equals: 0
  - when: {batching: inflight_fused_batching}
    name: nv_trt_llm_inflight_batcher_metrics
    labels: {model: tensorrt_llm, inflight_batcher_specific_metric: generation_requests}
    equals: 0
