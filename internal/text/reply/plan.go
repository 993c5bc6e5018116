package reply

import (
	"encoding/json"
	"slices"
	"strings"
)

// Plan says what one reply may hold. The zero Plan is plain text.
type Plan struct {
	brackets brackets // zero for no reasoning
	opened   bool     // the prompt ends inside the reasoning

	syntax *syntax
	tools  []tool // those that may be called
	forced bool   // the reply is calls and nothing else
	single bool   // it ends with its first call
}

// EndsEarly reports whether a Parser may end the reply before the model does.
func (p *Plan) EndsEarly() bool { return p.single }

// Markers returns the texts that a Parser must see, even where they are special tokens.
func (p *Plan) Markers() (markers []string) {
	if p.brackets.open != "" {
		markers = append(markers, p.brackets.open, p.brackets.close)
	}
	if p.syntax != nil {
		markers = append(markers, p.syntax.marker, strings.TrimSpace(p.syntax.close))
	}
	if p.syntax == mistral {
		markers = append(markers, mistralID, mistralArguments)
	}
	return markers
}

func (p *Plan) offers(name string) bool {
	return slices.ContainsFunc(p.tools, func(t tool) bool { return t.name == name })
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
		return Plan{}, nil
	case !forced && !f.native:
		return Plan{}, refuse("tools", "need tool_choice to be required or to name a function, "+
			"since the model's chat template has none of the formats of Hermes, Llama 3 and Mistral")
	}
	return Plan{syntax: f.syntax, tools: tools, forced: forced, single: named || choice.Single || !f.parallel}, nil
}
