package reply

import "strings"

// Parser splits one streamed sequence into reasoning, text and tool calls. The result does not depend on chunk
// boundaries, and what turns out not to be a call stays in the text. It is not safe for concurrent use.
type Parser struct {
	plan     *Plan
	idPrefix string
	input
	state state

	reasons, done bool
	cut           bool // the reply has ended at the limit of tokens
	inCall        bool // the arguments of the latest call are not whole yet
	tail          reasoningTail
	object        nesting
	// scanned is how many bytes of the unread input object has seen.
	scanned   int
	callCount int

	// What Take will return. The arguments belong to the latest call.
	text, reasoning, arguments strings.Builder
	calls                      []Call
	reasoningTokens            int
}

// A state reads what it can, and returns the next state, or nil to wait for more input.
type state func() state

// NewParser returns a parser that gives each call an id made of idPrefix and the call's index.
func (p *Plan) NewParser(idPrefix string) *Parser {
	parser := &Parser{plan: p, idPrefix: idPrefix, reasons: p.opened}
	switch {
	case p.opened:
		parser.state = parser.afterSpaces(parser.inReasoning)
	case p.brackets.open != "":
		parser.state = parser.atStart
	default:
		parser.state = parser.atAnswer
	}
	return parser
}

// Push adds the text of a token.
func (p *Parser) Push(text string) {
	reasoned := p.reasons
	p.pending = append(p.pending, text...)
	if p.run(); reasoned || p.reasons {
		p.reasoningTokens++
	}
}

// End adds the last text, and releases all that was held back. cut says that the reply hit the token limit.
func (p *Parser) End(text string, cut bool) {
	p.pending, p.ended, p.cut = append(p.pending, text...), true, cut
	p.run()
}

// Done reports whether the reply has made the one call that it may. Further text is dropped.
func (p *Parser) Done() bool { return p.done }

// Called reports whether the reply has calls, and all of them are whole.
func (p *Parser) Called() bool { return p.callCount > 0 && !p.inCall }

// Take returns what is new since it was last called.
func (p *Parser) Take() Reply {
	p.flushArguments()
	reply := Reply{Text: drain(&p.text), Reasoning: drain(&p.reasoning), Calls: p.calls, ReasoningTokens: p.reasoningTokens}
	p.calls, p.reasoningTokens = nil, 0
	return reply
}

func drain(b *strings.Builder) string {
	defer b.Reset()
	return b.String()
}

func (p *Parser) run() {
	for !p.done {
		next := p.state()
		if next == nil {
			return
		}
		p.state = next
	}
}

// branch picks the next state by a verdict, and returns nil while it is undecided.
func branch(v verdict, ifYes, ifNo state) state {
	return [...]state{undecided: nil, yes: ifYes, no: ifNo}[v]
}

// afterSpaces drops the markup that has been read, and the spaces that follow it.
func (p *Parser) afterSpaces(next state) state {
	return func() state {
		more := p.skipSpaces()
		if p.take(); !more {
			return nil
		}
		return next
	}
}

func (p *Parser) atAnswer() state {
	switch {
	case p.plan.syntax == nil:
		return p.inPlainText
	case p.plan.syntax.bare:
		return p.atCall
	}
	return p.inText
}

func (p *Parser) inPlainText() state {
	p.text.Write(p.pending)
	p.pending = p.pending[:0]
	return nil
}

func (p *Parser) inText() state {
	switch {
	case p.copyUntil(p.plan.syntax.marker, &p.text):
		return p.atGroup
	case p.ended && p.callCount == 0:
		return p.inPlainText // for the last spaces
	}
	return nil
}
