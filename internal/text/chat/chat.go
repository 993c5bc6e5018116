// Package chat turns a conversation into a prompt with the checkpoint's own
// Jinja template, rendered as Hugging Face transformers renders it.
package chat

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/text/chat/jinja"
)

// A Conversation is what a template is given. Its parts stay JSON because key
// order, and 1.0 against 1, show in the prompt.
type Conversation struct {
	Messages  json.RawMessage // a list of objects, not empty
	Tools     json.RawMessage // a list of objects; optional
	Documents json.RawMessage // a list of objects, such as {"title": ..., "text": ...}; optional
	Args      json.RawMessage // an object of further template variables; optional

	// AddGenerationPrompt ends the prompt by opening the assistant's turn.
	AddGenerationPrompt bool
	// ContinueFinalMessage ends the prompt with the last message's text, so that the model continues it. It
	// overrides AddGenerationPrompt.
	ContinueFinalMessage bool
}

// SpecialTokens holds the texts of a tokenizer's special tokens under their names, such as "eos_token".
type SpecialTokens map[string]string

// A Template renders conversations. It is safe for concurrent use.
type Template struct {
	plain     *program
	withTools *program // a checkpoint may have a second template for tool use
	tokens    SpecialTokens
	now       func() time.Time
}

// A program is one parsed Jinja source.
type program struct {
	*jinja.Template
	source string
	forms  contentForms
}

// Parse compiles a template, which can read tokens as bos_token and so on. A
// template is a program: take it from a checkpoint, never from a request.
func Parse(source string, tokens SpecialTokens) (*Template, error) {
	t := &Template{tokens: tokens, now: time.Now}
	var err error
	if t.plain, err = t.compile(source, nil); err != nil {
		return nil, err
	}
	t.withTools = t.plain
	return t, nil
}

// compile parses a template, and probes which content forms it accepts by rendering it with tools.
func (t *Template) compile(source string, tools json.RawMessage) (*program, error) {
	parsed, err := jinja.Parse(source)
	if err != nil {
		return nil, fmt.Errorf("chat template: %w", err)
	}
	p := &program{Template: parsed, source: source}
	p.forms = t.tryForms(p, tools)
	return p, nil
}

// Mentions reports whether the template's source holds text.
func (t *Template) Mentions(text string) bool {
	return strings.Contains(t.plain.source, text) || strings.Contains(t.withTools.source, text)
}

// Render returns the prompt for c. The template writes any BOS itself, so encode the prompt without
// adding special tokens. It charges its memory to the account in ctx, and stops if ctx ends.
func (t *Template) Render(ctx context.Context, c Conversation) (string, error) {
	p := t.withTools
	if len(c.Tools) == 0 || string(bytes.TrimSpace(c.Tools)) == "null" {
		p = t.plain
	}
	prompt, err := t.render(ctx, p, c, p.forms)
	if err != nil || !hasItems(c.Documents) {
		return prompt, err
	}
	// Most templates never print documents, and the model would answer without them.
	c.Documents = nil
	if without, err := t.render(ctx, p, c, p.forms); err == nil && without == prompt {
		return "", invalid.Field("documents", "cannot be shown to the model, since its chat template does not print them: put them in a message")
	}
	return prompt, nil
}

// hasItems reports whether a JSON list of objects has any.
func hasItems(list json.RawMessage) bool {
	return bytes.Contains(list, []byte("{"))
}

func (t *Template) render(ctx context.Context, p *program, c Conversation, forms contentForms) (string, error) {
	size := parsedBytes(c.Messages) + parsedBytes(c.Tools) + parsedBytes(c.Documents) + parsedBytes(c.Args)
	if size > freeBytes {
		if err := budget.Charge(ctx, size); err != nil {
			return "", err
		}
		defer budget.Of(ctx).Adjust(-size)
	}
	variables, err := t.variables(c, forms)
	if err != nil {
		return "", err
	}
	prompt, err := p.Render(ctx, variables, t.now())
	if err != nil {
		return "", fmt.Errorf("chat template: %w", err)
	}
	if c.ContinueFinalMessage {
		return cutAtEnd(prompt)
	}
	return prompt, nil
}

// freeBytes is the size up to which parsed values are not charged, so that an ordinary conversation never waits for
// the memory budget.
const freeBytes = 64 << 10

// parsedBytes estimates the memory of the parsed values in data, apart from their text. It counts the commas and
// opening brackets, since one comes before each value.
func parsedBytes(data []byte) int64 {
	return 128 * int64(bytes.Count(data, []byte(","))+bytes.Count(data, []byte("["))+bytes.Count(data, []byte("{")))
}

func (t *Template) variables(c Conversation, forms contentForms) (*jinja.Dict, error) {
	messages, err := parseMessages(c.Messages, forms)
	if err == nil && c.ContinueFinalMessage {
		err = markEnd(messages)
	}
	if err != nil {
		return nil, err
	}
	tools, err := parseObjects("tools", c.Tools)
	if err != nil {
		return nil, err
	}
	documents, err := parseObjects("documents", c.Documents)
	if err != nil {
		return nil, err
	}
	args, err := parseJSON(c.Args)
	if err != nil {
		return nil, fmt.Errorf("template arguments: %w", err)
	}

	variables := new(jinja.Dict)
	variables.Set("documents", nil)
	for name, text := range t.tokens {
		variables.Set(name, text)
	}
	if object, ok := args.(*jinja.Dict); ok {
		for name, value := range object.All() {
			variables.Set(name, value)
		}
	} else if args != nil {
		return nil, errors.New("template arguments must be an object")
	}
	if hasItems(c.Documents) {
		variables.Set("documents", documents)
	}
	for _, own := range []struct {
		name  string
		value jinja.Value
	}{{"messages", messages}, {"tools", tools}, {"add_generation_prompt", c.AddGenerationPrompt && !c.ContinueFinalMessage}} {
		if _, given := variables.Get(own.name); given {
			return nil, fmt.Errorf("template argument %q is reserved", own.name)
		}
		variables.Set(own.name, own.value)
	}
	return variables, nil
}

// parseJSON reads no data at all as None.
func parseJSON(data json.RawMessage) (jinja.Value, error) {
	if len(data) == 0 {
		return nil, nil
	}
	return jinja.FromJSON(data)
}

// parseObjects reads a list of objects, or None.
func parseObjects(name string, data json.RawMessage) (jinja.Value, error) {
	value, err := parseJSON(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if value == nil {
		return nil, nil
	}
	list, ok := value.(*jinja.List)
	if !ok {
		return nil, fmt.Errorf("%s must be a list", name)
	}
	for i, item := range list.Items() {
		if _, ok := item.(*jinja.Dict); !ok {
			return nil, fmt.Errorf("%s[%d] must be an object", name, i)
		}
	}
	return list, nil
}
