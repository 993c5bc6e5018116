package cuda

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/aloft/aloft/internal/hardware/gputest"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/optest"
)

func openGPU(t testing.TB, options Options) *Backend {
	t.Helper()
	b, err := New(options)
	if errors.Is(err, ErrNoDevice) {
		gputest.NoGPU(t, err)
	} else if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := b.Close(); err != nil {
			t.Error(err)
		}
	})
	return b
}

func supported(b *Backend) optest.Options {
	options := optest.Options{
		DTypes:          []op.DType{op.BF16, op.F16},
		Formats:         []op.Format{op.FormatInt8, op.FormatInt4},
		PlainEmbeddings: true,
		HalfScales:      true,
		Large:           true,
	}
	if b.hardware.hasFP8() {
		options.KVDTypes, options.Formats = []op.DType{op.FP8}, append(options.Formats, op.FormatFP8)
	}
	return options
}

func TestOps(t *testing.T) {
	b := openGPU(t, Options{})
	optest.Check(t, guarded{b}, supported(b))
}

func TestPortableOps(t *testing.T) {
	if !openGPU(t, Options{}).hardware.hopper {
		t.Skip("TestOps runs the portable kernels on this GPU")
	}
	b := openGPU(t, Options{portable: true})
	optest.Check(t, guarded{b}, supported(b))
}

func BenchmarkOps(b *testing.B) {
	gpu := openGPU(b, Options{})
	optest.Time(b, gpu, supported(gpu))
}

// guarded fills a runner's scratch memory, and the gaps between its regions, with bytes that are
// NaN in every format. Close checks the gaps.
type guarded struct{ *Backend }

type guardedRunner struct{ *runner }

const poison = 0xff

func (g guarded) Compile(ctx context.Context, model *op.Model, config op.Config) (op.Runner, error) {
	compiled, err := g.Backend.Compile(ctx, model, config)
	if err != nil {
		return nil, err
	}
	r := compiled.(*runner)
	return guardedRunner{r}, r.device.Do(func() error {
		for _, region := range r.plan.memory.regions {
			r.pass.stream.Fill(region.start.Add(region.bytes), poison, gapBytes)
			if region.scratch && region.bytes > 0 {
				r.pass.stream.Fill(region.start, poison, region.bytes)
			}
		}
		return r.pass.stream.Wait()
	})
}

func (r guardedRunner) Close() error {
	err := r.device.Do(func() error {
		gap := make([]byte, gapBytes)
		for i, region := range r.plan.memory.regions {
			r.pass.stream.Download(gap, region.start.Add(region.bytes))
			if err := r.pass.stream.Wait(); err != nil {
				return err
			}
			if bytes.Count(gap, []byte{poison}) != gapBytes {
				return fmt.Errorf("region %d of %d bytes was overrun", i, region.bytes)
			}
		}
		return nil
	})
	return errors.Join(err, r.runner.Close())
}
