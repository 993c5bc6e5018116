package reply

import (
	"strings"
	"unicode/utf8"
)

func (p *Parser) atStart() state {
	opens := p.accept(p.plan.brackets.open)
	p.reasons = opens == yes
	return branch(opens, p.afterSpaces(p.inReasoning), p.atAnswer)
}

func (p *Parser) inReasoning() state {
	var text strings.Builder
	closed := p.copyUntil(p.plan.brackets.close, &text)
	p.reasoning.WriteString(p.tail.push(p.plan, text.String()))
	if !closed && !p.ended {
		return nil
	}
	held := p.tail.take()
	if !closed && !p.cut && p.plan.isOnlyCalls(held) { // the model forgot to close its reasoning
		p.pending = []byte(held)
		return p.inText
	}
	if p.reasoning.WriteString(held); !closed {
		return nil
	}
	p.reasons = false
	return p.afterSpaces(p.atAnswer)
}

// reasoningTail holds back the end of the reasoning while it parses as tool calls. If the reasoning continues or is
// closed, that text stays reasoning.
type reasoningTail struct {
	held   []byte
	parser *Parser
}

// push adds text, and returns the held text that can no longer be part of trailing calls.
func (t *reasoningTail) push(plan *Plan, text string) string {
	if plan.syntax == nil {
		return text
	}
	if t.parser == nil {
		t.parser = plan.newCallParser()
	}
	free := 0
	for text != "" { // by characters, so that the outcome does not depend on how the text is cut
		_, size := utf8.DecodeRuneInString(text)
		t.held = append(t.held, text[:size]...)
		if t.parser.Push(text[:size]); t.parser.Take().Text != "" {
			free = len(t.held) - len(t.parser.pending)
		}
		text = text[size:]
	}
	freed := string(t.held[:free])
	t.held = t.held[free:]
	return freed
}

func (t *reasoningTail) take() string {
	held := string(t.held)
	t.held = nil
	return held
}

// newCallParser looks for marked calls, however many, and passes on only whole ones.
func (p *Plan) newCallParser() *Parser {
	unguided := Plan{syntax: p.syntax}
	for _, t := range p.tools {
		unguided.tools = append(unguided.tools, tool{name: t.name})
	}
	parser := &Parser{plan: &unguided}
	parser.state = parser.inText
	return parser
}

func (p *Plan) isOnlyCalls(text string) bool {
	if text == "" {
		return false
	}
	parser := p.newCallParser()
	parser.End(text, false)
	return parser.Called() && parser.Take().Text == ""
}
