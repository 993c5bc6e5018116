package serve

import "github.com/aloft/aloft/internal/text/reply"

// BlockKind says what a block of a reply holds.
type BlockKind int

// The kinds of block.
const (
	ReasoningBlock BlockKind = iota + 1
	TextBlock
	CallBlock
)

// Blocks cuts a reply into runs of reasoning, runs of text and tool calls, for protocols that stream one at a time.
type Blocks struct {
	// Begin starts a block, and so ends the one before. call has the ID and the Name of a CallBlock.
	Begin func(kind BlockKind, call reply.Call)
	// Extend adds text, or a call's arguments, to the open block. The text is never empty.
	Extend func(text string)
	open   BlockKind
}

// Add takes a whole reply or the next delta of one.
func (b *Blocks) Add(r reply.Reply) {
	if len(r.Calls) > 0 && r.Calls[0].Name == "" { // the rest of the open call goes before any text
		b.extend(CallBlock, r.Calls[0].Arguments)
		r.Calls = r.Calls[1:]
	}
	b.extend(ReasoningBlock, r.Reasoning)
	b.extend(TextBlock, r.Text)
	for _, call := range r.Calls {
		b.open = CallBlock
		b.Begin(CallBlock, call)
		b.extend(CallBlock, call.Arguments)
	}
}

func (b *Blocks) extend(kind BlockKind, text string) {
	if text == "" {
		return
	}
	if b.open != kind {
		b.open = kind
		b.Begin(kind, reply.Call{})
	}
	b.Extend(text)
}
