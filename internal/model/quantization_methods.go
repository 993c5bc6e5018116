package model

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/op"
)

// The quantization_config of AWQ, GPTQ, FP8 and ModelOpt.

// historyKeys say how AWQ or GPTQ found the codes, or which kernel another program is to use.
var historyKeys = strings.Fields(`act_group_aware backend batch_size block_name_to_quantize cache_block_outputs
	damp_auto_increment damp_percent dataset disable_exllama do_fuse exllama_config fuse_max_seq_len hyb_act max_input_length
	meta method model_file_base_name model_name_or_path model_seqlen module_name_preceding_first_block modules_to_fuse mse
	pack_impl pad_token_id sym tokenizer true_sequential use_cuda_fp16 use_exllama`)

func (c *Config) readAWQ(s *settings) {
	s.disregard(historyKeys...)
	for _, key := range []string{"version", "format", "checkpoint_format"} {
		s.oneOf(key, "gemm")
	}
	s.oneOf("bits", "4")
	s.oneOf("zero_point", "true")
	s.oneOf("pack_dtype", "int32")
	if strings.EqualFold(get[string](s, "backend"), "llm-awq") {
		s.refuse("%sbackend llm-awq is not supported", s.path)
	}
	if !c.gated && (c.activation == op.GELU || c.activation == op.GELUTanh) {
		s.refuse("AWQ is not supported for this model_type, whose activation it rescales")
	}
	q := &c.Quantized
	q.skip(s, "modules_to_not_convert", containing)
	c.skipOutput(s)
	q.assign(s, everyModule, &scheme{packing: awqPacking, format: op.FormatInt4, blockRows: 1, blockCols: groupSize(s, 128)})
}

func (c *Config) readGPTQ(s *settings) {
	s.disregard(historyKeys...)
	s.oneOf("pack_dtype", "int32")
	q := &c.Quantized
	c.skipOutput(s)
	if listed := slices.Concat(get[[][]string](s, "modules_in_block_to_quantize")...); listed != nil {
		q.assign(s, func(module string) bool {
			return !slices.ContainsFunc(listed, func(name string) bool { return strings.HasSuffix(module, name) })
		}, nil)
	}
	usual := gptqScheme(s)

	// In GPTQ's dynamic object, a key that starts with "-:" is a pattern of modules to leave unquantized. Any
	// other key is a pattern whose value overrides the settings for the modules that match.
	dynamic := s.object("dynamic")
	patterns := keysInOrder(s.values["dynamic"])
	for _, key := range patterns {
		if pattern, ok := strings.CutPrefix(key, "-:"); ok {
			q.assign(s, matching(dynamic, pattern), nil)
		}
	}
	for _, key := range patterns {
		if !strings.HasPrefix(key, "-:") {
			own := dynamic.object(key)
			own.inherit(s)
			own.disregard(historyKeys...)
			q.assign(s, matching(dynamic, strings.TrimPrefix(key, "+:")), gptqScheme(own))
			own.refuseOthers()
		}
	}
	q.assign(s, everyModule, usual)
}

func gptqScheme(s *settings) *scheme {
	sc := &scheme{packing: gptqPacking, format: integerFormat(s, "bits", 4), blockRows: 1, blockCols: groupSize(s, 128)}
	if cmp.Or(s.oneOf("checkpoint_format", "gptq", "gptq_v2"), s.oneOf("format", "gptq", "gptq_v2")) == "gptq_v2" {
		sc.packing = gptq2Packing
	}
	// Static groups are fixed before the inputs are sorted.
	sorted, static := get[bool](s, "desc_act"), get[bool](s, "static_groups")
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
func (c *Config) skipOutput(s *settings) {
	if !get[bool](s, "lm_head") {
		c.Quantized.assign(s, containing(s, c.layout.output), nil)
	}
}

// readFP8 reads the FP8 configs of transformers, which have block scales, and of AutoFP8, which do not.
func (c *Config) readFP8(s *settings) {
	s.disregard("dequantize")
	s.oneOf("fmt", "e4m3")
	s.oneOf("scale_fmt", "float")
	s.oneOf("expert_dtype", "fp8")
	q := &c.Quantized
	q.readCache(s, "kv_cache_scheme")
	q.skip(s, "modules_to_not_convert", wildcard)
	q.skip(s, "ignored_layers", wildcard)
	c.skipOutput(s)
	var rows, cols int
	if s.has("weight_block_size") {
		rows, cols = blockShape(s, "weight_block_size")
	}
	q.assign(s, everyModule, q.fp8Scheme(rows, cols, true, s.oneOf("activation_scheme", "dynamic", "static") != "static"))
}

func (c *Config) readModelOpt(s *settings) {
	s.disregard("producer", "quant_library", "group_size")
	if s.has("quant_algo") {
		s.disregard("config_groups") // they only repeat quant_algo
	}
	q := &c.Quantized
	q.readCache(s, "kv_cache_scheme", "kv_cache_quant_algo")
	q.skip(s, "ignore", wildcard)
	q.skip(s, "exclude_modules", wildcard)
	switch s.oneOf("quant_algo", "fp8", "fp8_per_channel_per_token", "fp8_pb_wo") {
	case "fp8":
		q.assign(s, everyModule, q.fp8Scheme(0, 0, true, false))
	case "fp8_per_channel_per_token":
		q.assign(s, everyModule, q.fp8Scheme(1, 0, true, true))
	case "fp8_pb_wo":
		side := groupSize(s, 128)
		q.assign(s, everyModule, q.fp8Scheme(side, side, false, false))
	}
}
