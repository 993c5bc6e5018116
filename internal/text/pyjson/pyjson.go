// Package pyjson reads the JSON files of a checkpoint, which Python writes and people edit.
package pyjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxFileBytes is several times the shard index of the largest published models.
const maxFileBytes = 64 << 20

// scalars matches JSON's strings and numbers, and the numbers that only Python's json module has.
var scalars = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|-?Infinity|NaN|\d[\d.eE+-]*`)

// fromPython rewrites a scalar that Python takes and Go does not. A whole float becomes an integer. NaN
// and the infinities become strings, so they are an error only under a key that is read as a number.
func fromPython(scalar []byte) []byte {
	switch {
	case scalar[0] == '"':
		return scalar
	case scalar[0] < '0' || scalar[0] > '9':
		return fmt.Appendf(nil, "%q", scalar)
	}
	if whole, fraction, _ := bytes.Cut(scalar, []byte(".")); len(fraction) > 0 && len(bytes.Trim(fraction, "0")) == 0 {
		return whole
	}
	return scalar
}

// Decode is json.Unmarshal that also accepts a byte-order mark, NaN, Infinity and 20.0 for 20.
// Its errors name a line or a key.
func Decode(text []byte, v any) error {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	if err != nil {
		return err
	}
	text = scalars.ReplaceAllFunc(text, fromPython)
	err = json.Unmarshal(text, v)
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return fmt.Errorf("not valid JSON: line %d: %w", 1+bytes.Count(text[:syntax.Offset], []byte("\n")), err)
	}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && errors.Unwrap(err) == nil { // or v has named the key
		if mismatch.Field == "" {
			return fmt.Errorf("expected a JSON object, not a JSON %s", mismatch.Value)
		}
		if before := text[:min(int(mismatch.Offset), len(text))]; bytes.HasSuffix(before, []byte(`"NaN"`)) || bytes.HasSuffix(before, []byte(`Infinity"`)) {
			return fmt.Errorf("%s cannot be NaN or infinite", mismatch.Field)
		}
		return fmt.Errorf("%s cannot be a JSON %s", mismatch.Field, mismatch.Value)
	}
	return err
}

// ReadFile decodes a file into v and returns its text.
func ReadFile(path string, v any) ([]byte, error) {
	file, err := os.Open(filepath.Clean(path))
	if err != nil {
		return nil, err
	}
	text, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	if len(text) > maxFileBytes {
		return nil, fmt.Errorf("%s: expected a JSON file of at most %d MiB", path, maxFileBytes>>20)
	}
	if err := Decode(text, v); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}
