package quant

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
)

// The quantization_config of AWQ, GPTQ and FP8.

// historyKeys say how AWQ or GPTQ found the codes, or which kernel another program is to use.
var historyKeys = strings.Fields(`act_group_aware backend batch_size block_name_to_quantize cache_block_outputs
	damp_auto_increment damp_percent dataset disable_exllama do_fuse exllama_config fuse_max_seq_len hyb_act max_input_length
	meta method model_file_base_name model_name_or_path model_seqlen module_name_preceding_first_block modules_to_fuse mse
	pack_impl pad_token_id sym tokenizer true_sequential use_cuda_fp16 use_exllama`)

func (q *Config) readAWQ(s *config.Object, model Model) {
	s.Disregard(historyKeys...)
	for _, key := range []string{"version", "format", "checkpoint_format"} {
		s.OneOf(key, "gemm")
	}
	s.OneOf("bits", "4")
	s.OneOf("zero_point", "true")
	s.OneOf("pack_dtype", "int32")
	if strings.EqualFold(config.Get[string](s, "backend"), "llm-awq") {
		s.Refuse("%sbackend llm-awq is not supported", s.Path())
	}
	if model.UngatedGELU {
		s.Refuse("AWQ is not supported for this model_type, whose activation it rescales")
	}
	q.skip(s, "modules_to_not_convert", containing)
	q.skipOutput(s, model)
	q.assign(s, everyModule, &scheme{packing: awqPacking, format: op.FormatInt4, blockRows: 1, blockCols: groupSize(s, 128)})
}

func (q *Config) readGPTQ(s *config.Object, model Model) {
	s.Disregard(historyKeys...)
	s.OneOf("pack_dtype", "int32")
	q.skipOutput(s, model)
	if listed := slices.Concat(config.Get[[][]string](s, "modules_in_block_to_quantize")...); listed != nil {
		q.assign(s, func(module string) bool {
			return !slices.ContainsFunc(listed, func(name string) bool { return strings.HasSuffix(module, name) })
		}, nil)
	}
	usual := gptqScheme(s)

	// In GPTQ's dynamic object, a key that starts with "-:" is a pattern of modules to leave unquantized. Any
	// other key is a pattern whose value overrides the settings for the modules that match.
	dynamic := s.Object("dynamic")
	patterns := keysInOrder(s.Raw("dynamic"))
	for _, key := range patterns {
		if pattern, ok := strings.CutPrefix(key, "-:"); ok {
			q.assign(s, matching(dynamic, pattern), nil)
		}
	}
	for _, key := range patterns {
		if !strings.HasPrefix(key, "-:") {
			own := dynamic.Object(key)
			own.Inherit(s)
			own.Disregard(historyKeys...)
			q.assign(s, matching(dynamic, strings.TrimPrefix(key, "+:")), gptqScheme(own))
			own.RefuseOthers()
		}
	}
	q.assign(s, everyModule, usual)
}

func gptqScheme(s *config.Object) *scheme {
	sc := &scheme{packing: gptqPacking, format: integerFormat(s, "bits", 4), blockRows: 1, blockCols: groupSize(s, 128)}
	if cmp.Or(s.OneOf("checkpoint_format", "gptq", "gptq_v2"), s.OneOf("format", "gptq", "gptq_v2")) == "gptq_v2" {
		sc.packing = gptq2Packing
	}
	// Static groups are fixed before the inputs are sorted.
	sorted, static := config.Get[bool](s, "desc_act"), config.Get[bool](s, "static_groups")
	sc.actOrder = sorted && !static && sc.blockCols > 0
	return sc
}

// keysInOrder lists the keys of a JSON object as they are written.
func keysInOrder(object json.RawMessage) (keys []string) {
	decoder := json.NewDecoder(strings.NewReader(string(object)))
	if start, _ := decoder.Token(); start != json.Delim('{') {
		return nil
	}
	for decoder.More() {
		token, _ := decoder.Token()
		key, ok := token.(string)
		if !ok || decoder.Decode(new(json.RawMessage)) != nil {
			break
		}
		keys = append(keys, key)
	}
	return keys
}

// skipOutput leaves the output matrix unquantized, unless the config says otherwise.
func (q *Config) skipOutput(s *config.Object, model Model) {
	if !config.Get[bool](s, "lm_head") {
		q.assign(s, containing(s, model.Output), nil)
	}
}

// readFP8 reads the FP8 configs of transformers, which have block scales, and of AutoFP8, which do not.
func (q *Config) readFP8(s *config.Object, model Model) {
	s.Disregard("dequantize")
	s.OneOf("fmt", "e4m3", "float8_e4m3fn")
	s.OneOf("scale_fmt", "float", "ue8m0") // which says only that the scales are powers of two
	s.OneOf("expert_dtype", "fp8")
	q.readCache(s, "kv_cache_scheme")
	q.skip(s, "modules_to_not_convert", wildcard)
	q.skip(s, "ignored_layers", wildcard)
	q.skipOutput(s, model)
	var rows, cols int
	if s.Has("weight_block_size") {
		rows, cols = blockShape(s, "weight_block_size")
	}
	q.assign(s, everyModule, q.fp8Scheme(rows, cols, true, s.OneOf("activation_scheme", "dynamic", "static") != "static"))
}
