package resolve

import (
	"cmp"
	"fmt"
	"math"
	"sort"

	"github.com/dustin/go-humanize"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/kv"
)

// Memory is how a model spends a device's memory.
type Memory struct {
	WeightBytes  int64 `json:"weight_bytes"`
	ScratchBytes int64 `json:"scratch_bytes"`
	// KVBytes is the whole cache, and KVTokens how many tokens it can hold. For a model that has only recurrent
	// state, that is a full context for each of StateSequences.
	KVBytes  int64 `json:"kv_cache_bytes"`
	KVTokens int   `json:"kv_cache_tokens"`
	// StateBytes is the part of KVBytes that holds recurrent state, with which StateSequences can run at once.
	StateBytes     int64 `json:"state_bytes,omitempty"`
	StateSequences int   `json:"state_sequences,omitempty"`
	HostKVBytes    int64 `json:"host_cache_bytes"`
	HostKVTokens   int   `json:"host_cache_tokens"`
}

func (m Memory) String() string {
	text := fmt.Sprintf("%s of weights, %s of scratch", size(m.WeightBytes), size(m.ScratchBytes))
	if m.StateBytes == 0 || m.KVBytes > m.StateBytes {
		text += fmt.Sprintf(", %s of KV cache for %d tokens", size(m.KVBytes-m.StateBytes), m.KVTokens)
	}
	if m.StateBytes > 0 {
		text += fmt.Sprintf(", %s of recurrent state for %d sequences", size(m.StateBytes), m.StateSequences)
	}
	if m.HostKVBytes > 0 {
		text += fmt.Sprintf(", %s of host cache for %d tokens", size(m.HostKVBytes), m.HostKVTokens)
	}
	return text
}

// DeviceBytes is all that the model takes of the device.
func (m Memory) DeviceBytes() int64 { return m.WeightBytes + m.ScratchBytes + m.KVBytes }

// TooLargeError refuses a model that leaves no room for a KV cache.
type TooLargeError struct {
	// Cause is the message without its advice.
	Cause string
	// quantized says that the checkpoint is quantized already, so no other format can be asked for.
	quantized bool
}

func (e *TooLargeError) Error() string {
	remedies := fmt.Sprintf("more devices with %v or %v", invalid.TPSize, invalid.PPSize)
	if !e.quantized {
		remedies = fmt.Sprintf("%v, or %s", invalid.Quantization, remedies)
	}
	return fmt.Sprintf("%s; use %s, or lower %v, %v or %v", e.Cause, remedies, invalid.MaxNumTokens, invalid.MaxBatchSize, invalid.MaxSeqLen)
}

func size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// guardFraction caps the cache's fraction of the free memory when another option sizes it.
const guardFraction = 0.95

// planner sizes the KV cache of one model on one device.
type planner struct {
	KVCacheOptions
	need
	kind   *kind
	groups []op.StateGroup
	// quantized is as in TooLargeError.
	quantized bool
	// Recurrent groups get a state for each tokensPerState tokens of the cache, and leastStates in any case.
	tokensPerState, leastStates int

	// The other models on the device take otherBytes, and otherCacheBytes of the budget for all KV caches. This
	// model gets share of the rest. others is what errors call them.
	otherBytes, otherCacheBytes int64
	share                       float64
	others                      string
}

// plan fills in config's pools, and lowers its MaxSeqLen to what they can hold.
func (p *planner) plan(config *op.Config) (Memory, error) {
	budget, limit := p.budget(config)
	memory := Memory{WeightBytes: p.WeightBytes, ScratchBytes: p.ScratchBytes}
	if memory.KVTokens = p.tokensWithin(config, budget, p.wantedTokens(config)); memory.KVTokens == 0 {
		return memory, limit.option.Blame(&TooLargeError{fmt.Sprintf("the model is too large: %s of weights and %s of scratch leave no room for a KV cache in %s",
			size(memory.WeightBytes), size(memory.ScratchBytes), limit.text), p.quantized})
	}
	config.Blocks, memory.KVBytes = p.pools(config, memory.KVTokens)
	for g, group := range p.groups {
		if isRecurrent(group) {
			memory.StateBytes += int64(config.Blocks[g]) * p.BlockBytes[g]
			memory.StateSequences = kv.Capacity(group, config.Blocks[g], !p.NoReuse)
		}
	}
	if allRecurrent(p.groups) {
		memory.KVTokens = min(memory.StateSequences*config.MaxSeqLen, maxCount)
	}

	if p.HostBytes > 0 {
		host := *p
		host.leastStates = 0 // no sequence runs there
		if memory.HostKVTokens = host.tokensWithin(config, p.HostBytes, maxCount); memory.HostKVTokens == 0 {
			_, least := host.pools(config, config.BlockSize)
			return memory, invalid.HostCacheSize.Errorf("is %s, and one block takes %s", size(p.HostBytes), size(least))
		}
		config.HostBlocks, memory.HostKVBytes = host.pools(config, memory.HostKVTokens)
	}
	config.MaxSeqLen = min(config.MaxSeqLen, memory.KVTokens)
	return memory, nil
}

