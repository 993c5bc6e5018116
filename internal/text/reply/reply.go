// Package reply is the tool call parser and the reasoning parser. It detects a model's format from its chat
// template, replays earlier calls through the template, and splits the model's text into reasoning, content and
// calls.
package reply

import "fmt"

// Reply is an assistant's turn, or a streamed delta of one.
type Reply struct {
	Text      string
	Reasoning string
	Calls     []Call
	// ReasoningTokens includes the markers around the reasoning.
	ReasoningTokens int
}

// Call is a tool call, or a streamed delta of one. Only the first delta has the ID and the Name.
type Call struct {
	// Index counts the calls of a reply from 0.
	Index    int
	ID, Name string
	// Arguments is the JSON object that the model wrote. It is valid unless the reply was cut short in it.
	Arguments string
}

// Error refuses a part of a conversation, which it names as OpenAI's chat API does.
type Error struct {
	Field, Problem string
	cause          error // why the template was not rendered, if it was not
}

func (e *Error) Error() string { return e.Field + " " + e.Problem }

func (e *Error) Unwrap() error { return e.cause }

func refuse(field, problem string, args ...any) error {
	return &Error{Field: field, Problem: fmt.Sprintf(problem, args...)}
}
