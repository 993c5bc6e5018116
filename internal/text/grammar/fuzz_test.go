package grammar

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
)

var fuzzCompiler = newTestCompiler()

// fuzzDocument compiles spec and writes a document, in which no mask may be empty or differ from Next.
// The fuzzer reports a slow input as a hang, so a document gets a budget of steps.
func fuzzDocument(t *testing.T, spec Spec, seed uint64) (document string, ok bool) {
	g, err := fuzzCompiler.Compile(ctx, spec)
	if err != nil {
		return "", false
	}
	before := fuzzCompiler.steps.Load()
	return ramble(t, g.Start([]int32{endToken}), rand.New(rand.NewPCG(seed, 0)), func(t testing.TB, s State) []uint32 {
		if _, err := s.Mask(ctx); errors.Is(err, errTooAmbiguous) {
			t.Skip(err)
		}
		if fuzzCompiler.steps.Load() > before+3_000_000 {
			t.Skip("checking every mask of this document is too slow")
		}
		return checkedMask(t, s)
	})
}

func FuzzSchema(f *testing.F) {
	for seed := range 20 {
		f.Add(newMaker(seed).schema(3, false), uint64(seed))
		f.Add(newMaker(seed).conditional(2, false), uint64(seed))
	}
	f.Add(`{"items":[{"$ref":"#/a/0"},{"format":"date"}],"a":[{"const":{"b":[1.5e2]}}],"$schema":"http://json-schema.org/draft-07/schema"}`, uint64(0))
	f.Fuzz(func(t *testing.T, schema string, seed uint64) {
		document, ok := fuzzDocument(t, JSONSchema(schema), seed)
		if !ok {
			return
		}
		// The validator has dialects of its own for patterns, and for old drafts.
		validate, err := newValidator(schema)
		if err != nil || strings.Contains(schema, "attern") || strings.Contains(schema, "nullable") || strings.Contains(schema, "$schema") {
			validate = mustValidator(t, "true")
		}
		if err := validate(document); err != nil {
			t.Errorf("%q: %v", document, err)
		}
	})
}

func FuzzRegex(f *testing.F) {
	for seed := range 10 {
		f.Add(newMaker(seed).pattern(3), uint64(seed))
	}
	f.Add(`(?i)(?<n>[]\S\b-]|[^]|\p{Script=Greek}{,2})\ud83d\ude00\u{61}(?s:.)[[:alpha:]]\Z`, uint64(0))
	f.Fuzz(func(t *testing.T, pattern string, seed uint64) { fuzzDocument(t, Regex(pattern), seed) })
}

func FuzzEBNF(f *testing.F) {
	f.Add(arithmetic, uint64(0))
	f.Add(`root ::= [^\x00-\u00e9\]-]{2,} . ("\U0001F600" | root? "a")+ (= "b")`, uint64(0))
	f.Fuzz(func(t *testing.T, source string, seed uint64) { fuzzDocument(t, EBNF(source), seed) })
}
