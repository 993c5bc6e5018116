package reply

import (
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/text/grammar"
)

// gap is room for the line ends that models put around their reasoning.
var gap = grammar.Regex(`[ \n]{0,2}`)

// Guide returns the guided decoding constraint of the whole reply, given that of its answer. Either may be zero.
// Reasoning is never constrained, and text only by the answer's guide.
func (p *Plan) Guide(answer grammar.Spec) grammar.Spec {
	_, _, _, limited := p.Budget()
	switch {
	case p.forced:
		return p.onlyCalls()
	case !answer.IsZero() && len(p.tools) > 0:
		return grammar.AnyOf(p.afterReasoning(p.asText(answer)), p.onlyCalls())
	case !answer.IsZero():
		return p.afterReasoning(p.asText(answer))
	case p.hasHeaders() && (p.guidesCalls() || p.barred && !p.loose || limited):
		return p.afterReasoning(p.blocksAndCalls())
	case p.guidesCalls() && p.opened && len(p.unmarked()) == 0: // reasoning that is never closed is text with calls too
		return grammar.Sequence(grammar.Optional(p.reasoningSpec()), p.callsInText())
	case p.guidesCalls():
		return p.afterReasoning(p.callsInText())
	case limited:
		return grammar.Text()
	}
	return answer
}

// Loosen gives up the guide that calls have by default, and reports whether there was one. It is for a request that
// could not run with it. Calls that are not guided reach the client whole.
func (p *Plan) Loosen() bool {
	had := !p.loose && !p.forced && (len(p.tools) > 0 || p.barred && p.hasHeaders())
	p.loose = true
	return had
}

// Budget returns the limit on reasoning, if there is one: how many tokens it may have, the texts that a reply can have
// before its reasoning is closed, and the marker that closes it.
func (p *Plan) Budget() (tokens int, unclosed grammar.Spec, closing string, limited bool) {
	if p.budget == nil || p.reasoning.open == nil {
		return 0, grammar.Spec{}, "", false
	}
	return *p.budget, p.open(grammar.Text(p.reasoning.close)), p.reasoning.close, true
}

// guidesCalls reports whether calls use guided decoding even if the answer has no guide.
func (p *Plan) guidesCalls() bool {
	return p.forced || slices.ContainsFunc(p.tools, func(t tool) bool { return t.strict || !p.loose })
}

func (p *Plan) afterReasoning(body grammar.Spec) grammar.Spec {
	if p.reasoning.open == nil {
		return body
	}
	return grammar.Sequence(p.reasoningSpec(), body)
}

// reasoningSpec runs to the closing marker, or else is one of the other forms. The model may skip it unless
// the prompt has opened it.
func (p *Plan) reasoningSpec(otherForms ...grammar.Spec) grammar.Spec {
	reasoning := p.open(grammar.AnyOf(append(otherForms, grammar.Sequence(grammar.Until(p.reasoning.close), p.betweenBlocks()))...))
	if p.opened {
		return reasoning
	}
	return grammar.Optional(reasoning)
}

// open puts the opening markup before reasoning, unless the prompt has it.
func (p *Plan) open(reasoning grammar.Spec) grammar.Spec {
	switch {
	case p.opened:
		return reasoning
	case p.hasHeaders():
		return grammar.Sequence(p.reasoning.open.spec(), reasoning)
	}
	return grammar.Sequence(gap, p.reasoning.open.spec(), reasoning)
}

func (p *Plan) betweenBlocks() grammar.Spec {
	switch {
	case p.resume != nil:
		return p.resume.spec()
	case p.hasHeaders():
		return grammar.Sequence()
	}
	return gap
}

// asText puts the markup of the reply's last text around a guide.
func (p *Plan) asText(text grammar.Spec) grammar.Spec {
	if !p.hasHeaders() {
		return text
	}
	return grammar.Sequence(p.text.open.spec(), text, grammar.Optional(grammar.Literal(p.text.close)))
}

// onlyCalls matches a reply that has calls and no text. Calls with a marker may follow reasoning that the model did
// not close, since the guide would otherwise mask the end of its turn there.
func (p *Plan) onlyCalls() grammar.Spec {
	calls := p.calls(p.syntax.first)
	if p.reasoning.open == nil || p.hasHeaders() || len(p.unmarked()) > 0 {
		return p.afterReasoning(calls)
	}
	return grammar.Sequence(p.reasoningSpec(grammar.Text(append([]string{p.reasoning.close}, p.syntax.markers...)...)), calls)
}

// blocksAndCalls matches what follows the reasoning in a format with headers.
func (p *Plan) blocksAndCalls() grammar.Spec {
	earlier := grammar.Repeat(grammar.Sequence(p.text.open.spec(), grammar.Until(p.text.close), p.betweenBlocks()), 0, grammar.Unbounded)
	last := p.asText(grammar.Text(p.text.close))
	if len(p.tools) > 0 {
		last = grammar.AnyOf(last, p.calls(p.syntax.first))
	}
	return grammar.Sequence(earlier, last)
}

// callsInText matches text in which every call that begins is whole and valid.
func (p *Plan) callsInText() grammar.Spec {
	s := p.syntax
	text := grammar.Text(s.markers...)
	marked := slices.DeleteFunc(slices.Clone(s.first), func(first spelling) bool { return markerOf(first.text) == "" })
	rest := grammar.Repeat(grammar.Sequence(p.calls(marked), text), 0, grammar.Unbounded)
	unmarked := p.unmarked()
	if len(unmarked) == 0 {
		return grammar.Sequence(text, rest)
	}
	var heads []string
	if p.reasoning.open != nil && !p.opened { // or a call that follows reasoning could pass as text
		heads = append(heads, p.reasoning.open[0].text, p.reasoning.close)
	}
	for _, first := range unmarked {
		for _, t := range p.tools {
			for _, after := range s.beforeArguments {
				head := first.text + t.name + after.text
				heads = append(heads, head[:strings.IndexAny(head+slots, slots)])
			}
		}
	}
	return grammar.Sequence(grammar.AnyOf(grammar.TextExcept(heads, s.markers...), grammar.Sequence(p.calls(unmarked), text)), rest)
}

// unmarked returns the ways to start calls without a marker.
func (p *Plan) unmarked() pattern {
	return slices.DeleteFunc(slices.Clone(p.syntax.first), func(first spelling) bool { return markerOf(first.text) != "" })
}

// calls matches one call or several, from the markup before the first one's name.
func (p *Plan) calls(first pattern) grammar.Spec {
	s := p.syntax
	var options []grammar.Spec
	for _, t := range p.tools {
		options = append(options, grammar.Sequence(grammar.Literal(t.name), s.beforeArguments.spec(), p.arguments(t)))
	}
	calls := grammar.AnyOf(options...)
	if !p.single {
		calls = grammar.Joined(calls, s.next.spec())
	}
	return grammar.Sequence(first.spec(), calls, s.last.spec())
}

// arguments refuses a schema that cannot be enforced only if the request demands that it is.
func (p *Plan) arguments(t tool) grammar.Spec {
	notation := p.syntax.notation
	anyObject := grammar.Arguments(`{"type": "object"}`, notation)
	notation.AnyOrder = !t.strict
	switch held := grammar.Arguments(string(t.parameters), notation); {
	case p.forced || t.strict:
		return grammar.Named(t.field+".parameters", held)
	case p.loose:
		return anyObject
	default:
		return grammar.OrElse(held, anyObject)
	}
}
