package op

// StateGroup is a set of layers that keep the same kind and shape of state for each sequence from one step
// to the next. A group has its own pool of equal blocks, and a sequence has one block table for each group.
// One block holds, for all of the group's layers, the keys and values of Config.BlockSize positions or the whole
// recurrent state.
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
	// Recurrent is zero unless the group is of that kind, and then it has no KV.
	Recurrent RecurrentShape
	// Latent is zero unless the layers are LatentAttention. The group is then Paged, and has no KV heads.
	Latent LatentShape
}

// RecurrentShape is how many numbers a recurrent layer keeps for a sequence, whatever its length. They are
// float32, whatever Config.KVDType says.
type RecurrentShape struct {
	// Conv is the last inputs of the layer's short convolution, and Matrices the state of its recurrence.
	Conv, Matrices int
}

// State is an op's part of the model's state: Group indexes Model.Groups, and Layer counts within that group.
type State struct{ Group, Layer int }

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
	// Recurrent state is one block, which sums up all positions so far. A block table has only the entries
	// ReadEntry and WriteEntry. A row starts from the block of the first, or from zeros if its Start is 0, and
	// leaves the state after its last token in the block of the second. The two may name the same block. If they
	// differ, the first is unchanged, and other rows of the step may read it too. Recurrent state cannot be
	// rewound: a row may run again only from a block that it has not overwritten.
	Recurrent
)

// The entries of a Recurrent group's block table, as a Mapping's Index.
const (
	ReadEntry = iota
	WriteEntry
)

// TableLength is how many entries a block table needs.
func (g StateGroup) TableLength(config Config) int {
	if g.Kind() == Recurrent {
		return WriteEntry + 1
	}
	return config.MaxSeqLen/config.BlockSize + 1
}

// Kind returns the kind of state that the group keeps.
func (g StateGroup) Kind() StateKind {
	switch {
	case g.Recurrent != RecurrentShape{}:
		return Recurrent
	case g.Window > 0:
		return Windowed
	}
	return Paged
}
