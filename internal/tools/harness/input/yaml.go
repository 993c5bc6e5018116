package input

import (
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"
)

const (
	maxYAMLBytes = 1 << 20
	maxNesting   = 64
	maxKeys      = 20_000
)

// DecodeYAML reads a file of one document into target, and refuses keys that target lacks.
func (f File) DecodeYAML(target any) error {
	documents, err := f.ParseYAML()
	if err != nil {
		return err
	}
	if len(documents) != 1 {
		return fmt.Errorf("%s: expected one YAML document, and found %d", f.Name, len(documents))
	}
	return f.Explain(Later{documents[0]}.Decode(target))
}

// ParseYAML returns the documents that are not empty.
func (f File) ParseYAML() (documents []ast.Node, _ error) {
	tokens, err := f.tokens()
	if err != nil {
		return nil, f.Explain(err)
	}
	parsed, err := parser.Parse(tokens, 0)
	if err != nil {
		return nil, f.Explain(err)
	}
	for _, document := range parsed.Docs {
		if document.Body != nil {
			documents = append(documents, document.Body)
		}
	}
	return documents, nil
}

// tokens lexes the file, and rejects input that would cost the parser too much. The parser's memory is
// quadratic in the nesting depth, and its time is quadratic in the number of keys or documents.
func (f File) tokens() (token.Tokens, error) {
	if len(f.Text) > maxYAMLBytes || !utf8.ValidString(f.Text) {
		return nil, errors.New("a YAML file must be valid UTF-8 of at most 1 MiB")
	}
	tokens, depth, keys := lexer.Tokenize(f.Text), 0, 0
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			depth++
		case token.SequenceEndType, token.MappingEndType:
			depth--
		case token.MappingKeyType, token.MappingValueType, token.DocumentHeaderType, token.DocumentEndType:
			if keys++; keys > maxKeys {
				return nil, fault{t.Position.Line, fmt.Sprintf("the keys and documents pass the limit of %d", maxKeys)}
			}
		case token.AliasType: // a few aliases can expand to billions of values
			return nil, fault{t.Position.Line, "YAML aliases are not supported: put quotes around a value that starts with *"}
		case token.TagType: // tags can make the decoder panic
			return nil, fault{t.Position.Line, "YAML tags are not supported: put quotes around a value that starts with !"}
		}
		if depth > maxNesting || t.Type == token.SequenceEntryType && t.Position.Column > 4*maxNesting {
			return nil, fault{t.Position.Line, fmt.Sprintf("the nesting passes the limit of %d", maxNesting)}
		}
	}
	return tokens, nil
}

type fault struct {
	line  int
	cause string
}

func (f fault) Error() string { return f.cause }

func expected(what string, found ast.Node) error {
	return fault{found.GetToken().Position.Line, fmt.Sprintf("expected %s, and found a %s", what, strings.ToLower(found.Type().String()))}
}

// Explain puts the file's name, and the line if that is known, before an error of decoding.
func (f File) Explain(err error) error {
	if own, ok := errors.AsType[fault](err); ok {
		return fmt.Errorf("%s:%d: %s", f.Name, own.line, own.cause)
	}
	if theirs, ok := errors.AsType[yaml.Error](err); ok && theirs.GetToken() != nil {
		return fmt.Errorf("%s:%d: %s", f.Name, theirs.GetToken().Position.Line, theirs.GetMessage())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", f.Name, err)
	}
	return nil
}

// Later is a value whose type is not known yet.
type Later struct{ node ast.Node }

// UnmarshalYAML implements yaml.NodeUnmarshaler, as do the methods below.
func (l *Later) UnmarshalYAML(node ast.Node) error {
	l.node = node
	return nil
}

// Decode is DecodeYAML for the value.
func (l Later) Decode(target any) error {
	if l.node == nil {
		return nil
	}
	return yaml.NodeToValue(l.node, target, yaml.Strict())
}

// Text is a scalar as it is written, so that False, 1.10 and 007 keep their spellings.
type Text string

func (t *Text) UnmarshalYAML(node ast.Node) error {
	switch node := node.(type) {
	case *ast.NullNode:
	case *ast.LiteralNode:
		*t = Text(node.Value.Value)
	case *ast.StringNode, *ast.IntegerNode, *ast.FloatNode, *ast.BoolNode, *ast.InfinityNode, *ast.NanNode:
		*t = Text(node.GetToken().Value)
	default:
		return expected("a plain value", node)
	}
	return nil
}

// Line is a Text with its line number.
type Line struct {
	Text   string
	Number int
}

func (l *Line) UnmarshalYAML(node ast.Node) error {
	l.Number = node.GetToken().Position.Line
	return (*Text)(&l.Text).UnmarshalYAML(node)
}

// Values is one Text or a list of them.
type Values struct {
	Texts []string
	// IsList tells a list of one from a scalar.
	IsList bool
}

func (v *Values) UnmarshalYAML(node ast.Node) error {
	items := []ast.Node{node}
	if sequence, ok := node.(*ast.SequenceNode); ok {
		items, v.IsList = sequence.Values, true
	}
	v.Texts = make([]string, len(items))
	for i, item := range items {
		if err := (*Text)(&v.Texts[i]).UnmarshalYAML(item); err != nil {
			return err
		}
	}
	return nil
}

// Pairs is a mapping that keeps its order.
type Pairs[T any] []Pair[T]

// Pair is an entry of a mapping.
type Pair[T any] struct {
	Key   string
	Value T
}

func (p *Pairs[T]) UnmarshalYAML(node ast.Node) error {
	mapping, ok := node.(*ast.MappingNode)
	if !ok {
		return expected("a mapping", node)
	}
	*p = make(Pairs[T], len(mapping.Values))
	for i, entry := range mapping.Values {
		(*p)[i].Key = entry.Key.GetToken().Value
		if err := (Later{entry.Value}).Decode(&(*p)[i].Value); err != nil {
			return err
		}
	}
	return nil
}
