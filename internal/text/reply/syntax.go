package reply

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/text/grammar"
)

// blocks is the markup around the reasoning and the text of a reply.
type blocks struct {
	// reasoning is zero if the model does not reason.
	reasoning block
	// text is zero in most formats, where text has no markup. In the others, such as Harmony, a reply is a list of
	// blocks that each start with a header, and resume comes before each header but the first.
	text   block
	resume pattern
}

type block struct {
	open  pattern
	close string
}

func (b *blocks) hasHeaders() bool { return b.text.open != nil }

// A syntax is one way to write tool calls:
//
//	first NAME beforeArguments ARGUMENTS next NAME beforeArguments ARGUMENTS ... last
type syntax struct {
	first, beforeArguments, last pattern
	// next is nil if a reply can have only one call.
	next pattern
	// markers are the beginnings of first that start a call anywhere in the text. A spelling of first that has none
	// counts only at the start of the text, and only once the name of a tool has followed.
	markers []string

	notation grammar.Notation
	// These are the notation's markup as patterns: before the name of the first member and of a later one, and after a
	// name. afterName has a spelling for each of the notation's Strings, and then one for its Value.
	firstMember, nextMember, afterName pattern
}

// markup is a syntax in its usual spelling.
type markup struct {
	first, beforeArguments, next, last string
	notation                           grammar.Notation
	single                             bool
}

// syntax adds the spellings in which models are known to depart from their templates. otherFirsts are more of them.
func (m markup) syntax(otherFirsts ...string) *syntax {
	firsts, beforeArguments := append([]string{m.first}, otherFirsts...), withoutID(m.beforeArguments)
	if m.first == `{"name": "` { // Llama 3's
		firsts = append(firsts, `{"type": "function", "name": "`)
		firsts = append(firsts, "<|python_tag|>"+firsts[0], "<|python_tag|>"+firsts[1])
		beforeArguments = append(beforeArguments, `", "arguments": `)
	}
	s := &syntax{first: newPattern(firsts...), beforeArguments: newPattern(beforeArguments...), last: newPattern(withoutID(m.last)...), notation: m.notation}
	if !m.single {
		s.next = newPattern(withoutID(m.next)...)
	}
	for _, first := range firsts {
		if marker := markerOf(first); marker != "" && !slices.Contains(s.markers, marker) {
			s.markers = append(s.markers, marker)
		}
	}
	if n := m.notation; !s.inJSON() {
		s.firstMember, s.nextMember = newPattern(n.BeforeName), newPattern(n.Separator+n.BeforeName)
		for _, form := range s.valueForms() {
			s.afterName = append(s.afterName, newPattern(form.Open)...)
		}
	}
	return s
}

func (s *syntax) inJSON() bool { return s.notation.Value.Open == "" }

func (s *syntax) valueForms() []grammar.Brackets {
	return append(slices.Clip(s.notation.Strings), s.notation.Value)
}

// withoutID returns text, and also text without the id of the call if it has one. Mistral's templates print an id
// that the models often leave out.
func withoutID(text string) []string {
	return []string{text, strings.NewReplacer(`, "id": "`+idSlot+`"`, "", "[CALL_ID]"+idSlot, "").Replace(text)}
}

// A tag that words follow may start other things too, as GigaChat's does.
var (
	leadingTag   = regexp.MustCompile(`^(?:` + tag.String() + `)`)
	tagThenWords = regexp.MustCompile(leadingTag.String() + `\s+\w`)
)

// markerOf returns the part of first that is enough to tell a call from text: its first tag, or else all of it through
// the first bracket of its JSON. It returns "" if first has nothing before its JSON.
func markerOf(first string) string {
	first = trimSpaces(first)
	if marker := leadingTag.FindString(first); marker != "" && !tagThenWords.MatchString(first) {
		return marker
	}
	first = first[:strings.IndexAny(first+slots, slots)]
	switch bracket := strings.IndexAny(first, "{["); {
	case bracket == 0:
		return ""
	case bracket > 0:
		return first[:bracket+1]
	}
	return first
}

// write returns calls as the model writes them.
func (s *syntax) write(calls []Call) string {
	var text strings.Builder
	for i, call := range calls {
		switch {
		case i == 0:
			text.WriteString(s.first.write(call))
		case s.next != nil:
			text.WriteString(s.next.write(call))
		default:
			text.WriteString(s.last.write(call) + "\n" + s.first.write(call))
		}
		text.WriteString(call.Name + s.beforeArguments.write(call) + s.writeArguments(call.Arguments))
	}
	return text.String() + s.last.write(calls[len(calls)-1])
}

func (s *syntax) writeArguments(arguments string) string {
	keys, values, err := readMembers([]byte(arguments))
	if s.inJSON() || err != nil {
		return arguments
	}
	n, members := s.notation, make([]string, len(keys))
	for i, key := range keys {
		value, form := string(values[i]), n.Value
		if values[i][0] == '"' && (n.Strings != nil || n.Quote != "") {
			_ = json.Unmarshal(values[i], &value) // readMembers has checked it
			if form = s.valueForms()[0]; n.Quote != "" {
				value = n.Quote + value + n.Quote
			}
		}
		members[i] = n.BeforeName + key + form.Open + value + form.Close
	}
	return strings.Join(members, n.Separator)
}
