package model_test

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/optest"
	"github.com/aloft/aloft/internal/weights/checkpoint"
)

// edited returns a tiny checkpoint's config with the keys of a JSON object replaced.
func edited(t testing.TB, name, edit string) []byte {
	t.Helper()
	var config map[string]json.RawMessage
	check(t, json.Unmarshal(must(os.ReadFile(filepath.Join(modelsDir, name, "config.json")))(t), &config))
	check(t, json.Unmarshal([]byte(edit), &config))
	return must(json.Marshal(config))(t)
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got %q, want one line with %q", err, parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q does not mention %q", err, part)
		}
	}
}

func TestParse(t *testing.T) {
	for _, c := range []struct {
		name, edit string
		maxSeqLen  int
		vocab      int
		dtype      op.DType
	}{
		{"llama", `{}`, 4096, 320, op.BF16},
		{"gpt2", `{}`, 256, 320, op.F16},
		{"gemma3-vision", `{}`, 64, 48, op.BF16},
		{"gemma2", `{"dtype": "float16"}`, 64, 48, op.BF16},
		{"gemma3-vision", `{"dtype": null, "torch_dtype": "half"}`, 64, 48, op.BF16},
		{"gemma3", `{"dtype": "float64"}`, 64, 48, op.F32},
		{"gemma3", `{"sliding_window_pattern": null}`, 64, 48, op.BF16},
		{"llama", `{"sliding_window": 4096}`, 4096, 320, op.BF16},
		{"gpt-oss", `{"dtype": null}`, 131072, 48, op.BF16},
		{"nemotron-h", `{"time_step_limit": [0.0, 1e308]}`, 64, 48, op.BF16}, // as in Nemotron 3 Ultra
		{"gpt2", `{"dtype": null}`, 256, 320, op.F32},
		{"llama", `{"dtype": null, "torch_dtype": "float16", "max_position_embeddings": 1e3}`, 1000, 320, op.F16},
		{"llama", `{"rope_interleaved": false, "sliding_window": null, "unheard_of": 1}`, 4096, 320, op.BF16},
		{"qwen2", `{"rope_scaling": {"type": "yarn", "factor": 4}}`, 256, 48, op.BF16},
		{"phi3", `{"max_position_embeddings": 2048,
			"rope_scaling": {"type": "su", "short_factor": [1,1,1,1,1,1,1,1], "long_factor": [2,2,2,2,2,2,2,2]}}`, 64, 48, op.BF16},
	} {
		got := must(model.Parse(edited(t, c.name, c.edit)))(t)
		if got.MaxSeqLen != c.maxSeqLen || got.Vocab != c.vocab || got.DType != c.dtype {
			t.Errorf("%+v: got %d positions, %d tokens, %v", c, got.MaxSeqLen, got.Vocab, got.DType)
		}
	}
}

func TestNumbersAsPythonWritesThem(t *testing.T) {
	with := func(keys string) []byte {
		return []byte(strings.TrimSuffix(string(edited(t, "qwen3-moe", "{}")), "}") + "," + keys + "}")
	}
	record(t, filepath.Join(modelsDir, "qwen3-moe"), with(`"limits": [-Infinity, NaN], "mlp_only_layers": [1.0], "alibi": 0.0`), model.Options{})
	_, err := model.Parse(with(`"rms_norm_eps": NaN, "max_position_embeddings": Infinity`))
	wantError(t, err, `rms_norm_eps is "NaN"`, `max_position_embeddings is "Infinity"`)
}

