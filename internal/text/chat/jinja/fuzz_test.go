package jinja

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/aloft/aloft/internal/runtime/budget"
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

// The fuzzer seldom finds a builtin's name, so this gives each of them values of every type.
func TestAnyArgumentsGiveTextOrAnError(t *testing.T) {
	values := strings.Fields(`none true 0 1 -1 9223372036854775807 (-9223372036854775807-1) 2**64 1.5 1e999 ('nan'|float) '' 'é' 'k'
		'%s{}' ('<'|safe) u [] [2,1] [{'k':1},{}] ('a',) {} {'k':'a'} range(3) {1:2}.items() ([1]|select) namespace() range cycler(1)`)
	var forms []string
	for name := range filters {
		forms = append(forms, "|"+name)
	}
	for name := range tests {
		forms = append(forms, " is "+name)
	}
	for _, methods := range []map[string]*builtin{markupMethods, dictMethods, intMethods, floatMethods, sequenceMethods[listKind], sequenceMethods[keysKind]} {
		for name := range methods {
			forms = append(forms, "."+name)
		}
	}
	slices.Sort(forms)
	random, rendered := rand.New(rand.NewPCG(1, 2)), 0
	draw := func() string { return "(" + values[random.IntN(len(values))] + ")" }
	for _, form := range forms {
		for count := range 200 {
			arguments := strings.Join([]string{draw(), draw(), draw()}[:count%4], ",")
			ctx, release := budget.New(1 << 20).Open(t.Context()) // ends the huge ones early
			source := "{% set v = " + draw() + form + "(" + arguments + ") %}{{ v|list if v is iterable else v }}"
			text, err := noVariables.render(ctx, source)
			if release(); !utf8.ValidString(text) {
				t.Errorf("%s: got %q", source, text)
			}
			if err == nil {
				rendered++
			}
		}
	}
	if rendered < 10*len(forms) {
		t.Errorf("only %d templates rendered", rendered)
	}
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
