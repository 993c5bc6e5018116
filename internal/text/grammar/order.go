package grammar

// maxTracked is how many optional members of an object are kept from coming twice, when they may come in any order.
// Each doubles the size of the object's grammar.
const maxTracked = 6

// anyOrder is the inside of an object that has the required members in their order, optional ones anywhere, and any
// number of other ones at the end.
func (b *builder) anyOrder(l list, required, optional []*expr, other *expr) *expr {
	tracked := optional[:min(len(optional), maxTracked)]
	untracked := b.alt(optional[len(tracked):]...)
	type position struct{ required, written int }
	// after is the rest of an object that has a member already, and next the ways to go on with one more.
	var after func(position) *expr
	next := func(at position) *expr {
		var ways []*expr
		if at.required < len(required) {
			ways = append(ways, b.then(required[at.required], after(position{at.required + 1, at.written})))
		}
		for i, member := range tracked {
			if at.written&(1<<i) == 0 {
				ways = append(ways, b.then(member, after(position{at.required, at.written | 1<<i})))
			}
		}
		return b.alt(ways...)
	}
	end := func(at position, begun bool) *expr {
		if at.required < len(required) {
			return never
		}
		return b.end(l, begun, other, 0, unbounded)
	}
	known := map[position]*expr{}
	after = func(at position) *expr {
		if known[at] == nil {
			known[at] = b.then(
				b.repeat(b.then(l.separator, untracked), 0, len(optional)-len(tracked)),
				b.alt(b.then(l.separator, next(at)), end(at, true)))
		}
		return known[at]
	}
	return b.alt(next(position{}), b.then(untracked, after(position{})), end(position{}, false))
}
