package model

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"

	"github.com/aloft/aloft/internal/op"
)

// Quantized is what a quantization_config says. It is zero for a checkpoint that has none.
type Quantized struct {
	// Format is the format of the codes, as --quantization would name it. If there are several, it is the
	// narrowest.
	Format op.Format
	// Remarks are log lines that say where aloft's rounding differs from what the config asks for.
	Remarks []string

	// rules are ordered from the most specific to the most general.
	rules []rule
}

// rule gives a scheme to the modules whose names match. A nil scheme leaves them unquantized.
type rule struct {
	matches func(module string) bool
	scheme  *scheme
}

// scheme is how a checkpoint stores a quantized matrix.
type scheme struct {
	packing
	format op.Format
	// One scale covers blockRows outputs by blockCols inputs. A 0 means the whole dimension.
	blockRows, blockCols int
	zeroPoints           bool
	// actOrder says that the inputs which share a scale are not neighbours.
	actOrder bool
}

// methods has a reader for each quant_method.
var methods = map[string]func(*Config, *settings){
	"awq":                (*Config).readAWQ,
	"compressed-tensors": (*Config).readCompressedTensors,
	"fp8":                (*Config).readFP8,
	"gptq":               (*Config).readGPTQ,
	"modelopt":           (*Config).readModelOpt,
}

// readQuantization runs after the family has read the config, since what a method stores can depend on the
// model.
func (c *Config) readQuantization(config *settings) {
	key := "quantization_config"
	if !config.has(key) {
		key = "compression_config" // the key in early releases of compressed-tensors
	}
	if !config.has(key) {
		return
	}
	s := config.object(key)
	method := strings.ToLower(get[string](s, "quant_method"))
	if method == "" && s.has("quant_algo") {
		method = "modelopt"
	}
	read, ok := methods[method]
	if !ok {
		s.refuse("%squant_method %q is not supported, only %s", s.path, method, strings.Join(slices.Sorted(maps.Keys(methods)), ", "))
		return
	}
	read(c, s)
	s.refuseOthers()
}

// assign adds a rule. Earlier rules take precedence over it.
func (q *Quantized) assign(s *settings, matches func(string) bool, sc *scheme) {
	q.rules = append(q.rules, rule{matches, sc})
	if sc == nil {
		return
	}
	if least := op.GroupSizes[0]; sc.blockCols%least != 0 {
		s.refuse("groups of %d inputs are not supported, only multiples of %d", sc.blockCols, least)
	}
	format := sc.format
	if format.GroupedFP8() {
		format = op.FormatFP8
	}
	if q.Format == op.Unquantized || format.Bits() < q.Format.Bits() {
		q.Format = format
	}
}

// skip leaves unquantized the modules that the patterns under a key name.
func (q *Quantized) skip(s *settings, key string, matcher func(*settings, string) func(string) bool) {
	for _, pattern := range get[[]string](s, key) {
		q.assign(s, matcher(s, pattern), nil)
	}
}

// schemeOf returns a module's scheme, or nil. If the files are known to have codes for the module, the rules
// that skip it are ignored, since configs do not always spell module names as the files do.
func (q *Quantized) schemeOf(module string, hasCodes bool) *scheme {
	for _, r := range q.rules {
		if (r.scheme != nil || !hasCodes) && r.matches(module) {
			return r.scheme
		}
	}
	return nil
}

func (q *Quantized) remark(text string) {
	if !slices.Contains(q.Remarks, text) {
		q.Remarks = append(q.Remarks, text)
	}
}

// readCache notes a KV cache that was calibrated under one of the keys.
func (q *Quantized) readCache(s *settings, keys ...string) {
	for _, key := range keys {
		if s.has(key) {
			q.remark("the KV cache follows --kv-cache-dtype, whose fp8 takes scales from the weights that cannot saturate, in place of the calibrated ones")
		}
	}
}

// fp8Scheme selects the FP8 GEMM if the checkpoint quantizes activations and its scales allow that. Otherwise
// only the weights are FP8.
func (q *Quantized) fp8Scheme(blockRows, blockCols int, quantizesActivations, perToken bool) *scheme {
	sc := &scheme{packing: plainPacking, format: op.FormatFP8Groups, blockRows: blockRows, blockCols: blockCols}
	switch {
	case !quantizesActivations:
	case blockCols > 0:
		sc.format = op.FormatFP8Blocks
	case !perToken:
		q.remark("each token's inputs get an FP8 scale of their own, in place of one for the whole tensor")
		fallthrough
	default:
		sc.format = op.FormatFP8
	}
	return sc
}

const activationsAreKept = "the inputs of the quantized matrices keep more precision than the checkpoint asks for"

// groupSize reads group_size. It returns 0 for -1, which means one group of all input channels.
func groupSize(s *settings, usual int) int {
	const key = "group_size"
	switch {
	case !s.has(key):
		return usual
	case s.show(key) == "-1":
		return 0
	}
	return s.size(key, maxWidth)
}

// blockShape reads the outputs and inputs that share a scale.
func blockShape(s *settings, key string) (rows, cols int) {
	shape := get[[]int](s, key)
	if len(shape) != 2 || slices.Min(shape) < 1 || slices.Max(shape) > maxWidth {
		s.refuse("%s%s must be two numbers from 1 to %d", s.path, key, maxWidth)
		return 0, 0
	}
	return shape[0], shape[1]
}

func integerFormat(s *settings, key string, usual int) op.Format {
	switch s.positiveOr(key, float64(usual)) {
	case 4:
		return op.FormatInt4
	case 8:
	default:
		s.refuse("%s%s is %s, and only integers of 4 and 8 bits are supported", s.path, key, s.show(key))
	}
	return op.FormatInt8
}

func everyModule(string) bool { return true }

func containing(_ *settings, text string) func(string) bool {
	return func(module string) bool { return strings.Contains(module, text) }
}

// matching is Python's re.match, whose patterns may look ahead.
func matching(s *settings, pattern string) func(string) bool {
	re, err := regexp2.Compile(`\A(?:` + pattern + `)`)
	if err != nil {
		s.refuse("%s has a pattern that is not valid: %.60q", strings.TrimSuffix(s.path, "."), pattern)
		return everyModule
	}
	re.MatchTimeout = time.Second
	gaveUp := false
	return func(module string) bool {
		if gaveUp {
			return false
		}
		found, err := re.MatchString(module)
		gaveUp = err != nil
		return found
	}
}

// wildcard matches the modules that pattern names, and their submodules. A * stands for any text.
func wildcard(s *settings, pattern string) func(string) bool {
	return matching(s, `(.*\.)?`+strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, `.*`)+`(\.|$)`)
}
