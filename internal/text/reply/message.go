package reply

import (
	"bytes"
	"encoding/json"
	"slices"
)

// A message keeps the order of its keys, which shows in the prompt if a template prints it whole.
type message struct {
	object
	keys []string
	role string
}

func (m *message) UnmarshalJSON(text []byte) error {
	if err := json.Unmarshal(text, &m.object); err != nil || m.object == nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	_, err := decoder.Token()
	for err == nil && decoder.More() {
		var key json.Token
		if key, err = decoder.Token(); err == nil {
			m.keys = append(m.keys, key.(string))
			err = decoder.Decode(new(json.RawMessage))
		}
	}
	if !slices.Contains(m.keys, "content") {
		m.keys = append(m.keys, "content")
	}
	return err
}

// prepend puts text before the content, which is a string or a list of parts.
func (m *message) prepend(text string) {
	var content string
	var parts []json.RawMessage
	if m.read("content", &content) {
		m.object["content"] = quote(text + content)
	} else if m.read("content", &parts) {
		first := slices.Concat([]byte(`{"type": "text", "text": `), quote(text), []byte("}"))
		m.object["content"], _ = json.Marshal(slices.Insert(parts, 0, first)) // valid JSON always can be
	}
}

func encodeMessages(messages []message) json.RawMessage {
	list := make([][]byte, len(messages))
	for i, m := range messages {
		var members [][]byte
		written := map[string]bool{} // a key may have come twice
		for _, key := range m.keys {
			if m.object[key] != nil && !written[key] {
				members, written[key] = append(members, slices.Concat(quote(key), []byte(":"), m.object[key])), true
			}
		}
		list[i] = enclose("{", members, "}")
	}
	return enclose("[", list, "]")
}

func enclose(opening string, items [][]byte, closing string) []byte {
	return slices.Concat([]byte(opening), bytes.Join(items, []byte(",")), []byte(closing))
}
