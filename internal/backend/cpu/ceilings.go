package cpu

import (
	"time"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/op"
)

const (
	ceilingTime = 200 * time.Millisecond
	// streamBytes is larger than the last-level cache of most processors.
	streamBytes = 512 << 20
)

// Ceilings times the kernels where nothing else holds them back: on operands in the first-level
// cache for arithmetic, and on one row for memory.
func (b *Backend) Ceilings(cfg op.Config) (op.Ceilings, error) {
	bytesPerSecond, err := b.readRate()
	product := b.kernels.F32
	if cfg.DType == op.BF16 {
		product = b.kernels.BF16Dot
	}
	return op.Ceilings{
		BytesPerSecond:          bytesPerSecond,
		FLOPsPerSecond:          max(b.arithmeticRate(product), b.arithmeticRate(b.kernels.F32)),
		QuantizedFLOPsPerSecond: max(b.arithmeticRate(b.kernels.Int8Dot), b.arithmeticRate(b.kernels.Int4Dot)),
	}, err
}

// fastest repeats a job, and returns the items per second of its best run.
func (b *Backend) fastest(t task, items int, limit time.Duration) (rate float64) {
	for begin := time.Now(); time.Since(begin) < limit; {
		start := time.Now()
		b.pool.run(t, items, atLeast(1))
		rate = max(rate, float64(items)/time.Since(start).Seconds())
	}
	return rate
}

func (b *Backend) arithmeticRate(p *kernel.Product) float64 {
	const depth, repeats = 128, 128
	rows := len(p.Heights)
	tiles := make([]kernel.Tile, b.pool.threads)
	for i := range tiles {
		tiles[i] = zeroTile(p, rows, depth)
	}
	rate := b.fastest(func(worker, from, to int) {
		for range to - from {
			p.Heights[rows-1](&tiles[worker])
		}
	}, 4*repeats*b.pool.threads, ceilingTime/2)
	return rate * float64(2*rows*p.Width*depth*tiles[0].Repeat)
}

// zeroTile returns a tile that uses the same rows and sums over and over.
func zeroTile(p *kernel.Product, rows, depth int) kernel.Tile {
	weights := make([]byte, p.PanelBytes(depth, kernel.MaxGroup))
	return kernel.Tile{
		In:      make([]byte, p.InputBytes(depth, kernel.MaxGroup)),
		Weights: weights, Depth: depth, Group: kernel.MaxGroup,
		Sums:   make([]float32, 4*rows*p.Width),
		Repeat: 1, Prefetch: kernel.Address(weights),
	}
}

func (b *Backend) readRate() (float64, error) {
	const chunkBytes = 256 << 10
	memory := arena{hugePages: true}
	var data []byte
	_, free := hostMemory()
	reserve(&memory, &data, max(min(streamBytes, int(free/2)), chunkBytes))
	if err := memory.open(); err != nil {
		return 0, err
	}
	chunks := len(data) / chunkBytes
	// Pages that were never written all share one page of zeros.
	b.pool.run(func(_, from, to int) { clear(data[from*chunkBytes : to*chunkBytes]) }, chunks, atLeast(1))

	p := b.kernels.F32
	tiles := make([]kernel.Tile, b.pool.threads)
	for i := range tiles {
		tiles[i] = zeroTile(p, 1, chunkBytes/p.LineBytes())
		tiles[i].PrefetchStep = kernel.Unroll * p.LineBytes()
	}
	rate := b.fastest(func(worker, from, to int) {
		for t := &tiles[worker]; from < to; from++ {
			t.Weights = data[from*chunkBytes:][:chunkBytes]
			t.Prefetch = kernel.Address(t.Weights) + streamAhead
			p.Heights[0](t)
		}
	}, chunks, ceilingTime)
	return rate * chunkBytes, memory.close()
}
