package pyjson

import (
	"strings"
	"testing"
)

func FuzzDecode(f *testing.F) {
	f.Add([]byte("\xff\xfe{\x00}\x00"))
	f.Add([]byte("\ufeff{\"eos_token_id\": [1,\n"))
	f.Fuzz(func(t *testing.T, text []byte) {
		if err := Decode(text, new(map[string][]int)); err != nil && strings.Contains(err.Error(), "\n") {
			t.Errorf("the error %q has several lines", err)
		}
	})
}
