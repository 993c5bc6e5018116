package resolve

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/kv"
	"github.com/aloft/aloft/internal/runtime/world"
)

const mib, gib = 1 << 20, 1 << 30

// onGPU plans for 16 GiB of weights and 1 GiB of scratch in 81 GiB, with 4 MiB for each block of 32 tokens.
func onGPU(options KVCacheOptions, windows ...int) (*planner, *op.Config) {
	p := &planner{
		KVCacheOptions: options, need: need{world.Device{TotalBytes: 100 * gib, FreeBytes: 81 * gib}, op.Footprint{WeightBytes: 16 * gib, ScratchBytes: gib}},
		share: 1, kind: &kind{maxBatchSize: 2048, kvFraction: 0.5, overheadBytes: gib},
	}
	for _, window := range windows {
		p.groups = append(p.groups, op.StateGroup{Window: window})
		p.BlockBytes = append(p.BlockBytes, 4*mib)
	}
	return p, &op.Config{Slots: 2048, MaxTokens: 8192, MaxSeqLen: 131072, BlockSize: 32}
}

func TestPlan(t *testing.T) {
	for name, c := range map[string]struct {
		options    KVCacheOptions
		windows    []int
		blocks     []int
		hostBlocks []int
		maxSeqLen  int
	}{
		"the default fraction":  {KVCacheOptions{}, []int{0}, []int{8192}, nil, 131072},
		"a fraction":            {KVCacheOptions{Fraction: 0.125}, []int{0}, []int{2048}, nil, 65536},
		"tokens round up":       {KVCacheOptions{Tokens: 100}, []int{0}, []int{4}, nil, 128},
		"tokens pass it":        {KVCacheOptions{Tokens: 320000}, []int{0}, []int{10000}, nil, 131072},
		"a cap on the process":  {KVCacheOptions{MemoryLimit: 20 * gib}, []int{0}, []int{512}, nil, 16384},
		"the tightest wins":     {KVCacheOptions{Fraction: 0.125, Tokens: 320000, MemoryLimit: 70 * gib}, []int{0}, []int{2048}, nil, 65536},
		"a part of the GPU":     {KVCacheOptions{GPUUtilization: 0.25}, []int{0}, []int{1792}, nil, 57344},
		"the lower of two caps": {KVCacheOptions{GPUUtilization: 0.25, MemoryLimit: 20 * gib}, []int{0}, []int{512}, nil, 16384},
		"a host cache":          {KVCacheOptions{HostBytes: gib}, []int{0}, []int{8192}, []int{256}, 131072},
		"a short one far less":  {KVCacheOptions{}, []int{0, 128}, []int{6197, 1995}, nil, 131072},
		"a window takes less":   {KVCacheOptions{}, []int{0, 1024}, []int{5461, 2730}, nil, 131072},
	} {
		p, config := onGPU(c.options, c.windows...)
		_, err := p.plan(config)
		if err != nil || !slices.Equal(config.Blocks, c.blocks) || !slices.Equal(config.HostBlocks, c.hostBlocks) || config.MaxSeqLen != c.maxSeqLen {
			t.Errorf("%s: got %+v, %v", name, config, err)
		}
	}
}

func TestPlanNamesWhatIsTooSmall(t *testing.T) {
	p, config := onGPU(KVCacheOptions{}, 0)
	p.FreeBytes = 12 * gib
	_, err := p.plan(config)
	wantError(t, err, "too large", "16 GiB of weights", "12 GiB that are free", "--quantization")

	p, config = onGPU(KVCacheOptions{MemoryLimit: 18 * gib}, 0)
	_, err = p.plan(config)
	wantError(t, err, "too large", "--memory-limit 18 GiB")

	p, config = onGPU(KVCacheOptions{GPUUtilization: 0.125}, 0)
	_, err = p.plan(config)
	wantError(t, err, "too large", "--gpu-memory-utilization 0.125")

	p, config = onGPU(KVCacheOptions{HostBytes: mib}, 0)
	_, err = p.plan(config)
	wantError(t, err, "--host-cache-size is 1.0 MiB, and one block takes 4.0 MiB")
}

func TestPlanKeepsItsLimitsAndHoldsOneWholeSequence(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, config := onGPU(KVCacheOptions{
			Tokens:      rapid.IntRange(0, 1<<20).Draw(t, "tokens"),
			MemoryLimit: rapid.Int64Range(19*gib+20*mib, 100*gib).Draw(t, "limit"),
			HostBytes:   gib,
		}, rapid.SliceOfN(rapid.IntRange(0, 1<<17), 1, 3).Draw(t, "windows")...)
		p.kind.isHost = rapid.Bool().Draw(t, "isHost")
		plan, err := p.plan(config)
		if err != nil {
			t.Fatal(err)
		}
		taken := plan.WeightBytes + plan.ScratchBytes
		if p.kind.isHost {
			taken += plan.HostKVBytes
		}
		for i, group := range p.groups {
			taken += int64(config.Blocks[i]) * 4 * mib
			if need := kv.BlocksFor(*config, group, 1, config.MaxSeqLen); config.Blocks[i] < need {
				t.Fatalf("group %d has %d blocks, and a sequence needs %d", i, config.Blocks[i], need)
			}
		}
		if taken > p.FreeBytes || taken+p.kind.overheadBytes > p.MemoryLimit {
			t.Fatalf("%+v takes %d bytes", plan, taken)
		}
	})
}

func TestACacheInHostMemoryLeavesRoomForRequests(t *testing.T) {
	for name, c := range map[string]struct {
		options KVCacheOptions
		free    int64
		wantMiB int64
	}{
		"a limit":                {KVCacheOptions{MemoryLimit: 2048 * mib}, 64 * gib, 1236},
		"a tight limit":          {KVCacheOptions{MemoryLimit: 1024 * mib}, 64 * gib, 256},
		"a tighter limit":        {KVCacheOptions{MemoryLimit: 700 * mib}, 64 * gib, 144},
		"nearly all that's free": {KVCacheOptions{Fraction: 0.95}, 2048 * mib, 1236},
		"tokens come first":      {KVCacheOptions{MemoryLimit: 1024 * mib, Tokens: 6400}, 64 * gib, 400},
	} {
		p := planner{
			KVCacheOptions: c.options, kind: kinds[CPU], groups: []op.StateGroup{{}}, share: 1,
			need: need{world.Device{FreeBytes: c.free}, op.Footprint{WeightBytes: 300 * mib, BlockBytes: []int64{mib}}},
		}
		if plan, err := p.plan(&op.Config{Slots: 64, MaxTokens: 512, MaxSeqLen: 2048, BlockSize: 16}); err != nil || plan.KVBytes != c.wantMiB*mib {
			t.Errorf("%s: got %v, %v", name, plan, err)
		}
	}
}
