package engine

import (
	"cmp"
	"fmt"
	"sort"

	"github.com/dustin/go-humanize"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/world"
)

// Plan is how an engine spends the device's memory.
type Plan struct {
	WeightBytes  int64 `json:"weight_bytes"`
	ScratchBytes int64 `json:"scratch_bytes"`
	KVBytes      int64 `json:"kv_cache_bytes"`
	KVTokens     int   `json:"kv_cache_tokens"`
	HostKVBytes  int64 `json:"host_cache_bytes"`
	HostKVTokens int   `json:"host_cache_tokens"`
}

func (p Plan) String() string {
	text := fmt.Sprintf("%s of weights, %s of scratch, %s of KV cache for %d tokens",
		size(p.WeightBytes), size(p.ScratchBytes), size(p.KVBytes), p.KVTokens)
	if p.HostKVBytes > 0 {
		text += fmt.Sprintf(", %s of host cache for %d tokens", size(p.HostKVBytes), p.HostKVTokens)
	}
	return text
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// guardFraction caps the cache's fraction of the free memory when Tokens or MemoryLimit sizes it.
const guardFraction = 0.95

// planMemory completes config and logs the plan, which is that of the device with the least room. Unless
// --max-seq-len is given, the context length is lowered to what the KV cache can hold.
func planMemory(needs []world.Need, groups []op.StateGroup, config *op.Config, o *Options) (Plan, error) {
	wanted := config.MaxSeqLen
	plan, err := planDevices(needs, groups, config, o)
	if err != nil {
		return Plan{}, err
	}
	o.Log.Info("memory plan: " + plan.String())
	if config.MaxSeqLen < o.MaxSeqLen {
		return Plan{}, fmt.Errorf("--max-seq-len is %d, and the KV cache holds only %d tokens", o.MaxSeqLen, plan.KVTokens)
	}
	if config.MaxSeqLen < wanted {
		o.Log.Warn(fmt.Sprintf("the context is lowered from %d to %d tokens, which is all that the KV cache holds", wanted, config.MaxSeqLen))
	}
	return plan, nil
}

// planDevices plans for the device that has room for the fewest tokens, since one block manager serves all
// ranks.
func planDevices(needs []world.Need, groups []op.StateGroup, config *op.Config, o *Options) (tightest Plan, err error) {
	asked := *config
	for i, need := range needs {
		own, p := asked, planner{o.KVCache, devices[o.Device], need.FreeBytes, groups, need.Footprint}
		plan, err := p.plan(&own)
		if err != nil {
			return Plan{}, err
		}
		if i == 0 || plan.KVTokens < tightest.KVTokens {
			config.Blocks, config.MaxSeqLen = own.Blocks, own.MaxSeqLen
			tightest.WeightBytes, tightest.ScratchBytes, tightest.KVBytes, tightest.KVTokens = plan.WeightBytes, plan.ScratchBytes, plan.KVBytes, plan.KVTokens
		}
		if i == 0 || plan.HostKVTokens < tightest.HostKVTokens {
			config.HostBlocks, tightest.HostKVBytes, tightest.HostKVTokens = own.HostBlocks, plan.HostKVBytes, plan.HostKVTokens
		}
	}
	return tightest, nil
}

// planner sizes the KV cache of one program on one device.
type planner struct {
	KVCacheOptions
	device    *device
	freeBytes int64
	groups    []op.StateGroup
	footprint op.Footprint
}

// plan fills in config's pools, and lowers its MaxSeqLen to what they can hold.
func (p *planner) plan(config *op.Config) (Plan, error) {
	budget, limit := p.budget(config)
	// Capacity beyond a full batch of full-length sequences would serve only prefix caching.
	wanted := cmp.Or(p.Tokens, max(config.Slots, p.device.maxBatchSize)*config.MaxSeqLen)
	plan := Plan{WeightBytes: p.footprint.WeightBytes, ScratchBytes: p.footprint.ScratchBytes}
	if plan.KVTokens = p.tokensWithin(config, budget, wanted); plan.KVTokens == 0 {
		return plan, fmt.Errorf("the model is too large: %s of weights and %s of scratch leave no room for a KV cache in %s; "+
			"use --quantization, or lower --max-num-tokens, --max-batch-size or --max-seq-len",
			size(plan.WeightBytes), size(plan.ScratchBytes), limit)
	}
	config.Blocks, plan.KVBytes = p.pools(config, plan.KVTokens)

	if p.HostBytes > 0 {
		if plan.HostKVTokens = p.tokensWithin(config, p.HostBytes, maxCount); plan.HostKVTokens == 0 {
			_, least := p.pools(config, config.BlockSize)
			return plan, fmt.Errorf("--host-cache-size is %s, and one block takes %s", size(p.HostBytes), size(least))
		}
		config.HostBlocks, plan.HostKVBytes = p.pools(config, plan.HostKVTokens)
	}
	config.MaxSeqLen = min(config.MaxSeqLen, plan.KVTokens)
	return plan, nil
}

// budget returns the bytes that the device's pools may take, and a description of the limit for errors.
func (p *planner) budget(config *op.Config) (bytes int64, limit string) {
	taken := p.footprint.WeightBytes + p.footprint.ScratchBytes + p.targetBytes
	fraction := p.device.kvFraction
	if p.Tokens > 0 || p.MemoryLimit > 0 {
		fraction = guardFraction
	}
	fraction = cmp.Or(p.Fraction, fraction)
	limit = fmt.Sprintf("the %s that are free, with --kv-cache-fraction %v", size(p.freeBytes), fraction)
	less := ""
	if p.device.isHost && p.HostBytes > 0 {
		taken += p.HostBytes
		less = ", less --host-cache-size"
	}
	if p.targetBytes > 0 {
		less += fmt.Sprintf(", less %s for the model that it drafts for", size(p.targetBytes))
	}
	bytes = int64(fraction * float64(p.freeBytes-taken))
	if left := p.MemoryLimit - p.device.overheadBytes - taken - p.draftBytes; p.MemoryLimit > 0 && left < bytes {
		bytes = left
		limit = fmt.Sprintf("--memory-limit %s, of which the process itself needs %s", size(p.MemoryLimit), size(p.device.overheadBytes))
		if p.draftBytes > 0 {
			less += fmt.Sprintf(", less %s for the draft model", size(p.draftBytes))
		}
	}
	if p.device.isHost {
		free := p.freeBytes
		if p.MemoryLimit > 0 {
			free = min(free, p.MemoryLimit-p.draftBytes)
		}
		bytes = min(bytes, p.besideRequests(config, free-p.device.overheadBytes-taken))
	}
	return int64(cmp.Or(p.draftFraction, 1) * float64(bytes)), limit + less
}

// requestBytes is the least that a cache in host memory tries to leave to requests, beyond the process's overhead.
const requestBytes = 256 << 20

// besideRequests returns how much of the host's spare bytes the KV cache may take. Memory is set aside for
// requests only after the cache has requestBytes itself, and enough for one full context or for the tokens
// that were asked for.
func (p *planner) besideRequests(config *op.Config, spare int64) int64 {
	_, needed := p.pools(config, min(max(p.Tokens, config.MaxSeqLen), maxCount)+config.BlockSize)
	return max(spare-max(requestBytes, spare/16), requestBytes, needed)
}

// tokensWithin returns wanted, rounded up to whole blocks, or as many tokens as fit in budget.
func (p *planner) tokensWithin(config *op.Config, budget int64, wanted int) int {
	wantedBlocks := (min(wanted, maxCount) + config.BlockSize - 1) / config.BlockSize
	return config.BlockSize * sort.Search(wantedBlocks, func(fitting int) bool {
		_, bytes := p.pools(config, (fitting+1)*config.BlockSize)
		return bytes > budget
	})
}

// pools returns the blocks of each group, and their bytes, in a cache for a number of tokens.
//
// A sliding-window group needs few blocks for a long sequence, but as many as a full-attention group for a
// short one. Its pool is scaled by what a sequence of the maximum length needs, but is never under half of a
// full-attention pool. So both long and short sequences get at least half of the cache that would suit them
// best.
func (p *planner) pools(config *op.Config, tokens int) (blocks []int, bytes int64) {
	blocksFor := func(group op.StateGroup, positions int) int {
		return executor.BlocksPerSequence(*config, group, positions)
	}
	full := tokens / config.BlockSize
	for i, group := range p.groups {
		scaled := full * blocksFor(group, config.MaxSeqLen) / blocksFor(op.StateGroup{}, config.MaxSeqLen)
		n := max(scaled, full/2, blocksFor(group, min(tokens, config.MaxSeqLen)))
		blocks = append(blocks, n)
		bytes += int64(n) * p.footprint.BlockBytes[i]
	}
	return blocks, bytes
}
