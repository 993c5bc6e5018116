package reply

import (
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/text/grammar"
)

// gap is room for the line ends that models put after their reasoning.
var gap = grammar.Regex(`[ \n]{0,2}`)

// Guide returns the guided decoding constraint of the whole reply, given that of its answer. Either may be zero.
// Reasoning is never constrained, and calls are only if they are forced, a tool is strict or the answer has a guide.
func (p *Plan) Guide(answer grammar.Spec) grammar.Spec {
	switch {
	case p.forced:
		return p.onlyCalls()
	case !answer.IsZero() && len(p.tools) > 0:
		return grammar.AnyOf(p.afterReasoning(answer), p.onlyCalls())
	case !answer.IsZero():
		return p.afterReasoning(answer)
	case p.guidesCalls() && p.opened && !p.syntax.bare: // reasoning that is never closed is text with calls too
		return grammar.Sequence(grammar.Optional(p.reasoning()), p.callsInText())
	case p.guidesCalls():
		return p.afterReasoning(p.callsInText())
	}
	return answer
}

func (p *Plan) afterReasoning(body grammar.Spec) grammar.Spec {
	if p.brackets.open == "" {
		return body
	}
	return grammar.Sequence(p.reasoning(), body)
}

// reasoning runs to the closing marker, or else is one of the other forms. The model may skip it unless
// the prompt has opened it.
func (p *Plan) reasoning(otherForms ...grammar.Spec) grammar.Spec {
	closed := grammar.Sequence(grammar.Until(p.brackets.close), gap)
	reasoning := grammar.AnyOf(append(otherForms, closed)...)
	if p.opened {
		return reasoning
	}
	return grammar.Optional(grammar.Sequence(grammar.Literal(p.brackets.open), reasoning))
}

// guidesCalls reports whether calls use guided decoding even if the answer has no guide.
func (p *Plan) guidesCalls() bool {
	return p.forced || slices.ContainsFunc(p.tools, func(t tool) bool { return t.strict })
}

// onlyCalls matches a reply that has calls and no text. Calls with a marker may follow reasoning that the model did
// not close, since the guide would otherwise mask the end of its turn there.
func (p *Plan) onlyCalls() grammar.Spec {
	calls := grammar.Sequence(grammar.Literal(p.syntax.opening()), p.calls(p.syntax.between()))
	if p.brackets.open == "" || p.syntax.bare {
		return p.afterReasoning(calls)
	}
	return grammar.Sequence(p.reasoning(grammar.Text(p.brackets.close, p.syntax.marker)), calls)
}

func (p *Plan) callsInText() grammar.Spec {
	s := p.syntax
	group := p.calls(s.separator)
	if !s.bare {
		return grammar.Triggered(s.marker, grammar.Sequence(grammar.Literal(s.open), group))
	}
	// Here a brace at the start is a marker too.
	prose := grammar.Sequence(grammar.Regex(`[^\s{<]`), grammar.Text(s.marker))
	marked := grammar.Sequence(grammar.Optional(prose), grammar.Literal(s.marker))
	return grammar.Sequence(gap, grammar.AnyOf(prose, grammar.Sequence(grammar.Optional(marked), group)))
}

// calls matches one call, or several if between is not empty, and then the closing text.
func (p *Plan) calls(between string) grammar.Spec {
	var options []grammar.Spec
	for _, t := range p.tools {
		arguments := grammar.JSON()
		if p.forced || t.strict {
			arguments = grammar.Named(t.field+".parameters", grammar.JSONSchema(string(t.parameters)))
		}
		options = append(options, grammar.Sequence(grammar.Literal(fmt.Sprintf(p.syntax.head, t.name)), arguments))
	}
	calls := grammar.Sequence(grammar.AnyOf(options...), grammar.Literal(p.syntax.tail))
	if between != "" && !p.single {
		calls = grammar.Sequence(calls, grammar.Repeat(grammar.Sequence(grammar.Literal(between), calls), 0, grammar.Unbounded))
	}
	return grammar.Sequence(calls, grammar.Literal(p.syntax.close))
}
