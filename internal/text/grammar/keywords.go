package grammar

import (
	"math/big"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// A schema is the keywords of one object in the source.
type schema struct {
	source  *value
	id      int
	all     []*schema // $ref and allOf
	choices []choice
	asserts bool // it says something by itself, beside all and choices

	types   typeSet // what "type" allows
	typed   bool    // it has "type"
	implied typeSet // what its other keywords are about
	enums   []enum

	number numberRule

	length   counts
	patterns []string

	itemCount counts
	prefix    []*schema
	items     *schema

	memberCount   counts
	names         []string // of properties, in order
	properties    map[string]*schema
	required      []string
	byPattern     []patternProperty
	additional    *schema
	propertyNames *schema
}

type choice struct {
	branches []*schema
	oneOf    *value // nil for anyOf
}

type enum struct {
	values []*value
	has    map[string]bool // by canonical text
}

type patternProperty struct {
	pattern string
	schema  *schema
}

type counts struct{ least, most int }

var anyCount = counts{0, unbounded}

func (c counts) and(d counts) counts { return counts{max(c.least, d.least), min(c.most, d.most)} }

// unenforceable are the standard keywords that constrain a value and that no grammar here follows.
// A word that is neither here nor in readKeyword is an annotation, as the standard has it.
var unenforceable = strings.Fields(`not if contains uniqueItems dependencies dependentRequired dependentSchemas
	unevaluatedItems unevaluatedProperties $dynamicRef $recursiveRef`)

// A schemaCompiler reads the schemas of one source, and then compiles them.
type schemaCompiler struct {
	*rules
	markers
	root     *value
	schemas  map[*value]*schema
	inOrder  []*schema
	automata map[string]automaton // by pattern
}

func (b *builder) jsonSchema(source string) *expr {
	c := &schemaCompiler{rules: newRules(b, specSchema, source), root: parseValue(source), schemas: map[*value]*schema{}, automata: map[string]automaton{}}
	root := c.read(c.root)
	done := map[*schema]bool{}
	for _, s := range c.inOrder {
		s.checkCycles(done)
	}
	c.markers = c.newMarkers()
	return c.link(c.value(root, c.outermost))
}

func (c *schemaCompiler) newSchema(source *value) *schema {
	c.spend(4)
	s := &schema{source: source, id: len(c.inOrder), types: allTypes, length: anyCount, itemCount: anyCount, memberCount: anyCount}
	c.inOrder = append(c.inOrder, s)
	return s
}

func (c *schemaCompiler) ofTypes(types typeSet) *schema {
	s := c.newSchema(c.root)
	s.asserts, s.typed, s.types = true, true, types
	return s
}

func (c *schemaCompiler) read(v *value) *schema {
	if s := c.schemas[v]; s != nil {
		return s
	}
	if v.kind != typeObject && v.kind != typeBoolean {
		v.fail("a schema must be an object, true or false")
	}
	s := c.newSchema(v)
	c.schemas[v] = s
	if v.text == "false" {
		s.typed, s.types = true, 0
	}
	for _, key := range v.keys {
		s.implied |= c.readKeyword(s, key, v.fields[key])
	}
	// OpenAPI 3.0 has no type "null".
	if nullable := v.fields["nullable"]; nullable != nil && nullable.text == "true" {
		s.types |= typeNull
	}
	s.asserts = s.typed || s.implied != 0 || s.enums != nil
	return s
}

func (c *schemaCompiler) readAll(v *value) (schemas []*schema) {
	for _, item := range v.as("array").items {
		schemas = append(schemas, c.read(item))
	}
	return schemas
}

// readKeyword returns the types that the keyword is about.
func (c *schemaCompiler) readKeyword(s *schema, key string, v *value) typeSet {
	siblings := s.source.fields
	switch key {
	case "$ref":
		s.all = append(s.all, c.read(c.resolve(v)))
	case "allOf":
		s.all = append(s.all, c.readAll(v)...)
	case "anyOf":
		s.choices = append(s.choices, choice{branches: c.readAll(v)})
	case "oneOf":
		s.choices = append(s.choices, choice{branches: c.readAll(v), oneOf: v})
	case "type":
		s.typed, s.types = true, readTypes(v)
	case "const":
		s.enums = append(s.enums, c.newEnum(v))
	case "enum":
		s.enums = append(s.enums, c.newEnum(v.as("array").items...))

	case "minimum", "maximum":
		// Draft 4 makes a bound exclusive by a flag beside it.
		flag := siblings["exclusiveM"+key[1:]]
		s.number.bounds = append(s.number.bounds, bound{v.number(), key == "maximum", flag != nil && flag.text == "true"})
		return typeNumber
	case "exclusiveMinimum", "exclusiveMaximum":
		if v.kind != typeBoolean {
			s.number.bounds = append(s.number.bounds, bound{v.number(), key == "exclusiveMaximum", true})
		}
		return typeNumber
	case "multipleOf":
		if s.number.divisors = []*big.Rat{v.number()}; v.number().Sign() <= 0 {
			v.fail("expected a number above 0")
		}
		return typeNumber

	case "minLength":
		s.length.least = v.count()
		return typeString
	case "maxLength":
		s.length.most = v.count()
		return typeString
	case "pattern":
		s.patterns = append(s.patterns, c.readPattern(v.as("string").text, v))
		return typeString
	case "format":
		if pattern := formatPattern(v, siblings["pattern"] != nil); pattern != "" {
			s.patterns = append(s.patterns, c.readPattern(pattern, v))
			return typeString
		}

	case "minItems":
		s.itemCount.least = v.count()
		return typeArray
	case "maxItems":
		s.itemCount.most = v.count()
		return typeArray
	case "prefixItems":
		s.prefix = c.readAll(v)
		return typeArray
	case "items":
		// Before 2020, a list here was a tuple.
		if v.kind != typeArray {
			s.items = c.read(v)
		} else if s.prefix = c.readAll(v); siblings["additionalItems"] != nil {
			s.items = c.read(siblings["additionalItems"])
		}
		return typeArray

	case "minProperties":
		s.memberCount.least = v.count()
		return typeObject
	case "maxProperties":
		s.memberCount.most = v.count()
		return typeObject
	case "properties":
		s.names, s.properties = v.as("object").keys, map[string]*schema{}
		for _, name := range s.names {
			s.properties[name] = c.read(v.fields[name])
		}
		return typeObject
	case "required":
		s.required = append(s.required, v.strings()...)
		return typeObject
	case "discriminator":
		// Pydantic needs the tag to tell the branches apart, even if it has a default.
		if tag := v.fields["propertyName"]; tag != nil {
			s.required = append(s.required, tag.as("string").text)
			return typeObject
		}
	case "patternProperties":
		for _, pattern := range v.as("object").keys {
			s.byPattern = append(s.byPattern, patternProperty{c.readPattern(pattern, v), c.read(v.fields[pattern])})
		}
		return typeObject
	case "additionalProperties":
		s.additional = c.read(v)
		return typeObject
	case "propertyNames":
		s.propertyNames = c.read(v)
		return typeObject

	default:
		switch {
		case key == "not" && (v.text == "true" || v.kind == typeObject && len(v.keys) == 0):
			s.all = append(s.all, c.ofTypes(0)) // Zod's "never"
		case key == "uniqueItems" && v.text == "false":
		case slices.Contains(unenforceable, key):
			v.fail("the keyword %q cannot be enforced", key)
		}
	}
	return 0
}

func readTypes(v *value) (types typeSet) {
	names := []*value{v}
	if v.kind == typeArray {
		names = v.items
	}
	for _, name := range names {
		if typeNames[name.as("string").text] == 0 {
			v.fail("%q is not a type: use null, boolean, integer, number, string, array or object", name.text)
		}
		types |= typeNames[name.text]
	}
	return types
}

func (b *builder) newEnum(values ...*value) enum {
	e := enum{values, make(map[string]bool, len(values))}
	for _, v := range values {
		e.has[b.canonical(v)] = true
	}
	return e
}

func (c *schemaCompiler) readPattern(pattern string, at *value) string {
	defer at.blame()
	if c.automata[pattern] == nil {
		c.automata[pattern] = c.pattern(pattern, anywhere)
	}
	return pattern
}

var unescapePointer = strings.NewReplacer("~1", "/", "~0", "~")

// resolve follows a $ref. It can only point into the same source, so nothing is ever fetched.
func (c *schemaCompiler) resolve(ref *value) *value {
	// A pointer starts from the nearest schema that has an address of its own.
	at := ref.parent
	for at.parent != nil && (at.fields["$id"] == nil || at.fields["$id"].kind != typeString || strings.HasPrefix(at.fields["$id"].text, "#")) {
		at = at.parent
	}
	if text := ref.as("string").text; text != "#" && !strings.HasPrefix(text, "#/") {
		ref.fail(`%q is not a pointer into this schema, such as "#/$defs/Name"`, text)
	}
	for _, step := range strings.Split(ref.text, "/")[1:] {
		if decoded, err := url.PathUnescape(step); err == nil {
			step = decoded
		}
		if i, err := strconv.ParseUint(step, 10, 31); err == nil && int(i) < len(at.items) {
			at = at.items[i]
		} else if at = at.fields[unescapePointer.Replace(step)]; at == nil {
			ref.fail("%q points to nothing", ref.text)
		}
	}
	return at
}

// checkCycles refuses a schema that is defined by itself, with no array or object in between.
func (s *schema) checkCycles(done map[*schema]bool) {
	if finished, seen := done[s]; finished {
		return
	} else if seen {
		s.source.fail("$ref leads back here without entering an array or object")
	}
	done[s] = false
	for _, part := range s.all {
		part.checkCycles(done)
	}
	for _, choice := range s.choices {
		for _, branch := range choice.branches {
			branch.checkCycles(done)
		}
	}
	done[s] = true
}
