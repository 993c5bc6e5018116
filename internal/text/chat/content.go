package chat

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"

	"github.com/aloft/aloft/internal/text/chat/jinja"
)

// Clients send a message's content as a string or as a list of parts. A template that was written for one
// form would drop the other or print it in Python's notation, so the content is converted first.
type contentForm int

const (
	eitherForm contentForm = iota
	onlyString
	onlyParts
)

// contentForms holds the form of content that a template accepts for each role. Many accept parts only from a user.
type contentForms map[string]contentForm

func (forms contentForms) fit(message *jinja.Dict) error {
	role, _ := member[string](message, "role")
	form, tried := forms[role]
	if !tried { // a role of the model's own
		form = forms["user"]
	}
	if parts, ok := member[*jinja.List](message, "content"); ok && form == onlyString {
		text, err := joinParts(parts)
		message.Set("content", text)
		return err
	}
	if text, ok := member[string](message, "content"); ok && form == onlyParts {
		part := new(jinja.Dict)
		part.Set("type", "text")
		part.Set("text", text)
		message.Set("content", jinja.NewList([]jinja.Value{part}))
	}
	return nil
}

func joinParts(parts *jinja.List) (string, error) {
	var texts []string
	for i, part := range parts.Items() {
		var text string
		object, ok := part.(*jinja.Dict)
		if ok {
			text, ok = member[string](object, "text")
		}
		if !ok {
			return "", fmt.Errorf("content[%d] is not text, and the chat template takes only text", i)
		}
		texts = append(texts, text)
	}
	return strings.Join(texts, "\n"), nil
}

const (
	trialQuestion = `{"role": "user", "content": "?"}`
	trialCall     = `{"role": "assistant", "content": "", "tool_calls": [{"id": "trial0001", "type": "function", "function": {"name": "f", "arguments": {}}}]}`
	trialTools    = `[{"type": "function", "function": {"name": "f", "description": "", "parameters": {"type": "object", "properties": {}}}}]`
)

// trials has a conversation around a message of each role.
var trials = []struct{ role, messages string }{
	{"user", `[{"role": "user", "content": %s}]`},
	{"system", `[{"role": "system", "content": %s}, ` + trialQuestion + `]`},
	{"assistant", `[` + trialQuestion + `, {"role": "assistant", "content": %s}, ` + trialQuestion + `]`},
	{"tool", `[` + trialQuestion + `, ` + trialCall + `, {"role": "tool", "tool_call_id": "trial0001", "content": %s}]`},
}

// tryForms renders trial conversations to find which form of content p accepts for each role.
func (t *Template) tryForms(p *program, tools json.RawMessage) contentForms {
	const text = "a trial of content"
	asNotation := regexp.MustCompile(`['"]text['"]: ?['"]` + text)
	forms := contentForms{}
	for _, trial := range trials {
		forms[trial.role] = eitherForm
		render := func(content string) string {
			prompt, _ := t.render(context.Background(), p, Conversation{Messages: fmt.Appendf(nil, trial.messages, content), Tools: tools}, forms)
			return prompt
		}
		part := `{"type": "text", "text": "` + text + `"}`
		ofParts := render("[" + part + ", " + part + "]") // two, since some templates print only the first
		switch printed := strings.Count(ofParts, text); {
		case printed > 0 && !strings.Contains(render(`"`+text+`"`), text):
			forms[trial.role] = onlyParts
		case printed < 2 || asNotation.MatchString(ofParts):
			forms[trial.role] = onlyString
		}
	}
	return forms
}
