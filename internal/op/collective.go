package op

import "context"

// Placement is where a Program stands among the ranks that run one model. It is zero for a lone program.
type Placement struct {
	Rank, Ranks int
	// TensorGroup is the Ranks of any AllReduce, which this rank's share of the model may lack.
	TensorGroup []int
	// OwnTokens is run number Share of Shares nearly equal runs of AllTokens.
	Share, Shares int
	// Vocab is the model's, which a program without the Output could not tell.
	Vocab int
}

// OwnTokens counts this rank's share of a step's tokens.
func (p Placement) OwnTokens(tokens int) int {
	_, count := shareOf(tokens, p.Share, max(p.Shares, 1))
	return count
}

// FirstOwnToken is where that share starts.
func (p Placement) FirstOwnToken(tokens int) int {
	first, _ := shareOf(tokens, p.Share, max(p.Shares, 1))
	return first
}

func shareOf(tokens, share, shares int) (first, count int) {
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
	// AllToAllHeads is a AllGather that gives each rank only its own of len(Ranks) equal runs of the columns.
	AllToAllHeads
	// AllToAllTokens undoes AllToAllHeads.
	AllToAllTokens
)

func (k CollectiveKind) String() string {
	return [...]string{"sum", "send", "receive", "keep", "gather", "to heads", "to tokens"}[k]
}

func (o *Collective) Reads() []*Value  { return withOptional(nil, o.In)[1:] }
func (o *Collective) Writes() []*Value { return withOptional(nil, o.Out)[1:] }

// Region is a rectangle of a Value. It may be empty.
type Region struct{ Row, Rows, Col, Cols int }

// Size is the number of elements.
func (r Region) Size() int { return r.Rows * r.Cols }

// Regions returns what a rank sends of In to Ranks[peer], and where in Out it puts what that rank
// sends. rows has the step's count for each RowSet.
func (o *Collective) Regions(at Placement, peer int, rows [RowSets]int) (sent, received Region) {
	if o.In != nil {
		sent = Region{Rows: rows[o.In.Rows], Cols: o.In.Width}
	}
	if o.Out != nil {
		received = Region{Rows: rows[o.Out.Rows], Cols: o.Out.Width}
	}
	first, count := shareOf(rows[AllTokens], peer, len(o.Ranks))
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
	// Exchange returns when the messages have all been sent and filled. Each list has at most one
	// for a rank, which may be this one, and both ends know its length, which is not 0.
	Exchange(sends, receives []Message) error
	// Context ends when any rank fails.
	Context() context.Context
}

// Message is bytes to or from a rank.
type Message struct {
	Rank int
	Data []byte
}
