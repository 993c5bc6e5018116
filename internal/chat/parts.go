package chat

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/ardanlabs/jinja"
)

// Clients send a message's content as a string or as a list of parts. A template
// written for strings alone would print the list in Python's notation, or drop it,
// so for such a template the parts are joined first.

// printsParts finds out by trial whether the template can take a list of parts.
func (t *Template) printsParts() bool {
	const text = "a trial of parts"
	prompt, err := t.Render(Conversation{
		Messages: json.RawMessage(`[{"role": "user", "content": [{"type": "text", "text": "` + text + `"}]}]`),
	})
	return err == nil && strings.Contains(prompt, text) &&
		!strings.Contains(prompt, text+`'}`) && !strings.Contains(prompt, text+`"}`)
}

func joinParts(messages jinja.Value) error {
	for i, message := range messages.AsList().Items {
		content := message.AsDict().Data["content"]
		if !content.IsList() {
			continue
		}
		var texts []string
		for j, part := range content.AsList().Items {
			if !part.IsDict() || !part.AsDict().Data["text"].IsString() {
				return fmt.Errorf("messages[%d].content[%d] is not text, and the chat template takes only text", i, j)
			}
			texts = append(texts, part.AsDict().Data["text"].AsString())
		}
		message.AsDict().Set("content", jinja.NewString(strings.Join(texts, "\n")))
	}
	return nil
}
