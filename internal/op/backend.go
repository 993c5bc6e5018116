package op

import (
	"context"
	"slices"
	"time"
)

// Backend is one device. It may hold several runners at once.
type Backend interface {
	// Device describes the hardware as it is now.
	Device() Device
	// Footprint says what Compile would allocate, without reading a weight. It ignores
	// Config.Blocks and Config.HostBlocks, and refuses what Compile could not run.
	Footprint(*Model, Config) (Footprint, error)
	// Compile loads the weights and builds the kernels. All device memory is taken here, so a
	// step never runs out of it.
	Compile(context.Context, *Model, Config) (Runner, error)
	// Ceilings measures the hardware's limits, in about a second.
	Ceilings(Config) (Ceilings, error)
	// Close must be called after every runner has been closed.
	Close() error
}

// Runner executes steps in order. Its methods, apart from Stats, are called by one goroutine at a
// time. After an error, only Close may be called.
type Runner interface {
	// Submit starts a step without waiting for it. The step and all it refers to must stay
	// unchanged until its Wait returns. At most MaxInFlight steps are submitted and not waited for.
	Submit(*Step) error
	// Mask supplies the token masks of the last submitted step, which must be Masked, so that it can
	// sample. It does not wait for the step, and must come before that step's Wait and before the next
	// Submit. There is a mask for each of the step's Scores, and all must stay unchanged until its Wait
	// returns.
	Mask([]Mask) error
	// Wait blocks until the oldest submitted step is done. The result is valid until the next
	// call of Submit or Wait.
	Wait() (*Result, error)
	// Stats may be called at any time, from any goroutine.
	Stats() Stats
	// Close waits for the steps in flight, even one that lacks its masks, and frees everything.
	Close() error
}

// Abandoner is a Runner that can end a step early.
type Abandoner interface {
	// Abandon may be called from any goroutine while a single step is in flight, and does not block. Unless
	// that step has nearly finished, its Result is Abandoned: everything in the step except its Rows has
	// taken effect. The KV that the rows would write is undefined, and each of their slots needs a Setup.
	Abandon()
}

// MaxInFlight lets the host prepare one step while the device runs another.
const MaxInFlight = 2

// The range of Config.BlockSize, which is a power of two.
const (
	MinBlockSize = 16
	MaxBlockSize = 256
)

// Config fixes a runner's precision and sizes.
type Config struct {
	// DType is the precision of activations. A back end may use a higher one.
	DType DType
	// KVDType is the precision of the cache.
	KVDType DType

	Slots     int // also the most rows in a step
	MaxTokens int // in a step
	MaxSeqLen int // the most positions that a slot computes; it can hold one more token
	BlockSize int // positions in a KV block
	// Blocks and HostBlocks are the sizes of each KV group's pools. HostBlocks may be nil.
	Blocks, HostBlocks []int
	// Adapters is the number of LoRA slots, and AdapterRank the highest LoRA rank that they hold. With no
	// slots, no LoRA code is compiled in.
	Adapters, AdapterRank int

	// Deterministic asks for batch invariance: a sequence gets the same bits whatever else is in the batch
	// and however its prefill is chunked. It matters only on a back end where that costs speed.
	Deterministic bool
	// Profile times every op for Stats, which may slow the steps.
	Profile bool
	// Link reaches the other ranks, for a program that has collectives.
	Link Link
	// Progress, if set, is told how many bytes of weights have been loaded. Calls never overlap.
	Progress func(done, total int64)
}

// Device describes a back end's hardware.
type Device struct {
	Name   string // such as "NVIDIA H100 80GB HBM3"
	Detail string // driver and architecture, or threads and instruction set
	// UUID identifies a GPU, or a MIG slice of one. It is zero for a CPU.
	UUID [16]byte
	// FreeBytes is what a runner could take.
	TotalBytes, FreeBytes int64
}

// Footprint is a runner's need for device memory.
type Footprint struct {
	WeightBytes  int64
	ScratchBytes int64   // all that is neither weights nor KV blocks
	BlockBytes   []int64 // of one block, for each KV group
}

// Ceilings are a device's peak rates, which no kernel can exceed.
type Ceilings struct {
	BytesPerSecond float64 // read from device memory
	FLOPsPerSecond float64 // in GEMMs at Config.DType
	// QuantizedFLOPsPerSecond is the rate with 8-bit operands, or 0 without such instructions.
	QuantizedFLOPsPerSecond float64
}

// Stats is what a runner has measured since it was compiled.
type Stats struct {
	PeakBytes int64 // of device memory
	// Busy is how long the device has spent on the steps waited for.
	Busy time.Duration
	// MoELayers counts the runs of an MoE layer on at least one token, in the steps waited for.
	// ExpertsRead sums the distinct experts that each of those runs routed a token to.
	MoELayers, ExpertsRead int64
	// Ops is empty without Config.Profile.
	Ops []OpStats
}

// OpStats sums the runs of the ops that share a name, such as "linear 4096x14336".
type OpStats struct {
	Name  string
	Calls int64
	Time  time.Duration
	// Bytes and FLOPs are the least that the work needs.
	Bytes, FLOPs int64
}

// Record adds one run of an op to the sum of its name.
func (s *Stats) Record(run OpStats) {
	i := slices.IndexFunc(s.Ops, func(sum OpStats) bool { return sum.Name == run.Name })
	if i < 0 {
		i, s.Ops = len(s.Ops), append(s.Ops, OpStats{Name: run.Name})
	}
	sum := &s.Ops[i]
	sum.Calls++
	sum.Time += run.Time
	sum.Bytes += run.Bytes
	sum.FLOPs += run.FLOPs
}
