package grammar

import (
	"fmt"
	"slices"
)

// rules compiles definitions that may refer to each other. Most are inlined. A recursive one is represented by a
// placeholder, its draft, until link has worked out whether it matches anything at all, and whether it matches the
// empty string.
type rules struct {
	*builder
	defined   map[string]*rule
	recursive []*rule
	// lastID starts as a hash of the source, since a rule that leads back to itself cannot be hashed.
	lastID exprID
}

type rule struct {
	name        string
	body, draft *expr
}

func newRules(b *builder, kind Kind, source string) *rules {
	b.spend(len(source) / 16) // for parsing it
	return &rules{builder: b, defined: map[string]*rule{}, lastID: hashID(fmt.Appendf(nil, "%s %#v %s", kind, b.notation, source))}
}

func (rs *rules) newID() exprID {
	rs.lastID = rs.lastID.nth(0)
	return rs.lastID
}

func (rs *rules) define(name string, build func() *expr) *expr {
	r := rs.defined[name]
	switch {
	case r == nil:
		r = &rule{name: name}
		rs.defined[name] = r
		r.body = build()
	case r.body == nil && r.draft == nil:
		r.draft = &expr{op: opRule, id: rs.newID(), draft: true}
		rs.recursive = append(rs.recursive, r)
	}
	if r.draft != nil && r.body != never {
		return r.draft
	}
	return r.body
}

// link returns root with its drafts replaced by finished rules.
func (rs *rules) link(root *expr) *expr {
	rs.turnLeftRecursion()

	// Each rule begins as never, and grows until a pass over all of them learns nothing more.
	finished := map[*expr]*expr{}
	for _, r := range rs.recursive {
		finished[r.draft] = never
	}
	var memo map[*expr]*expr
	for changed := true; changed; {
		changed, memo = false, map[*expr]*expr{}
		for _, r := range rs.recursive {
			body, known := rs.substitute(r.body, finished, memo), finished[r.draft]
			if body != never && (known == never || known.first != body.first || known.nullable != body.nullable) {
				changed = true
				finished[r.draft] = &expr{op: opRule, id: rs.newID(), first: body.first, nullable: body.nullable}
			} else if body != never {
				known.x = body
			}
		}
	}

	entered := map[*expr]bool{}
	for _, r := range rs.recursive {
		if !rs.readsBeforeLooping(finished[r.draft], entered) {
			fail("rule %s can come back to itself through parts that may be empty, before reading anything", r.name)
		}
	}
	return rs.substitute(root, finished, memo)
}

func (b *builder) substitute(e *expr, finished, memo map[*expr]*expr) *expr {
	if !e.draft {
		return e
	}
	if e.op == opRule {
		return finished[e]
	}
	if done, ok := memo[e]; ok {
		return done
	}
	var done *expr
	switch b.spend(1); e.op {
	case opSeq:
		done = b.then(b.substitute(e.x, finished, memo), b.substitute(e.y, finished, memo))
	case opRepeat:
		done = b.repeat(b.substitute(e.x, finished, memo), int(e.least), int(e.most))
	default:
		options := slices.Clone(e.options)
		for i, option := range options {
			options[i] = b.substitute(option, finished, memo)
		}
		if e.op == opDistinct {
			done = b.recording(b.substitute(e.x, finished, memo), options, e.memory, int(e.least), int(e.most))
		} else {
			done = b.alt(options...)
		}
	}
	memo[e] = done
	return done
}

// turnLeftRecursion rewrites each "a = a x | y" as "a = y x*", since deriving the first form would not terminate.
// Earlier rules are inlined where they come first, which turns indirect left recursion into direct.
func (rs *rules) turnLeftRecursion() {
	turned := map[*expr]*expr{}
	for _, r := range rs.recursive {
		// split returns x and y.
		var split func(e *expr) [2]*expr
		memo := map[*expr][2]*expr{}
		split = func(e *expr) [2]*expr {
			if parts, ok := memo[e]; ok {
				return parts
			}
			rs.spend(1)
			parts := [2]*expr{never, e}
			memo[e] = parts
			switch {
			case !e.draft:
			case e == r.draft:
				parts = [2]*expr{empty, never}
			case turned[e] != nil:
				parts = split(turned[e])
			case e.op == opSeq:
				head := split(e.x)
				parts = [2]*expr{rs.then(head[0], e.y), rs.then(head[1], e.y)}
			case e.op == opAlt:
				var xs, ys []*expr
				for _, option := range e.options {
					xs, ys = append(xs, split(option)[0]), append(ys, split(option)[1])
				}
				parts = [2]*expr{rs.alt(xs...), rs.alt(ys...)}
			}
			if parts[0] != never {
				memo[e] = parts
			}
			return memo[e]
		}
		parts := split(r.body)
		r.body = rs.then(parts[1], rs.repeat(parts[0], 0, unbounded))
		turned[r.draft] = r.body
	}
}

// readsBeforeLooping reports whether every way from e back to a rule that it is in reads a byte.
func (b *builder) readsBeforeLooping(e *expr, verdicts map[*expr]bool) bool {
	if ok, seen := verdicts[e]; seen {
		return ok
	}
	b.spend(1)
	verdicts[e] = false // while it is being entered
	leading := e.options
	if e.op == opSeq && e.x.nullable {
		leading = []*expr{e.x, e.y}
	} else if e.x != nil {
		leading = []*expr{e.x}
	}
	verdicts[e] = !slices.ContainsFunc(leading, func(part *expr) bool { return !b.readsBeforeLooping(part, verdicts) })
	return verdicts[e]
}
