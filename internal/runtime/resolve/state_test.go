package resolve

import (
	"cmp"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/kv"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/quant"
)

// hybrid is the sizes of a model with recurrent state. Without tokenBytes it has no KV.
type hybrid struct{ weightBytes, stateBytes, tokenBytes int64 }

var (
	qwen35B = hybrid{36e9, 63 * mib, 20 << 10} // in FP8, with a 16-bit KV cache
	qwen27B = hybrid{54e9, 150 * mib, 64 << 10}
	mamba   = hybrid{6e9, 25e6, 0}
)

// plan sizes the cache on one device with a context of 262,144 tokens, unless the options have another.
func (h hybrid) plan(device string, freeBytes int64, o Options) (*Plan, error) {
	p := &Plan{Model: &Model{Options: o, MaxSeqLen: cmp.Or(o.MaxSeqLen, 1<<18)}, kind: kinds[device]}
	p.Architecture = &model.Config{Quantized: &quant.Config{}}
	p.Config = op.Config{Slots: p.kind.maxBatchSize, MaxTokens: p.kind.maxNumTokens, MaxSeqLen: p.MaxSeqLen, BlockSize: p.kind.tokensPerBlock}
	groups, blockBytes := []op.StateGroup{{Recurrent: op.RecurrentShape{Matrices: 1}}}, []int64{h.stateBytes}
	if h.tokenBytes > 0 {
		groups, blockBytes = append(groups, op.StateGroup{}), append(blockBytes, h.tokenBytes*int64(p.Config.BlockSize))
	}
	p.Programs = []*op.Model{{Groups: groups}}
	p.needs = []need{{world.Device{TotalBytes: freeBytes, FreeBytes: freeBytes}, op.Footprint{WeightBytes: h.weightBytes, ScratchBytes: 2 * gib, BlockBytes: blockBytes}}}
	p.tokensPerState = tokensPerState(p.Config, groups, p.needs)
	_, err := shareMemory([]*Plan{p})
	return p, err
}

func (h hybrid) mustPlan(t *testing.T, device string, freeBytes int64, o Options) Memory {
	t.Helper()
	p, err := h.plan(device, freeBytes, o)
	if err != nil {
		t.Fatal(err)
	}
	return p.Memory
}

func TestTheCacheIsDividedBetweenStateAndKV(t *testing.T) {
	if m := qwen35B.mustPlan(t, CUDA, 78*gib, Options{}); m.StateSequences < 300 || m.KVTokens < 300*2016 {
		t.Errorf("an H100 cannot run 300 requests of 2,000 tokens: %v", m)
	}
	inInt4 := hybrid{19e9, qwen35B.stateBytes, qwen35B.tokenBytes}
	if m := inInt4.mustPlan(t, CPU, 28*gib, Options{}); m.StateSequences < 8 || m.StateSequences > 32 || m.KVTokens < 1<<14 {
		t.Errorf("a laptop has %v", m)
	}
	long, short := qwen35B.mustPlan(t, CUDA, 78*gib, Options{}), qwen35B.mustPlan(t, CUDA, 78*gib, Options{MaxSeqLen: 256})
	if 3*short.StateSequences < 4*long.StateSequences || short.KVTokens < 255*short.StateSequences {
		t.Errorf("a short context has %v, and a long one %v", short, long)
	}
	if m := (hybrid{1e9, mib, 64 << 10}).mustPlan(t, CUDA, 78*gib, Options{}); m.StateSequences < 2048 {
		t.Errorf("a small state limits the batch: %v", m)
	}
}

func TestStateYieldsToAContextThatWasAskedFor(t *testing.T) {
	free := qwen27B.mustPlan(t, CUDA, 78*gib, Options{})
	for _, o := range []Options{{MaxSeqLen: 1 << 18}, {KVCache: KVCacheOptions{Tokens: 1 << 18}}} {
		if m := qwen27B.mustPlan(t, CUDA, 78*gib, o); free.KVTokens >= 1<<18 || m.KVTokens < 1<<18 || m.StateSequences < 32 {
			t.Errorf("got %v, and by default %v", m, free)
		}
	}
	_, err := qwen27B.plan(CUDA, 78*gib, Options{MaxSeqLen: 1 << 20})
	wantError(t, err, "--max-seq-len is 1048576", "recurrent state for 4 sequences")
}

func TestAModelWithoutKVKeepsItsWholeContext(t *testing.T) {
	for _, tokens := range []int{0, 100} {
		p, err := mamba.plan(CPU, 9*gib, Options{KVCache: KVCacheOptions{Tokens: tokens}})
		if m := p.Memory; err != nil || p.Config.MaxSeqLen != 1<<18 || m.StateSequences < minStates || m.KVTokens != m.StateSequences<<18 || m.StateBytes != m.KVBytes {
			t.Errorf("with %d tokens asked for: a context of %d in %+v, %v", tokens, p.Config.MaxSeqLen, m, err)
		}
	}
}

func TestAPlanWithStateKeepsItsLimits(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := rapid.SampledFrom([]hybrid{qwen35B, qwen27B, mamba}).Draw(t, "model")
		cache := KVCacheOptions{Tokens: rapid.IntRange(0, 1<<20).Draw(t, "tokens"), HostBytes: h.stateBytes + rapid.Int64Range(2*mib, 8*gib).Draw(t, "host")}
		free := h.weightBytes + rapid.Int64Range(3*gib, 60*gib).Draw(t, "free")
		p, err := h.plan(CUDA, free, Options{KVCache: cache})
		if err != nil {
			t.Fatal(err)
		}
		hostBytes := int64(0)
		for g, group := range p.Programs[0].Groups {
			hostBytes += int64(p.Config.HostBlocks[g]) * p.needs[0].BlockBytes[g]
			if p.Config.Blocks[g] < kv.BlocksFor(p.Config, group, 1, p.Config.MaxSeqLen) {
				t.Fatalf("the pools %v do not hold one sequence of %d tokens", p.Config.Blocks, p.Config.MaxSeqLen)
			}
		}
		if p.takenBytes(p.needs[0]) > free || hostBytes > cache.HostBytes || slices.Contains(p.Config.HostBlocks, 0) || p.Memory.StateSequences < minStates {
			t.Fatalf("got %v, with host pools of %v", p.Memory, p.Config.HostBlocks)
		}
	})
}
