# What CI runs: aloft test -f test-db/l0.yml --match '{"stage": "pre_merge"}' -S waives.txt
version: 0.0.1
l0:
- condition:
    terms:
      stage: pre_merge
  tests:
  - test_triton_llm.py::test_gpt_350m_ifb[test_basic-False-1-top_k_top_p-False-True-False-0-128-disableDecoupleMode-inflight_fused_batching-disableTrtOverlap-max_utilization-1-1-1-False-ensemble]
  - test_triton_llm.py::test_gpt_350m_ifb[batched_inputs-False-1-top_k_top_p-False-True-False-0-128-disableDecoupleMode-inflight_fused_batching-disableTrtOverlap-max_utilization-1-1-1-False-ensemble]
  - test_triton_llm.py::test_gpt_350m_ifb[test_log_probs-False-1-top_k_top_p-False-True-False-0-128-disableDecoupleMode-inflight_fused_batching-disableTrtOverlap-max_utilization-1-1-1-False-ensemble]
  - test_triton_llm.py::test_gpt_350m_ifb[test_request_id-False-1-top_k_top_p-False-True-False-0-128-disableDecoupleMode-inflight_fused_batching-disableTrtOverlap-max_utilization-1-1-1-False-ensemble]
  - test_triton_llm.py::test_gpt_350m_ifb[test_stop_words-False-1-top_k_top_p-False-True-False-0-128-disableDecoupleMode-inflight_fused_batching-disableTrtOverlap-max_utilization-1-1-1-False-ensemble]
  - test_triton_llm.py::test_gpt_350m_ifb[test_embedding_bias-False-1-top_k_top_p-False-True-False-0-128-disableDecoupleMode-inflight_fused_batching-disableTrtOverlap-max_utilization-1-1-1-False-ensemble]
  - test_triton_llm.py::test_gpt_350m_ifb[test_basic-False-1-top_k_top_p-False-True-False-0-128-enableDecoupleMode-inflight_fused_batching-disableTrtOverlap-max_utilization-1-1-1-True-tensorrt_llm_bls]
  - test_triton_llm.py::test_gpt_350m_ifb[batched_inputs-False-1-top_k_top_p-False-True-False-0-128-enableDecoupleMode-inflight_fused_batching-disableTrtOverlap-max_utilization-1-1-1-True-tensorrt_llm_bls]
  - test_triton_llm.py::test_gpt_350m_ifb[test_basic-False-1-top_k_top_p-False-True-False-0-128-enableDecoupleMode-V1-disableTrtOverlap-guaranteed_no_evict-1-1-1-False-ensemble]
  - perf/test_perf.py::TestPythonBackendPerf::test_perf[smollm2_135m-bs:1-input_output_len:16,4-num_runs:2]
- condition:
    terms:
      stage: post_merge
  tests:
  - test_triton_llm.py::test_gpt_350m_ifb
  - perf/test_perf.py::TestPythonBackendPerf::test_perf[gpt_350m-bs:1-input_output_len:128,8-num_runs:10]
- condition:
    ranges:
      system_gpu_count:
        gte: 1
      gpu_memory:
        gt: 40000
    terms:
      stage: post_merge
  tests:
  - perf/test_perf.py::test_perf[llama_7b-cppmanager-exe-plugin_ifb-float16-input_output_len:128,128+512,32]
  - perf/test_perf.py::test_perf[llama_v3.1_8b-bench-bfloat16-input_output_len:128,128]
- condition:
    terms:
      stage: post_merge
      supports_fp8: true
  tests:
  - perf/test_perf.py::test_perf[llama_v3.1_8b-bench-bfloat16-input_output_len:128,128-quant:fp8]
