package jinja

import (
	"context"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

// Any source gives an error or valid text, and never a panic.
func FuzzTemplate(f *testing.F) {
	a := readAnswers(f, "testdata/answers.json")
	for _, c := range a.Cases[:500] {
		f.Add(*c[0])
	}
	f.Fuzz(func(t *testing.T, source string) {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond) // keeps the fuzzer moving
		defer cancel()
		if text, _ := a.render(ctx, source); !utf8.ValidString(text) {
			t.Errorf("got %q", text)
		}
	})
}

// The repr of any string is a literal for it, whatever delimiters it holds.
func FuzzStringLiterals(f *testing.F) {
	f.Add("}} it's | tojson {% macro \"\\ #}\r\n\u2028")
	f.Fuzz(func(t *testing.T, text string) {
		text = strings.ToValidUTF8(text[:min(len(text), 1000)], "")
		if got, err := noVariables.render(t.Context(), "{{ "+repr(text)+" }}"); got != text {
			t.Errorf("got %q, %v; want %q", got, err, text)
		}
	})
}
