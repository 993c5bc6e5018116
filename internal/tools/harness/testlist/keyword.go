package testlist

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// Keywords is an expression of pytest's -k: parts of names, joined by and, or, not and parentheses.
type Keywords struct {
	// Words are the parts of names in it.
	Words []string
	root  matcher
}

// A matcher is asked about a test's names, in lower case.
type matcher func(names string) bool

var keywordToken = regexp.MustCompile(`[()]|(?:\[[^\]]*\]|[^\s()])+`)

// ParseKeywords reads an expression. An empty one matches all tests.
func ParseKeywords(expression string) (*Keywords, error) {
	if len(expression) > maxLineBytes {
		return nil, fmt.Errorf("the expression is longer than the limit of %d bytes", maxLineBytes)
	}
	p := keywordParser{tokens: keywordToken.FindAllString(expression, -1)}
	if len(p.tokens) == 0 {
		return &Keywords{root: func(string) bool { return true }}, nil
	}
	root := p.or()
	if p.err == nil && len(p.tokens) > 0 {
		p.err = fmt.Errorf("expected and or or before %q", p.tokens[0])
	}
	return &Keywords{p.words, root}, p.err
}

// Match reports whether the expression chooses a test that goes by these names. Letter case is ignored.
func (k *Keywords) Match(names ...string) bool {
	return k.root(strings.ToLower(strings.Join(names, "\n")))
}

type keywordParser struct {
	tokens, words []string
	err           error
}

func (p *keywordParser) take(token string) bool {
	if p.err != nil || len(p.tokens) == 0 || p.tokens[0] != token {
		return false
	}
	p.tokens = p.tokens[1:]
	return true
}

func (p *keywordParser) or() matcher {
	left := p.and()
	if !p.take("or") {
		return left
	}
	right := p.or()
	return func(names string) bool { return left(names) || right(names) }
}

func (p *keywordParser) and() matcher {
	left := p.operand()
	if !p.take("and") {
		return left
	}
	right := p.and()
	return func(names string) bool { return left(names) && right(names) }
}

func (p *keywordParser) operand() matcher {
	switch {
	case p.take("not"):
		inner := p.operand()
		return func(names string) bool { return !inner(names) }
	case p.take("("):
		inner := p.or()
		if !p.take(")") && p.err == nil {
			p.err = errors.New("a ( is not closed")
		}
		return inner
	case len(p.tokens) == 0 || slices.Contains([]string{"and", "or", ")"}, p.tokens[0]):
		p.err = errors.New("a name is missing beside and, or, not or a parenthesis")
		return nil
	}
	word := strings.ToLower(p.tokens[0])
	p.words, p.tokens = append(p.words, p.tokens[0]), p.tokens[1:]
	return func(names string) bool { return strings.Contains(names, word) }
}
