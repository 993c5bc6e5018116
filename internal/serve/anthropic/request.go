package anthropic

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/openai"
	"github.com/aloft/aloft/internal/serve/param"
	"github.com/aloft/aloft/internal/text/reply"
)

// request is a request to either route, as a chat.
type request struct {
	*openai.Chat
	reader   param.Reader
	messages []engine.Message
}

// fieldNames has the names that this API gives to a chat's fields.
var fieldNames = map[string]string{
	"stop": "stop_sequences", "reasoning_effort": "output_config.effort", "thinking_token_budget": "thinking.budget_tokens",
	"continue_final_message": "messages",
}

// anyValue takes a member that asks for nothing that aloft does not do anyway.
func anyValue() *json.RawMessage { return new(json.RawMessage) }

func read(c *serve.Call) (*request, *serve.Model, error) {
	body, err := c.ReadJSON()
	if err != nil {
		return nil, nil, err
	}
	r := &request{Chat: openai.NewChat(), reader: param.Reader{Call: c}}
	var name, effort string
	var system, messages, tools, choice, thinking, format json.RawMessage
	chat := r.Fields()
	err = r.SharedFields().With(param.Fields{
		"model":          &name,
		"system":         &system,
		"messages":       &messages,
		"max_tokens":     chat["max_tokens"],
		"stop_sequences": chat["stop"],
		"tools":          &tools,
		"tool_choice":    &choice,
		"thinking":       &thinking,
		"output_config":  param.Fields{"format": &format, "effort": &effort},
		"output_format":  &format, // the name in the beta, which frameworks still send

		"metadata":      anyValue(),
		"cache_control": anyValue(), // prefix caching is automatic
		"service_tier":  param.Ignored{`"auto"`, `"standard_only"`},
		"container":     param.Only{},
		"mcp_servers":   param.Ignored{"[]"},

		"reasoning_effort": param.Only{}, "thinking_token_budget": param.Only{}, // a chat's names, which must not be ignored
	}).Decode(c, body)
	if err != nil {
		return nil, nil, err
	}
	if err := cmp.Or(
		r.readConversation(system, messages), r.readTools(tools, choice), r.readThinking(thinking, effort), r.SetTextFormat("output_config.format", format),
	); err != nil {
		return nil, nil, err
	}
	model, err := c.Use(name)
	return r, model, err
}

// readThinking leaves reasoning off unless it is asked for, since a client that did not ask takes the first block for text.
func (r *request) readThinking(thinking json.RawMessage, effort string) (err error) {
	var kind string
	var budget *int
	if thinking != nil {
		display := param.Ignored{`"summarized"`}
		kind, err = r.reader.ReadByType("thinking", thinking, map[string]param.Fields{
			"enabled": {"budget_tokens": &budget, "display": display}, "adaptive": {"display": display}, "disabled": {},
		})
	}
	if kind == "disabled" || kind == "" && effort == "" {
		effort = "none"
	}
	r.SetReasoning(cmp.Or(effort, "high"), budget) // Anthropic's default effort
	return err
}

func (r *request) readTools(tools, toolChoice json.RawMessage) error {
	var definitions []json.RawMessage
	if tools != nil {
		if err := param.Read("tools", tools, &definitions); err != nil {
			return err
		}
	}
	var functions []openai.Tool
	for i, definition := range definitions {
		var f reply.Function
		name, members := fmt.Sprintf("tools[%d]", i), param.Fields{
			"name": &f.Name, "description": &f.Description, "input_schema": &f.Parameters, "strict": &f.Strict,
			"allowed_callers": param.Only{`["direct"]`}, "input_examples": param.Ignored{"[]"},
			"cache_control": anyValue(), "defer_loading": anyValue(), "eager_input_streaming": anyValue(),
		}
		kind, leftOut, err := r.reader.ReadTool(name, definition, map[string]param.Fields{"": members, "custom": members})
		switch {
		case err != nil:
			return err
		case kind == "function": // OpenAI's form, which is a mistake and no hosted tool
			return param.UnsupportedType(name, kind, []string{"custom"})
		case leftOut:
		case f.Parameters == nil:
			return param.Missing(name + ".input_schema")
		default:
			functions = append(functions, openai.Tool{Function: f, Field: name, SchemaField: name + ".input_schema"})
		}
	}
	choice, err := r.readChoice(toolChoice)
	return cmp.Or(err, r.SetTools(functions, choice))
}

func (r *request) readChoice(value json.RawMessage) (choice reply.Choice, err error) {
	if value == nil {
		return choice, nil
	}
	const single = "disable_parallel_tool_use"
	kind, err := r.reader.ReadByType("tool_choice", value, map[string]param.Fields{
		"auto": {single: &choice.Single}, "any": {single: &choice.Single}, "tool": {single: &choice.Single, "name": &choice.Name}, "none": {},
	})
	if err == nil && kind == "tool" && choice.Name == "" {
		err = param.Missing("tool_choice.name")
	}
	choice.Mode = map[string]string{"any": "required", "none": "none"}[kind]
	return choice, err
}
