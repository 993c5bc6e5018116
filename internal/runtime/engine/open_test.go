package engine

import (
	"context"
	"reflect"
	"slices"
	"sync"
	"testing"

	"github.com/aloft/aloft/internal/backend/cuda"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/optest"
	"github.com/aloft/aloft/internal/runtime/resolve"
	"github.com/aloft/aloft/internal/runtime/source"
	"github.com/aloft/aloft/internal/runtime/world"
)

var h100 = cuda.GPU{Capability: 90, Multiprocessors: 132, SharedBytes: 227 << 10}

// smallH100 is the reference back end with an H100's footprints and little memory. It notes what it compiles.
type smallH100 struct {
	op.Backend
	freeBytes int64
	mu        *sync.Mutex
	compiled  *[]op.Config
}

func (g smallH100) Device() op.Device {
	return op.Device{FreeBytes: g.freeBytes, TotalBytes: g.freeBytes}
}

func (smallH100) Footprint(program *op.Model, config op.Config) (op.Footprint, error) {
	return h100.Footprint(program, config)
}

func (g smallH100) Compile(ctx context.Context, program *op.Model, config op.Config) (op.Runner, error) {
	noted := config
	noted.Link, noted.Progress = nil, nil
	g.mu.Lock()
	*g.compiled = append(*g.compiled, noted)
	g.mu.Unlock()
	return g.Backend.Compile(ctx, program, config)
}

func TestOpenRunsWithWhatIsResolvedForADescribedDevice(t *testing.T) {
	for name, c := range map[string]struct {
		model   string
		options Options
	}{
		"defaults":      {llama, Options{}},
		"windows":       {gemma, Options{KVCache: KVCacheOptions{HostBytes: mib}}},
		"quantized":     {llama, Options{Quantization: "int8", KVCacheDType: "fp8", DType: "float16", KVCache: KVCacheOptions{TokensPerBlock: 64}}},
		"adapters":      {llama, Options{LoRA: withAdapters(llamaAdapters...)}},
		"a draft model": {llama, Options{Speculation: Speculation{Model: llama}}},
	} {
		t.Run(name, func(t *testing.T) {
			o := c.options
			o.MaxBatchSize, o.MaxNumTokens = 4, 32
			find := func(path string) source.Source {
				files, err := source.Open(path, 0)
				if err != nil {
					t.Fatal(err)
				}
				t.Cleanup(func() { files.Close() })
				return files
			}
			files := resolve.Files{Model: find(c.model)}
			if o.Speculation.Model != "" {
				files.Draft = find(o.Speculation.Model)
			}
			planFor := func(freeBytes int64) (*resolve.Plan, []op.Config, int64) {
				plan, err := resolve.Resolve(files, o, resolve.Alike(resolve.CUDA, world.Single, world.Device{FreeBytes: freeBytes}, h100.Footprint))
				if err != nil {
					t.Fatal(err)
				}
				configs, fixedBytes := []op.Config{plan.Config}, plan.Memory.WeightBytes+plan.Memory.ScratchBytes
				if draft := plan.Draft; draft != nil {
					configs, fixedBytes = slices.Insert(configs, 0, draft.Config), fixedBytes+draft.Memory.WeightBytes+draft.Memory.ScratchBytes
				}
				return plan, configs, fixedBytes
			}
			roomy, _, fixedBytes := planFor(1 << 40)
			freeBytes := fixedBytes + 2*mib
			plan, want, _ := planFor(freeBytes)
			if plan.Memory.KVTokens >= roomy.Memory.KVTokens {
				t.Fatalf("the free memory does not limit %v", plan.Memory)
			}

			var got []op.Config
			var mu sync.Mutex
			replaceBackend(t, resolve.CUDA, func(Options, int) (op.Backend, error) {
				return smallH100{optest.Reference(), freeBytes, &mu, &got}, nil
			})
			o.Device = "auto"
			e := open(t, c.model, o)
			if !reflect.DeepEqual(got, want) || e.Info.Memory != plan.Memory {
				t.Errorf("compiled %+v with %v, and resolved %+v with %v", got, e.Info.Memory, want, plan.Memory)
			}
			complete(t, e, exactly(2, randomPrompt(1, 4)))
		})
	}
}

func TestModelsThatAreOpenedTogetherShareAMemoryLimit(t *testing.T) {
	const limit = cpuOverheadBytes + 8*mib
	o := Options{Device: "cpu", MaxBatchSize: 4, MaxNumTokens: 32, KVCache: KVCacheOptions{MemoryLimit: limit}}
	engines, err := OpenTogether(t.Context(), Spec{Name: llama, Options: o}, Spec{Name: gemma, Options: o})
	if err != nil {
		t.Fatal(err)
	}
	taken, request := int64(cpuOverheadBytes), exactly(4, randomPrompt(1, 8))
	for i, model := range []string{llama, gemma} {
		defer engines[i].Close()
		taken += engines[i].Info.DeviceBytes()
		if got, want := complete(t, engines[i], request).Outputs[0], complete(t, open(t, model, Options{}), request).Outputs[0]; !slices.Equal(got.LogProbs, want.LogProbs) {
			t.Errorf("%s gave %v, and alone %v", model, got.LogProbs, want.LogProbs)
		}
	}
	if taken > limit || taken < limit-mib {
		t.Errorf("%v and %v take %d bytes of %d", engines[0].Info.Memory, engines[1].Info.Memory, taken, limit)
	}
}

// closeCounter counts the back ends that are open.
type closeCounter struct {
	op.Backend
	open *int
}

func (c closeCounter) Close() error { *c.open--; return c.Backend.Close() }

func TestAModelThatFailsToOpenClosesThoseBeforeIt(t *testing.T) {
	opened, stillOpen := 0, 0
	replaceBackend(t, resolve.CPU, func(Options, int) (op.Backend, error) {
		opened, stillOpen = opened+1, stillOpen+1
		return closeCounter{optest.Reference(), &stillOpen}, nil
	})
	o := Options{Device: "cpu", MaxSeqLen: 64, Speculation: Speculation{Model: llama}}
	_, err := OpenTogether(t.Context(), Spec{Name: llama, Options: o}, Spec{Name: gpt2, Options: o})
	if wantError(t, err, "same tokenizer"); opened != 4 || stillOpen != 0 {
		t.Errorf("%d of %d back ends are still open", stillOpen, opened)
	}
}
