// Package quant reads quantized checkpoints: what their quantization_config says, and how each library packs
// its codes, scales and zero points. It presents them as op.Stored, without changing a code or a scale.
package quant

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/dlclark/regexp2/v2"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
)

// Config is what a quantization_config says. It is zero for a checkpoint that has none.
type Config struct {
	// Format is the format of the codes, as --quantization would name it. If there are several, it is the
	// narrowest.
	Format op.Format
	// MinGroupSize is the largest op.Format.MinGroupSize of the checkpoint's formats, or 0 if none has groups.
	MinGroupSize int
	// Remarks are log lines that say where aloft's rounding differs from what the config asks for.
	Remarks []string

	// rules are ordered from the most specific to the most general.
	rules []rule
}

// Model is what Read must know about the model that the config describes.
type Model struct {
	// Embedding and Output are the module names of the token embedding and the output matrix.
	Embedding, Output string
	// UngatedGELU says that the MLP is a GELU without a gate. AWQ rescales such an activation.
	UngatedGELU bool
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
var methods = map[string]func(*Config, *config.Object, Model){
	"awq":                (*Config).readAWQ,
	"compressed-tensors": (*Config).readCompressedTensors,
	"fp8":                (*Config).readFP8,
	"gptq":               (*Config).readGPTQ,
	"modelopt":           (*Config).readModelOpt,
	"mxfp4":              (*Config).readMXFP4,
}

// Read reads the quantization_config of a whole config.json, and reports its problems there.
func Read(whole *config.Object, model Model) *Config {
	q, key := &Config{}, "quantization_config"
	if !whole.Has(key) {
		key = "compression_config" // the key in early releases of compressed-tensors
	}
	if !whole.Has(key) {
		return q
	}
	s := whole.Object(key)
	method := strings.ToLower(config.Get[string](s, "quant_method"))
	if method == "" && s.Has("quant_algo") {
		method = "modelopt"
	}
	read, ok := methods[method]
	if !ok {
		s.Refuse("%squant_method %q is not supported, only %s", s.Path(), method, strings.Join(slices.Sorted(maps.Keys(methods)), ", "))
		return q
	}
	read(q, s, model)
	s.RefuseOthers()
	return q
}

// bookkeeping matches what quantizers keep beside the codes: shapes, calibrations of activations, and the
// zero points of symmetric schemes.
var bookkeeping = regexp.MustCompile(
	`\.(weight_shape|weight_zero_point|(input|output|act|activation)_(scale|global_scale|zero_point)|input_scale_ub|\w+_quantizer\._amax)$`)

// IsBookkeeping reports whether a tensor is one that the quantizer saved and that changes no weight.
func (q *Config) IsBookkeeping(tensor string) bool {
	return q.rules != nil && bookkeeping.MatchString(tensor)
}

// assign adds a rule. Earlier rules take precedence over it.
func (q *Config) assign(s *config.Object, matches func(string) bool, sc *scheme) {
	q.rules = append(q.rules, rule{matches, sc})
	if sc == nil {
		return
	}
	if least := sc.format.MinGroupSize; least > 0 && sc.blockCols%least != 0 {
		s.Refuse("groups of %d inputs are not supported, only multiples of %d", sc.blockCols, least)
	}
	q.MinGroupSize = max(q.MinGroupSize, sc.format.MinGroupSize)
	format := sc.format
	if format.GroupedFP8() {
		format = op.FormatFP8
	}
	if q.Format == op.Unquantized || format.Bits() < q.Format.Bits() {
		q.Format = format
	}
}

// skip leaves unquantized the modules that the patterns under a key name.
func (q *Config) skip(s *config.Object, key string, matcher func(*config.Object, string) func(string) bool) {
	for _, pattern := range config.Get[[]string](s, key) {
		q.assign(s, matcher(s, pattern), nil)
	}
}

// schemeOf returns a module's scheme, or nil. If the files are known to have codes for the module, the rules
// that skip it are ignored, since configs do not always spell module names as the files do.
func (q *Config) schemeOf(module string, hasCodes bool) *scheme {
	for _, r := range q.rules {
		if (r.scheme != nil || !hasCodes) && r.matches(module) {
			return r.scheme
		}
	}
	return nil
}

func (q *Config) remark(text string) {
	if !slices.Contains(q.Remarks, text) {
		q.Remarks = append(q.Remarks, text)
	}
}

// readCache notes a KV cache that was calibrated under one of the keys.
func (q *Config) readCache(s *config.Object, keys ...string) {
	for _, key := range keys {
		if s.Has(key) {
			q.remark("the KV cache follows " + invalid.KVCacheDType.String() + ", whose fp8 takes scales from the weights that cannot saturate, in place of the calibrated ones")
		}
	}
}

// fp8Scheme selects the FP8 GEMM if the checkpoint quantizes activations and its scales allow that. Otherwise
// only the weights are FP8.
func (q *Config) fp8Scheme(blockRows, blockCols int, quantizesActivations, perToken bool) *scheme {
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
func groupSize(s *config.Object, usual int) int {
	const key = "group_size"
	switch {
	case !s.Has(key):
		return usual
	case s.Show(key) == "-1":
		return 0
	}
	return s.Size(key, config.MaxWidth)
}

// blockShape reads the outputs and inputs that share a scale.
func blockShape(s *config.Object, key string) (rows, cols int) {
	shape := config.Get[[]int](s, key)
	if len(shape) != 2 || slices.Min(shape) < 1 || slices.Max(shape) > config.MaxWidth {
		s.Refuse("%s%s must be two numbers from 1 to %d", s.Path(), key, config.MaxWidth)
		return 0, 0
	}
	return shape[0], shape[1]
}

func integerFormat(s *config.Object, key string, usual int) op.Format {
	switch s.PositiveOr(key, float64(usual)) {
	case 4:
		return op.FormatInt4
	case 8:
	default:
		s.Refuse("%s%s is %s, and only integers of 4 and 8 bits are supported", s.Path(), key, s.Show(key))
	}
	return op.FormatInt8
}

func everyModule(string) bool { return true }

func containing(_ *config.Object, text string) func(string) bool {
	return func(module string) bool { return strings.Contains(module, text) }
}

// matching is Python's re.match, whose patterns may look ahead.
func matching(s *config.Object, pattern string) func(string) bool {
	re, err := regexp2.Compile(`\A(?:` + pattern + `)`)
	if err != nil {
		s.Refuse("%s has a pattern that is not valid: %.60q", strings.TrimSuffix(s.Path(), "."), pattern)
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
func wildcard(s *config.Object, pattern string) func(string) bool {
	matches := matching(s, `(.*\.)?`+strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, `.*`)+`(\.|$)`)
	// Hundreds of patterns meet the names of all experts, and looking for their texts rules nearly all out much sooner.
	texts := strings.Split(pattern, "*")
	return func(module string) bool {
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(module, text) }) && matches(module)
	}
}
