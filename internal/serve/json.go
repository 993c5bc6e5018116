package serve

import (
	"io"
	"iter"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// jsonOptions make the output match encoding/json's. That package is not used because it buffers the whole text.
var jsonOptions = json.JoinOptions(jsonv1.DefaultOptionsV1(), jsontext.EscapeForHTML(false))

// WriteJSON writes value a few kilobytes at a time.
func WriteJSON(w io.Writer, value any) error { return json.MarshalWrite(w, value, jsonOptions) }

// List is a JSON array whose items are made as they are written, so that only one exists at a time.
type List[T any] iter.Seq[T]

// MarshalJSONTo implements json.MarshalerTo.
func (l List[T]) MarshalJSONTo(encoder *jsontext.Encoder) error {
	if err := encoder.WriteToken(jsontext.BeginArray); err != nil {
		return err
	}
	for item := range l {
		if err := json.MarshalEncode(encoder, item); err != nil {
			return err
		}
	}
	return encoder.WriteToken(jsontext.EndArray)
}
