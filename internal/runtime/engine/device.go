package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"github.com/aloft/aloft/internal/backend/cpu"
	"github.com/aloft/aloft/internal/backend/cuda"
	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// device is a kind of hardware and the defaults that suit it.
type device struct {
	open func(*Options) (op.Backend, error)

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

var devices = map[string]*device{
	"auto": nil,
	// 8448 tokens are 33 GEMM tiles of 256, which make whole waves on the 132 SMs of an H100.
	"cuda": {
		open: openCUDA, maxBatchSize: 2048, maxNumTokens: 8448, tokensPerBlock: 32, kvFraction: 0.95, overheadBytes: 768 << 20,
		ridge: 128,
	},
	// Prefix caching recomputes the tokens after the last whole block. Each token takes noticeable time on a
	// CPU, so its blocks are small.
	"cpu": {
		open: openCPU, maxBatchSize: 64, maxNumTokens: 512, tokensPerBlock: 16, kvFraction: 0.25, overheadBytes: 256 << 20,
		ridge: 8, isHost: true,
	},
}

func openCUDA(o *Options) (op.Backend, error) {
	return cuda.New(cuda.Options{Ordinal: o.gpu, Log: o.Log})
}

func openCPU(o *Options) (op.Backend, error) { return cpu.New(cpu.Options{Threads: o.Threads}) }

// openDevice settles o.Device, opens its back end, and logs the choice with its reason.
func openDevice(o *Options) (op.Backend, error) {
	auto, level, why := o.Device == "auto", slog.LevelInfo, "as asked"
	if auto && dtypes[o.DType] == op.F32 {
		o.Device, why = "cpu", "as only it computes in float32"
	} else if auto {
		o.Device, why = "cuda", "as there is a GPU"
	}
	backend, err := devices[o.Device].open(o)
	if err != nil && auto && o.Device == "cuda" {
		o.Device, why = "cpu", "as there is no NVIDIA GPU"
		if !errors.Is(err, cuda.ErrNoDevice) {
			level, why = slog.LevelWarn, "as the GPU cannot be used: "+err.Error()
		}
		backend, err = devices[o.Device].open(o)
	}
	if err != nil {
		return nil, err
	}
	hardware := backend.Device()
	o.Log.Log(context.Background(), level, fmt.Sprintf("using %s (%s; %s), %s", o.Device, hardware.Name, hardware.Detail, why))
	return backend, nil
}

// config returns the precisions and limits that the options ask for. planMemory adds the KV cache's pools.
func (d *device) config(s *source, o *Options) op.Config {
	dtype := d.dtype(o, s.architecture.DType)
	return op.Config{
		DType:         dtype,
		KVDType:       cmp.Or(kvDTypes[o.KVCacheDType], dtype),
		Slots:         cmp.Or(o.MaxBatchSize, d.maxBatchSize),
		MaxTokens:     cmp.Or(o.MaxNumTokens, d.maxNumTokens),
		MaxSeqLen:     min(cmp.Or(o.MaxSeqLen, s.maxSeqLen, maxCount), s.architecture.MaxSeqLen),
		BlockSize:     cmp.Or(o.KVCache.TokensPerBlock, d.tokensPerBlock),
		Deterministic: o.Deterministic,
		Profile:       o.Profile,
		Progress:      func(done, total int64) { o.report("weights", done, total) },
	}
}

// policy makes the scheduler throttle heavy clients on a CPU, where a full step takes as long as 60 decode
// steps at batch size 1. On a GPU a full step is short compared with a request, and smaller steps would waste
// most of the GPU.
func (d *device) policy(o *Options) sched.Policy {
	policy := o.Policy
	if d.isHost {
		policy.Ridge = d.ridge
	}
	return policy
}

// dtype returns the precision of activations for a checkpoint whose weights have the precision stored.
func (d *device) dtype(o *Options, stored op.DType) op.DType {
	if stored == op.F32 && !d.isHost {
		stored = op.BF16 // it has float32's range
	}
	return cmp.Or(dtypes[o.DType], stored)
}

// weightFormats says how the weights are stored. A CPU spends much of a small model's step reading the
// output matrix, so it stores that in integers too.
func (d *device) weightFormats(o *Options) (formats model.Options) {
	formats.Layers.Format = weightFormats[o.Quantization]
	if formats.Layers.Format.Grouped() {
		formats.Layers.GroupSize = op.DefaultGroupSize
		if d.isHost {
			formats.Output = formats.Layers
		}
	}
	return formats
}
