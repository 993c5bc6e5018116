package cuda

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// Tensors reach the GPU through a few small pinned buffers, since pinning is slow, and are
// converted and quantized there.
const (
	loadWorkers    = 12
	loadChunkBytes = 4 << 20
	packThreads    = 128
)

// placement says where a tensor's rows go among those of its weight.
type placement struct{ firstPlace, interleaved int32 }

type packParams struct {
	rows, to, rowScales   cu.Ptr
	seed                  uint64
	mean, deviation       float32
	dtype, cols, firstRow int32
	placement
	panelBytes int32
}

// tensorLoad is a tensor on its way to the GPU.
type tensorLoad struct {
	tensor *op.Tensor
	kernel kernel[packParams]
	params packParams
}

func (p *plan) loadMatrix(t *op.Tensor, m *matrix, at placement) {
	params := packParams{to: m.start, rowScales: m.anyRowScales(), placement: at, panelBytes: int32(m.panelBytes())}
	p.addLoad(t, "pack_matrix", m.layout, params)
}

func (p *plan) loadVector(t *op.Tensor, to cu.Ptr, at placement) {
	p.addLoad(t, "pack_vector", layout{}, packParams{to: to, placement: at})
}

func (p *plan) addLoad(t *op.Tensor, entry string, l layout, params packParams) {
	params.cols = int32(t.Cols)
	if t.Source != nil {
		params.dtype = int32(t.DType)
	} else {
		params.seed, params.mean, params.deviation = t.Random.Seed, t.Random.Mean, t.Random.Deviation
	}
	c := l.constants().with(constants{"THREADS": packThreads, "CLIPS": l.Format.Clips()})
	p.loads = append(p.loads, tensorLoad{t, need[packParams](p, kernelSpec{file: "pack.cu", entry: entry}, c), params})
}

// chunk is some rows of a tensor.
type chunk struct {
	*tensorLoad
	first, rows int
}

func (c chunk) bytes() int { return c.rows * c.tensor.RowBytes() }

// chunks cuts the loads into pieces that fit the returned size of buffer.
func (p *plan) chunks() (chunks []chunk, bufferBytes int) {
	for i := range p.loads {
		load := &p.loads[i]
		t, rows := load.tensor, load.tensor.Rows
		if t.Source != nil {
			rows = min(rows, max(loadChunkBytes/t.RowBytes(), 1))
			bufferBytes = max(bufferBytes, rows*t.RowBytes())
		}
		for first := 0; first < t.Rows; first += rows {
			chunks = append(chunks, chunk{load, first, min(rows, t.Rows-first)})
		}
	}
	return chunks, bufferBytes
}

// loadWeights fills the plan's matrices and vectors.
func (p *plan) loadWeights(ctx context.Context, device *cu.Device) error {
	chunks, bufferBytes := p.chunks()
	queue := make(chan chunk, len(chunks))
	var done, total int64
	for _, c := range chunks {
		queue <- c
		total += int64(c.bytes())
	}
	close(queue)

	var reporting sync.Mutex
	report := func(c chunk) {
		reporting.Lock()
		defer reporting.Unlock()
		if done += int64(c.bytes()); p.config.Progress != nil {
			p.config.Progress(done, total)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	for range loadWorkers {
		group.Go(func() error {
			return device.Do(func() error { return loadChunks(ctx, device, queue, max(bufferBytes, 1), report) })
		})
	}
	return group.Wait()
}

func loadChunks(ctx context.Context, device *cu.Device, queue <-chan chunk, bufferBytes int, report func(chunk)) (err error) {
	stream, err := device.NewStream(false)
	if err != nil {
		return err
	}
	host, pinErr := device.Pin(bufferBytes)
	staging, allocErr := device.Alloc(bufferBytes)
	defer func() { err = errors.Join(err, stream.Close(), device.Unpin(host), device.Free(staging)) }()
	if err := errors.Join(pinErr, allocErr); err != nil {
		return err
	}
	for c := range queue {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		if source := c.tensor.Source; source != nil {
			if err := source.ReadRows(host[:c.bytes()], c.first); err != nil {
				return fmt.Errorf("reading %s: %w", c.tensor.Name, err)
			}
			stream.Upload(staging, host[:c.bytes()])
		}
		params := c.params
		params.rows, params.firstRow = staging, int32(c.first)
		c.kernel.launch(stream, cu.Grid{X: c.rows, Threads: packThreads}, params)
		if err := stream.Wait(); err != nil {
			return err
		}
		report(c)
	}
	return nil
}
