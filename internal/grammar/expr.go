package grammar

import (
	"cmp"
	"encoding/binary"
	"math"
	"slices"
	"sync/atomic"
	"unsafe"
)

// An expr is a set of byte strings. It is immutable once its grammar is compiled.
type expr struct {
	shape
	id       uint64  // orders the options of an alt
	options  []*expr // of an alt
	first    byteSet // holds every byte that a match can begin with, and for opByte no other
	nullable bool    // it matches the empty string
	draft    bool    // it mentions a rule that is not linked yet
}

// A shape is what makes two expressions the same.
type shape struct {
	op          operator
	x, y        *expr
	least, most int32
	place       *place
	members     string // the bytes of an opByte, or the ids of an alt's options
}

type operator uint8

const (
	opConstant operator = iota // never or empty
	opByte                     // one byte of first
	opSeq                      // x, then y
	opAlt                      // any of options
	opRepeat                   // x, from least to most times
	opRule                     // x, which may lead back here
	opMachine                  // from least to most moves, from place to an accepting place
)

const unbounded = math.MaxInt32

var (
	never = &expr{}
	empty = &expr{id: 1, nullable: true}

	lastID atomic.Uint64
)

func newID() uint64 { return empty.id + lastID.Add(1) }

func (b *builder) intern(e expr) *expr {
	b.spend(1)
	if known, ok := load(&b.cache, &b.cache.exprs, e.shape); ok {
		return known
	}
	b.spend(3)
	fresh := e
	fresh.id = newID()
	return store(&b.cache, &b.cache.exprs, e.shape, &fresh, int(unsafe.Sizeof(e))+2*len(e.members))
}

// oneByte leaves out the bytes that no token spells alone: past one of those, a text could be stuck.
func (b *builder) oneByte(set byteSet) *expr { return b.anyByte(set.and(b.vocabulary.alphabet)) }

func (b *builder) anyByte(set byteSet) *expr {
	if set == (byteSet{}) {
		return never
	}
	members := make([]byte, 0, 32)
	for _, word := range set {
		members = binary.LittleEndian.AppendUint64(members, word)
	}
	return b.intern(expr{shape: shape{op: opByte, members: string(members)}, first: set})
}

func (b *builder) literal(text string) *expr {
	e := empty
	for i := len(text) - 1; i >= 0; i-- {
		e = b.then(b.oneByte(byteRange(text[i], text[i])), e)
	}
	return e
}

func (b *builder) then(x, y *expr) *expr {
	switch {
	case x == never || y == never:
		return never
	case x == empty:
		return y
	case y == empty:
		return x
	case x.op == opRepeat && x.least == 0 && x.most == unbounded && (y == x || y.op == opSeq && y.x == x):
		return y // or the state of "sum ::= sum '+' sum" would grow with each term
	}
	e := expr{shape: shape{op: opSeq, x: x, y: y}, first: x.first, nullable: x.nullable && y.nullable, draft: x.draft || y.draft}
	if x.nullable {
		e.first = e.first.or(y.first)
	}
	return b.intern(e)
}

func (b *builder) seq(parts ...*expr) *expr {
	e := empty
	for _, part := range slices.Backward(parts) {
		e = b.then(part, e)
	}
	return e
}

// front cuts e into a head that is no sequence, and the rest. Sequences are flattened only here,
// as far as they are read, so that entering a rule costs the same whatever its length.
func (b *builder) front(e *expr) (head, rest *expr) {
	for rest = empty; e.op == opSeq; e = e.x {
		rest = b.then(e.y, rest)
	}
	return e, rest
}

func (b *builder) alt(parts ...*expr) *expr {
	var options []*expr
	for _, part := range parts {
		if part.op == opAlt {
			options = append(options, part.options...)
		} else if part != never {
			options = append(options, part)
		}
	}
	b.spend(len(options))
	slices.SortFunc(options, func(x, y *expr) int { return cmp.Compare(x.id, y.id) })
	switch options = slices.Compact(options); len(options) {
	case 0:
		return never
	case 1:
		return options[0]
	}
	e := expr{shape: shape{op: opAlt}, options: options}
	ids := make([]byte, 0, 4*len(options))
	for _, option := range options {
		ids = binary.AppendUvarint(ids, option.id)
		e.first = e.first.or(option.first)
		e.nullable = e.nullable || option.nullable
		e.draft = e.draft || option.draft
	}
	e.members = string(ids)
	return b.intern(e)
}

func (b *builder) optional(x *expr) *expr { return b.alt(x, empty) }

func (b *builder) repeat(x *expr, least, most int) *expr {
	least, most = min(least, unbounded), min(most, unbounded)
	switch {
	case least > most, x == never && least > 0:
		return never
	case most == 0, x == never, x == empty:
		return empty
	case x.nullable:
		least = 0
	case least == 1 && most == 1:
		return x
	}
	return b.intern(expr{
		shape: shape{op: opRepeat, x: x, least: int32(least), most: int32(most)},
		first: x.first, nullable: least == 0, draft: x.draft,
	})
}

// countDown returns the counts that are left after one more repetition or move.
func (e *expr) countDown() (least, most int) { return max(int(e.least)-1, 0), fewer(int(e.most), 1) }

func fewer(most, by int) int {
	if most == unbounded {
		return unbounded
	}
	return most - by
}
