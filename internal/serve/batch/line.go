package batch

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/text/chat"
	"github.com/aloft/aloft/internal/text/reply"
)

// Defaults holds the settings for the keys that a line leaves out.
type Defaults struct {
	generation.Settings
	// Raw gives a prompt to the model as it is, and not as a user's message.
	Raw bool
}

// line is one request of the input.
type line struct {
	Prompt    *string
	PromptIDs []int32
	Messages  json.RawMessage
	maxTokens *int
	chatOptions
	Defaults
}

// chatOptions go with messages.
type chatOptions struct {
	Tools          json.RawMessage
	ToolChoice     reply.Choice
	Parallel       *bool
	TemplateArgs   json.RawMessage
	Effort         string
	ThinkingBudget *int
}

// parseLine reads a line over the defaults. A key that the line sets replaces its default whole, and
// null leaves it as it is.
func parseLine(text []byte, defaults Defaults) (line, error) {
	l := line{Defaults: defaults}
	if err := readObject(text, l.targets()); err != nil {
		return line{}, err
	}
	if l.maxTokens != nil {
		l.SetMaxTokens(*l.maxTokens)
	}
	return l, nil
}

// readObject decodes a line's members, apart from its labels, into the targets of their keys.
func readObject(text []byte, targets map[string]any) error {
	if !utf8.Valid(text) {
		return errors.New("the text is not valid UTF-8")
	}
	var given map[string]json.RawMessage
	if err := json.Unmarshal(text, &given); err != nil {
		if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
			return fmt.Errorf("expected one JSON object, and found a JSON %s", wrong.Value)
		}
		return fmt.Errorf("not JSON: %w", err)
	}
	seen := map[string]bool{}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		name := strings.ReplaceAll(strings.ToLower(key), "-", "_")
		if seen[name] {
			return fmt.Errorf("%s is given twice", name)
		}
		if seen[name] = true; strings.EqualFold(key, "custom_id") || name == "id" {
			continue
		}
		if err := set(name, given[key], targets[name]); err != nil {
			return err
		}
	}
	return nil
}

// targets returns pointers to the line's fields by their keys.
func (l *line) targets() map[string]any {
	targets := map[string]any{
		"prompt": &l.Prompt, "prompt_ids": &l.PromptIDs, "messages": &l.Messages, "raw": &l.Raw, "max_tokens": &l.maxTokens,
		"tools": &l.Tools, "tool_choice": &l.ToolChoice, "parallel_tool_calls": &l.Parallel, "chat_template_kwargs": &l.TemplateArgs,
		"reasoning_effort": &l.Effort, "thinking_token_budget": &l.ThinkingBudget,
	}
	for name, field := range generation.Fields(&l.Settings) {
		targets[name] = field.Target
	}
	return targets
}

var kinds = map[reflect.Kind]string{
	reflect.Bool: "true or false", reflect.String: "a string", reflect.Slice: "an array", reflect.Float64: "a number",
	reflect.Int: "a whole number", reflect.Int32: "a token id", reflect.Uint64: "a whole number from 0", reflect.Int64: `a time such as "30s"`,
}

func set(name string, value json.RawMessage, target any) error {
	switch {
	case target == nil && name == "custom_id":
		return errors.New("custom_id must be spelled with an underscore")
	case target == nil:
		return fmt.Errorf("unknown key %.64q", name)
	case string(value) == "null":
		return nil
	case name == "stop" && value[0] == '"':
		value = slices.Concat([]byte("["), value, []byte("]"))
	default: // a data frame with gaps in a column writes its 4 as 4.0
		value = bytes.TrimSuffix(value, []byte(".0"))
	}
	reflect.ValueOf(target).Elem().SetZero() // or the decoder would write into memory that the defaults share
	if err := DecodeSetting(value, target); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// DecodeSetting reads one valid JSON value into what target points to, and says what was expected
// of one that does not suit it.
func DecodeSetting(value json.RawMessage, target any) error {
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(target)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if wrong.Type.Kind() == reflect.Pointer { // to a type that reads text
			wrong.Type = wrong.Type.Elem()
		}
		return fmt.Errorf("expected %s, and found a JSON %.64s", cmp.Or(kinds[wrong.Type.Kind()], "an object"), wrong.Value)
	}
	switch target.(type) {
	case *[]int32, *[][]int32:
		if err == nil && bytes.Contains(value, []byte("null")) { // which the decoder has taken for token 0
			return errors.New("expected token ids, and found a JSON null")
		}
	}
	return err
}

func (l *line) request(ctx context.Context, e *engine.Engine) (r engine.Request, err error) {
	switch prompt, ids, messages := l.Prompt != nil, l.PromptIDs != nil, l.Messages != nil; {
	case messages && !prompt && !ids:
		r, err = e.ChatRequest(ctx, l.conversation(), e.WithinContext(false))
	case messages || prompt == ids:
		err = errors.New("expected exactly one of prompt, prompt_ids and messages")
	case !reflect.ValueOf(l.chatOptions).IsZero():
		err = errors.New("tools, tool_choice, parallel_tool_calls, reasoning_effort, thinking_token_budget and chat_template_kwargs need messages")
	case prompt:
		r, err = e.PromptRequest(ctx, *l.Prompt, l.Raw)
	default:
		r.Prompt = l.PromptIDs
	}
	r.Settings = l.Settings
	return r, err
}

func (l *line) conversation() reply.Conversation {
	choice := l.ToolChoice
	choice.Single = l.Parallel != nil && !*l.Parallel
	return reply.Conversation{
		Conversation: chat.Conversation{Messages: l.Messages, Tools: l.Tools, Args: l.TemplateArgs, AddGenerationPrompt: true},
		Choice:       choice,
		Effort:       l.Effort, ThinkingBudget: l.ThinkingBudget, AnswerSchema: string(l.JSONSchema),
	}
}
