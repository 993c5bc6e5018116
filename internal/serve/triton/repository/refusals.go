package repository

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// bound is a range of numbers, and its name for an error.
type bound struct {
	name     string
	contains func(float64) bool
}

var (
	positive    = bound{"above 0", func(x float64) bool { return x > 0 }}
	nonNegative = bound{"0 or more", func(x float64) bool { return x >= 0 }}
	fraction    = bound{"above 0 and below 1", func(x float64) bool { return x > 0 && x < 1 }}
)

// bounds has the ranges that TensorRT-LLM's executor checks.
var bounds = map[string]bound{
	"max_tokens_in_paged_kv_cache":   positive,
	"max_attention_window_size":      positive,
	"sink_token_length":              positive,
	"max_beam_width":                 positive,
	"kv_cache_free_gpu_mem_fraction": fraction,
	"cross_kv_cache_fraction":        fraction,
	"iter_stats_max_iterations":      nonNegative,
	"request_stats_max_iterations":   nonNegative,
}

// checkEngineParameters refuses the values with which NVIDIA's backend does not start, whether or not they have an
// effect here. Like that backend, it skips a number that it cannot parse.
func (m *Model) checkEngineParameters() error {
	if kind := m.parameter("gpt_model_type"); kind != "" && batchingTypes[strings.ToLower(kind)] == "" {
		// Scripts search the log for the wording of NVIDIA's backend.
		return fmt.Errorf("has an Invalid gpt_model_type, %q: batching_strategy must be v1, inflight_batching or inflight_fused_batching", kind)
	}
	for _, name := range slices.Sorted(maps.Keys(bounds)) {
		for field := range strings.SplitSeq(m.parameter(name), ",") {
			if x, err := strconv.ParseFloat(strings.TrimSpace(field), 64); err == nil && !bounds[name].contains(x) {
				return fmt.Errorf("has the %s %s, which must be %s", name, field, bounds[name].name)
			}
		}
	}
	if backend := m.parameter("guided_decoding_backend"); backend != "" && backend != "xgrammar" && m.parameter("xgrammar_tokenizer_info_path") != "" {
		return fmt.Errorf("has an Invalid guided_decoding_backend, %q: it must be xgrammar, or empty", backend)
	}
	if m.parameter("decoding_mode") == "lookahead" {
		for _, name := range []string{"lookahead_window_size", "lookahead_ngram_size", "lookahead_verification_set_size"} {
			if _, err := strconv.Atoi(m.parameter(name)); err != nil {
				return fmt.Errorf("has the decoding_mode lookahead, which needs a number in %s", name)
			}
		}
	}
	return nil
}
