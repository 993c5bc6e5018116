// Package chat turns a conversation into a prompt with the checkpoint's own
// Jinja template, rendered as Hugging Face transformers renders it.
package chat

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
)

// A Conversation is what a template is given. Its parts stay JSON because key
// order, and 1.0 against 1, show in the prompt.
type Conversation struct {
	Messages json.RawMessage // a list of objects, not empty
	Tools    json.RawMessage // a list of objects; optional
	Args     json.RawMessage // an object of further template variables; optional

	// AddGenerationPrompt ends the prompt by opening the assistant's turn.
	AddGenerationPrompt bool
}

// A Template renders conversations. It is safe for concurrent use.
type Template struct {
	plain       *jinja.Template
	withTools   *jinja.Template // a checkpoint may have a second template for tool use
	source      string          // of plain
	tokens      SpecialTokens
	onlyStrings bool // content may not be a list of parts
	now         func() time.Time
}

// Parse compiles a template, which can read tokens as bos_token and so on. A
// template is a program: take it from a checkpoint, never from a request.
func Parse(source string, tokens SpecialTokens) (*Template, error) {
	compiled, err := compile(source)
	if err != nil {
		return nil, err
	}
	t := &Template{plain: compiled, withTools: compiled, source: source, tokens: tokens, now: time.Now}
	t.onlyStrings = !t.printsParts()
	return t, nil
}

// Mentions reports whether the template's source holds text.
func (t *Template) Mentions(text string) bool { return strings.Contains(t.source, text) }

// Render returns the prompt for c. The template writes any BOS itself, so encode
// the prompt without adding special tokens.
func (t *Template) Render(c Conversation) (prompt string, err error) {
	variables, err := t.variables(c)
	if err != nil {
		return "", err
	}
	template := t.plain
	if !variables["tools"].IsNone() {
		template = t.withTools
	}
	defer recoverAs(&err)
	if prompt, err = template.RenderValues(variables); err != nil {
		return "", fmt.Errorf("chat template: %w", err)
	}
	return prompt, nil
}

func (t *Template) variables(c Conversation) (map[string]jinja.Value, error) {
	messages, err := parseObjects("messages", c.Messages)
	if err != nil {
		return nil, err
	}
	if !messages.IsTruthy() {
		return nil, errors.New("messages is empty")
	}
	if t.onlyStrings {
		if err := joinParts(messages); err != nil {
			return nil, err
		}
	}
	tools, err := parseObjects("tools", c.Tools)
	if err != nil {
		return nil, err
	}
	args, err := parseJSON(c.Args)
	if err != nil {
		return nil, fmt.Errorf("template arguments: %w", err)
	}
	if !args.IsDict() && !args.IsNone() {
		return nil, errors.New("template arguments must be an object")
	}

	variables := map[string]jinja.Value{"documents": jinja.None()}
	for name, text := range t.tokens {
		variables[name] = jinja.NewString(text)
	}
	reserved := functions(t.now())
	reserved["messages"], reserved["tools"] = messages, tools
	reserved["add_generation_prompt"] = jinja.NewBool(c.AddGenerationPrompt)
	if args.IsDict() {
		for _, name := range args.AsDict().Keys {
			if _, taken := reserved[name]; taken {
				return nil, fmt.Errorf("template argument %q is reserved", name)
			}
		}
		maps.Copy(variables, args.AsDict().Data)
	}
	maps.Copy(variables, reserved)
	return variables, nil
}

// parseObjects reads a list of objects, or nothing.
func parseObjects(name string, data json.RawMessage) (jinja.Value, error) {
	list, err := parseJSON(data)
	switch {
	case err != nil:
		return list, fmt.Errorf("%s: %w", name, err)
	case list.IsNone():
		return list, nil
	case !list.IsList():
		return list, fmt.Errorf("%s must be a list", name)
	}
	for i, item := range list.AsList().Items {
		if !item.IsDict() {
			return list, fmt.Errorf("%s[%d] must be an object", name, i)
		}
	}
	return list, nil
}

// recoverAs turns a panic into an error. The Jinja library panics on some values
// of an unexpected type, and those come from requests.
func recoverAs(err *error) {
	if r := recover(); r != nil {
		*err = fmt.Errorf("chat template: %v", r)
	}
}
