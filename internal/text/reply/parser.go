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
	// answers says that the time for reasoning is over. In a format with headers it never is.
	answers bool
	// headerTokens counts the tokens since the end of the last block, while it is not known what they begin.
	headerTokens int
	tail         reasoningTail
	call         *callReader // or nil between calls
	callCount    int

	// What Take will return. The arguments belong to the latest call.
	text, reasoning output
	arguments       strings.Builder
	calls           []Call
	reasoningTokens int
}

// output is the text or the reasoning of a reply, which may come in several blocks.
type output struct {
	strings.Builder
	// begun says that some block had text, and separator is due before any more.
	begun     bool
	separator string
}

func (o *output) add(text []byte) {
	if len(text) > 0 {
		o.WriteString(o.separator)
		o.Write(text)
		o.begun, o.separator = true, ""
	}
}

func (o *output) endBlock() {
	if o.begun {
		o.separator = "\n"
	}
}

// A state reads what it can, and returns the next state, or nil to wait for more input.
type state func() state

// NewParser returns a parser that gives each call an id made of idPrefix and the call's index.
func (p *Plan) NewParser(idPrefix string) *Parser {
	parser := &Parser{plan: p, idPrefix: idPrefix}
	if parser.state = parser.atBlock; p.opened {
		parser.state = parser.openReasoning()
	}
	return parser
}

// Push adds the text of a token.
func (p *Parser) Push(text string) {
	if p.reasons {
		p.reasoningTokens++
	} else {
		p.headerTokens++
	}
	p.pending = append(p.pending, text...)
	p.run()
}

// End adds the last text, and releases all that was held back. cut says that the reply hit the token limit.
func (p *Parser) End(text string, cut bool) {
	p.pending, p.ended, p.cut = append(p.pending, text...), true, cut
	p.run()
}

// Done reports whether the reply has made the one call that it may. Further text is dropped.
func (p *Parser) Done() bool { return p.done }

// Called reports whether the reply has calls, and all of them are whole.
func (p *Parser) Called() bool { return p.callCount > 0 && (p.call == nil || !p.call.begun) }

// Take returns what is new since it was last called.
func (p *Parser) Take() Reply {
	p.flushArguments()
	reply := Reply{Text: drain(&p.text.Builder), Reasoning: drain(&p.reasoning.Builder), Calls: p.calls, ReasoningTokens: p.reasoningTokens}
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

// afterMarkup drops the markup that has been read. White space beside markup is dropped too, except in a format with
// headers, whose models add none.
func (p *Parser) afterMarkup(next state) state {
	return func() state {
		more := p.plan.hasHeaders() || p.skipSpaces()
		if p.take(); !more {
			return nil
		}
		return next
	}
}

func (p *Parser) heldSpaces() int {
	if p.plan.hasHeaders() {
		return 0
	}
	return maxSpaces
}

// atBlock is at the start of the reply, or after a closing marker.
func (p *Parser) atBlock() state {
	p.unfinished = false
	if p.accept(p.plan.resume) == undecided {
		return nil
	}
	if p.take(); p.plan.syntax == nil {
		return p.atHeader
	}
	return p.atCall(p.plan.syntax.first, p.atHeader)
}

func (p *Parser) atHeader() state {
	if opens := p.accept(p.plan.text.open); opens != no {
		return branch(opens, p.afterMarkup(p.inText), nil)
	}
	if !p.answers {
		switch p.accept(p.plan.reasoning.open) {
		case undecided:
			return nil
		case yes:
			return p.openReasoning()
		}
		// Some models skip their reasoning by writing only its closing marker.
		if closing := p.plan.reasoning.close; closing != "" && !p.plan.hasHeaders() {
			if _, _, found := p.matchAt(0, newPattern(closing)); found != no {
				return branch(found, p.afterMarkup(p.inReasoning), nil)
			}
		}
	}
	if p.unfinished && p.plan.hasHeaders() { // the reply has ended inside a header
		p.pending = nil
	}
	return p.inText
}

func (p *Parser) inText() state {
	var markers []string
	switch {
	case p.plan.hasHeaders():
		markers = []string{p.plan.text.close}
	case p.plan.syntax != nil:
		markers = p.plan.syntax.markers
	}
	held := p.heldSpaces()
	if markers == nil {
		held = 0
	}
	text, marker := p.readUntil(held, markers...)
	p.text.add(text)
	p.take()
	switch {
	case marker == "" && p.ended && p.callCount == 0:
		p.text.add(p.pending) // the last spaces
		p.pending = nil
		return nil
	case marker == "":
		return nil
	case marker == p.plan.text.close:
		p.readThrough(marker)
		p.text.endBlock()
		p.headerTokens = 0
		return p.afterMarkup(p.atBlock)
	}
	p.unfinished = false
	return p.atCall(p.plan.syntax.first, func() state {
		if p.unfinished && p.plan.guidesCalls() { // a call has begun, and the reply has ended before its name
			p.pending = nil
			return p.inText
		}
		p.readThrough(marker)
		p.text.add(p.take())
		return p.inText
	})
}
