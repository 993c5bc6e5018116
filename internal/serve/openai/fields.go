package openai

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"github.com/aloft/aloft/internal/serve/param"
)

// Short names for what this package's tables and checks use on most lines.
type (
	fields  = param.Fields
	only    = param.Only
	ignored = param.Ignored
)

var (
	decode, decodeByType, isNull      = param.Read, param.ReadByType, param.IsNull
	missing, invalid, unsupportedType = param.Missing, param.Invalid, param.UnsupportedType
)

// errNull refuses a null among values, which encoding/json would read as 0 or "".
var errNull = errors.New("cannot hold a null")

// numbers decodes a list or a map of numbers, and refuses a null. It has no strings, so a text search finds one.
func numbers(text []byte, target any) error {
	err := json.Unmarshal(text, target)
	if err == nil && bytes.Contains(text, []byte("null")) {
		return errNull
	}
	return err
}

type tokenIDs []int32

func (t *tokenIDs) UnmarshalJSON(text []byte) error { return numbers(text, (*[]int32)(t)) }

type tokenRuns [][]int32

func (t *tokenRuns) UnmarshalJSON(text []byte) error { return numbers(text, (*[][]int32)(t)) }

type biases map[int32]float64

func (b *biases) UnmarshalJSON(text []byte) error { return numbers(text, (*map[int32]float64)(b)) }

// stringOrList is a list of strings, or one by itself.
type stringOrList []string

func (s *stringOrList) UnmarshalJSON(text []byte) error {
	if text[0] == '"' {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	var list []*string
	err := json.Unmarshal(text, &list)
	for _, item := range list {
		if item == nil {
			return cmp.Or(err, errNull)
		}
		*s = append(*s, *item)
	}
	return err
}

// seed is any 64-bit number, signed or not.
type seed uint64

func (s *seed) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(text, (*uint64)(s)) == nil {
		return nil
	}
	var signed int64
	err := json.Unmarshal(text, &signed)
	*s = seed(signed)
	return err
}

func within(field string, value *int, low, high int) error {
	if value != nil && (*value < low || *value > high) {
		return invalid(field, "is %d, and must be from %d to %d", *value, low, high)
	}
	return nil
}

func valueOr[T any](p *T, fallback T) T {
	if p == nil {
		return fallback
	}
	return *p
}
