package kv

// recurrent is the policy for op.Recurrent state. A sequence holds one block, which its rows overwrite. A
// snapshot is such a block in the prefix index: the state at a block boundary, under the key of the block that
// ends there.
type recurrent struct{}

// longestHit needs only the snapshot at the end of the prefix.
func (recurrent) longestHit(x *index, keys []key) int {
	blocks := len(keys)
	for blocks > 0 && x.find(&keys[blocks-1]) == nil {
		blocks--
	}
	return blocks
}

// borrows is 0 because a sequence lets go of a snapshot after its first row.
func (recurrent) borrows(int) int { return 0 }

func (recurrent) need(d Demand) int { return d.Sequences + d.Undoable }

// With prefix caching, one block in snapshotShare cannot be reserved. No running sequence holds a snapshot, so
// a full batch would otherwise evict them all, even that of a system prompt which every request shares.
const snapshotShare = 8

func (recurrent) unreservable(blocks int) int { return blocks / snapshotShare }

// RecurrentPoolSize returns the fewest blocks of a recurrent group that let a number of sequences, at least one,
// run at once.
func RecurrentPoolSize(sequences int) int { return sequences + (sequences-1)/(snapshotShare-1) }
