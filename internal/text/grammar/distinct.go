package grammar

import "slices"

// No context-free grammar keeps the items of an array apart, so the state of a set has a memory: the keys of the items
// so far. opDistinct records them, and opFresh takes those that are used out of the next item.
// The names of an object are kept apart in the same way, where "minProperties" has to count them.

// distinct is from least to most items that all differ, with commas between them. least is 1 or more, and the caller
// has seen to it that there are enough values. The last of items repeats.
func (b *builder) distinct(r itemReader, items []*expr, least, most int) *expr {
	return b.recording(items[0], items[1:], &memory{itemReader: r}, least-1, fewer(most, 1))
}

// recording is the rest of an item, and then from least to most of the later ones.
func (b *builder) recording(rest *expr, later []*expr, m *memory, least, most int) *expr {
	if rest == never {
		return never
	}
	if most == 0 {
		return rest
	}
	b.spend(len(m.key) / 64)
	e := expr{
		op: opDistinct, x: rest, options: later, memory: m, least: int32(least), most: int32(most),
		first: rest.first, nullable: rest.nullable && least == 0, remembers: *m != memory{itemReader: m.restarted()},
		draft: rest.draft || slices.ContainsFunc(later, func(item *expr) bool { return item.draft }),
	}
	if rest.nullable {
		e.first = e.first.or(byteRange(',', ','))
	}
	return b.intern(e)
}

func (b *builder) deriveDistinct(e *expr, c byte) edge {
	inner := b.derive(e.x, c)
	readings := []*expr{never}
	if inner.to != never {
		m := &memory{e.memory.earlier, e.memory.next(b.vocabulary, c)}
		readings[0] = b.recording(inner.to, e.options, m, int(e.least), int(e.most))
	} else if c != ',' || !e.x.nullable {
		return edge{inner.on.and(byteRange(',', ',').not()).or(byteRange(c, c)), never}
	}
	if c == ',' && e.x.nullable {
		b.spend(len(e.memory.earlier.keys()) / 16)
		m := &memory{e.memory.earlier.with(e.memory.finished()), e.memory.restarted()}
		least, most := e.countDown()
		later := e.options[min(1, len(e.options)-1):]
		readings = append(readings, b.then(b.gap(), b.recording(b.fresh(e.options[0], m), later, m, least, most)))
	}
	on := byteRange(c, c)
	if e.memory.isDone() && c != ',' {
		on = inner.on.and(byteRange(',', ',').not())
	}
	return edge{on, b.alt(readings...)}
}

// fresh is the ways of rest to finish an item that differs from the earlier ones.
func (b *builder) fresh(rest *expr, m *memory) *expr {
	if rest == never || len(m.earlier.startingWith(m.prefix())) == 0 {
		return rest
	}
	if !b.canDiffer(rest, m.earlier, m.itemReader, map[searchState]bool{}) {
		return never
	}
	if rest == empty {
		return empty
	}
	return b.intern(expr{
		op: opFresh, x: rest, memory: m,
		first: rest.first, nullable: rest.nullable && !m.earlier.has(m.finished()), remembers: rest.remembers,
	})
}

type searchState struct {
	rest exprID
	itemReader
}

// canDiffer searches for a way to finish an item whose key is not an earlier one. It is enough to leave their prefixes,
// since no state is a dead end. The search ends, since a value has finitely many spellings.
func (b *builder) canDiffer(rest *expr, earlier *keySet, r itemReader, tried map[searchState]bool) bool {
	b.spend(2 + len(r.key)/64)
	if len(earlier.startingWith(r.prefix())) == 0 || rest.nullable && !earlier.has(r.finished()) {
		return true
	}
	state := searchState{rest.id, r}
	if tried[state] || r.isDone() {
		return false
	}
	tried[state] = true
	var onward []byte
	for c := range rest.first.all() {
		if b.spend(1); c == barrierByte || b.derive(rest, c).to == never {
			continue
		}
		// A byte that differs at once saves following a long item to its end.
		if len(earlier.startingWith(r.next(b.vocabulary, c).prefix())) == 0 {
			return true
		}
		onward = append(onward, c)
	}
	return slices.ContainsFunc(onward, func(c byte) bool {
		return b.canDiffer(b.derive(rest, c).to, earlier, r.next(b.vocabulary, c), tried)
	})
}

func (b *builder) deriveFresh(e *expr, c byte) edge {
	inner := b.derive(e.x, c)
	if inner.to == never {
		return inner
	}
	m := e.memory
	found := edge{byteRange(c, c), b.fresh(inner.to, &memory{m.earlier, m.next(b.vocabulary, c)})}
	if m.inString && m.pending == "" {
		// All bytes that no earlier item has here lead to the same state, which keeps the walk of a mask short.
		taken := byteRange('\\', '\\').or(byteRange(specialLead, specialLead))
		keys := m.earlier.startingWith(m.key)
		b.spend(len(keys) / 16)
		for _, key := range keys {
			if len(key) > len(m.key) {
				taken = taken.or(byteRange(key[len(m.key)], key[len(m.key)]))
			}
		}
		if !taken.has(c) {
			found.on = inner.on.and(taken.not())
		}
	}
	return found
}

