package reply

import "unicode/utf8"

func (p *Parser) openReasoning() state {
	p.reasons, p.reasoningTokens = true, p.reasoningTokens+p.headerTokens
	return p.afterMarkup(p.inReasoning)
}

func (p *Parser) inReasoning() state {
	text, marker := p.readUntil(p.heldSpaces(), p.plan.reasoning.close)
	p.reasoning.add(p.tail.push(p.plan, text))
	closed := marker != ""
	if p.take(); !closed && !p.ended {
		return nil
	}
	held := p.tail.take()
	if !closed && !p.cut && p.plan.isOnlyCalls(held) { // the model forgot to close its reasoning
		p.pending = held
		return p.inText
	}
	if p.reasoning.add(held); !closed {
		return nil
	}
	p.readThrough(marker)
	p.reasoning.endBlock()
	p.reasons, p.answers, p.headerTokens = false, !p.plan.hasHeaders(), 0
	return p.afterMarkup(p.atBlock)
}

// reasoningTail holds back the end of the reasoning while it parses as tool calls. If the reasoning continues or is
// closed, that text stays reasoning.
type reasoningTail struct {
	held   []byte
	parser *Parser
}

// push adds text, and returns the held text that can no longer be part of trailing calls.
func (t *reasoningTail) push(plan *Plan, text []byte) []byte {
	if plan.syntax == nil || plan.hasHeaders() {
		return text
	}
	if t.parser == nil {
		t.parser = plan.newCallParser()
	}
	free := 0
	for len(text) > 0 { // by characters, so that the outcome does not depend on how the text is cut
		_, size := utf8.DecodeRune(text)
		t.held = append(t.held, text[:size]...)
		if t.parser.Push(string(text[:size])); t.parser.Take().Text != "" {
			free = len(t.held) - len(t.parser.pending)
		}
		text = text[size:]
	}
	freed := t.held[:free]
	t.held = t.held[free:]
	return freed
}

func (t *reasoningTail) take() []byte {
	held := t.held
	t.held = nil
	return held
}

// newCallParser looks for marked calls, however many, and passes on only whole ones.
func (p *Plan) newCallParser() *Parser {
	unguided := Plan{syntax: p.syntax, loose: true}
	for _, t := range p.tools {
		unguided.tools = append(unguided.tools, tool{name: t.name})
	}
	parser := &Parser{plan: &unguided}
	parser.state = parser.inText
	return parser
}

func (p *Plan) isOnlyCalls(text []byte) bool {
	if len(text) == 0 {
		return false
	}
	parser := p.newCallParser()
	parser.End(string(text), false)
	return parser.Called() && parser.Take().Text == ""
}
