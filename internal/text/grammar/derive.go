package grammar

import "context"

// An edge is a transition: every byte in on leads to the same derivative, to.
type edge struct {
	on byteSet
	to *expr
}

func findEdge(edges []edge, by byte) (edge, bool) {
	for i := range edges {
		if edges[i].on.has(by) {
			return edges[i], true
		}
	}
	return edge{}, false
}

// advance returns what may follow text in the state e. Along known edges it allocates nothing.
func (r *request) advance(ctx context.Context, e *expr, text string) (*expr, error) {
	var work *call
	for i := 0; i < len(text) && e != never; i++ {
		if !e.first.has(text[i]) {
			return never, nil
		}
		edges, _ := load(&r.cache, &r.cache.edges, stateKey{r.grammar, e.id})
		found, ok := findEdge(edges, text[i])
		if !ok {
			if work == nil {
				work = r.newCall(ctx)
			}
			var err error
			if found, err = work.newEdge(r.grammar, e, text[i]); err != nil {
				return nil, err
			}
		}
		e = found.to
	}
	return e, nil
}

// newEdge derives a state of g. The result holds no two equal expressions, so its size is the same
// whichever way it was reached.
func (c *call) newEdge(g *Grammar, from *expr, by byte) (found edge, err error) {
	err = c.build(maxTokenSteps, errTooAmbiguous, func(b *builder) {
		b.grammar = g
		b.gather(from, b.exprs)
		found = b.derive(from, by)
		clear(b.exprs)
		bytes := b.gather(found.to, b.exprs)
		if bytes > g.stateLimit() && found.to.remembers {
			check(errSetTooLarge)
		} else if bytes > g.stateLimit() {
			check(errTooAmbiguous)
		}
		b.cache.addEdge(stateKey{g, from.id}, found, bytes)
	})
	return found, err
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
	if known, ok := findEdge(b.edges[e.id], c); ok {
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
	case opDistinct:
		out := b.deriveDistinct(e, c)
		on, readings = out.on, []*expr{out.to}
	case opFresh:
		out := b.deriveFresh(e, c)
		on, readings = out.on, []*expr{out.to}
	case opMachine:
		least, most := e.countDown()
		for _, m := range e.node.moves {
			enter(m.by, func() *expr { return b.at(m.to, least, most) })
		}
	}
	found := edge{on, b.merge(readings)}
	b.spend(2)
	b.edges[e.id] = append(b.edges[e.id], found)
	return found
}

// merge is alt with common heads factored out of the alternatives. That way the work on a value is done once,
// however many enclosing alternatives are still open.
func (b *builder) merge(readings []*expr) *expr {
	e := b.alt(readings...)
	if len(readings) < 2 || e.op != opAlt {
		return e
	}
	var heads []*expr
	rests := make(map[exprID][]*expr, len(e.options))
	for _, option := range e.options {
		head, rest := option, empty
		if option.op == opSeq {
			head, rest = option.x, option.y
		}
		if rests[head.id] == nil {
			heads = append(heads, head)
		}
		rests[head.id] = append(rests[head.id], rest)
	}
	for i, head := range heads {
		heads[i] = b.then(head, b.alt(rests[head.id]...))
	}
	return b.alt(heads...)
}
