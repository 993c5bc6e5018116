package jinja

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

type parser struct {
	tokens []token
	depth  int

	scope  *declarations // of the innermost block
	scopes []*declarations
	macros []*macroDefinition // those that are open
	loops  int                // how many for tags are open
	blocks map[string]*namedBlock

	autoescape bool
	// unknown lists the filters and tests that do not exist and stand outside any condition. One inside
	// a condition fails only if it is reached, so that a template can ask for a filter before using it.
	unknown []token
	// variables counts what has been parsed that Jinja's compiler cannot fold into a constant.
	variables int
}

func parse(tokens []token) *Template {
	p := &parser{tokens: tokens, blocks: map[string]*namedBlock{}}
	p.scope = p.newScope()
	p.scope.block.statements, _ = p.statements()
	if len(p.unknown) > 0 {
		failAt(p.unknown[0].line, "%s", p.unknown[0].text)
	}
	for _, scope := range p.scopes {
		scope.finish()
	}
	return &Template{body: p.scope.block, blocks: p.blocks}
}

func (p *parser) peek() token { return p.tokens[0] }

func (p *parser) next() token {
	t := p.peek()
	if t.kind != endToken {
		p.tokens = p.tokens[1:]
	}
	return t
}

// is reports whether the token is one of these words and symbols.
func (t token) is(texts ...string) bool {
	return (t.kind == wordToken || t.kind == symbolToken) && slices.Contains(texts, t.text)
}

func (p *parser) at(texts ...string) bool { return p.peek().is(texts...) }

func (p *parser) accept(text string) bool {
	found := p.at(text)
	if found {
		p.next()
	}
	return found
}

func (p *parser) expect(text string) {
	if !p.accept(text) {
		p.unexpected(strconv.Quote(text))
	}
}

func (p *parser) word() string {
	if p.peek().kind != wordToken {
		p.unexpected("a name")
	}
	return p.next().text
}

func (p *parser) fail(format string, args ...any) { failAt(p.peek().line, format, args...) }

func (p *parser) unexpected(wanted string) {
	if p.peek().kind == endToken {
		p.fail("expected %s before the end of the template", wanted)
	}
	p.fail("expected %s, got %.40q", wanted, p.peek().text)
}

// nest enters a level of nesting, and returns the function to defer that leaves it.
func (p *parser) nest() func() {
	if p.depth++; p.depth > maxSyntaxDepth {
		p.fail("the template is nested more than %d deep", maxSyntaxDepth)
	}
	return func() { p.depth-- }
}

func (p *parser) newScope() *declarations {
	scope := &declarations{block: new(block), parent: p.scope, mentioned: map[string]bool{}}
	scope.inLoop = p.scope != nil && p.scope.inLoop
	p.scopes = append(p.scopes, scope)
	return scope
}

// within parses with scope as the innermost.
func (p *parser) within(scope *declarations, parse func()) {
	outer := p.scope
	p.scope = scope
	parse()
	p.scope = outer
}

// statements parses up to and including the name of one of the end tags, which it returns.
func (p *parser) statements(ends ...string) (list []statement, end string) {
	defer p.nest()()
	for {
		switch t := p.next(); {
		case t.kind == endToken && len(ends) > 0:
			p.unexpected(strings.Join(ends, " or "))
		case t.kind == endToken:
			return list, ""
		case t.kind == textToken:
			list = append(list, statement{t.line, plainText(t.text)})
		case t.is("{{"):
			list = append(list, statement{t.line, &output{[]expr{p.tuple(p.expression)}, p.autoescape}})
			p.expect("}}")
		case p.at(ends...):
			return list, p.next().text
		default:
			list = append(list, statement{t.line, p.tag()})
			p.expect("%}")
		}
	}
}

// body parses the end of an opening tag, and the statements after it.
func (p *parser) body(ends ...string) ([]statement, string) {
	p.accept(":")
	p.expect("%}")
	return p.statements(ends...)
}

func (p *parser) blockIn(scope *declarations, ends ...string) (b *block, end string) {
	p.within(scope, func() { scope.block.statements, end = p.body(ends...) })
	return scope.block, end
}

