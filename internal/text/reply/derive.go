package reply

import (
	"context"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/text/chat"
	"github.com/aloft/aloft/internal/text/grammar"
)

// A trial's texts are words that no template has, so the markup is whatever is printed between them.
const (
	trialQuestion  = "trial_question"
	trialReasoning = "trial_reasoning"
	trialText      = "trial_text"
	trialName      = "trial_function"
	trialPurpose   = "a trial of tools"
	trialResult    = "a trial of results"
	trialID        = "trial0001"
	trialOtherID   = "trial0002"

	trialTools = `[{"type": "function", "function": {"name": "` + trialName + `", "description": "` + trialPurpose + `",
		"parameters": {"type": "object", "properties": {"trial_argument": {"type": "string", "description": "any"}}, "required": []}}}]`
)

// A deriver finds a model's markup in what its template prints for trial conversations.
type deriver struct {
	*Format
	ends []string
	// generation is the generation prompt, from the end of the question. reasoningTags are the first and the last tag
	// of the markup around reasoning.
	generation    string
	reasoningTags grammar.Brackets
}

// try renders a question and the given messages. It returns "" if the template fails.
func (f *Format) try(tools string, addGenerationPrompt bool, messages ...string) string {
	list := "[" + strings.Join(append([]string{`{"role": "user", "content": "` + trialQuestion + `"}`}, messages...), ",") + "]"
	prompt, _ := f.template.Render(context.Background(),
		chat.Conversation{Messages: []byte(list), Tools: []byte(tools), AddGenerationPrompt: addGenerationPrompt})
	return prompt
}

func (f *Format) trialTurn(p printing, reasoning, content string, calls ...Call) string {
	turn := fmt.Sprintf(`{"role": "assistant", "content": %s`, quote(content))
	if reasoning != "" {
		turn += fmt.Sprintf(`, "reasoning": %s`, quote(reasoning))
	}
	if len(calls) > 0 {
		turn += fmt.Sprintf(`, "tool_calls": %s`, f.listCalls(calls, p))
	}
	return turn + "}"
}

// print returns what follows the question when an assistant's turn does.
func (d *deriver) print(reasoning, content string, calls ...Call) string {
	return afterLast(d.try(trialTools, false, d.trialTurn(d.withTools, reasoning, content, calls...)), trialQuestion)
}

// reply returns the part of a turn without reasoning that the model would write: from the end of the generation
// prompt to the first end token.
func (d *deriver) reply(content string, calls ...Call) string {
	text := d.print("", content, calls...)
	start := strings.Index(text, "trial")
	if start < 0 {
		return ""
	}
	header := d.generation
	if open := d.reasoningTags.Open; open != "" {
		header, _, _ = strings.Cut(header, open)
		header = strings.TrimSuffix(strings.TrimRight(header, spaces), d.reasoningTags.Close)
	}
	// A generation prompt may hold more than a turn's header, so the longest end of it that the turn has is used.
	lead, atoms := text[:start], atom.FindAllString(trimSpaces(header), -1)
	for i := range atoms {
		if end := strings.Join(atoms[i:], ""); strings.Contains(lead, end) {
			lead = afterLast(lead, end)
			break
		} else if i == len(atoms)-1 {
			return ""
		}
	}
	if tags := d.reasoningTags; tags.Open != "" && strings.Contains(lead, tags.Close) {
		lead = afterLast(lead, tags.Close)
	} else if tags.Open != "" && strings.Contains(lead, tags.Open) {
		lead = afterLast(lead, tags.Open)
	}
	return d.untilEnd(lead + text[start:])
}

func (d *deriver) untilEnd(text string) string {
	for _, end := range d.ends {
		text, _, _ = strings.Cut(text, end)
	}
	return text
}

var trialCall = Call{ID: trialID, Name: trialName, Arguments: `{"trial_argument": "any"}`}

// deriveBlocks finds the markup around reasoning and text.
func (d *deriver) deriveBlocks() (b blocks) {
	// Some templates print reasoning only beside text, and some only beside calls.
	withText, withCall := d.print(trialReasoning, trialText), d.print(trialReasoning, "", trialCall)
	open := d.findReasoning(withText, withCall)
	if open != "" {
		b.reasoning = block{newPattern(open), d.reasoningTags.Close}
	}
	// Text has a header of its own if a turn with calls starts otherwise. What both start with is the turn's header,
	// which the generation prompt has left out.
	text, call := split(d.reply(trialText), trialText), split(d.reply("", trialCall), trialName)
	if text == nil || call == nil || trimSpaces(text[0]) == "" {
		return b
	}
	if strings.HasPrefix(trimSpaces(call[0]), trimSpaces(text[0])) {
		d.generation += text[0]
		return b
	}
	closing := tag.FindString(text[1])
	if both := split(d.reply(trialText, trialCall), trialText, trialName); closing == "" && both != nil {
		closing = trimSpaces(strings.TrimSuffix(both[1], call[0]))
	}
	if closing == "" {
		return b
	}
	b.text = block{newPattern(strings.TrimLeft(text[0], spaces)), closing}
	if around := split(withText, trialReasoning, b.reasoning.close, b.text.open[0].text); around != nil && trimSpaces(around[2]) != "" {
		b.resume = newPattern(trimSpaces(around[2]))
	}
	return b
}

