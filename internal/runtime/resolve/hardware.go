package resolve

import (
	"cmp"
	"strconv"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/sched"
	"github.com/aloft/aloft/internal/runtime/world"
)

// The kinds of device, as Options.Device names them.
const (
	CPU  = "cpu"
	CUDA = "cuda"
)

// Hardware describes the devices that a model's ranks will run on, which need not be present.
type Hardware struct {
	// Kind is CPU or CUDA.
	Kind string
	// Processes is the number that an MPI launcher has started, or 0.
	Processes int
	// Ranks starts with rank 0. It may leave out a rank whose device has as much room as one that it lists.
	Ranks []Rank
}

// Rank is the device of one rank.
type Rank struct {
	Index int
	world.Device
	Footprint Footprint
	// Remote says that the rank runs in another process, which may be the only one with its weights. That
	// process records the program, so Footprint is given none.
	Remote bool
}

// Footprint is op.Backend's method of that name.
type Footprint func(*op.Model, op.Config) (op.Footprint, error)

// Alike describes hardware in which each rank of a layout has a device of its own, and all devices are alike. It
// lists only the first rank of each pipeline stage, which has the most to hold and to do.
func Alike(kind string, layout world.Layout, device world.Device, footprint Footprint) Hardware {
	hardware := Hardware{Kind: kind}
	for stage := range layout.PP {
		device.ID = strconv.Itoa(stage)
		hardware.Ranks = append(hardware.Ranks, Rank{Index: world.Rank{Layout: layout}.InStage(stage), Device: device, Footprint: footprint})
	}
	return hardware
}

// kind is the defaults that suit a kind of device.
type kind struct {
	maxBatchSize, maxNumTokens, tokensPerBlock int
	kvFraction                                 float64
	// overheadBytes is the memory that the process uses besides the runner's. A memory limit must cover it.
	overheadBytes int64
	// isHost says that the device's memory is the host's.
	isHost bool
	// ridge is the roofline's ridge point: the number of tokens at which a step's compute takes as long as
	// reading the weights.
	ridge int
}

var kinds = map[string]*kind{
	"auto": nil,
	// 8448 tokens are 33 GEMM tiles of 256, which make whole waves on the 132 SMs of an H100.
	CUDA: {maxBatchSize: 2048, maxNumTokens: 8448, tokensPerBlock: 32, kvFraction: 0.95, overheadBytes: 768 << 20, ridge: 128},
	// Prefix caching recomputes the tokens after the last whole block. Each token takes noticeable time on a
	// CPU, so its blocks are small.
	CPU: {maxBatchSize: 64, maxNumTokens: 512, tokensPerBlock: 16, kvFraction: 0.25, overheadBytes: 256 << 20, ridge: 8, isHost: true},
}

// config returns the precisions and limits that the options ask for, without LoRA slots or KV blocks.
func (k *kind) config(m *Model) op.Config {
	o := m.Options
	dtype := k.dtype(o, m.Architecture.DType)
	return op.Config{
		DType:         dtype,
		KVDType:       cmp.Or(kvDTypes[o.KVCacheDType], dtype),
		Slots:         cmp.Or(o.MaxBatchSize, k.maxBatchSize),
		MaxTokens:     cmp.Or(o.MaxNumTokens, k.maxNumTokens),
		MaxSeqLen:     m.MaxSeqLen,
		BlockSize:     cmp.Or(o.KVCache.TokensPerBlock, k.tokensPerBlock),
		Deterministic: o.Deterministic,
		Profile:       o.Profile,
	}
}

// policy makes the scheduler throttle heavy clients on a CPU, where a full step takes as long as 60 decode
// steps at batch size 1. On a GPU a full step is short compared with a request, and smaller steps would waste
// most of the GPU.
func (k *kind) policy(policy sched.Policy) sched.Policy {
	if k.isHost {
		policy.Ridge = k.ridge
	}
	return policy
}

// dtype returns the precision of activations for a checkpoint whose weights have the precision stored.
func (k *kind) dtype(o Options, stored op.DType) op.DType {
	if stored == op.F32 && !k.isHost {
		stored = op.BF16 // it has float32's range
	}
	return cmp.Or(o.Precision(), stored)
}

// weightFormats says how the weights are stored. A CPU spends much of a small model's step reading the
// output matrix, so it stores that in integers too.
func (k *kind) weightFormats(o Options) (formats model.Options) {
	formats.Layers.Format = weightFormats[o.Quantization]
	if formats.Layers.Format.Grouped() {
		formats.Layers.GroupSize = op.DefaultGroupSize
		if k.isHost {
			formats.Output = formats.Layers
		}
	}
	return formats
}
