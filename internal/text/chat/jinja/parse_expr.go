package jinja

import (
	"fmt"
	"slices"
)

var constants = map[string]Value{"true": true, "True": true, "false": false, "False": false, "none": nil, "None": nil}

// tuple parses one item, or several with commas between them.
func (p *parser) tuple(item func() expr) expr {
	first := item()
	if !p.at(",") {
		return first
	}
	items := []expr{first}
	for p.accept(",") && !p.at("}}", "%}", ")") {
		items = append(items, item())
	}
	return &sequenceLiteral{tupleKind, items}
}

// commaList parses expressions up to end, which it leaves unread.
func (p *parser) commaList(end string) (items []expr) {
	for !p.at(end) {
		if len(items) > 0 {
			p.expect(",")
		}
		items = append(items, p.expression())
	}
	return items
}

// bracketed parses items up to and including end. A comma may follow the last.
func (p *parser) bracketed(end string, item func()) {
	for !p.accept(end) {
		if item(); !p.at(end) {
			p.expect(",")
		}
	}
}

// The functions from here to primary are the levels of precedence, from the loosest.

func (p *parser) expression() expr {
	defer p.nest()()
	unknown := len(p.unknown)
	e := p.or()
	for p.accept("if") {
		choice := &ternary{then: e, condition: p.or()}
		if p.accept("else") {
			choice.otherwise = p.expression()
		}
		e, p.unknown = choice, p.unknown[:unknown]
	}
	return e
}

func (p *parser) or() expr {
	e := p.and()
	for p.accept("or") {
		e = &logical{e, p.and(), true}
	}
	return e
}

func (p *parser) and() expr {
	e := p.not()
	for p.accept("and") {
		e = &logical{e, p.not(), false}
	}
	return e
}

func (p *parser) not() expr {
	if !p.accept("not") {
		return p.comparison()
	}
	defer p.nest()()
	return &unary{"not", p.not()}
}

func (p *parser) comparison() expr {
	chain := comparison{first: p.sum()}
	for {
		switch {
		case p.at("==", "!=", "<", "<=", ">", ">=", "in"):
			chain.links = append(chain.links, link{p.next().text, p.sum()})
		case p.at("not") && p.tokens[1].is("in"):
			p.tokens = p.tokens[2:]
			chain.links = append(chain.links, link{"not in", p.sum()})
		case chain.links == nil:
			return chain.first
		default:
			return &chain
		}
	}
}

func (p *parser) sum() expr { return p.leftToRight(p.concatenation, "+", "-") }

func (p *parser) concatenation() expr {
	variables := p.variables
	parts := []expr{p.product()}
	for p.accept("~") {
		parts = append(parts, p.product())
	}
	if len(parts) == 1 {
		return parts[0]
	}
	// Jinja joins constants as plain text, even those that are marked safe.
	return &concatenation{parts, p.autoescape && p.variables > variables}
}

func (p *parser) product() expr { return p.leftToRight(p.power, "*", "/", "//", "%") }

func (p *parser) leftToRight(operand func() expr, operators ...string) expr {
	e := operand()
	for p.at(operators...) {
		e = &binary{p.next().text, e, operand()}
	}
	return e
}

func (p *parser) power() expr {
	before := p.variables
	e := p.filtered()
	for p.accept("**") {
		constantBase := p.variables == before
		exponent := p.filtered()
		if constantBase && p.variables > before {
			e = &constantPower{e, exponent}
		} else {
			e = &binary{"**", e, exponent}
		}
	}
	return e
}

func (p *parser) filtered() expr {
	e := p.signed()
	for {
		switch {
		case p.accept("|"):
			e = p.filter(e)
		case p.accept("is"):
			e = p.test(e)
		case p.at("("):
			e = p.call(e)
		default:
			return e
		}
	}
}

func (p *parser) signed() expr {
	if !p.at("-", "+") {
		return p.postfix(p.primary())
	}
	defer p.nest()()
	return &unary{p.next().text, p.signed()}
}

func (p *parser) postfix(e expr) expr {
	for {
		switch {
		case p.accept("."):
			if index, isIndex := p.peek().value.(int); isIndex {
				p.next()
				e = &itemOf{e, &literal{index}}
			} else {
				e = &attributeOf{e, p.word()}
			}
		case p.accept("["):
			e = p.subscript(e)
			p.expect("]")
		case p.at("("):
			e = p.call(e)
		default:
			return e
		}
	}
}