// wantedTokens is by default a full batch of full-length sequences. More would serve only prefix caching.
func (p *planner) wantedTokens(config *op.Config) int {
	return min(cmp.Or(p.Tokens, max(config.Slots, p.kind.maxBatchSize)*config.MaxSeqLen), maxCount)
}

// limit is a bound on memory, for errors: the option that sets it, and a description.
type limit struct {
	option invalid.Option
	text   string
}

// processLimit returns the most bytes that the process may take of the device, or 0 for no limit.
func (p *planner) processLimit() (int64, limit) {
	if p.GPUUtilization > 0 && !p.kind.isHost {
		if bytes := max(int64(p.GPUUtilization*float64(p.TotalBytes)), 1); bytes <= cmp.Or(p.MemoryLimit, bytes) {
			return bytes, limit{invalid.GPUMemoryUtilization, fmt.Sprintf("the %s of %v %v", size(bytes), invalid.GPUMemoryUtilization, p.GPUUtilization)}
		}
	}
	return p.MemoryLimit, limit{invalid.MemoryLimit, fmt.Sprintf("%v %s", invalid.MemoryLimit, size(p.MemoryLimit))}
}

// budget returns the bytes that the model's pools may take, and the tightest limit.
func (p *planner) budget(config *op.Config) (bytes int64, tightest limit) {
	taken, less := p.WeightBytes+p.ScratchBytes+p.otherBytes, ""
	if p.kind.isHost && p.HostBytes > 0 {
		taken, less = taken+p.HostBytes, fmt.Sprintf(", less %v", invalid.HostCacheSize)
	}
	if p.otherBytes > 0 {
		less += fmt.Sprintf(", less %s for %s", size(p.otherBytes+p.otherCacheBytes), p.others)
	}
	limitBytes, processLimit := p.processLimit()
	fraction := p.kind.kvFraction
	if p.Tokens > 0 || limitBytes > 0 {
		fraction = guardFraction
	}
	fraction = cmp.Or(p.Fraction, fraction)

	bytes = int64(fraction * float64(p.FreeBytes-taken))
	tightest = limit{invalid.KVCacheFraction, fmt.Sprintf("the %s that are free, with %v %v", size(p.FreeBytes), invalid.KVCacheFraction, fraction)}
	if p.FreeBytes <= taken { // no fraction would help
		tightest.option = invalid.Quantization
	}
	if left := limitBytes - p.kind.overheadBytes - taken; limitBytes > 0 && left < bytes {
		bytes, tightest = left, processLimit
		tightest.text += ", of which the process itself needs " + size(p.kind.overheadBytes)
	}
	if p.kind.isHost {
		bytes = min(bytes, p.besideRequests(config, min(p.FreeBytes, cmp.Or(limitBytes, p.FreeBytes))-p.kind.overheadBytes-taken))
	}
	tightest.text += less
	return int64(p.share * float64(bytes-p.otherCacheBytes)), tightest
}

// requestBytes is the least that a cache in host memory tries to leave to requests, beyond the process's overhead.
const requestBytes = 256 << 20

// besideRequests returns how much of the host's spare bytes the KV cache may take. Memory is set aside for
// requests only after the cache has requestBytes itself, and enough for one full context or for the tokens
// that were asked for.
func (p *planner) besideRequests(config *op.Config, spare int64) int64 {
	_, needed := p.pools(config, min(max(p.Tokens, config.MaxSeqLen), maxCount)+config.BlockSize)
	return max(spare-max(requestBytes, spare/16), requestBytes, p.otherCacheBytes+int64(math.Ceil(float64(needed)/p.share)))
}

// tokensWithin returns wanted, rounded up to whole blocks, or as many tokens as fit in budget.
func (p *planner) tokensWithin(config *op.Config, budget int64, wanted int) int {
	wantedBlocks := (wanted + config.BlockSize - 1) / config.BlockSize
	return config.BlockSize * sort.Search(wantedBlocks, func(fitting int) bool {
		_, bytes := p.pools(config, (fitting+1)*config.BlockSize)
		return bytes > budget
	})
}

// pools returns the blocks of each group, and their bytes, in a cache for a number of tokens.
func (p *planner) pools(config *op.Config, tokens int) (blocks []int, bytes int64) {
	for i, group := range p.groups {
		var n int
		if isRecurrent(group) {
			n = max(kv.RecurrentPoolSize((tokens+p.tokensPerState-1)/p.tokensPerState), p.leastStates)
		} else {
			n = kv.PoolSize(*config, group, tokens)
		}
		blocks = append(blocks, n)
		bytes += int64(n) * p.BlockBytes[i]
	}
	return blocks, bytes
}
