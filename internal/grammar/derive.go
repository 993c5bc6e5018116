package grammar

// An edge leads to an expression's derivative, which is the same for each byte that it is on.
type edge struct {
	on byteSet
	to *expr
}

// advance returns what may follow text in e. Along known edges it allocates nothing.
func (c *Compiler) advance(e *expr, text string) *expr {
	for ; text != ""; text = text[1:] {
		known, ok := c.cache.edge(e, text[0])
		if !ok {
			return c.advanceCold(e, text)
		}
		e = known.to
	}
	return e
}

func (c *Compiler) advanceCold(e *expr, text string) *expr {
	err := c.build(maxTokenSteps, errTooAmbiguous, func(b *builder) {
		for i := range len(text) {
			e = b.derive(e, text[i]).to
		}
	})
	if err != nil {
		return never
	}
	return e
}

// derive returns the edge that leaves e by the byte c.
func (b *builder) derive(e *expr, c byte) edge {
	b.spend(1)
	switch {
	case !e.first.has(c):
		return edge{e.first.not(), never}
	case e.op == opByte:
		return edge{e.first, empty}
	}
	if known, ok := b.cache.edge(e, c); ok {
		return known
	}

	on, readings := allBytes, []*expr(nil)
	// enter reads c as the first byte of part, after which comes rest.
	enter := func(part *expr, rest func() *expr) {
		inner := b.derive(part, c)
		if on = on.and(inner.on); inner.to != never {
			readings = append(readings, b.then(inner.to, rest()))
		}
	}
	switch e.op {
	case opSeq:
		for head, rest := empty, e; head.nullable && rest != empty; {
			head, rest = b.front(rest)
			enter(head, func() *expr { return rest })
		}
	case opAlt:
		for _, option := range e.options {
			enter(option, func() *expr { return empty })
		}
	case opRule:
		enter(e.x, func() *expr { return empty })
	case opRepeat:
		least, most := e.countDown()
		enter(e.x, func() *expr { return b.repeat(e.x, least, most) })
	case opMachine:
		least, most := e.countDown()
		for _, m := range e.place.moves {
			enter(m.by, func() *expr { return b.at(m.to, least, most) })
		}
	}
	found := edge{on, b.merge(readings)}
	b.cache.addEdge(e, found)
	return found
}

// merge is alt, but readings that begin alike share their head. That way the work on a value is
// done once, however many enclosing alternatives are still open.
func (b *builder) merge(readings []*expr) *expr {
	e := b.alt(readings...)
	if len(readings) < 2 || e.op != opAlt {
		return e
	}
	var heads []*expr
	rests := make(map[*expr][]*expr, len(e.options))
	for _, option := range e.options {
		head, rest := option, empty
		if option.op == opSeq {
			head, rest = option.x, option.y
		}
		if rests[head] == nil {
			heads = append(heads, head)
		}
		rests[head] = append(rests[head], rest)
	}
	for i, head := range heads {
		heads[i] = b.then(head, b.alt(rests[head]...))
	}
	return b.alt(heads...)
}
