package engine

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/sched"
	"github.com/aloft/aloft/internal/runtime/world"
)

// Options says where and how to run a model. A zero field takes the device's default. Errors call
// the fields by the names of their flags.
type Options struct {
	// Revision is the branch, tag or commit of a model on the hub.
	Revision string
	// Tokenizer is a folder whose tokenizer and chat template replace the model's.
	Tokenizer string

	Device       string // auto, cpu or cuda
	Threads      int    // on the CPU
	DType        string // auto, float32, float16 or bfloat16
	KVCacheDType string // auto or fp8
	Quantization string // none, fp8, int8 or int4
	// Deterministic makes a GPU batch invariant: a request gets the same bits whatever else is in the batch.
	Deterministic bool

	// Layout has the tensor-, pipeline- and context-parallel sizes. An engine fixes them when it is built.
	Layout world.Layout
	// DeviceIDs are the GPUs that a machine's ranks are assigned to, round robin. GPUsPerNode limits their
	// number.
	DeviceIDs   []int
	GPUsPerNode int

	MaxBatchSize int // sequences that run at once
	MaxNumTokens int // in a step
	MaxSeqLen    int // of a prompt and its output together
	MaxQueueSize int // requests that may wait
	Policy       sched.Policy

	KVCache     KVCacheOptions
	LoRA        LoRAOptions
	Speculation Speculation

	// NoSamplingDefaults ignores the sampling settings of the checkpoint's generation_config.json.
	NoSamplingDefaults bool
	// Profile times every op and measures the device's ceilings.
	Profile bool

	Log *slog.Logger
	// Progress is called with the bytes done of a task, such as a download or the loading of weights. Calls
	// never overlap.
	Progress func(task string, done, total int64)
	// OnStep is passed to executor.Config.OnStep.
	OnStep func(executor.StepStats)

	gpu int // the GPU to open
}

// KVCacheOptions sizes the paged KV cache. Of Fraction, Tokens and MemoryLimit, the tightest wins.
type KVCacheOptions struct {
	// Fraction is the part of the memory left free by weights and scratch that the cache takes.
	Fraction float64
	Tokens   int
	// MemoryLimit caps the bytes that the whole process takes on the device. On the CPU that includes requests.
	MemoryLimit int64
	// HostBytes is the host memory to which evicted blocks are offloaded.
	HostBytes      int64
	TokensPerBlock int
	NoReuse        bool

	// A draft model loads before its target model. Its cache gets draftFraction of the bytes that the fields
	// above allow, after targetBytes are set aside for the target. draftBytes is what the draft model then
	// took, which counts against the target's MemoryLimit.
	draftFraction           float64
	targetBytes, draftBytes int64
}

// The names that options give to formats. A zero leaves the choice to the engine.
var (
	dtypes        = map[string]op.DType{"auto": 0, "float32": op.F32, "float16": op.F16, "bfloat16": op.BF16}
	kvDTypes      = map[string]op.DType{"auto": 0, "fp8": op.FP8}
	weightFormats = map[string]op.Format{"none": op.Unquantized, "fp8": op.FormatFP8, "int8": op.FormatInt8, "int4": op.FormatInt4}
)

// Upper bounds, far above real use, that keep positions and sizes clear of overflow.
const (
	maxThreads   = 1 << 12
	maxBatchSize = 1 << 16
	maxNumTokens = 1 << 20
	maxCount     = 1 << 30
	maxBytes     = 1 << 50
)

// normalize gives names their canonical spelling, and refuses what is wrong whatever the model.
func (o *Options) normalize() error {
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	kv := &o.KVCache
	if n := kv.TokensPerBlock; n != 0 && (n < op.MinBlockSize || n > op.MaxBlockSize || n&(n-1) != 0) {
		return fmt.Errorf("--tokens-per-block is %d, and must be a power of two from %d to %d", n, op.MinBlockSize, op.MaxBlockSize)
	}
	if kv.HostBytes > 0 && kv.NoReuse {
		return errors.New("--host-cache-size keeps blocks for reuse, which is off")
	}
	return cmp.Or(
		choose("--device", &o.Device, "auto", devices),
		choose("--dtype", &o.DType, "auto", dtypes),
		choose("--kv-cache-dtype", &o.KVCacheDType, "auto", kvDTypes),
		choose("--quantization", &o.Quantization, "none", weightFormats),
		atMost("--threads", o.Threads, maxThreads),
		atMost("--max-batch-size", o.MaxBatchSize, maxBatchSize),
		atMost("--max-num-tokens", o.MaxNumTokens, maxNumTokens),
		atMost("--max-seq-len", o.MaxSeqLen, maxCount),
		atMost("--max-queue-size", o.MaxQueueSize, maxCount),
		atMost("--kv-cache-fraction", kv.Fraction, 1),
		atMost("--kv-cache-tokens", kv.Tokens, maxCount),
		atMost("--memory-limit", kv.MemoryLimit, maxBytes),
		atMost("--host-cache-size", kv.HostBytes, maxBytes),
		atMost("--max-draft-len", o.Speculation.MaxDraftLen, maxDraftLen),
		o.Policy.Validate(),
		o.checkRanks(),
		o.LoRA.check(),
	)
}

func choose[T any](flag string, name *string, preset string, choices map[string]T) error {
	*name = strings.ToLower(cmp.Or(*name, preset))
	if _, ok := choices[*name]; !ok {
		return fmt.Errorf("unknown %s %q: choose from %s", flag, *name, strings.Join(slices.Sorted(maps.Keys(choices)), ", "))
	}
	return nil
}

func atMost[T int | int64 | float64](flag string, value, most T) error {
	if value >= 0 && value <= most {
		return nil
	}
	return fmt.Errorf("%s is %v, and must be from 0 to %v", flag, value, most)
}

func (o *Options) report(task string, done, total int64) {
	if o.Progress != nil {
		o.Progress(task, done, total)
	}
}
