package quant

import (
	"cmp"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/weights/config"
)

// The quantization_config of compressed-tensors, which llm-compressor writes.

func (q *Config) readCompressedTensors(s *config.Object, model Model) {
	s.Disregard("version", "global_compression_ratio", "quantization_status")
	q.readCache(s, "kv_cache_scheme")
	s.Object("sparsity_config").OneOf("format", "dense") // in the dense format, zeros are stored like any number
	q.skip(s, "ignore", target)

	type assignment struct {
		target string
		scheme *scheme
	}
	var assignments []assignment
	groups, format := s.Object("config_groups"), config.Get[string](s, "format")
	for _, name := range groups.Keys() {
		group := groups.Object(name)
		sc := q.compressedScheme(group, cmp.Or(config.Get[string](group, "format"), format))
		for _, name := range config.Get[[]string](group, "targets") {
			assignments = append(assignments, assignment{name, sc})
		}
		group.RefuseOthers()
	}
	slices.SortFunc(assignments, func(a, b assignment) int {
		return cmp.Or(generality(a.target)-generality(b.target), strings.Compare(a.target, b.target))
	})
	for _, a := range assignments {
		if a.scheme != nil && (a.target == "Embedding" || model.Embedding != "" && strings.Contains(a.target, model.Embedding)) {
			s.Refuse("a quantized embedding (%q) is not supported", a.target)
		}
		q.assign(s, target(s, a.target), a.scheme)
	}
}

const linearClass = "Linear"

// generality orders targets by precedence: a module's exact name, then a regular expression, then its class.
func generality(target string) int {
	switch {
	case target == linearClass:
		return 2
	case strings.HasPrefix(target, "re:"):
		return 1
	}
	return 0
}

func target(s *config.Object, name string) func(string) bool {
	if pattern, ok := strings.CutPrefix(name, "re:"); ok {
		return matching(s, pattern)
	}
	return func(module string) bool { return module == name || name == linearClass }
}

// nvfp4Settings lists keys of the weights' settings, each with the values that it may have in NVFP4.
var nvfp4Settings = [][]string{
	{"type", "float"}, {"num_bits", "4"}, {"strategy", "tensor_group"}, {"symmetric", "true"},
	{"scale_dtype", "torch.float8_e4m3fn"}, {"actorder", "weight", "static", "false"},
}

// compressedScheme reads one entry of config_groups. It returns nil if the entry does not quantize weights.
func (q *Config) compressedScheme(group *config.Object, format string) *scheme {
	quantizesActivations, activationSettings := group.Has("input_activations"), group.Object("input_activations")
	if !group.Has("weights") {
		if quantizesActivations {
			q.remark(activationsAreKept)
		}
		return nil
	}
	s := group.Object("weights")
	defer s.RefuseOthers()
	s.Disregard("observer", "observer_kwargs", "zp_dtype")
	if format == "nvfp4-pack-quantized" {
		for _, setting := range nvfp4Settings {
			s.OneOf(setting[0], setting[1:]...)
		}
		return q.nvfp4Scheme(s, compressedNVFP4, quantizesActivations)
	}
	s.OneOf("scale_dtype", "torch.float32", "torch.float16", "torch.bfloat16")
	packed := format == "pack-quantized"
	if !packed && !slices.Contains([]string{"int-quantized", "float-quantized", "naive-quantized"}, format) {
		s.Refuse("the compressed-tensors format %q is not supported", format)
	}
	rows, cols := compressedBlock(s)
	zeroPoints := s.OneOf("symmetric", "true", "false") == "false"
	actOrder := s.OneOf("actorder", "group", "dynamic", "true", "weight", "static", "false")

	if s.OneOf("type", "int", "float") == "float" {
		s.OneOf("num_bits", "8")
		s.OneOf("symmetric", "true")
		s.OneOf("actorder", "weight", "static", "false")
		fp8Activations := quantizesActivations && config.Get[string](activationSettings, "type") == "float"
		if quantizesActivations && !fp8Activations {
			q.remark(activationsAreKept)
		}
		return q.fp8Scheme(rows, cols, fp8Activations, config.Get[string](activationSettings, "strategy") == "token")
	}
	if quantizesActivations {
		q.remark(activationsAreKept)
	}
	sc := &scheme{
		packing: wordPacking, format: integerFormat(s, "num_bits", 8), blockRows: rows, blockCols: cols, zeroPoints: zeroPoints,
		actOrder: cols > 0 && slices.Contains([]string{"group", "dynamic", "true"}, actOrder),
	}
	if !packed {
		sc.packing = plainPacking
		s.OneOf("num_bits", "8")
	} else if zeroPoints && rows != 1 {
		s.Refuse("packed zero points that several outputs share are not supported")
	}
	return sc
}

// compressedBlock returns the outputs and inputs that share a scale.
func compressedBlock(s *config.Object) (rows, cols int) {
	strategy, size := s.OneOf("strategy", "tensor", "channel", "group", "block"), groupSize(s, 0)
	switch {
	case strategy == "block":
		return blockShape(s, "block_structure")
	case strategy == "group" || strategy == "" && s.Has("group_size"):
		return 1, size
	case strategy == "channel":
		return 1, 0
	}
	return 0, 0
}