func (p *parser) subscript(object expr) expr {
	if p.at("]") {
		return &itemOf{object, &sequenceLiteral{kind: tupleKind}}
	}
	var bounds [3]expr
	colons := 0
	for ; ; colons++ {
		if !p.at(":", "]") {
			bounds[colons] = p.expression()
		}
		if colons == 2 || !p.accept(":") {
			break
		}
	}
	if colons > 0 {
		return &sliceOf{object, bounds}
	}
	keys := bounds[:1]
	for p.accept(",") {
		keys = append(keys, p.expression())
	}
	if len(keys) > 1 {
		return &itemOf{object, &sequenceLiteral{tupleKind, keys}}
	}
	return &itemOf{object, keys[0]}
}

func (p *parser) primary() expr {
	switch t := p.peek(); {
	case t.kind == wordToken:
		name := p.word()
		if value, ok := constants[name]; ok {
			return &literal{value}
		}
		p.scope.mention(name)
		p.noteSpecial(name, true)
		p.variables++
		return variable(name)
	case isText(t.value):
		var joined builder
		for isText(p.peek().value) {
			joined.add(toString(p.next().value))
		}
		return &literal{joined.String()}
	case t.kind == literalToken:
		return &literal{p.next().value}
	case p.accept("("):
		if p.accept(")") {
			return &sequenceLiteral{kind: tupleKind}
		}
		e := p.tuple(p.expression)
		p.expect(")")
		return e
	case p.accept("["):
		list := &sequenceLiteral{kind: listKind}
		p.bracketed("]", func() { list.items = append(list.items, p.expression()) })
		return list
	case p.accept("{"):
		var dict dictLiteral
		p.bracketed("}", func() {
			key := p.expression()
			p.expect(":")
			dict.pairs = append(dict.pairs, [2]expr{key, p.expression()})
		})
		return &dict
	}
	p.unexpected("an expression")
	return nil
}

func (p *parser) call(callee expr) expr {
	if method, ok := callee.(*attributeOf); ok && slices.Contains(unsupportedMethods, method.name) {
		p.fail("the method %s is not supported", method.name)
	}
	if callee == variable("lipsum") {
		p.fail("lipsum is not supported")
	}
	p.variables++
	return &call{callee, p.arguments()}
}

// arguments parses a list in parentheses, if one comes next.
func (p *parser) arguments() (a argumentList) {
	if !p.accept("(") {
		return a
	}
	p.bracketed(")", func() {
		switch {
		case a.spreadNamed != nil:
			p.fail("an argument follows one with **")
		case a.spread == nil && p.accept("*"):
			a.spread = p.expression()
		case p.accept("**"):
			a.spreadNamed = p.expression()
		case p.peek().kind == wordToken && p.tokens[1].is("="):
			name := p.word()
			if slices.ContainsFunc(a.named, func(n namedArgument) bool { return n.name == name }) {
				p.fail("the argument %s is repeated", name)
			}
			p.next()
			a.named = append(a.named, namedArgument{name, p.expression()})
		case a.spread != nil || a.named != nil:
			p.fail("a positional argument follows a named one, or one with *")
		default:
			a.positional = append(a.positional, p.expression())
		}
	})
	return a
}

func (p *parser) filter(operand expr) *applied {
	e := p.applied("filter", filters, operand)
	if slices.Contains([]string{"map", "select", "reject", "selectattr", "rejectattr", "random"}, e.name) {
		p.variables++
	}
	e.argumentList = p.arguments()
	return e
}

func (p *parser) test(operand expr) expr {
	negated := p.accept("not")
	e := p.applied("test", tests, operand)
	switch next := p.peek(); {
	case next.is("("):
		e.argumentList = p.arguments()
	case next.is("is"):
		p.fail("tests cannot be chained")
	case next.kind == literalToken, next.is("[", "{"), next.kind == wordToken && !next.is("else", "or", "and"):
		e.positional = []expr{p.postfix(p.primary())}
	}
	if negated {
		return &unary{"not", e}
	}
	return e
}

func (p *parser) applied(sort string, table map[string]*builtin, operand expr) *applied {
	line, name := p.peek().line, p.word()
	for p.accept(".") {
		name += "." + p.word()
	}
	function := table[name]
	if function == nil {
		problem := fmt.Sprintf("there is no %s named %.64q", sort, name)
		function = define("*", func(*run, Value, arguments) Value { fail("%s", problem); return nil })
		if p.scope.branches == 0 {
			p.unknown = append(p.unknown, token{text: problem, line: line})
		}
	}
	return &applied{name: name, function: function, operand: operand}
}