func TestParseNamesEveryReasonToRefuse(t *testing.T) {
	for _, c := range []struct{ name, edit, want string }{
		{"llama", `{"model_type": "rwkv"}`, `unknown architecture|"rwkv"|gpt2`},
		{"llama", `{"architectures": ["LlamaForSequenceClassification"]}`, `LlamaForSequenceClassification`},
		{"llama", `{"rope_scaling": {"type": "spiral", "factor": 2}}`, `RoPE type "spiral"`},
		{"llama", `{"rope_scaling": {"type": "linear"}}`, `rope_scaling.factor is missing`},
		{"llama", `{"rope_parameters": {"mrope_section": [2, 3, 3]}}`, `rope_parameters.mrope_section`},
		{"phi3", `{"rope_scaling": {"type": "longrope", "long_factor": [1, 2]}}`, `short_factor must hold 8|long_factor must hold 8`},
		{"llama", `{"partial_rotary_factor": 0.5}`, `partial_rotary_factor`},
		{"llama", `{"head_dim": 15}`, `RoPE cannot rotate 15`},
		{"llama", `{"num_key_value_heads": 3}`, `4 attention heads|3 key-value heads`},
		{"llama", `{"hidden_size": null, "vocab_size": "many"}`, `hidden_size is missing|vocab_size is "many"`},
		{"llama", `{"num_hidden_layers": 2.5}`, `num_hidden_layers is 2.5`},
		{"llama", `{"num_hidden_layers": 1e9}`, `num_hidden_layers|1024`},
		{"llama", `{"dtype": "int8"}`, `dtype "int8"`},
		{"llama", `{"is_causal": false}`, `is_causal`},
		{
			"llama", `{"quantization_config": {"quant_method": "hqq"}, "hidden_act": "mish", "sliding_window": 8}`,
			`hqq|hidden_act "mish"|sliding_window`,
		},
		{"llama", `{"quantization": {"bits": 4, "group_size": 64}}`, `"quantization"`}, // as MLX has it
		{"phi3", `{"layer_types": ["sliding_attention", "full_attention"]}`, `layer_types`},
		{"starcoder2", `{"layer_types": ["full_attention", "full_attention"]}`, `layer_types`},
		{"mixtral", `{"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 8}`, `layer_types`},
		{"qwen3-moe", `{"use_qk_norm": false, "shared_expert_intermediate_size": 512}`, `use_qk_norm|shared_expert_intermediate_size`},
		{"gpt2", `{"add_cross_attention": true}`, `add_cross_attention`},
		{"gpt2", `{"n_head": 5}`, `32 does not divide into 5 heads`},
		{"gemma3", `{"use_bidirectional_attention": true}`, `use_bidirectional_attention`},
		{"gemma3", `{"rope_parameters": {"rope_type": "linear", "factor": 8}}`, `rope_parameters.factor`},
		{"gemma4", `{"use_bidirectional_attention": "all", "vocab_size_per_layer_input": 40}`, `use_bidirectional_attention|vocab_size_per_layer_input is 40`},
		{"gemma4", `{"num_kv_shared_layers": 5}`, `no layer of the type full_attention with KV of its own`},
		{"gemma4", `{"per_layer_config": {"1": {"head_dim": 24, "sliding_window": 4}, "6": {}}}`, `different heads|per_layer_config.1.sliding_window|"6"`},
		{"gemma4-moe", `{"top_k_experts": 6}`, `top_k_experts is 6|only 5 experts`},
		{"qwen3", `{"layer_types": ["full_attention"]}`, `1 entries for 2 layers`},
		{"qwen3", `{"layer_types": ["full_attention", "linear_attention"]}`, `linear_attention`},
		{"opt", `{"do_layer_norm_before": false, "word_embed_proj_dim": 16}`, `do_layer_norm_before|word_embed_proj_dim`},
		{"llama", `{"num_local_experts": 8}`, `num_local_experts`},
		{"mixtral", `{"num_experts_per_tok": 9}`, `num_experts_per_tok is 9|only 8 experts`},
		{"mixtral", `{"num_local_experts": 1000, "num_hidden_layers": 1000}`, `65536 experts in all`},
		{"qwen3-moe", `{"num_local_experts": 2048, "decoder_sparse_step": 0}`, `up to 1024|decoder_sparse_step is 0`},
		{"deepseek-v2", `{"norm_topk_prob": true, "moe_layer_freq": 2, "topk_method": "gready"}`, `norm_topk_prob|moe_layer_freq|gready`},
		{"deepseek-v3", `{"scoring_func": "softmax", "num_key_value_heads": 1}`, `scoring_func|num_key_value_heads is 1`},
		{"deepseek-v3", `{"n_group": 2}`, `9 experts do not divide into the 2 groups`},
		{"deepseek-v3", `{"topk_group": 4}`, `topk_group is 4|n_group only 3`},
		{"deepseek-v3", `{"num_experts_per_tok": 7}`, `num_experts_per_tok is 7|only 6 experts`},
		{"deepseek-v3", `{"n_group": 9, "topk_group": 4}`, `one expert in a group`},
		{"minimax-m2", `{"qk_norm_type": "per_head", "use_routing_bias": false}`, `qk_norm_type|use_routing_bias`},
		{"mistral3", `{"text_config": {"model_type": "mistral4"}}`, `text_config.model_type "mistral4"`},
		{"mamba2", `{"time_step_limit": [0.001, 1e308]}`, `time_step_limit is [0.001,1e308]`},
		{"nemotron-h", `{"time_step_limit": [0, 100], "mamba_dt_limit": [0, {"__float__": "-Infinity"}]}`, `time_step_limit|mamba_dt_limit`},
		{"gpt-oss", `{"swiglu_limit": 10}`, `swiglu_limit of 7`},
		{"phi", `{"qk_layernorm": true}`, `qk_layernorm`},
	} {
		t.Run(c.want, func(t *testing.T) {
			_, err := model.Parse(edited(t, c.name, c.edit))
			wantError(t, err, strings.Split(c.want, "|")...)
		})
	}
}

