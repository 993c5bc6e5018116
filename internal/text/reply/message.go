package reply

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"slices"
)

// A message keeps the order of its keys, which shows in the prompt if a template prints it whole.
type message struct {
	object
	keys []string
	role string
	// calls are those of an assistant's turn, and answers is the id of the call that a result is for.
	calls   []Call
	answers string
}

func (m *message) UnmarshalJSON(text []byte) (err error) {
	if err := json.Unmarshal(text, &m.object); err != nil || m.object == nil {
		return err
	}
	if m.keys, _, err = readMembers(text); !slices.Contains(m.keys, "content") {
		m.keys = append(m.keys, "content")
	}
	return err
}

// readMembers returns the members of a JSON object in their order.
func readMembers(text []byte) (keys []string, values []json.RawMessage, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if opening, err := decoder.Token(); opening != json.Delim('{') {
		return nil, nil, cmp.Or(err, errors.New("not an object"))
	}
	for err == nil && decoder.More() {
		var key json.Token
		var value json.RawMessage
		if key, err = decoder.Token(); err == nil {
			err = decoder.Decode(&value)
			keys, values = append(keys, key.(string)), append(values, value)
		}
	}
	return keys, values, err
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
