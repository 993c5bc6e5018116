package cpu

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/optest"
)

var everything = optest.Options{
	DTypes:   []op.DType{op.BF16, op.F32},
	KVDTypes: []op.DType{op.FP8},
	Formats:  []op.Format{op.FormatFP8, op.FormatInt8, op.FormatInt4},
}

func newBackend(tb testing.TB, options Options) *Backend {
	b, err := New(options)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() { _ = b.Close() })
	return b
}

func eachSet(t *testing.T, test func(t *testing.T, set string)) {
	for _, set := range InstructionSets() {
		t.Run(set, func(t *testing.T) { test(t, set) })
	}
}

func TestOps(t *testing.T) {
	fmt.Println("instruction sets under test:", InstructionSets())
	eachSet(t, func(t *testing.T, set string) {
		backend := guardedBackend{newBackend(t, Options{InstructionSet: set, Threads: 3})}
		optest.Check(t, backend, everything)
		// Float16 skips the integer formats: it uses the same GEMMs as bfloat16, with their precision.
		optest.Check(t, backend, optest.Options{DTypes: []op.DType{op.F16}})
	})
}

func BenchmarkOps(b *testing.B) { optest.Time(b, newBackend(b, Options{}), everything) }

// poison is a NaN in every format, and an index that is out of range.
const poison = 0xff

// guardedBackend poisons all the memory that loading has not filled. Its runners' Close fails
// if anything has written between the buffers.
type guardedBackend struct{ *Backend }

func (b guardedBackend) Compile(ctx context.Context, p *op.Model, cfg op.Config) (op.Runner, error) {
	m, err := b.plan(p, cfg)
	if err != nil {
		return nil, err
	}
	for _, a := range m.arenas() {
		if err := a.open(); err != nil {
			return nil, err
		}
		for i := range a.memory {
			a.memory[i] = poison
		}
	}
	if err := m.load(ctx); err != nil {
		return nil, errors.Join(err, m.close())
	}
	return guardedRunner{newRunner(m)}, nil
}

type guardedRunner struct{ *runner }

func (r guardedRunner) Close() (err error) {
	for r.waited < r.submitted {
		_, _ = r.Wait()
	}
	for i, a := range r.arenas() {
		for _, b := range a.buffers {
			if slices.ContainsFunc(a.memory[b.offset+b.size:][:cacheLine], func(x byte) bool { return x != poison }) {
				err = fmt.Errorf("arena %d: something wrote past the buffer of %d bytes at %d", i, b.size, b.offset)
			}
		}
	}
	return errors.Join(err, r.runner.Close())
}
