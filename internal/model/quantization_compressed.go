package model

import (
	"cmp"
	"slices"
	"strings"
)

// The quantization_config of compressed-tensors, which llm-compressor writes.

func (c *Config) readCompressedTensors(s *settings) {
	s.disregard("version", "global_compression_ratio", "quantization_status")
	q := &c.Quantized
	q.readCache(s, "kv_cache_scheme")
	s.object("sparsity_config").oneOf("format", "dense") // in the dense format, zeros are stored like any number
	q.skip(s, "ignore", target)

	type assignment struct {
		target string
		scheme *scheme
	}
	var assignments []assignment
	groups, format := s.object("config_groups"), get[string](s, "format")
	for _, name := range groups.keys() {
		group := groups.object(name)
		sc := q.compressedScheme(group, cmp.Or(get[string](group, "format"), format))
		for _, name := range get[[]string](group, "targets") {
			assignments = append(assignments, assignment{name, sc})
		}
		group.refuseOthers()
	}
	slices.SortFunc(assignments, func(a, b assignment) int {
		return cmp.Or(generality(a.target)-generality(b.target), strings.Compare(a.target, b.target))
	})
	for _, a := range assignments {
		if a.scheme != nil && (a.target == "Embedding" || c.layout.tokens != "" && strings.Contains(a.target, c.layout.tokens)) {
			s.refuse("a quantized embedding (%q) is not supported", a.target)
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

func target(s *settings, name string) func(string) bool {
	if pattern, ok := strings.CutPrefix(name, "re:"); ok {
		return matching(s, pattern)
	}
	return func(module string) bool { return module == name || name == linearClass }
}

// compressedScheme reads one entry of config_groups. It returns nil if the entry does not quantize weights.
func (q *Quantized) compressedScheme(group *settings, format string) *scheme {
	quantizesActivations, activationSettings := group.has("input_activations"), group.object("input_activations")
	if !group.has("weights") {
		if quantizesActivations {
			q.remark(activationsAreKept)
		}
		return nil
	}
	s := group.object("weights")
	defer s.refuseOthers()
	s.disregard("observer", "observer_kwargs", "zp_dtype")
	s.oneOf("scale_dtype", "torch.float32", "torch.float16", "torch.bfloat16")
	packed := format == "pack-quantized"
	if !packed && !slices.Contains([]string{"int-quantized", "float-quantized", "naive-quantized"}, format) {
		s.refuse("the compressed-tensors format %q is not supported", format)
	}
	rows, cols := compressedBlock(s)
	zeroPoints := s.oneOf("symmetric", "true", "false") == "false"
	actOrder := s.oneOf("actorder", "group", "dynamic", "true", "weight", "static", "false")

	if s.oneOf("type", "int", "float") == "float" {
		s.oneOf("num_bits", "8")
		s.oneOf("symmetric", "true")
		s.oneOf("actorder", "weight", "static", "false")
		fp8Activations := quantizesActivations && get[string](activationSettings, "type") == "float"
		if quantizesActivations && !fp8Activations {
			q.remark(activationsAreKept)
		}
		return q.fp8Scheme(rows, cols, fp8Activations, get[string](activationSettings, "strategy") == "token")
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
		s.oneOf("num_bits", "8")
	} else if zeroPoints && rows != 1 {
		s.refuse("packed zero points that several outputs share are not supported")
	}
	return sc
}

// compressedBlock returns the outputs and inputs that share a scale.
func compressedBlock(s *settings) (rows, cols int) {
	strategy, size := s.oneOf("strategy", "tensor", "channel", "group", "block"), groupSize(s, 0)
	switch {
	case strategy == "block":
		return blockShape(s, "block_structure")
	case strategy == "group" || strategy == "" && s.has("group_size"):
		return 1, size
	case strategy == "channel":
		return 1, 0
	}
	return 0, 0
}
