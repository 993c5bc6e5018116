package grammar

import (
	"slices"
	"strings"
	"unicode/utf8"
)

// A Notation is a way to write the arguments of a tool call, which are an object. The zero Notation is JSON.
type Notation struct {
	// AnyOrder lets the optional members of an object come anywhere. In the schema's order, a model that starts with
	// the required members could no longer write an optional one that is listed before them.
	AnyOrder bool

	// If Value is set, the outermost object has no braces, and its members are written as
	//
	//	BeforeName NAME Value.Open VALUE Value.Close Separator BeforeName NAME ...
	//
	// Values are JSON, in which Python's True, False and None may stand too.
	BeforeName, Separator string
	Value                 Brackets
	// Strings are the brackets that replace Value around a string, which then has no quotes and no escapes.
	Strings []Brackets
	// Quote, if set, stands before and after every string in place of JSON's quotes. Strings then have no escapes,
	// and names no quotes.
	Quote string
}

// Brackets are the texts before and after something.
type Brackets struct{ Open, Close string }

// Arguments is the objects that satisfy a schema, written in a notation.
func Arguments(schema string, n Notation) Spec {
	return Spec{Kind: specSchema, Texts: []string{schema}, Notation: &n}
}

// writeIn switches the builder to a notation, and returns the function that switches it back.
func (b *builder) writeIn(n *Notation) (restore func()) {
	if n == nil {
		return func() {}
	}
	b.notation = *n
	if n.Value.Open != "" {
		b.scope = Spec{Notation: n}.key()
	}
	return func() { b.notation, b.scope = Notation{}, "" }
}

// markers are schemas that no source has. One that is part of a term says where the term's values stand, and so
// how they are written.
type markers struct {
	outermost *schema
	// rawString and notString split the values of a member of the outermost object, if Notation.Strings is set.
	rawString, notString *schema
}

func (c *schemaCompiler) newMarkers() markers {
	only := func(types typeSet) *schema {
		s := c.ofTypes(types)
		s.typed = false // so that the types which other keywords imply still count
		return s
	}
	if c.notation.Value.Open == "" {
		return markers{}
	}
	return markers{c.ofTypes(typeObject), only(typeString), only(allTypes &^ typeString)}
}

// A layout is the punctuation of an object.
type layout struct {
	list
	name   spelling
	member func(name *expr, guard *formula, schemas ...*schema) *expr
}

func (c *schemaCompiler) layoutOf(t term) layout {
	if !slices.Contains(t.schemas, c.outermost) {
		return layout{c.bracketed("{", "}"), c.nameChar, func(name *expr, guard *formula, schemas ...*schema) *expr {
			return c.member(name, c.value(guard, schemas...))
		}}
	}
	n := c.notation
	endOfName, _ := utf8.DecodeRuneInString(n.Value.Open)
	banned := union(runeSet{{0, 0x1F}}, oneRune(endOfName))
	if n.Value.Close == "" {
		banned = union(banned, notInBareNames)
	}
	return layout{
		list: list{open: empty, separator: c.marker(n.Separator), closeEmpty: empty, close: empty},
		name: func(set runeSet) *expr { return c.utf8(set.minus(banned)) },
		member: func(name *expr, guard *formula, schemas ...*schema) *expr {
			forms := []*expr{}
			if len(n.Strings) > 0 {
				forms, schemas = append(forms, c.value(guard, append(slices.Clip(schemas), c.rawString)...)), append(slices.Clip(schemas), c.notString)
			}
			forms = append(forms, c.seq(c.marker(n.Value.Open), c.value(guard, schemas...), c.marker(n.Value.Close)))
			return c.seq(c.marker(n.BeforeName), name, c.alt(forms...))
		},
	}
}

var notInBareNames = union(runeSet{{0, 0x1F}}, runesOf(`"'<,:(){}[]`))

// nameChar spells characters in the name of a member.
func (b *builder) nameChar(set runeSet) *expr {
	if b.notation.Quote != "" {
		return b.utf8(set.minus(notInBareNames))
	}
	return b.jsonChar(set)
}

// word is null, true or false.
func (b *builder) word(text string) *expr {
	if python, ok := map[string]string{"null": "None", "true": "True", "false": "False"}[text]; ok && b.notation.Value.Open != "" {
		return b.alt(b.literal(text), b.literal(python))
	}
	return b.literal(text)
}

// rawBrackets returns the brackets around the strings of t, or nil if those are JSON strings.
func (c *schemaCompiler) rawBrackets(t term) []Brackets {
	if slices.Contains(t.schemas, c.rawString) {
		return c.notation.Strings
	}
	return c.quotes()
}

func (b *builder) quotes() []Brackets {
	if quote := b.notation.Quote; quote != "" {
		return []Brackets{{quote, quote}}
	}
	return nil
}

// stringOf is the strings that satisfy t and are not excluded.
func (c *schemaCompiler) stringOf(t term, excluded []*value) *expr {
	if raw := c.rawBrackets(t); raw != nil {
		return c.texts(t, nil, excluded, func(a automaton, length counts) *expr { return c.raw(raw, a, length) })
	}
	return c.quoted(c.text(t, excluded))
}

// stringsOf is the texts as strings that stand where t does.
func (c *schemaCompiler) stringsOf(t term, texts []string) *expr {
	if raw := c.rawBrackets(t); raw != nil {
		return c.raw(raw, c.words(texts), anyCount)
	}
	return c.quoted(c.choice(texts, c.jsonChar))
}

// raw is the texts of a, unescaped, inside any of the brackets. Such a text ends at the first closing bracket, and so
// cannot hold one. The white space that the bracket begins with is optional.
func (b *builder) raw(brackets []Brackets, a automaton, length counts) *expr {
	var forms []*expr
	for _, pair := range brackets {
		end := strings.TrimLeft(pair.Close, " \n")
		texts := b.intersect(a, b.intersect(anyText, b.freeAutomaton([]string{end}, false)))
		forms = append(forms, b.seq(
			b.marker(pair.Open), b.machine(texts, b.utf8, length.least, length.most), b.alt(b.marker(pair.Close), b.marker(end))))
	}
	return b.alt(forms...)
}