func TestABadValueBringsNoFalseConflict(t *testing.T) {
	for _, c := range []struct{ name, edit string }{
		{"mixtral", `{"num_local_experts": 2048}`},
		{"llama", `{"num_attention_heads": null}`},
		{"llama", `{"head_dim": -16}`},
		{"gpt2", `{"n_embd": 1e9}`},
		{"qwen3", `{"num_hidden_layers": 2.5, "layer_types": ["full_attention", "full_attention"]}`},
	} {
		if _, err := model.Parse(edited(t, c.name, c.edit)); err == nil || strings.Contains(err.Error(), ";") {
			t.Errorf("%s: got %v, want one reason", c.edit, err)
		}
	}
}

// checkParse requires that a config is refused on one line, or else records a program that keeps the
// rules of package op.
func checkParse(t *testing.T, text []byte, random *checkpoint.Checkpoint) {
	config, err := model.Parse(text)
	if err != nil {
		if strings.Contains(err.Error(), "\n") {
			t.Fatalf("the error %q has several lines", err)
		}
		return
	}
	config.Stretch(config.LongestSeqLen())
	program, err := model.Record(config, random, model.Options{})
	if err == nil {
		limits := op.Config{DType: op.F32, KVDType: op.F32, Slots: 1, MaxTokens: 1, MaxSeqLen: 1, BlockSize: 16}
		_, err = optest.Reference().Footprint(program, limits)
	}
	if err != nil {
		t.Fatalf("%s was accepted, but: %v", text, err)
	}
}

func FuzzParse(f *testing.F) {
	for _, a := range readAnswers(f) {
		f.Add([]byte(a.Config))
	}
	for _, config := range quantizedConfigs(f) {
		f.Add(config)
	}
	f.Add([]byte("null"))
	random := open(f, filepath.Join(modelsDir, "llama", "config.json"))
	f.Fuzz(func(t *testing.T, text []byte) { checkParse(t, text, random) })
}

func TestParseSurvivesAnyValue(t *testing.T) {
	answers := readAnswers(t)
	random := open(t, filepath.Join(modelsDir, "llama", "config.json"))
	values := []string{"null", "0", "-1", "1", "3", "0.01", "1e30", "true", `""`, "[]", "[0]", "{}"}
	for _, name := range slices.Sorted(maps.Keys(answers)) {
		var config map[string]json.RawMessage
		check(t, json.Unmarshal(answers[name].Config, &config))
		for key := range config {
			for _, value := range values {
				changed := maps.Clone(config)
				changed[key] = json.RawMessage(value)
				checkParse(t, must(json.Marshal(changed))(t), random)
			}
		}
	}
}
