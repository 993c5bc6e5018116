package generation

import (
	"encoding/json"
	"errors"
)

// Guiding constrains the output to a format (guided decoding). At most one field may be set.
type Guiding struct {
	JSONSchema Schema   `json:"guided_json" help:"write JSON that satisfies this {schema}, such as '{\"type\": \"object\"}'"`
	Regex      Source   `json:"guided_regex" help:"write text that this {pattern} matches"`
	Choice     []string `json:"guided_choice" help:"write this {text} or another one (may be repeated)"`
	EBNF       Source   `json:"guided_grammar" help:"write text of this {grammar} in GBNF"`
}

// Source is the text of a guide.
type Source string

// MarshalText implements encoding.TextMarshaler.
func (s Source) MarshalText() ([]byte, error) { return []byte(s), nil }

// UnmarshalText refuses an empty text, which would silently leave the output unconstrained.
func (s *Source) UnmarshalText(text []byte) error {
	if *s = Source(text); *s == "" {
		return errors.New("is empty, and a guide cannot be")
	}
	return nil
}

// Schema is the text of a JSON Schema. In JSON it may be given directly or inside a string.
type Schema Source

// UnmarshalJSON implements json.Unmarshaler.
func (s *Schema) UnmarshalJSON(text []byte) error {
	if text[0] == '"' || string(text) == "null" {
		return json.Unmarshal(text, (*Source)(s))
	}
	*s = Schema(text)
	return nil
}
