package reply

import (
	"regexp"
	"slices"

	"github.com/aloft/aloft/internal/text/grammar"
)

// This file has the formats that cannot be derived, because their templates do not print what their models write.

var knownReasoning = []grammar.Brackets{{Open: "<think>", Close: "</think>"}, {Open: "[THINK]", Close: "[/THINK]"}}

// hermes is also the format that aloft asks for when a model has none, as it is the one that most models have seen.
var (
	hermes = markup{
		first: "<tool_call>\n" + `{"name": "`, beforeArguments: `", "arguments": `,
		next: "}\n</tool_call>\n<tool_call>\n" + `{"name": "`, last: "}\n</tool_call>",
	}.syntax()
	teachesHermes = regexp.MustCompile(`<tool_call>\s*\{"(name|arguments)"`)
)

// knownSyntaxes are recognized by a sign that the template mentions or that the vocabulary has.
var knownSyntaxes = []struct {
	signs []string
	*syntax
}{
	// Phi-4-mini.
	{[]string{"<|/tool_call|>", "<|/tool|>"}, jsonList("<|tool_call|>", "<|/tool_call|>").syntax()},
	// Granite 3. Version 3.1 spells the marker without its bars.
	{[]string{"<|tool_call|>"}, jsonList("<|tool_call|>", "").syntax(`<tool_call>[{"name": "`)},
	// Kimi K2.
	{[]string{"<|tool_calls_section_begin|>"}, markup{
		first: "<|tool_calls_section_begin|><|tool_call_begin|>functions.", beforeArguments: ":" + indexSlot + "<|tool_call_argument_begin|>",
		next: "<|tool_call_end|><|tool_call_begin|>functions.", last: "<|tool_call_end|><|tool_calls_section_end|>",
	}.syntax()},
	// DeepSeek V2.5, V3 and R1, whose first templates print calls only beside a null content, and not all of their markup.
	{[]string{"<｜tool▁calls▁begin｜>"}, markup{
		first: "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>", beforeArguments: "\n```json\n",
		next: "\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>", last: "\n```<｜tool▁call▁end｜><｜tool▁calls▁end｜>",
	}.syntax()},
	// LFM2.
	{[]string{"<|tool_call_start|>", "<|tool_list_start|>"}, markup{
		first: "<|tool_call_start|>[", beforeArguments: "(", next: "), ", last: ")]<|tool_call_end|>",
		notation: grammar.Notation{Separator: ", ", Value: grammar.Brackets{Open: "="}},
	}.syntax()},
}

func jsonList(opening, closing string) markup {
	return markup{first: opening + `[{"name": "`, beforeArguments: `", "arguments": `, next: `}, {"name": "`, last: "}]" + closing}
}

// knownSyntax returns the syntax that a model shows a sign of, or nil. prompt is a trial's, with tools.
func knownSyntax(prompt string, hasSign func(string) bool) *syntax {
	if teachesHermes.MatchString(prompt) {
		return hermes
	}
	for _, known := range knownSyntaxes {
		if slices.ContainsFunc(known.signs, hasSign) {
			return known.syntax
		}
	}
	return nil
}

// Harmony is gpt-oss's format. A message's header names a channel, and for a call a recipient, in either order. A
// template prints only one of those orders, and none of the channel commentary's text.
var (
	harmonyBlocks = blocks{
		text: block{newPattern(
			"<|channel|>final<|message|>", "<|channel|>final <|constrain|>json<|message|>", "<|channel|>final"+anySlot+"<|message|>",
			"<|channel|>commentary<|message|>", "<|channel|>commentary <|constrain|>"+anySlot+"<|message|>", "<|message|>",
		), "<|end|>"},
		// A message to a tool that was not offered is not meant for the user, so it counts as reasoning.
		reasoning: block{newPattern("<|channel|>analysis<|message|>", "<|channel|>"+anySlot+"<|message|>", "to="+anySlot+"<|message|>"), "<|end|>"},
		resume:    newPattern("<|start|>assistant"),
	}
	harmony = &syntax{
		first: newPattern("<|channel|>commentary to=functions.", "<|channel|>analysis to=functions.", " to=functions."),
		beforeArguments: newPattern(
			" <|constrain|>json<|message|>", " json<|message|>", " code<|message|>", "<|message|>",
			"<|channel|>commentary <|constrain|>json<|message|>", "<|channel|>commentary json<|message|>", "<|channel|>commentary<|message|>",
			"<|channel|>analysis <|constrain|>json<|message|>", "<|channel|>analysis json<|message|>", "<|channel|>analysis<|message|>",
		),
		last: newPattern(""),
	}
	harmonyEnds = []string{"<|return|>", "<|call|>"}
)
