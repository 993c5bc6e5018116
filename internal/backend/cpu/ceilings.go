package cpu

import (
	"time"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/budget"
)

// Ceilings measures peak FLOP/s by timing the GEMM kernels on operands in the L1 cache, and peak memory
// bandwidth by timing them on a single row.
func (b *Backend) Ceilings(cfg op.Config) (op.Ceilings, error) {
	k := b.kernels
	ceilings := op.Ceilings{FLOPsPerSecond: b.arithmeticRate(k.F32)}
	if cfg.DType == op.BF16 {
		ceilings.FLOPsPerSecond = max(ceilings.FLOPsPerSecond, b.arithmeticRate(k.BF16Dot))
	}
	ceilings.QuantizedFLOPsPerSecond = max(b.arithmeticRate(k.Int8Dot), b.arithmeticRate(k.Int4Dot))
	var err error
	ceilings.BytesPerSecond, err = b.readRate()
	return ceilings, err
}

// fastest repeats a job for a while, and returns the items per second of its best run.
func (b *Backend) fastest(t task, items int, duration time.Duration) (rate float64) {
	for begin := time.Now(); time.Since(begin) < duration; {
		start := time.Now()
		b.pool.run(t, items, atLeast(1))
		rate = max(rate, float64(items)/time.Since(start).Seconds())
	}
	return rate
}

// zeroTiles returns a tile of zeros for each worker. All rows of a tile read the same activations.
func (b *Backend) zeroTiles(p *kernel.GEMM, rows, depth int) []kernel.Tile {
	tiles, group := make([]kernel.Tile, b.pool.threads), p.Group(op.DefaultGroupSize)
	for i := range tiles {
		weights := make([]byte, p.PanelBytes(depth, group))
		tiles[i] = kernel.Tile{
			In:      make([]byte, p.InputBytes(depth, group)),
			Weights: weights, Depth: depth, Group: group,
			Sums: make([]float32, rows*blockColumns), SumStride: blockColumns, PanelSumStride: p.Width,
			Repeat: 1, Prefetch: kernel.Address(weights),
		}
	}
	return tiles
}

func (b *Backend) arithmeticRate(p *kernel.GEMM) float64 {
	const weightBytes = 12 << 10
	rows, depth := len(p.Heights), weightBytes/p.PanelBytes(kernel.MaxGroup, kernel.MaxGroup)*kernel.MaxGroup
	tiles := b.zeroTiles(p, rows, depth)
	rate := b.fastest(func(worker, from, to int) {
		for range to - from {
			p.Heights[rows-1](&tiles[worker])
		}
	}, 256*b.pool.threads, 100*time.Millisecond)
	return rate * float64(2*rows*p.Width*depth)
}

func (b *Backend) readRate() (float64, error) {
	const (
		totalBytes = 512 << 20 // more than the last-level cache of most processors
		itemBytes  = 1 << 20
	)
	_, free := budget.HostMemory()
	items := max(min(totalBytes, int(free/2))/itemBytes, 1)
	memory := arena{hugePages: true}
	var data []byte
	reserve(&memory, &data, items*itemBytes)
	if err := memory.open(); err != nil {
		return 0, err
	}
	// Pages that were never written all share one page of zeros.
	b.pool.run(func(_, from, to int) { clear(data[from*itemBytes : to*itemBytes]) }, items, atLeast(1))

	p := b.kernels.F32
	wide := kernel.Wide{Panels: 1, Run: p.Heights[0]}
	if len(p.Wide) > 0 {
		wide = p.Wide[0]
	}
	panelBytes := itemBytes / wide.Panels
	tiles := b.zeroTiles(p, 1, panelBytes/p.LineBytes())
	rate := b.fastest(func(worker, from, to int) {
		t := &tiles[worker]
		t.PanelStride = (to - from) * panelBytes
		for panel := range to - from {
			t.Weights = data[from*itemBytes+panel*panelBytes:]
			wide.Run(t)
		}
	}, items, 300*time.Millisecond)
	return rate * itemBytes, memory.close()
}
