package reply

import (
	"encoding/json"
	"slices"
	"strings"
)

// Plan says what one reply may hold. The zero Plan is plain text.
type Plan struct {
	blocks
	opened bool // the prompt ends inside the reasoning
	budget *int // of reasoning tokens, or nil

	syntax *syntax
	tools  []tool // those that may be called
	forced bool   // the reply is calls and nothing else
	single bool   // it ends with its first call
	barred bool   // the request has tools, and forbids calls
	// loose says that only what the request demands is guided: forced calls, strict tools and the answer.
	loose bool
}

// EndsEarly reports whether a Parser may end the reply before the model does.
func (p *Plan) EndsEarly() bool { return p.single }

// Markup returns the texts that a Parser must see, with any special tokens in them.
func (p *Plan) Markup() []string {
	texts := append(slices.Concat(p.reasoning.open, p.text.open, p.resume).texts(), p.reasoning.close, p.text.close)
	if s := p.syntax; s != nil {
		texts = append(texts, slices.Concat(s.first, s.beforeArguments, s.next, s.last, s.nextMember).texts()...)
		for _, form := range s.valueForms() {
			texts = append(texts, form.Open, form.Close)
		}
		texts = append(texts, s.notation.Quote)
	}
	return texts
}

func (p *Plan) offered(name string) *tool {
	if i := slices.IndexFunc(p.tools, func(t tool) bool { return t.name == name }); i >= 0 {
		return &p.tools[i]
	}
	return nil
}

// mayOffer reports whether text is the start of a tool's name, or starts with one.
func (p *Plan) mayOffer(text string) bool {
	return slices.ContainsFunc(p.tools, func(t tool) bool { return strings.HasPrefix(t.name, text) || strings.HasPrefix(text, t.name) })
}

// Choice says which calls a reply may make.
type Choice struct {
	// Mode is "auto", "none" or "required". Empty is "auto", or with a Name, "required".
	Mode string
	// Name asks for exactly one call, of this tool.
	Name string
	// Single ends the reply with its first call.
	Single bool
}

func (f *Format) planCalls(definitions json.RawMessage, choice Choice) (Plan, error) {
	tools, err := parseTools(definitions)
	if err != nil {
		return Plan{}, err
	}
	named := choice.Name != ""
	if named {
		tools = slices.DeleteFunc(tools, func(t tool) bool { return t.name != choice.Name })
	}
	forced := named || choice.Mode == "required"
	switch {
	case !slices.Contains([]string{"", "auto", "none", "required"}, choice.Mode):
		return Plan{}, refuse("tool_choice", "is %.64q, and must be auto, none, required or a function", choice.Mode)
	case named && choice.Mode != "" && choice.Mode != "required":
		return Plan{}, refuse("tool_choice", "cannot both be %s and name a function", choice.Mode)
	case named && len(tools) == 0:
		return Plan{}, refuse("tool_choice", "names %.64q, which is not among the tools", choice.Name)
	case forced && len(tools) == 0:
		return Plan{}, refuse("tool_choice", "requires a call, and there are no tools")
	case len(tools) == 0 || choice.Mode == "none":
		return Plan{barred: len(tools) > 0}, nil
	}
	return Plan{syntax: f.syntax, tools: tools, forced: forced, single: named || choice.Single || f.syntax.next == nil}, nil
}