func (p *parser) tag() action {
	switch name := p.word(); name {
	case "if":
		return p.ifTag()
	case "for":
		return p.forTag()
	case "break", "continue":
		if !p.scope.inLoop {
			p.fail("%s is outside a loop", name)
		}
		return map[string]flow{"break": breakLoop, "continue": continueLoop}[name]
	case "set":
		return p.setTag()
	case "with":
		return p.withTag()
	case "macro":
		return p.macroTag()
	case "call":
		return p.callTag()
	case "filter":
		return p.filterTag()
	case "generation": // marks the assistant's text, for training
		scope := p.newScope()
		scope.inLoop = false
		body, _ := p.blockIn(scope, "endgeneration")
		return &with{body: body}
	case "autoescape":
		return p.autoescapeTag()
	case "block":
		return p.blockTag()
	case "print":
		return &output{p.commaList("%}"), p.autoescape}
	case "extends", "include", "import", "from":
		p.fail("%s is not supported, as a chat template is a single file", name)
	default:
		p.fail("unexpected tag %q", name)
	}
	return nil
}

func (p *parser) ifTag() action {
	p.scope.branches++
	defer func() { p.scope.branches-- }()
	var tag conditional
	for end := "elif"; end != "endif"; {
		next := branch{line: p.peek().line}
		if end == "elif" {
			next.condition = p.tuple(p.or)
			next.body, end = p.body("elif", "else", "endif")
		} else {
			next.body, end = p.body("endif")
		}
		tag = append(tag, next)
	}
	return tag
}

func (p *parser) forTag() action {
	p.loops++
	defer func() { p.loops-- }()
	tag, scope := &forLoop{target: p.target(false)}, p.newScope()
	eachName(tag.target, scope.mention)
	scope.mention("loop")
	p.expect("in")
	tag.items = p.tuple(p.or)
	if p.accept("if") {
		p.within(p.newScope(), func() { tag.condition = p.expression() })
	}
	tag.recursive, scope.inLoop = p.accept("recursive"), true
	var end string
	if tag.body, end = p.blockIn(scope, "endfor", "else"); end == "else" {
		scope = p.newScope()
		scope.inLoop = scope.inLoop && !tag.recursive
		tag.otherwise, _ = p.blockIn(scope, "endfor")
	}
	return tag
}

// target parses what is assigned to: a variable, a tuple of targets or, in a set tag, a namespace's attribute.
func (p *parser) target(allowNamespace bool) expr {
	defer p.nest()()
	return p.tuple(func() expr {
		if p.accept("(") {
			if p.accept(")") {
				return &sequenceLiteral{kind: tupleKind}
			}
			inner := p.target(false)
			p.expect(")")
			return inner
		}
		name := p.assignableName()
		if allowNamespace && p.accept(".") {
			p.scope.mention(name)
			return &attributeOf{variable(name), p.word()}
		}
		if name == "loop" && p.loops > 0 {
			p.fail("the variable loop cannot be assigned to in a loop")
		}
		p.noteSpecial(name, false)
		return variable(name)
	})
}

func (p *parser) assignableName() string {
	name := p.word()
	if _, isConstant := constants[name]; isConstant {
		p.fail("%s cannot be assigned to", name)
	}
	return name
}

func eachName(target expr, visit func(string)) {
	switch target := target.(type) {
	case variable:
		visit(string(target))
	case *sequenceLiteral:
		for _, item := range target.items {
			eachName(item, visit)
		}
	}
}

func (p *parser) setTag() action {
	target := p.target(true)
	defer eachName(target, p.scope.assign) // after the value, which may read the same names
	if p.accept("=") {
		return &assignment{target, p.tuple(p.expression)}
	}
	tag, scope := &captured{target: target, escape: p.autoescape}, p.newScope()
	p.within(p.newScope(), func() {
		for p.accept("|") {
			tag.filters = append(tag.filters, p.filter(nil))
		}
	})
	tag.body, _ = p.blockIn(scope, "endset")
	return tag
}

