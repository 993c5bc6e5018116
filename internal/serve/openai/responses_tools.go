package openai

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/param"
	"github.com/aloft/aloft/internal/text/reply"
)

// maxNamespaceBytes bounds a name that is copied into that of each tool in the namespace.
const maxNamespaceBytes = 128

// responseTool is a tool of the Responses API. Chat templates know only a flat list of functions, so the model sees a
// namespace as a prefix of the name, and a custom tool as a function of one string.
type responseTool struct {
	Tool
	// namespace and name are the client's. The model knows the tool by the function's Name.
	namespace, name string
	custom          bool
}

type toolSet []responseTool

// qualified joins with underscores, because a dot cannot stand in a name in every model's format.
func qualified(namespace, name string) string {
	if namespace == "" || name == "" {
		return name
	}
	return strings.TrimSuffix(namespace, "__") + "__" + name
}

func (s *toolSet) read(c *serve.Call, list json.RawMessage) error {
	return s.readList(c, "tools", "", list)
}

func (s *toolSet) readList(c *serve.Call, field, namespace string, list json.RawMessage) error {
	var definitions []json.RawMessage
	if err := decode(field, list, &definitions); err != nil {
		return err
	}
	for i, definition := range definitions {
		if err := s.readTool(c, responseTool{Tool: Tool{Field: fmt.Sprintf("%s[%d]", field, i)}, namespace: namespace}, definition); err != nil {
			return err
		}
	}
	return nil
}

func (s *toolSet) readTool(c *serve.Call, t responseTool, definition json.RawMessage) error {
	var format, members json.RawMessage
	with := func(more fields) fields {
		return more.With(fields{
			"name": &t.name, "description": &t.Description, "async": only{"false"}, "allowed_callers": only{`["direct"]`},
			"defer_loading": new(bool), // there is no tool search, so the model sees every tool from the start
		})
	}
	types := map[string]fields{
		"function":  with(fields{"parameters": &t.Parameters, "strict": &t.Strict, "output_schema": ignored{}}),
		"custom":    with(fields{"format": &format}),
		"namespace": with(fields{"tools": &members}),
	}
	t.SchemaField = t.Field + ".parameters"
	kind, leftOut, err := param.Reader{Call: c}.ReadTool(t.Field, definition, types)
	switch {
	case err != nil || leftOut:
		return err
	case kind == "namespace" && t.namespace != "":
		return unsupportedType(t.Field, kind, []string{"custom", "function"})
	case kind == "namespace":
		return s.readNamespace(c, t, members)
	case kind == "custom":
		err = t.makeCustom(c, format)
	}
	t.Name = qualified(t.namespace, t.name)
	*s = append(*s, t)
	return err
}

// readNamespace puts the namespace's description before that of its first tool, so that the prompt has it once.
func (s *toolSet) readNamespace(c *serve.Call, namespace responseTool, members json.RawMessage) error {
	if namespace.name == "" || len(namespace.name) > maxNamespaceBytes {
		return invalid(namespace.Field+".name", "must have 1 to %d bytes", maxNamespaceBytes)
	}
	if members == nil {
		return missing(namespace.Field + ".tools")
	}
	first := len(*s)
	err := s.readList(c, namespace.Field+".tools", namespace.name, members)
	if about := namespace.Description; about != "" && first < len(*s) {
		function := &(*s)[first].Function
		function.Description = strings.TrimSpace(about + "\n\n" + function.Description)
	}
	return err
}

// makeCustom enforces a regular expression. A Lark grammar is only shown to the model.
func (t *responseTool) makeCustom(c *serve.Call, format json.RawMessage) error {
	var syntax, definition string
	kind, input := "text", object{"type": "string"}
	if format != nil {
		var err error
		if kind, err = decodeByType(t.Field+".format", format, map[string]fields{"text": {}, "grammar": {"syntax": &syntax, "definition": &definition}}); err != nil {
			return err
		}
	}
	switch {
	case kind == "text":
	case definition == "":
		return missing(t.Field + ".format.definition")
	case syntax == "regex":
		input["pattern"] = "^(?:" + definition + ")$"
	case syntax == "lark":
		input["description"] = "Text that follows this Lark grammar:\n" + definition
		c.Ignore(t.Field + ".format")
	default:
		return invalid(t.Field+".format.syntax", "must be lark or regex")
	}
	property, err := json.Marshal(input)
	t.Parameters = fmt.Appendf(nil, `{"type": "object", "properties": {"input": %s}, "required": ["input"], "additionalProperties": false}`, property)
	t.custom, t.Strict, t.SchemaField = true, true, t.Field+".format"
	return err
}

// customArguments are those of the function that stands for a custom tool.
type customArguments struct {
	Input string `json:"input"`
}

func wrapInput(input string) string {
	var text strings.Builder
	_ = serve.WriteJSON(&text, customArguments{input}) // a string always encodes
	return text.String()
}

// unwrapInput returns "" for arguments that were cut short.
func unwrapInput(arguments string) string {
	var wrapped customArguments
	_ = json.Unmarshal([]byte(arguments), &wrapped)
	return wrapped.Input
}

// toolName is how tool_choice names a tool, or with only a Name, a whole namespace.
type toolName struct{ Namespace, Name string }

// choose reads tool_choice. For a list of allowed tools it removes the others from the set.
func (s *toolSet) choose(value json.RawMessage) (choice reply.Choice, err error) {
	if value[0] == '"' {
		err = decode("tool_choice", value, &choice.Mode)
		return choice, err
	}
	var named toolName
	var allowed []toolName
	one := fields{"name": &named.Name, "namespace": &named.Namespace, "function": fields{"name": &named.Name}}
	kind, err := decodeByType("tool_choice", value, map[string]fields{"function": one, "custom": one, "allowed_tools": {"mode": &choice.Mode, "tools": &allowed}})
	switch {
	case err != nil:
		return choice, err
	case kind == "allowed_tools" && allowed == nil:
		return choice, missing("tool_choice.tools")
	case kind == "allowed_tools":
		names := map[toolName]bool{}
		for _, name := range allowed {
			names[name] = true
		}
		*s = slices.DeleteFunc(*s, func(t responseTool) bool {
			return !names[toolName{t.namespace, t.name}] && (t.namespace == "" || !names[toolName{Name: t.namespace}])
		})
		return choice, nil
	case named.Name == "":
		return choice, missing("tool_choice.name")
	}
	choice.Name = qualified(named.Namespace, named.Name)
	if named.Namespace == "" && s.called(named.Name).Field == "" { // OpenAI's SDK has no way to give the namespace
		if i := slices.IndexFunc(*s, func(t responseTool) bool { return t.name == named.Name }); i >= 0 {
			choice.Name = (*s)[i].Name
		}
	}
	return choice, nil
}

func (s toolSet) functions() []Tool {
	functions := make([]Tool, len(s))
	for i, t := range s {
		functions[i] = t.Tool
	}
	return functions
}

// called returns the tool that the model knows by a name.
func (s toolSet) called(name string) responseTool {
	if i := slices.IndexFunc(s, func(t responseTool) bool { return t.Name == name }); i >= 0 {
		return s[i]
	}
	return responseTool{name: name}
}
