package optest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/aloft/aloft/internal/op"
)

// Reference returns the back end that defines the contract. It is written to be obviously right,
// not fast: activations are float32 whatever Config.DType says, sums are float64, and a step that
// breaks a rule of package op gets an error.
func Reference() op.Backend { return &reference{} }

// Rounding is Reference with weights and activations rounded to Config.DType. It shows how much error a
// correct back end has.
func Rounding() op.Backend { return &reference{narrow: true} }

type reference struct{ narrow bool }

// nominalMemory is what the reference says that it has. Its KV blocks exist only once written.
const nominalMemory = 8 << 30

func (*reference) Device() op.Device {
	return op.Device{
		Name:       "reference",
		Detail:     fmt.Sprintf("%d threads, plain Go", runtime.GOMAXPROCS(0)),
		TotalBytes: nominalMemory,
		FreeBytes:  nominalMemory,
	}
}

func (*reference) Footprint(p *op.Model, cfg op.Config) (op.Footprint, error) {
	if err := errors.Join(validateConfig(cfg), validateProgram(p)); err != nil {
		return op.Footprint{}, err
	}
	var footprint op.Footprint
	for _, w := range p.Weights() {
		footprint.WeightBytes += 4 * int64(w.Rows()) * int64(w.Cols())
	}
	for _, o := range p.Main {
		for _, v := range op.Writes(o) {
			footprint.ScratchBytes += 4 * int64(cfg.MaxTokens) * int64(v.Width)
		}
	}
	for _, g := range p.Groups {
		footprint.BlockBytes = append(footprint.BlockBytes, 4*int64(g.Layers*cfg.BlockSize*(2*g.KVHeads*g.HeadDim+g.Latent.Width())+g.Layers*(g.Recurrent.Conv+g.Recurrent.Matrices)))
	}
	return footprint, nil
}

func (b *reference) Compile(ctx context.Context, p *op.Model, cfg op.Config) (op.Runner, error) {
	footprint, err := b.Footprint(p, cfg)
	if err != nil {
		return nil, err
	}
	if len(cfg.Blocks) != len(p.Groups) || cfg.HostBlocks != nil && len(cfg.HostBlocks) != len(p.Groups) {
		return nil, fmt.Errorf("pools of %v and %v blocks for %d KV groups", cfg.Blocks, cfg.HostBlocks, len(p.Groups))
	}
	r := &runner{model: p, config: cfg, precision: op.F32, slots: make([]slot, cfg.Slots), adapters: map[int32]*op.Adapter{}}
	if b.narrow {
		r.precision = cfg.DType
	}
	r.stats.PeakBytes = footprint.WeightBytes + footprint.ScratchBytes
	for group := range p.Groups {
		r.caches = append(r.caches, newCache(p, cfg, group))
		r.stats.PeakBytes += int64(cfg.Blocks[group]) * footprint.BlockBytes[group]
	}
	if r.parameters, err = loadParameters(ctx, p, r.precision, cfg.Progress); err != nil {
		return nil, err
	}
	return r, nil
}

// Ceilings times the reference's own matmul, the only meaningful bound on its speed.
func (*reference) Ceilings(op.Config) (op.Ceilings, error) {
	const size = 2048
	in, weights := newMatrix(1, size), newMatrix(size, size)
	start := time.Now()
	matmul(in, weights)
	rate := size * size / time.Since(start).Seconds()
	return op.Ceilings{BytesPerSecond: 4 * rate, FLOPsPerSecond: 2 * rate}, nil
}

func (*reference) Close() error { return nil }