func (p *parser) filterTag() action {
	tag, scope := &captured{escape: p.autoescape}, p.newScope()
	arguments := p.newScope()
	p.within(arguments, func() {
		for more := true; more; more = p.accept("|") {
			tag.filters = append(tag.filters, p.filter(nil))
		}
	})
	maps.Copy(p.scope.mentioned, arguments.mentioned)
	tag.body, _ = p.blockIn(scope, "endfilter")
	return tag
}

func (p *parser) withTag() action {
	tag, scope := new(with), p.newScope()
	for !p.at("%}") {
		if len(tag.assignments) > 0 {
			p.expect(",")
		}
		target := p.target(false)
		eachName(target, scope.mention)
		p.expect("=")
		tag.assignments = append(tag.assignments, assignment{target, p.expression()})
	}
	tag.body, _ = p.blockIn(scope, "endwith")
	return tag
}

func (p *parser) macroTag() action {
	m, scope := &macroDefinition{name: p.assignableName()}, p.newScope()
	p.scope.assign(m.name)
	p.signature(m, scope)
	p.macroBody(m, scope, "endmacro")
	return m
}

func (p *parser) callTag() action {
	m, scope := new(macroDefinition), p.newScope()
	if p.at("(") {
		p.signature(m, scope)
	}
	callee, ok := p.expression().(*call)
	if !ok {
		p.fail("expected a call")
	}
	p.macroBody(m, scope, "endcall")
	callee.named = append(callee.named, namedArgument{"caller", m})
	return &callBlock{callee}
}

func (p *parser) signature(m *macroDefinition, scope *declarations) {
	p.expect("(")
	for !p.accept(")") {
		if len(m.parameters) > 0 {
			p.expect(",")
		}
		parameter := namedArgument{name: p.assignableName()}
		if m.takes(parameter.name) {
			p.fail("the parameter %s is repeated", parameter.name)
		}
		scope.mention(parameter.name)
		p.noteSpecial(parameter.name, false)
		if p.accept("=") {
			p.within(scope, func() { parameter.value = p.expression() })
		} else if last := len(m.parameters) - 1; last >= 0 && m.parameters[last].value != nil {
			p.fail("the parameter %s needs a default, as the one before it has one", parameter.name)
		}
		m.parameters = append(m.parameters, parameter)
	}
}

func (p *parser) macroBody(m *macroDefinition, scope *declarations, end string) {
	m.reads, scope.inLoop = map[string]bool{}, false
	p.macros = append(p.macros, m)
	m.body, _ = p.blockIn(scope, end)
	p.macros = p.macros[:len(p.macros)-1]
	for name, read := range m.reads {
		if read {
			scope.mention(name)
		}
	}
	if m.reads["caller"] && slices.Contains(m.parameters, namedArgument{name: "caller"}) {
		p.fail("the parameter caller needs a default")
	}
}

// noteSpecial records the first use of the names that a macro is given only if it reads them.
func (p *parser) noteSpecial(name string, read bool) {
	if name != "caller" && name != "kwargs" && name != "varargs" {
		return
	}
	for _, m := range p.macros {
		if _, seen := m.reads[name]; !seen {
			m.reads[name] = read
		}
	}
}

func (p *parser) autoescapeTag() action {
	setting, ok := p.expression().(*literal)
	if !ok {
		p.fail("autoescape is supported only with true or false")
	}
	tag, outer := &autoescaped{on: isTrue(setting.value)}, p.autoescape
	p.autoescape = tag.on
	tag.body, _ = p.blockIn(p.newScope(), "endautoescape")
	p.autoescape = outer
	return tag
}

func (p *parser) blockTag() action {
	name := p.word()
	if p.blocks[name] != nil {
		p.fail("the block %s is defined twice", name)
	}
	tag := &namedBlock{scoped: p.accept("scoped")}
	if p.blocks[name] = tag; p.at("required") {
		p.fail("a required block is not supported, as a chat template is a single file")
	}
	// Jinja compiles a block apart from the tags around it.
	scope, macros, autoescape := p.newScope(), p.macros, p.autoescape
	scope.parent, scope.inLoop, p.macros, p.autoescape = nil, false, nil, false
	tag.body, _ = p.blockIn(scope, "endblock")
	p.macros, p.autoescape = macros, autoescape
	p.accept(name)
	return tag
}
