package grammar

import (
	"math/big"
	"slices"
	"strings"
)

// A schema is the keywords of one object in the source.
type schema struct {
	source  *value
	id      int
	all     []*schema // $ref and allOf
	choices []choice
	asserts bool // it says something by itself, beside the schemas that it combines

	conditionals []conditional
	// hints are followed in what is written, but a validator ignores them, so breaking one does not fail the schema.
	hints []*schema
	// onlyRef is the target of a $ref in a draft that ignores the keywords beside it. Those are then hints too.
	onlyRef            *schema
	formula, condition *formula // once they are known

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
	unique    bool // set only in a schema that has no other keyword

	memberCount   counts
	names         []string // of properties, in order
	properties    map[string]*schema
	required      []string
	byPattern     []patternProperty
	additional    *schema
	propertyNames *schema
}

type choice struct {
	branches  []*schema
	exclusive bool // oneOf
}

// A conditional is "if", "then" and "else". A part that is nil always holds.
type conditional struct{ test, then, otherwise *schema }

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

func (c counts) has(n int) bool { return c.least <= n && n <= c.most }

func (c counts) and(d counts) counts { return counts{max(c.least, d.least), min(c.most, d.most)} }

// unenforceable are the standard keywords that constrain a value and that no grammar here follows.
// A word that is neither here nor in readKeyword is an annotation, as the standard has it.
var unenforceable = strings.Fields(`unevaluatedItems unevaluatedProperties $dynamicRef $recursiveRef`)

// A schemaCompiler reads the schemas of one source, and then compiles them.
type schemaCompiler struct {
	*rules
	logic
	markers
	root     *value
	bySource map[*value]*schema
	inOrder  []*schema
	automata map[string]automaton // by pattern
	outlines map[string]string    // by the pattern of a format
	shapes   map[*value]*schema   // of constant arrays and objects

	// inSet is the outermost "uniqueItems" whose items are being compiled, or nil. Equal items read alike only if the
	// objects that can stand in the same place have one order of members. Such objects have the same parent member.
	inSet  *value
	parent string
	ranks  map[rankedName]int
}

type rankedName struct {
	set          *value
	parent, name string
}

func (b *builder) jsonSchema(source string) *expr {
	c := &schemaCompiler{
		rules: newRules(b, specSchema, source), logic: newLogic(b.spend), root: parseValue(source),
		bySource: map[*value]*schema{}, automata: map[string]automaton{}, outlines: map[string]string{},
		shapes: map[*value]*schema{}, ranks: map[rankedName]int{},
	}
	root := c.read(c.root)
	done := map[*schema]bool{}
	for _, s := range c.inOrder {
		s.checkCycles(done)
	}
	c.markers = c.newMarkers()
	return c.link(c.value(yes, root, c.outermost))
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
	if s := c.bySource[v]; s != nil {
		return s
	}
	if v.kind != typeObject && v.kind != typeBoolean {
		v.fail("a schema must be an object, true or false")
	}
	s := c.newSchema(v)
	c.bySource[v] = s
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
		target := c.read(c.resolve(v))
		if s.all = append(s.all, target); c.isBefore2019() {
			s.onlyRef = target
		}
	case "allOf":
		s.all = append(s.all, c.readAll(v)...)
	case "anyOf":
		s.choices = append(s.choices, choice{branches: c.readAll(v)})
	case "oneOf":
		s.choices = append(s.choices, choice{branches: c.readAll(v), exclusive: true})
	case "not":
		s.conditionals = append(s.conditionals, c.negation(c.read(v)))
	case "if":
		s.conditionals = append(s.conditionals, conditional{c.read(v), c.readOptional(siblings["then"]), c.readOptional(siblings["else"])})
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
		if pattern, outline := formatPatterns(v, siblings["pattern"] != nil); pattern != "" {
			s.patterns, c.outlines[pattern] = append(s.patterns, c.readPattern(pattern, v)), outline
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
	case "uniqueItems":
		if v.as("boolean").text == "true" {
			unique := c.about(v, typeArray)
			unique.unique, s.all = true, append(s.all, unique)
		}
	case "contains":
		s.conditionals = append(s.conditionals, c.readContains(v, siblings["minContains"], siblings["maxContains"]))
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
			s.hints = append(s.hints, c.requiring(v, tag.as("string").text))
		}
	case "dependencies", "dependentRequired", "dependentSchemas":
		for _, name := range v.as("object").keys {
			s.conditionals = append(s.conditionals, c.readDependency(name, v.fields[name]))
		}
		return typeObject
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
		if slices.Contains(unenforceable, key) {
			v.fail("the keyword %q cannot be enforced", key)
		}
	}
	return 0
}

func (c *schemaCompiler) readOptional(v *value) *schema {
	if v == nil {
		return nil
	}
	return c.read(v)
}

// about returns a schema for a keyword that is about some types, and that has to be an atom of its own.
func (c *schemaCompiler) about(keyword *value, types typeSet) *schema {
	s := c.newSchema(keyword)
	s.asserts, s.implied = true, types
	return s
}

func (c *schemaCompiler) requiring(keyword *value, names ...string) *schema {
	s := c.about(keyword, typeObject)
	s.required = names
	return s
}

func (c *schemaCompiler) negation(s *schema) conditional {
	return conditional{test: s, then: c.ofTypes(0)}
}

func (c *schemaCompiler) readDependency(name string, v *value) conditional {
	present := c.requiring(v, name)
	present.types = typeObject
	if v.kind == typeArray {
		return conditional{test: present, then: c.requiring(v, v.strings()...)}
	}
	return conditional{test: present, then: c.read(v)}
}

// readContains returns "not an array whose items all fail the schema".
func (c *schemaCompiler) readContains(v, least, most *value) conditional {
	switch {
	case most != nil:
		most.fail(`the keyword "maxContains" cannot be enforced`)
	case least != nil && least.count() > 1:
		least.fail(`"minContains" cannot be enforced above 1`)
	case least != nil && least.count() == 0:
		return conditional{}
	}
	none := c.about(v, typeArray)
	none.types, none.items = typeArray, c.newSchema(v)
	none.items.conditionals = []conditional{c.negation(c.read(v))}
	return c.negation(none)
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
