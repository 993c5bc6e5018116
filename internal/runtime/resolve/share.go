package resolve

import (
	"cmp"
	"log/slog"
	"slices"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
)

// Each model has an equal claim to the memory for KV caches, and gives an eighth of it to its draft model.
const modelClaim, draftClaim = 8, 1

// usage is what the models that share a device take of it.
type usage struct {
	// fixedBytes is the weights and scratch of all of them and, in host memory, their host caches.
	fixedBytes int64
	// cacheBytes is the KV caches that have been sized, and claims sums the claims of the others.
	cacheBytes int64
	claims     int
}

// shareMemory sizes the KV caches of the plans and their draft models. A device has one budget for all caches on
// it. The models that want least go first, so that what they leave of their claims goes to the others.
func shareMemory(plans []*Plan) (failed *Plan, err error) {
	devices := map[string]*usage{}
	for _, p := range plans {
		for _, n := range p.needs {
			devices[n.ID] = cmp.Or(devices[n.ID], new(usage))
			devices[n.ID].fixedBytes += p.fixedBytes(n)
			devices[n.ID].claims += modelClaim
		}
		if draft := p.Draft; draft != nil {
			devices[draft.needs[0].ID].fixedBytes += draft.fixedBytes(draft.needs[0])
		}
	}

	for _, p := range slices.SortedStableFunc(slices.Values(plans), func(a, b *Plan) int { return cmp.Compare(a.wantedBytes(), b.wantedBytes()) }) {
		besideDraft, besideTarget := "the model that it drafts for", "the draft model"
		if len(plans) > 1 {
			besideDraft, besideTarget = "the other models", "the other models"
		}
		if draft := p.Draft; draft != nil {
			if err := draft.sizeCache(devices, func(int) int { return draftClaim }, besideDraft); err != nil {
				return p, invalid.DraftModel.Wrap(err)
			}
			p.remark(slog.LevelInfo, "the draft model has %v, and drafts up to position %d", draft.Memory, draft.Config.MaxSeqLen)
		}
		if err := p.sizeCache(devices, p.claim, besideTarget); err != nil {
			return p, err
		}
	}

	for _, p := range plans {
		first := devices[p.needs[0].ID]
		p.SiblingBytes = first.fixedBytes + first.cacheBytes - p.takenBytes(p.needs[0])
		if draft := p.Draft; draft != nil {
			p.SiblingBytes -= draft.takenBytes(draft.needs[0])
		}
	}
	return nil, nil
}

// claim is the plan's own claim on one of its devices. A draft model is on the first.
func (p *Plan) claim(device int) int {
	if device == 0 && p.Draft != nil {
		return modelClaim - draftClaim
	}
	return modelClaim
}

// fitCache completes the plan's Config and Memory for the device that has room for the fewest tokens, since one
// block manager serves all ranks.
func (p *Plan) fitCache(asked op.Config, devices map[string]*usage, claim func(device int) int, others string) error {
	tightest := &p.Memory
	for i, n := range p.needs {
		device, config, planner := devices[n.ID], asked, p.planner(n)
		planner.others, planner.otherBytes, planner.otherCacheBytes = others, device.fixedBytes-p.fixedBytes(n), device.cacheBytes
		planner.share = float64(claim(i)) / float64(device.claims)
		memory, err := planner.plan(&config)
		if err != nil {
			return err
		}
		if i == 0 || cmp.Or(memory.KVTokens-tightest.KVTokens, memory.StateSequences-tightest.StateSequences) < 0 {
			p.Config.Blocks, p.Config.MaxSeqLen = config.Blocks, config.MaxSeqLen
			tightest.WeightBytes, tightest.ScratchBytes, tightest.KVBytes, tightest.KVTokens = memory.WeightBytes, memory.ScratchBytes, memory.KVBytes, memory.KVTokens
			tightest.StateBytes, tightest.StateSequences = memory.StateBytes, memory.StateSequences
		}
		if i == 0 || memory.HostKVTokens < tightest.HostKVTokens {
			p.Config.HostBlocks, tightest.HostKVBytes, tightest.HostKVTokens = config.HostBlocks, memory.HostKVBytes, memory.HostKVTokens
		}
	}
	return nil
}

// sizeCache sizes the plan's cache, and counts it against the devices. Unless the context length was asked for, it
// is lowered to what the cache holds. others is what errors call the other models on a device.
func (p *Plan) sizeCache(devices map[string]*usage, claim func(device int) int, others string) error {
	asked, tightest := p.Config, &p.Memory
	for again := true; again; again = p.yieldsState() {
		if err := p.fitCache(asked, devices, claim, others); err != nil {
			return err
		}
	}
	for i, n := range p.needs {
		devices[n.ID].cacheBytes += p.cacheBytes(n)
		devices[n.ID].claims -= claim(i)
	}

	if p.Config.MaxSeqLen < p.Options.MaxSeqLen {
		return invalid.MaxSeqLen.Errorf("is %d, and the KV cache holds only %d tokens (the plan is %v)", p.Options.MaxSeqLen, tightest.KVTokens, *tightest)
	}
	p.remark(slog.LevelInfo, "memory plan: %v", *tightest)
	if p.Config.MaxSeqLen < asked.MaxSeqLen {
		p.remark(slog.LevelWarn, "the context is lowered from %d to %d tokens, which is all that the KV cache holds", asked.MaxSeqLen, p.Config.MaxSeqLen)
	}
	return nil
}

func (p *Plan) planner(n need) *planner {
	return &planner{
		KVCacheOptions: p.Options.KVCache, kind: p.kind, need: n, groups: p.Programs[0].Groups, share: 1,
		tokensPerState: p.tokensPerState, leastStates: minStates, quantized: p.Architecture.Quantized.Format != op.Unquantized,
	}
}

// wantedBytes is the size of the largest cache that would be of use on the plan's first device.
func (p *Plan) wantedBytes() int64 {
	planner := p.planner(p.needs[0])
	_, bytes := planner.pools(&p.Config, planner.wantedTokens(&p.Config))
	return bytes
}

func (p *Plan) fixedBytes(n need) int64 {
	if p.kind.isHost {
		return n.WeightBytes + n.ScratchBytes + p.Options.KVCache.HostBytes
	}
	return n.WeightBytes + n.ScratchBytes
}

func (p *Plan) cacheBytes(n need) (bytes int64) {
	for group, blocks := range p.Config.Blocks {
		bytes += int64(blocks) * n.BlockBytes[group]
	}
	return bytes
}

func (p *Plan) takenBytes(n need) int64 { return p.fixedBytes(n) + p.cacheBytes(n) }
