package quant

import (
	"strings"

	"github.com/aloft/aloft/internal/weights/config"
)

// The quantization_config of ModelOpt, which may also come from hf_quant_config.json.

// modelOptAlgorithms are the values of quant_algo that give modules a scheme.
var modelOptAlgorithms = []string{"fp8", "fp8_per_channel_per_token", "fp8_pb_wo", "nvfp4", "w4a16_nvfp4"}

func (q *Config) readModelOpt(s *config.Object, _ Model) {
	const mixed = "mixed_precision"
	s.Disregard("producer", "quant_library", "group_size")
	if s.Has("quant_algo") {
		s.Disregard("config_groups") // they only repeat quant_algo and quantized_layers
	}
	q.readCache(s, "kv_cache_scheme", "kv_cache_quant_algo")
	q.skip(s, "ignore", wildcard)
	q.skip(s, "exclude_modules", wildcard)
	if algorithm := s.OneOf("quant_algo", append([]string{mixed}, modelOptAlgorithms...)...); algorithm == mixed {
		q.readQuantizedLayers(s)
	} else if sc := q.modelOptScheme(s, algorithm); sc != nil {
		q.assign(s, everyModule, sc)
	}
}

// modelOptScheme returns nil unless algorithm is one of modelOptAlgorithms.
func (q *Config) modelOptScheme(s *config.Object, algorithm string) *scheme {
	switch algorithm {
	case "fp8":
		return q.fp8Scheme(0, 0, true, false)
	case "fp8_per_channel_per_token":
		return q.fp8Scheme(1, 0, true, true)
	case "fp8_pb_wo":
		side := groupSize(s, 128)
		return q.fp8Scheme(side, side, false, false)
	case "nvfp4", "w4a16_nvfp4":
		return q.nvfp4Scheme(s, modelOptNVFP4, algorithm == "nvfp4")
	}
	return nil
}

// readQuantizedLayers reads the algorithm of each module. An entry for a layer's experts covers all their matrices.
// A file may also list each of those, which makes tens of thousands of entries, so those that are alike share a rule.
func (q *Config) readQuantizedLayers(s *config.Object) {
	layers := s.Object("quantized_layers")
	if len(layers.Keys()) == 0 {
		s.Refuse("%squantized_layers is missing or empty, and MIXED_PRECISION needs it", s.Path())
	}
	entries, assigned := map[string]string{}, map[string]bool{}
	entryOf := func(module string) string {
		for entries[module] == "" && module != "" {
			module = module[:max(strings.LastIndexByte(module, '.'), 0)]
		}
		return entries[module]
	}
	for _, module := range layers.Keys() {
		text := string(layers.Raw(module))
		if entries[module] = text; assigned[text] {
			continue
		}
		assigned[text] = true
		entry := layers.Object(module)
		if !entry.Has("quant_algo") {
			s.Refuse("%squant_algo is missing", entry.Path())
		}
		q.assign(entry, func(module string) bool { return entryOf(module) == text }, q.modelOptScheme(entry, entry.OneOf("quant_algo", modelOptAlgorithms...)))
		entry.Disregard("group_size")
		entry.RefuseOthers()
	}
}
