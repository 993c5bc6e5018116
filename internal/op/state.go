package op

// StateGroup is a set of layers that keep the same kind and shape of state for each sequence from one step
// to the next. A group has its own pool of equal blocks, and a sequence has one block table for each group.
// One block holds the keys and values of Config.BlockSize positions for all of the group's layers.
//
// Three parties share the work, and each knows only its part:
//
//   - A model says which groups it has, and which of its layers use each.
//   - A back end decides how a block is laid out, and reports its size in Footprint.BlockBytes. It reads and
//     writes blocks only through the block tables, and copies them whole when a Step has Moves.
//   - The runtime decides which blocks a sequence holds, shares, caches and releases. It never looks inside a
//     block, and goes by the group's Kind, for which package kv has a policy.
//
// The Kind is therefore a promise by the back end about which block table entries a row touches. Every other
// entry may be stale, or may name a block that now belongs to another sequence.
type StateGroup struct {
	Layers, KVHeads, HeadDim int
	// Window is the sliding window: how many positions a token attends to, itself included. 0 means all.
	Window int
}

// StateKind says how a group's state grows with a sequence, and which part of it a row needs.
type StateKind uint8

const (
	// Paged state has an entry for each position, as in full attention. A row writes the blocks of its own
	// positions, and reads those and all earlier ones. A later row may write a position again, which is how a
	// rejected draft token is undone.
	Paged StateKind = iota
	// Windowed state is like Paged, except that a row never reads a block that lies wholly before the window of
	// its first token.
	Windowed
)

// Kind returns the kind of state that the group keeps.
func (g StateGroup) Kind() StateKind {
	if g.Window > 0 {
		return Windowed
	}
	return Paged
}
