package cuda

import (
	"context"
	"errors"
	"slices"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// Ceilings implements op.Backend. The rates of arithmetic are those of a large square matmul, in
// a burst too short for the GPU to lower its clock.
func (b *Backend) Ceilings(config op.Config) (c op.Ceilings, err error) {
	if c.BytesPerSecond, err = b.readRate(); err != nil {
		return c, err
	}
	if c.FLOPsPerSecond, err = b.matmulRate(config.DType, op.Unquantized); err != nil || !b.hardware.hasFP8() {
		return c, err
	}
	c.QuantizedFLOPsPerSecond, err = b.matmulRate(config.DType, op.FormatFP8)
	return c, err
}

const ceilingTrials = 4

type readParams struct{ data, result cu.Ptr }

func needRead(p *plan) kernel[readParams] {
	return need[readParams](p, kernelSpec{file: "read_memory.cu", entry: "read_memory"}, nil)
}

func (b *Backend) readRate() (best float64, err error) {
	const bytes, blockBytes = 1 << 30, 16 << 10
	p := newPlan(op.Config{}, b.hardware, 0)
	read := needRead(p)
	if err := b.kernels.load(context.Background(), p.kernels); err != nil {
		return 0, err
	}
	err = b.device.Do(func() error {
		data, err := b.device.Alloc(bytes)
		if err != nil {
			return err
		}
		stream, err := b.device.NewStream(false)
		if err != nil {
			return errors.Join(err, b.device.Free(data))
		}
		start, end := stream.NewEvent(), stream.NewEvent()
		stream.Fill(data, 0x5a, bytes)
		for range ceilingTrials {
			stream.Record(start)
			read.launch(stream, cu.Grid{X: bytes / blockBytes, Threads: 256}, readParams{data, data})
			stream.Record(end)
			stream.WaitFor(end)
			best = max(best, bytes/stream.Between(start, end).Seconds())
		}
		stream.DestroyEvent(start)
		stream.DestroyEvent(end)
		return errors.Join(stream.Err(), stream.Close(), b.device.Free(data))
	})
	return best, err
}

func (b *Backend) matmulRate(dtype op.DType, format op.Format) (rate float64, err error) {
	const width, vocab = 8192, 128
	tokens := b.hardware.multiprocessors / 8 * 256 // nearly a whole number of waves
	random := func(rows int, format op.Format) *op.Weight {
		matrix := &op.Tensor{DType: dtype, Rows: rows, Cols: width, Random: op.Distribution{Deviation: 0.02, Seed: uint64(rows)}}
		return &op.Weight{Parts: []op.Part{{Matrix: matrix}}, Quantization: op.Quantization{Format: format}}
	}
	table := random(vocab, op.Unquantized)
	in, out, picked := &op.Value{Width: width}, &op.Value{Width: width}, &op.Value{Width: width, Rows: op.ScoredTokens}
	model := &op.Model{Main: op.Program{
		&op.Embed{Out: in, In: op.TokenIDs.Value(), Table: table, Scale: 1},
		&op.Linear{Out: out, In: in, Weight: random(width, format)},
		&op.Pick{Out: picked, In: out},
		&op.Output{In: picked, Weight: table},
	}}
	config := op.Config{DType: dtype, KVDType: dtype, Slots: 1, MaxTokens: tokens, MaxSeqLen: tokens, BlockSize: op.MinBlockSize, Profile: true}
	runner, err := b.Compile(context.Background(), model, config)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, runner.Close()) }()

	step := &op.Step{Setups: []op.Setup{{Tokens: make([]int32, tokens)}}, Rows: []op.Row{{Count: int32(tokens)}}}
	for i := range tokens {
		step.Setups[0].Tokens[i] = int32(i % vocab)
	}
	var before op.OpStats
	for range ceilingTrials {
		if err := runner.Submit(step); err != nil {
			return 0, err
		}
		if _, err := runner.Wait(); err != nil {
			return 0, err
		}
		ops := runner.Stats().Ops
		matmul := ops[slices.IndexFunc(ops, func(o op.OpStats) bool { return o.FLOPs > 0 })]
		rate = max(rate, float64(matmul.FLOPs-before.FLOPs)/(matmul.Time-before.Time).Seconds())
		before = matmul
	}
	return rate, nil
}
