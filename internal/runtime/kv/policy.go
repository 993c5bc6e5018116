package kv

import (
	"fmt"

	"github.com/aloft/aloft/internal/op"
)

// A policy holds the rules for one kind of state. Pools, the prefix index and reservations are the same for
// every kind, and ask the group's policy wherever kinds differ. A policy is immutable.
type policy interface {
	// longestHit returns the longest prefix of keys, in blocks, that a sequence can resume from with the
	// blocks that are in the index.
	longestHit(x *index, keys []key) int
	// borrows returns how many blocks a sequence keeps until it ends, of a prefix cache hit of that many
	// tokens. The scheduler counts such a block once, however many sequences share it.
	borrows(matched int) int
	// need returns the most blocks that a request holds at once, borrowed ones included.
	need(d Demand) int
	// unreservable returns how many of a pool's blocks are set aside for the prefix cache.
	unreservable(blocks int) int
}

// A layout is the further rules of a positional group: one whose block table has an entry for each block of
// positions. That is every kind but recurrent.
type layout interface {
	// touches returns the block table entries that a row from position start to end uses. A sequence that has
	// computed start tokens holds no block before extent.first, and a fork shares all the blocks that it holds.
	touches(start, end int) extent
	// nextRelease returns the next length after computed at which a sequence can release a block.
	nextRelease(computed int) int
	// checkpoint reports whether the block at an entry is worth protecting from eviction though no prompt or
	// output ends near it.
	checkpoint(entry int) bool
	// poolSize returns the group's blocks in a cache for a number of tokens. It never falls as tokens grows.
	poolSize(config op.Config, tokens int) int
}

func policyFor(group op.StateGroup, blockSize int) policy {
	switch kind := group.Kind(); kind {
	case op.Paged:
		return paged{blockSize}
	case op.Windowed:
		return windowed{paged{blockSize}, group.Window}
	case op.Recurrent:
		return recurrent{}
	default:
		panic(fmt.Sprintf("kv: state of kind %d has no policy", kind))
	}
}

func capacity(p policy, blocks int, reuse bool) int {
	if reuse {
		return blocks - p.unreservable(blocks)
	}
	return blocks
}

// Capacity returns how many of a group's blocks requests may reserve, with prefix caching on or off.
func Capacity(group op.StateGroup, blocks int, reuse bool) int {
	return capacity(policyFor(group, op.MinBlockSize), blocks, reuse)
}

// extent is the block table entries from first to end. The row writes those from written on, so it must not
// share them with another sequence.
type extent struct{ first, written, end int }

// Demand describes a request in the terms from which each kind of state computes the blocks that it needs.
type Demand struct {
	Sequences int
	// Positions is the sum of the lengths that the sequences may reach, each rounded up to whole blocks.
	Positions int
	// Shared is how many leading positions all the sequences have in common.
	Shared int
	// StepTokens bounds the positions that have blocks and are not yet computed, summed over the sequences.
	StepTokens int
	// Undoable counts the sequences whose rows may have to be undone, for a late mask or a rejected draft.
	Undoable int
}

// oneSequence is the demand of a sequence that grows to a length in rows of at most chunk tokens.
func oneSequence(blockSize, length, chunk int) Demand {
	return Demand{Sequences: 1, Positions: ceilDiv(length, blockSize) * blockSize, StepTokens: chunk}
}

// PoolSize returns how many blocks a paged or windowed group gets in a cache for a number of tokens, which must
// be whole blocks. The pool holds at least one sequence of that many tokens, or of config.MaxSeqLen if that is less.
func PoolSize(config op.Config, group op.StateGroup, tokens int) int {
	return policyFor(group, config.BlockSize).(layout).poolSize(config, tokens)
}

// BlocksFor returns how many blocks of a group let a number of unrelated sequences reach a length together,
// if they are prefilled one after another.
func BlocksFor(config op.Config, group op.StateGroup, sequences, length int) int {
	p := policyFor(group, config.BlockSize)
	return p.need(oneSequence(config.BlockSize, length, config.MaxTokens)) + (sequences-1)*p.need(oneSequence(config.BlockSize, length, 1))
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