// hasValues reports whether the texts of item have at least n different keys. It grows the trie of their keys breadth
// first. No state is a dead end, so each leaf of the trie stands for a key of its own.
func (b *builder) hasValues(start itemReader, item *expr, n int) bool {
	if item == never {
		return false
	}
	leaves, hasChild := 1, map[string]bool{"": false}
	add := func(prefix string) {
		known := prefix
		for _, ok := hasChild[known]; !ok; _, ok = hasChild[known] {
			hasChild[known], known = known != prefix, known[:len(known)-1]
		}
		if known != prefix {
			if hasChild[known] {
				leaves++
			}
			hasChild[known] = true
		}
	}
	type path struct {
		rest *expr
		itemReader
	}
	seen := map[searchState]bool{}
	for queue := []path{{item, start}}; len(queue) > 0 && leaves < n; queue = queue[1:] {
		at := queue[0]
		if at.rest.nullable {
			add(at.finished() + "\xff")
		}
		for c := range at.rest.first.all() {
			if leaves >= n {
				break
			}
			next := path{b.derive(at.rest, c).to, at.next(b.vocabulary, c)}
			b.spend(4 + len(next.key)/16)
			if state := (searchState{next.rest.id, next.itemReader}); next.rest != never && !seen[state] {
				seen[state] = true
				if add(next.prefix()); !next.isDone() {
					queue = append(queue, next)
				}
			}
		}
	}
	return leaves >= n
}

// barrierByte stops every token. Neither UTF-8 nor the spelling of a special token has it, and a token that does is
// never allowed.
const barrierByte = 0xFE

// forget returns e without the memory of its sets, so that its mask can be shared. With upper, later items may
// repeat. Otherwise no token may run into one, and the result allows no more than e does.
func (b *builder) forget(e *expr, upper bool, known map[*expr]*expr) *expr {
	if !e.remembers {
		return e
	}
	if known[e] != nil {
		return known[e]
	}
	var done *expr
	switch b.spend(1); e.op {
	case opSeq:
		done = b.then(b.forget(e.x, upper, known), b.forget(e.y, upper, known))
	case opFresh:
		done = b.fresh(b.forget(e.x, upper, known), e.memory)
	case opDistinct:
		if done = b.forget(e.x, upper, known); upper {
			done = b.then(done, b.repeat(b.afterComma(b.alt(e.options...)), 0, unbounded))
		} else {
			done = b.then(done, b.surelyNext(e))
		}
	default:
		options := slices.Clone(e.options)
		for i, option := range options {
			options[i] = b.forget(option, upper, known)
		}
		done = b.alt(options...)
	}
	known[e] = done
	return done
}

// surelyNext is what may follow the item that e is in, however that item ends. Many tokens close a string and open the
// next, so it includes the opening quote if there are strings to spare.
func (b *builder) surelyNext(e *expr) *expr {
	barrier := b.anyByte(byteRange(barrierByte, barrierByte))
	next := barrier
	if e.least == 0 {
		next = empty
	}
	opened := e.memory.restarted().next(b.vocabulary, '"')
	if b.hasValues(opened, b.derive(e.options[0], '"').to, len(e.memory.earlier.keys())+2) {
		next = b.alt(next, b.afterComma(b.then(b.literal(`"`), barrier)))
	}
	return next
}

// rememberingMask is stateMask inside a set, where each text so far is a state of its own. Only the few tokens that
// go on to another item depend on the memory, so only those are followed one by one.
func (c *call) rememberingMask(e *expr) (found *tokenSet, err error) {
	var bounds [2]*tokenSet
	for i := range bounds {
		var forgetful *expr
		if err := c.build(maxTokenSteps, errTooAmbiguous, func(b *builder) { forgetful = b.forget(e, i == 1, map[*expr]*expr{}) }); err != nil {
			return nil, err
		}
		if forgetful == never {
			bounds[i] = &tokenSet{make([]uint32, len(c.vocabulary.plainUpTo[0]))}
		} else if bounds[i], err = c.stateMask(forgetful); err != nil {
			return nil, err
		}
	}
	err = c.build(maxTokenSteps, errTooAmbiguous, func(b *builder) {
		bits := slices.Clone(bounds[0].bits)
		b.spend(len(bits) / 64)
		for i, word := range bounds[1].bits {
			for bit, doubtful := 0, word&^bits[i]; doubtful != 0; bit, doubtful = bit+1, doubtful>>1 {
				if doubtful&1 != 0 && b.begins(e, b.vocabulary.spellings[32*i+bit]) {
					bits[i] |= 1 << bit
				}
			}
		}
		found = b.internMask(bits)
	})
	return found, err
}

// begins reports whether some text of e begins with text.
func (b *builder) begins(e *expr, text string) bool {
	for i := 0; i < len(text) && e != never; i++ {
		e = b.derive(e, text[i]).to
	}
	return e != never
}
