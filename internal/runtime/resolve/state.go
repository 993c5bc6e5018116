package resolve

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// A cache is sized by one number, its tokens. Recurrent groups get a sequence's state for each tokensPerState
// of them, so state and KV run out together when requests are that long.

const (
	// typicalLength is the request length for which state and KV are balanced. It errs neither way by much: a
	// state is as large as the KV of a few thousand tokens, so each of the two gets a third of the cache or more.
	typicalLength = 2048
	// minStates lets one guided sequence run beside the snapshots of its prompt and its output.
	minStates = 4
)

func isRecurrent(g op.StateGroup) bool { return g.Kind() == op.Recurrent }

// allRecurrent reports whether a model has no KV, so that its cache puts no limit on a sequence's length.
func allRecurrent(groups []op.StateGroup) bool {
	return !slices.ContainsFunc(groups, func(g op.StateGroup) bool { return !isRecurrent(g) })
}

// tokensPerState is the default for a model whose blocks, on all devices together, have these sizes. A state
// that is small beside the KV of a typical request gets half of the cache.
func tokensPerState(config op.Config, groups []op.StateGroup, needs []need) int {
	if allRecurrent(groups) {
		return config.MaxSeqLen
	}
	var stateBytes, blockBytes int64
	for _, n := range needs {
		for g, bytes := range n.BlockBytes {
			if isRecurrent(groups[g]) {
				stateBytes += bytes
			} else {
				blockBytes += bytes
			}
		}
	}
	even := int(stateBytes * int64(config.BlockSize) / max(blockBytes, 1))
	return min(max(even, config.BlockSize), typicalLength, config.MaxSeqLen)
}

// yieldsState gives the recurrent groups a smaller share of the cache, if the KV falls short of a context
// length or a number of tokens that was asked for. It reports whether it did.
func (p *Plan) yieldsState() bool {
	asked := max(p.Options.MaxSeqLen, p.Options.KVCache.Tokens)
	if p.Memory.KVTokens >= asked || p.Memory.StateSequences <= minStates || allRecurrent(p.Programs[0].Groups) {
		return false
	}
	p.tokensPerState += (p.tokensPerState + 3) / 4
	return true
}
