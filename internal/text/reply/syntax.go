package reply

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"
)

// A syntax is one way to write tool calls. They come in groups:
//
//	marker open CALL separator CALL ... close
//
// where a CALL is the head with its name, the arguments, and the tail.
type syntax struct {
	// sign matches the prompt of Detect's trial call if the template uses this syntax.
	sign *regexp.Regexp

	marker, open, close string
	head, tail          string
	// Without a separator each call is a group, and gap lies between the groups.
	separator, gap string

	// bare lets an answer start with a call and no marker.
	bare bool
	// shortIDs is for templates that take only ids of nine letters and digits.
	shortIDs bool
}

const (
	mistralMarker    = "[TOOL_CALLS]"
	mistralID        = "[CALL_ID]"
	mistralArguments = "[ARGS]"
)

var (
	hermes = &syntax{
		sign:   regexp.MustCompile(`<tool_call>\s*\{"(name|arguments)"`),
		marker: "<tool_call>", open: "\n", head: `{"name": "%s", "arguments": `, tail: "}", close: "\n</tool_call>", gap: "\n",
	}
	llama = &syntax{
		sign:   regexp.MustCompile(`\{"name": "` + trialName + `", "parameters": \{"` + trialArgument),
		marker: "<|python_tag|>", head: `{"name": "%s", "parameters": `, tail: "}", separator: "; ", bare: true,
	}
	mistralList = &syntax{
		sign:   regexp.MustCompile(`\[TOOL_CALLS\] ?\[\{`),
		marker: mistralMarker, open: "[", head: `{"name": "%s", "arguments": `, tail: "}", separator: ", ", close: "]", shortIDs: true,
	}
	mistral = &syntax{
		sign:   regexp.MustCompile(`\[TOOL_CALLS\]` + trialName),
		marker: mistralMarker, head: "%s" + mistralArguments, shortIDs: true,
	}
	syntaxes = []*syntax{hermes, mistralList, mistral, llama}
)

// inObject reports whether the name and the arguments are members of one JSON object.
func (s *syntax) inObject() bool { return s.tail != "" }

// opening is what a model writes before its first call.
func (s *syntax) opening() string {
	if s.bare {
		return s.open
	}
	return s.marker + s.open
}

// between is what a model writes between two calls.
func (s *syntax) between() string { return cmp.Or(s.separator, s.close+s.gap+s.opening()) }

func (s *syntax) write(calls []Call) string {
	texts := make([]string, len(calls))
	for i, call := range calls {
		texts[i] = fmt.Sprintf(s.head, call.Name) + call.Arguments + s.tail
	}
	return s.opening() + strings.Join(texts, s.between()) + s.close
}

// brackets are the markers around a model's reasoning.
type brackets struct{ open, close string }

var reasoningBrackets = []brackets{{"<think>", "</think>"}, {"[THINK]", "[/THINK]"}}
