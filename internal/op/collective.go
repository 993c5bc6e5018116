package op

import "context"

// Placement is a Model's position among the ranks that run one model. It is zero without parallelism.
type Placement struct {
	Rank, Ranks int
	// TensorGroup is the tensor-parallel group: the Ranks of every AllReduce, even if this rank has no such op.
	TensorGroup []int
	// AllTokens is split into Shares nearly equal ranges, and this rank's OwnTokens is range number Share.
	Share, Shares int
	// Vocab is the model's vocabulary size, for a pipeline stage that has no Output to read it from.
	Vocab int
}

// OwnTokens returns how many of a step's tokens belong to this rank.
func (p Placement) OwnTokens(tokens int) int {
	_, count := tokenRange(tokens, p.Share, max(p.Shares, 1))
	return count
}

// FirstOwnToken returns the index of the first of a step's tokens that belongs to this rank.
func (p Placement) FirstOwnToken(tokens int) int {
	first, _ := tokenRange(tokens, p.Share, max(p.Shares, 1))
	return first
}

func tokenRange(tokens, share, shares int) (first, count int) {
	first = tokens * share / shares
	return first, tokens*(share+1)/shares - first
}

// Collective moves activations between ranks. All of Ranks run their side of it at the same point
// of the same step.
type Collective struct {
	Kind    CollectiveKind
	Out, In *Value
	// Ranks is the group, this rank included. For Send and Receive it is only the other end.
	Ranks []int
}

// CollectiveKind says what a Collective does.
type CollectiveKind uint8

const (
	// AllReduce gives every rank the sum of all the Ins.
	AllReduce CollectiveKind = iota
	// Send has no Out. Its In becomes the Out of a Receive, which has no In.
	Send
	// Receive is the other end of a Send.
	Receive
	// Keep copies OwnTokens out of AllTokens, and needs no other rank.
	Keep
	// AllGather joins each rank's OwnTokens into AllTokens.
	AllGather
	// AllToAllHeads is an all-to-all from sharding by tokens to sharding by heads. Each rank gets all the
	// tokens, but only its own one of len(Ranks) equal ranges of the columns.
	AllToAllHeads
	// AllToAllTokens undoes AllToAllHeads.
	AllToAllTokens
)

func (k CollectiveKind) String() string {
	return [...]string{"all-reduce", "send", "receive", "keep", "all-gather", "all-to-all heads", "all-to-all tokens"}[k]
}

func (o *Collective) Operands() Operands {
	return Operands{Reads: Fields(&o.In), Writes: Fields(&o.Out), RowWise: o.Kind == AllReduce}
}

// Region is a rectangle of a Value. It may be empty.
type Region struct{ Row, Rows, Col, Cols int }

// Size is the number of elements.
func (r Region) Size() int { return r.Rows * r.Cols }

// Regions returns the region of In that a rank sends to Ranks[peer], and the region of Out that it fills
// from that peer. rows has the step's count for each RowSet.
func (o *Collective) Regions(at Placement, peer int, rows [RowSets]int) (sent, received Region) {
	if o.In != nil {
		sent = Region{Rows: rows[o.In.Rows], Cols: o.In.Width}
	}
	if o.Out != nil {
		received = Region{Rows: rows[o.Out.Rows], Cols: o.Out.Width}
	}
	first, count := tokenRange(rows[AllTokens], peer, len(o.Ranks))
	switch o.Kind {
	case AllReduce, Send, Receive:
	case Keep:
		if peer != at.Share {
			return Region{}, Region{}
		}
		sent.Row, sent.Rows = first, count
	case AllGather:
		received.Row, received.Rows = first, count
	case AllToAllHeads:
		sent.Col, sent.Cols = peer*o.Out.Width, o.Out.Width
		received.Row, received.Rows = first, count
	case AllToAllTokens:
		sent.Row, sent.Rows = first, count
		received.Col, received.Cols = peer*o.In.Width, o.In.Width
	}
	return sent, received
}

// Link carries one rank's messages, in host memory. Those between two ranks arrive in order.
type Link interface {
	// Exchange returns when all sends have been sent and all receives filled. Each list has at most one
	// message per rank, this rank included. Both ends know a message's length, which is never 0.
	Exchange(sends, receives []Message) error
	// Context ends when any rank fails.
	Context() context.Context
}

// Message is bytes to or from a rank.
type Message struct {
	Rank int
	Data []byte
}