// findReasoning sets the reasoning's tags, and returns all of its opening markup.
func (d *deriver) findReasoning(turns ...string) (open string) {
	for _, turn := range turns {
		parts := split(turn, trialReasoning)
		if parts == nil {
			continue
		}
		before, after := tag.FindAllString(parts[0], -1), atom.FindString(trimSpaces(parts[1]))
		if len(before) > 0 && tag.MatchString(after) && !slices.Contains(d.ends, after) {
			d.reasoningTags = grammar.Brackets{Open: before[len(before)-1], Close: after}
			// Words may follow the tag, in the turn or only in the generation prompt.
			words := afterLast(parts[0], d.reasoningTags.Open)
			if more := afterLast(d.generation, d.reasoningTags.Open); trimSpaces(words) == "" && !tag.MatchString(more) {
				words = more
			}
			return trimSpaces(d.reasoningTags.Open + words)
		}
		break // the reasoning has no markup, and the tag that follows it in another turn would be a call's
	}
	for _, known := range knownReasoning {
		if d.template.Mentions(known.Open) || d.template.Mentions(known.Close) {
			d.reasoningTags = known
			break
		}
	}
	return d.reasoningTags.Open
}

// deriveSyntax finds the markup of calls. It returns nil unless that parses what the template prints.
func (d *deriver) deriveSyntax() *syntax {
	var m markup
	printed, ok := d.printedArguments(&m)
	if !ok {
		return nil
	}
	call, second := sampleCall, sampleCall
	second.ID = trialOtherID
	one := split(d.reply("", call), trialName, printed)
	if one == nil {
		return nil
	}
	m.first, m.beforeArguments = withSlots(strings.TrimLeft(one[0], spaces)), withSlots(one[1])
	m.last = withSlots(d.withoutEndOfTurn(one[2]))
	two := split(d.reply("", call, second), trialName, printed, trialName, printed)
	if m.single = two == nil; !m.single {
		m.next = withSlots(two[2])
	}
	s := m.syntax()
	if !d.parsesBack(s) {
		return nil
	}
	return s
}

// withoutEndOfTurn cuts text at the first tag that follows any turn, and not just one with calls.
func (d *deriver) withoutEndOfTurn(text string) string {
	for _, usual := range tag.FindAllString(afterLast(d.print("", trialText), trialText), -1) {
		text, _, _ = strings.Cut(text, usual)
	}
	return strings.TrimRight(text, spaces)
}

var trialIndex = regexp.MustCompile(`\b[01]\b`)

func withSlots(text string) string {
	return trialIndex.ReplaceAllString(strings.NewReplacer(trialID, idSlot, trialOtherID, idSlot).Replace(text), indexSlot)
}

func (d *deriver) parsesBack(s *syntax) bool {
	call := Call{ID: trialID, Name: trialName, Arguments: `{"trial_a": "two\nlines", "trial_b": {"list": [1.5, true, "é"]}}`}
	parser := (&Plan{blocks: d.blocks, syntax: s, tools: []tool{{name: trialName}}}).NewParser("")
	parser.End(d.reply("", call), false)
	var got, want any
	parsed := parser.Take()
	return len(parsed.Calls) == 1 && json.Unmarshal([]byte(parsed.Calls[0].Arguments), &got) == nil &&
		json.Unmarshal([]byte(call.Arguments), &want) == nil && reflect.DeepEqual(got, want)
}

// split returns the texts before, between and after the words, or nil unless text has them all in that order.
func split(text string, words ...string) (parts []string) {
	for _, word := range words {
		before, after, found := strings.Cut(text, word)
		if !found {
			return nil
		}
		parts, text = append(parts, before), after
	}
	return append(parts, text)
}

// afterLast returns what follows the last word in text, or "" if there is none.
func afterLast(text, word string) string {
	if i := strings.LastIndex(text, word); i >= 0 {
		return text[i+len(word):]
	}
	return ""
}
