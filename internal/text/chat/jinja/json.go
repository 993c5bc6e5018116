package jinja

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/big"
	"strconv"
	"strings"
	"unicode/utf16"
)

const (
	// maxJSONDepth is ten times the depth of real schemas, which templates walk by recursion.
	maxJSONDepth = 128
	// maxJSONValues bounds the memory of a document, as two bytes of JSON can become a hundred.
	maxJSONValues = 1 << 20
)

// FromJSON reads data as Python's json.loads does: keys keep their order, and 1.0 stays a float.
func FromJSON(data []byte) (v Value, err error) {
	if !json.Valid(data) { // Decoder.Token alone would accept trailing text
		return nil, json.Unmarshal(data, new(json.RawMessage))
	}
	defer catch(&err, nil)
	d := jsonReader{Decoder: json.NewDecoder(bytes.NewReader(data))}
	d.UseNumber()
	return d.value(0), nil
}

type jsonReader struct {
	*json.Decoder
	count int
}

func (d *jsonReader) token() json.Token {
	token, err := d.Token()
	if err != nil {
		fail("%w", err)
	}
	return token
}

func (d *jsonReader) value(depth int) Value {
	if d.count++; d.count > maxJSONValues {
		fail("more than %d keys and values", maxJSONValues)
	}
	switch token := d.token().(type) {
	case json.Number:
		return jsonNumber(token)
	case json.Delim:
		if depth == maxJSONDepth {
			fail("nested more than %d deep", maxJSONDepth)
		}
		var items []Value // of an object, keys and values in turn
		for d.More() {
			items = append(items, d.value(depth+1))
		}
		if d.token() == json.Delim(']') {
			return NewList(items)
		}
		object := new(Dict)
		for i := 0; i < len(items); i += 2 {
			object.Set(items[i], items[i+1])
		}
		return object
	default:
		return token
	}
}

func jsonNumber(text json.Number) Value {
	if n, err := strconv.Atoi(text.String()); err == nil {
		return n
	}
	if strings.ContainsAny(text.String(), ".eE") {
		if f, err := text.Float64(); err == nil {
			return f
		}
	} else if n, ok := parseInt(text.String(), 10); ok {
		return n
	}
	fail("number %.40s is out of range", text)
	return nil
}

// jsonWriter is Python's json.dumps.
type jsonWriter struct {
	builder
	run                 *run
	ascii, sortKeys     bool
	comma, colon        string
	newline, indentUnit string // both empty to stay on one line
}

// toJSON is transformers' filter. Unlike Jinja's, it does not escape HTML or sort keys.
func toJSON(r *run, v Value, a arguments) Value {
	ensureASCII, indent, separators, sortKeys := a.values[0], a.values[1], a.values[2], a.values[3]
	w := jsonWriter{run: r, ascii: isTrue(ensureASCII), sortKeys: isTrue(sortKeys), comma: ", ", colon: ": "}
	if indent != nil && !isText(v) {
		w.comma, w.newline, w.indentUnit = ",", "\n", indentation(indent, v)
	}
	if separators != nil {
		pair := r.unpack(separators, 2)
		w.comma, w.colon = asText(pair[0]), asText(pair[1])
	}
	defer r.release(r.temporaryBytes) // the result is charged as that of any filter
	w.write(v, 0)
	r.step(w.Len() / 8)
	return w.String()
}

// indentation takes a string, or a number of spaces, by which to indent v.
func indentation(width, v Value) string {
	if isMarkup(width) && !isMarkup(v) {
		fail("indenting plain text with a string that is marked safe is not supported")
	}
	if isText(width) {
		return toString(width)
	}
	return repeat(" ", asInt(width))
}

func (w *jsonWriter) write(v Value, depth int) {
	w.run.step(1)
	w.charge(w.run)
	switch v := v.(type) {
	case string, markup:
		w.quote(toString(v))
	case *List:
		if v.kind >= rangeKind {
			mismatch(v, "a value that JSON has")
		}
		w.container("[", "]", len(v.items), depth, func(i int) { w.write(v.items[i], depth+1) })
	case *Dict:
		if w.sortKeys {
			v = w.run.sortedByKey(v, func(key Value) Value { return key })
		}
		w.container("{", "}", v.Len(), depth, func(i int) {
			w.quote(jsonScalar(v.keys[i]))
			w.add(w.colon)
			w.write(v.values[i], depth+1)
		})
	default:
		w.add(jsonScalar(v))
	}
}

func (w *jsonWriter) container(opening, closing string, count, depth int, item func(int)) {
	w.add(opening)
	for i := range count {
		if i > 0 {
			w.add(w.comma)
		}
		w.add(w.newline, repeat(w.indentUnit, depth+1))
		item(i)
	}
	if count > 0 {
		w.add(w.newline, repeat(w.indentUnit, depth))
	}
	w.add(closing)
}

// jsonScalar leaves a string without its quotes.
func jsonScalar(v Value) string {
	switch v := v.(type) {
	case nil:
		return "null"
	case bool:
		return strconv.FormatBool(v)
	case float64:
		return nonFiniteInJSON.Replace(reprFloat(v))
	case int, *big.Int, string, markup:
	default:
		mismatch(v, "a value that JSON has")
	}
	return toString(v)
}

var nonFiniteInJSON = strings.NewReplacer("inf", "Infinity", "nan", "NaN")

func (w *jsonWriter) quote(s string) {
	w.add(`"`)
	w.addEscaped(s, func(r rune) (escaped string) {
		switch r {
		case '"', '\\':
			return `\` + string(r)
		case '\n', '\r', '\t', '\b', '\f':
			return strings.Trim(strconv.QuoteRune(r), "'")
		}
		if r < ' ' || w.ascii && r > '~' {
			for _, unit := range utf16.AppendRune(nil, r) {
				escaped += fmt.Sprintf(`\u%04x`, unit)
			}
		}
		return escaped
	})
	w.add(`"`)
}
