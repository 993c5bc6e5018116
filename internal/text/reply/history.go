package reply

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// replay turns messages as clients send them back into what templates expect: no nulls, arguments as
// objects, and ids that the template takes.
func (f *Format) replay(text json.RawMessage, template printing) ([]message, error) {
	var messages []message
	if json.Unmarshal(text, &messages) != nil || slices.ContainsFunc(messages, func(m message) bool { return m.object == nil }) {
		return nil, refuse("messages", "must be an array of objects")
	}
	for i := range messages {
		if err := messages[i].check(fmt.Sprintf("messages[%d]", i)); err != nil {
			return nil, err
		}
	}
	if !template.callsAsText && f.syntax.next == nil {
		messages = oneCallPerTurn(messages)
	}
	var numbered numberedIDs
	for i := range messages {
		if f.syntax.namesCallsByNumber() {
			numbered.rename(&messages[i], template)
		}
		f.replayMessage(&messages[i], template)
	}
	if template.resultsAsText {
		messages = resultsAsText(messages)
	} else if template.noUserAfterResult {
		messages = usersInResults(messages)
	}
	return messages, nil
}

// check reads the members of a message that replaying depends on.
func (m *message) check(field string) (err error) {
	m.calls, err = parseCalls(field+".tool_calls", m.object["tool_calls"])
	if err := cmp.Or(err, checkRole(field+".role", m.object)); err != nil {
		return err
	}
	m.read("role", &m.role)
	m.read("tool_call_id", &m.answers)
	return nil
}

func (f *Format) replayMessage(m *message, template printing) {
	delete(m.object, "tool_calls")
	// A template that takes arguments as an object spaces them itself. Harmony's are replayed as they were written.
	if (template.callsAsText || template.stringArguments) && f.syntax != harmony {
		for i := range m.calls {
			m.calls[i].Arguments = respaced(m.calls[i].Arguments)
		}
	}
	switch {
	case len(m.calls) == 0:
	case !template.callsAsText:
		m.object["tool_calls"] = f.listCalls(m.calls, template)
	case m.text() == "":
		m.object["content"] = quote(f.syntax.write(m.calls))
	default:
		m.object["content"] = quote(m.text() + "\n" + f.syntax.write(m.calls))
	}
	if m.object["content"] == nil {
		m.object["content"] = quote("")
	}
	if m.answers != "" {
		m.object["tool_call_id"] = quote(f.id(m.answers))
	}
}

var usualRole = regexp.MustCompile(`(?i)^\W*(system|user|assistant|tool)\W*$`)

// checkRole refuses a missing or misspelt role, whose message many templates would silently drop. Other roles pass,
// since a model may have its own.
func checkRole(field string, m object) error {
	var role string
	if !m.read("role", &role) || role == "" {
		return refuse(field, "must be a string such as user")
	}
	if match := usualRole.FindStringSubmatch(role); match != nil && role != strings.ToLower(match[1]) {
		return refuse(field, "is %.64q, and must be written %q", role, strings.ToLower(match[1]))
	}
	return nil
}

func parseCalls(field string, text json.RawMessage) ([]Call, error) {
	var list []object
	if text != nil && json.Unmarshal(text, &list) != nil {
		return nil, refuse(field, "must be an array of objects")
	}
	calls := make([]Call, len(list))
	for i, item := range list {
		var function object
		switch call := &calls[i]; {
		case !item.read("id", &call.ID):
			return nil, refuse(fmt.Sprintf("%s[%d].id", field, i), "must be a string")
		case !item.read("function", &function) || !function.read("name", &call.Name) || call.Name == "":
			return nil, refuse(fmt.Sprintf("%s[%d].function", field, i), "must be an object with a name")
		default:
			call.Index, call.Arguments = i, argumentsText(function["arguments"])
		}
	}
	return calls, nil
}

// argumentsText takes arguments as an object, as a string of JSON, or as nothing.
func argumentsText(value json.RawMessage) string {
	var text string
	if json.Unmarshal(value, &text) != nil {
		text = string(value)
	}
	if text == "" || text == "null" {
		return "{}"
	}
	return text
}

// respaced writes JSON as the filter tojson does, which is how models have learnt to write it. Many clients parse a
// call's arguments and encode them again in their own way, and the prompt would then miss the prefix cache.
func respaced(arguments string) string {
	value := jsontext.Value(arguments)
	if value.Format(jsontext.SpaceAfterColon(true), jsontext.SpaceAfterComma(true), jsontext.AllowDuplicateNames(true)) != nil {
		return arguments
	}
	return string(value)
}

// listCalls writes just the members that a model was trained on, in their order, since some templates
// print a call whole.
func (f *Format) listCalls(calls []Call, template printing) json.RawMessage {
	list := make([][]byte, len(calls))
	for i, call := range calls {
		arguments := json.RawMessage(call.Arguments)
		// A call that was cut short, or another mistake of the model's, must not end the conversation.
		switch valid := json.Valid(arguments); {
		case template.objectArguments && (!valid || trimSpaces(call.Arguments)[0] != '{'):
			arguments = fmt.Appendf(nil, `{"invalid_arguments": %s}`, quote(call.Arguments))
		case template.stringArguments || !valid:
			arguments = quote(call.Arguments)
		}
		list[i] = fmt.Appendf(nil, `{"id": %s, "type": "function", "function": {"name": %s, "arguments": %s}}`,
			quote(f.id(call.ID)), quote(call.Name), arguments)
	}
	return enclose("[", list, "]")
}

func quote(text string) json.RawMessage {
	quoted, _ := json.Marshal(text) // a string always can be
	return quoted
}
