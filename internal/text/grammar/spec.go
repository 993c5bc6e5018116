package grammar

import (
	"crypto/sha256"
	"encoding/json"
	"slices"
)

// A Spec describes a set of documents. It is plain data, made by the functions below.
// The zero Spec describes nothing, and stands for a request without a guide.
type Spec struct {
	Kind     Kind
	Texts    []string // the source, the choices, the literal or the marker
	Parts    []Spec
	Min, Max int       // of a repetition; in TextExcept, Min counts the markers that Texts starts with
	Notation *Notation // of a schema, or nil for JSON
}

// Kind says how to read a Spec, in the words that errors use.
type Kind string

const (
	specSchema   Kind = "JSON schema"
	specRegex    Kind = "regular expression"
	specChoice   Kind = "choice"
	specEBNF     Kind = "grammar"
	specLiteral  Kind = "literal"
	specText     Kind = "free text"
	specUntil    Kind = "text up to a marker"
	specSequence Kind = "sequence"
	specAnyOf    Kind = "alternatives"
	specRepeat   Kind = "repetition"
	specExcept   Kind = "free text with exceptions"
	specJoined   Kind = "list"
	specOrElse   Kind = "part with a fallback"
	specNamed    Kind = "named part"
)

// Unbounded is the upper limit of a Repeat that has none.
const Unbounded = -1

// IsZero reports whether s is the zero Spec.
func (s Spec) IsZero() bool { return s.Kind == "" }

// JSON is any JSON object.
func JSON() Spec { return JSONSchema(`{"type":"object"}`) }

// JSONSchema is the JSON values that satisfy a schema, with no space around them.
func JSONSchema(schema string) Spec { return Spec{Kind: specSchema, Texts: []string{schema}} }

// Regex is the texts that a pattern matches from end to end.
func Regex(pattern string) Spec { return Spec{Kind: specRegex, Texts: []string{pattern}} }

// Choice is one of the given texts.
func Choice(texts ...string) Spec { return Spec{Kind: specChoice, Texts: texts} }

// EBNF is the language of the rule "root" in a GBNF grammar.
func EBNF(source string) Spec { return Spec{Kind: specEBNF, Texts: []string{source}} }

// Literal is one text. Unlike in a Choice, the tokenizer's special tokens may spell parts of it.
func Literal(text string) Spec { return Spec{Kind: specLiteral, Texts: []string{text}} }

// Text is free text, special tokens included, in which none of the markers occurs.
// A marker counts whether special or ordinary tokens spell it.
func Text(markers ...string) Spec { return Spec{Kind: specText, Texts: markers} }

// TextExcept is Text that does not start with any of the beginnings, however it is spaced.
func TextExcept(beginnings []string, markers ...string) Spec {
	return Spec{Kind: specExcept, Texts: slices.Concat(markers, beginnings), Min: len(markers)}
}

// OrElse is part if that compiles and can be satisfied, and otherwise fallback.
func OrElse(part, fallback Spec) Spec { return Spec{Kind: specOrElse, Parts: []Spec{part, fallback}} }

// Until is free text up to and including the first marker.
func Until(marker string) Spec { return Spec{Kind: specUntil, Texts: []string{marker}} }

// Sequence is its parts, one after another.
func Sequence(parts ...Spec) Spec { return Spec{Kind: specSequence, Parts: parts} }

// AnyOf is any one of its parts.
func AnyOf(parts ...Spec) Spec { return Spec{Kind: specAnyOf, Parts: parts} }

// Repeat is part, from least to most times.
func Repeat(part Spec, least, most int) Spec {
	return Spec{Kind: specRepeat, Parts: []Spec{part}, Min: least, Max: most}
}

// Joined is part once or more, with a separator between. Unlike a Repeat after part, it counts part once towards the
// limit on a Spec's size.
func Joined(part, separator Spec) Spec { return Spec{Kind: specJoined, Parts: []Spec{part, separator}} }

// Optional is part or nothing.
func Optional(part Spec) Spec { return Repeat(part, 0, 1) }

// key identifies s in the cache. It refuses a Spec that is too large before anything parses it.
func (s Spec) key() string {
	if size := s.size(0); size > maxSourceBytes {
		fail("it has %d bytes, and the limit is %d", size, maxSourceBytes)
	}
	hash := sha256.New()
	check(json.NewEncoder(hash).Encode(s))
	return string(hash.Sum(nil))
}

func (s Spec) size(depth int) int {
	checkDepth(depth)
	size := 0
	for _, text := range s.Texts {
		checkUTF8(text)
		size += max(len(text), 1)
	}
	for _, part := range s.Parts {
		size += part.size(depth + 1)
	}
	return size
}

func (b *builder) satisfiable(s Spec) *expr {
	e := b.once(s.key(), func() *expr { return b.spec(s) })
	if e == never {
		fail("no text that the model can write satisfies it")
	}
	return e
}

func (b *builder) orElse(part, fallback Spec) (e *expr) {
	defer func() {
		switch r := recover().(type) {
		case nil:
		case failure:
			e = b.satisfiable(fallback)
		default:
			panic(r)
		}
	}()
	return b.satisfiable(part)
}

func (b *builder) spec(s Spec) *expr {
	if s.Kind == specNamed {
		return b.named(s.Texts[0], s.Parts[0])
	}
	if s.Kind == specOrElse {
		return b.orElse(s.Parts[0], s.Parts[1])
	}
	parts := make([]*expr, len(s.Parts))
	for i, part := range s.Parts {
		parts[i] = b.once(part.key(), func() *expr { return b.spec(part) })
	}
	switch s.Kind {
	case specSchema:
		defer b.writeIn(s.Notation)()
		return b.jsonSchema(s.Texts[0])
	case specRegex:
		return b.machine(b.pattern(s.Texts[0], wholeText), b.utf8, 0, unbounded)
	case specChoice:
		return b.choice(s.Texts, b.utf8)
	case specEBNF:
		return b.ebnf(s.Texts[0])
	case specLiteral:
		return b.marker(s.Texts[0])
	case specText, specUntil:
		return b.freeText(s.Texts, s.Kind == specUntil)
	case specExcept:
		return b.freeTextExcept(s.Texts[:s.Min], s.Texts[s.Min:])
	case specSequence:
		return b.seq(parts...)
	case specAnyOf:
		return b.alt(parts...)
	case specJoined:
		return b.then(parts[0], b.repeat(b.then(parts[1], parts[0]), 0, unbounded))
	case specRepeat:
		if s.Max == Unbounded {
			s.Max = unbounded
		}
		return b.repeat(parts[0], max(s.Min, 0), s.Max)
	}
	fail("the kind is unknown")
	return nil
}
