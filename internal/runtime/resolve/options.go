package resolve

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/sched"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/hub"
)

// Options says where and how to run a model. A zero field takes the device's default. Messages call
// a field by its invalid.Option.
type Options struct {
	// Revision is the branch, tag or commit of a model on the hub.
	Revision string
	// Tokenizer is a folder whose tokenizer and chat template replace the model's.
	Tokenizer string
	// ChatTemplate is a Jinja file that replaces the chat template.
	ChatTemplate string

	Device       string // auto, cpu or cuda
	Threads      int    // on the CPU
	DType        string // auto, float32, float16 or bfloat16
	KVCacheDType string // auto or fp8
	Quantization string // none, fp8, int8, int4, or the format that the checkpoint is stored in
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
}

// KVCacheOptions sizes the paged KV cache. Of Fraction, Tokens, MemoryLimit and GPUUtilization, the tightest wins.
type KVCacheOptions struct {
	// Fraction is the part of the memory left free by weights and scratch that the cache takes.
	Fraction float64
	Tokens   int
	// MemoryLimit caps the bytes that the whole process takes on the device. On the CPU that includes requests.
	MemoryLimit int64
	// GPUUtilization is a MemoryLimit as a fraction of each GPU's whole memory. A CPU ignores it.
	GPUUtilization float64
	// HostBytes is the host memory to which evicted blocks are offloaded.
	HostBytes      int64
	TokensPerBlock int
	NoReuse        bool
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
	MaxBatchSize = 1 << 16
	maxNumTokens = 1 << 20
	maxCount     = 1 << 30
	maxBytes     = 1 << 50
)

// Normalized returns the options with their names in canonical spelling and a Log that is not nil. It refuses
// what is wrong whatever the model.
func (o Options) Normalized() (Options, error) {
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	kv := o.KVCache
	if err := checkBlockSize(invalid.TokensPerBlock.String(), kv.TokensPerBlock); err != nil {
		return o, invalid.TokensPerBlock.Blame(err)
	}
	if kv.HostBytes > 0 && kv.NoReuse {
		return o, invalid.HostCacheSize.Errorf("keeps blocks for reuse, which is off")
	}
	err := cmp.Or(
		choose(invalid.Device, &o.Device, "auto", kinds),
		choose(invalid.DType, &o.DType, "auto", dtypes),
		choose(invalid.KVCacheDType, &o.KVCacheDType, "auto", kvDTypes),
		chooseQuantization(&o.Quantization),
		AtMost(invalid.Threads, o.Threads, maxThreads),
		AtMost(invalid.TPSize, o.Layout.TP, world.MaxRanks),
		AtMost(invalid.PPSize, o.Layout.PP, world.MaxRanks),
		AtMost(invalid.CPSize, o.Layout.CP, world.MaxRanks),
		AtMost(invalid.GPUsPerNode, o.GPUsPerNode, world.MaxRanks),
		AtMost(invalid.MaxBatchSize, o.MaxBatchSize, MaxBatchSize),
		AtMost(invalid.MaxNumTokens, o.MaxNumTokens, maxNumTokens),
		AtMost(invalid.MaxSeqLen, o.MaxSeqLen, maxCount),
		AtMost(invalid.MaxQueueSize, o.MaxQueueSize, maxCount),
		AtMost(invalid.KVCacheFraction, kv.Fraction, 1),
		AtMost(invalid.KVCacheTokens, kv.Tokens, maxCount),
		AtMost(invalid.MemoryLimit, kv.MemoryLimit, maxBytes),
		AtMost(invalid.GPUMemoryUtilization, kv.GPUUtilization, 1),
		AtMost(invalid.HostCacheSize, kv.HostBytes, maxBytes),
		AtMost(invalid.MaxDraftLen, o.Speculation.MaxDraftLen, maxDraftLen),
		o.Policy.Validate(),
		o.checkDeviceIDs(),
		o.LoRA.check(),
	)
	return o, err
}

// checkDeviceIDs refuses the ids that are wrong on any machine.
func (o Options) checkDeviceIDs() error {
	for i, id := range o.DeviceIDs {
		if id < 0 {
			return invalid.DeviceIDs.Errorf("names GPU %d, and they count from 0", id)
		}
		if slices.Contains(o.DeviceIDs[:i], id) {
			return invalid.DeviceIDs.Errorf("names GPU %d twice: ranks share GPUs when there are fewer ids than ranks", id)
		}
	}
	if o.GPUsPerNode > 0 && len(o.DeviceIDs) > o.GPUsPerNode {
		return invalid.DeviceIDs.Errorf("names %d GPUs, and %v is %d", len(o.DeviceIDs), invalid.GPUsPerNode, o.GPUsPerNode)
	}
	if len(o.DeviceIDs) > 0 && strings.EqualFold(o.Device, CPU) {
		return invalid.DeviceIDs.Errorf("names GPUs, and %v is cpu", invalid.Device)
	}
	return nil
}

func choose[T any](option invalid.Option, name *string, preset string, choices map[string]T) error {
	*name = strings.ToLower(cmp.Or(*name, preset))
	if _, ok := choices[*name]; !ok {
		return option.Blame(fmt.Errorf("unknown %v %q: choose from %s", option, *name, strings.Join(slices.Sorted(maps.Keys(choices)), ", ")))
	}
	return nil
}

// chooseQuantization also takes the formats that aloft does not quantize to, since a checkpoint may be stored in one.
func chooseQuantization(name *string) error {
	err := choose(invalid.Quantization, name, "none", weightFormats)
	if slices.ContainsFunc(op.Formats, func(f op.Format) bool { return f.Name == *name }) {
		return nil
	}
	return err
}

// AtMost refuses an option's value unless it is from 0 to most.
func AtMost[T int | int64 | float64](option invalid.Option, value, most T) error {
	if err := checkRange(option.String(), value, most); err != nil {
		return option.Blame(err)
	}
	return nil
}

func checkRange[T int | int64 | float64](name string, value, most T) error {
	if value >= 0 && value <= most {
		return nil
	}
	return fmt.Errorf("%s is %v, and must be from 0 to %v", name, value, most)
}

func checkBlockSize(name string, n int) error {
	if n != 0 && (n < op.MinBlockSize || n > op.MaxBlockSize || n&(n-1) != 0) {
		return fmt.Errorf("%s is %d, and must be a power of two from %d to %d", name, n, op.MinBlockSize, op.MaxBlockSize)
	}
	return nil
}

// Precision returns the DType of normalized options, or 0 for auto.
func (o Options) Precision() op.DType { return dtypes[o.DType] }

// Hub returns the options for downloading the model.
func (o Options) Hub() hub.Options {
	return hub.Options{Revision: o.Revision, Log: o.Log, Progress: func(p hub.Progress) { o.Report(p.File, p.Done, p.Total) }}
}

// Report calls Progress, if it is set.
func (o Options) Report(task string, done, total int64) {
	if o.Progress != nil {
		o.Progress(task, done, total)
	}
}
