package chat

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/ardanlabs/jinja"
)

// maxNesting bounds the depth of a conversation's JSON. Templates walk schemas
// by recursion, and real ones are a tenth as deep.
const maxNesting = 128

// parseJSON reads data as Python's json.loads does: keys keep their order, and
// 1.0 stays a float. No data at all is None.
func parseJSON(data json.RawMessage) (jinja.Value, error) {
	if len(data) == 0 {
		return jinja.None(), nil
	}
	// Decoder.Token alone would accept trailing text.
	if err := json.Unmarshal(data, new(json.RawMessage)); err != nil {
		return jinja.None(), err
	}
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	return parseValue(d, 0)
}

func parseValue(d *json.Decoder, depth int) (jinja.Value, error) {
	token, err := d.Token()
	if err != nil {
		return jinja.None(), err
	}
	switch token := token.(type) {
	case json.Number:
		return parseNumber(token)
	case json.Delim:
		if depth == maxNesting {
			return jinja.None(), fmt.Errorf("nested more than %d deep", maxNesting)
		}
		return parseContainer(d, token, depth+1)
	}
	return jinja.FromGoValue(token), nil
}

func parseContainer(d *json.Decoder, open json.Delim, depth int) (jinja.Value, error) {
	var items []jinja.Value // of an object, keys and values in turn
	for d.More() {
		item, err := parseValue(d, depth)
		if err != nil {
			return item, err
		}
		items = append(items, item)
	}
	_, err := d.Token()
	if open == '[' {
		return jinja.NewList(items), err
	}
	object := jinja.NewDict()
	for i := 0; i+1 < len(items); i += 2 {
		object.AsDict().Set(items[i].AsString(), items[i+1])
	}
	return object, err
}

// parseNumber gives a float for an integer beyond 64 bits, the nearest that a
// template can hold.
func parseNumber(n json.Number) (jinja.Value, error) {
	if !strings.ContainsAny(n.String(), ".eE") {
		if i, err := n.Int64(); err == nil {
			return jinja.NewInt(i), nil
		}
	}
	f, err := n.Float64()
	if err != nil {
		return jinja.None(), fmt.Errorf("number %.40s is out of range", n)
	}
	return jinja.NewFloat(f), nil
}
