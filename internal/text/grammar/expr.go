package grammar

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"math"
	"slices"
)

// An expr is a set of byte strings. It is immutable once its grammar is compiled.
type expr struct {
	id          exprID
	x, y        *expr
	options     []*expr // of an alt, by id; the later items of a set
	node        *node
	memory      *memory
	first       byteSet // holds every byte that a match can begin with, and for opByte no other
	least, most int32
	op          operator
	nullable    bool // it matches the empty string
	draft       bool // it mentions a rule that is not linked yet
	remembers   bool // it is inside an item of a set, and holds the text so far
	compiled    bool // it is part of a Grammar, and not only of a state
}

// An exprID is a structural hash of an expression. Equal expressions have the same id in every grammar, which is how
// they share token masks. The hash is cryptographic, so that a client cannot craft a guide that collides with
// another.
type exprID [2]uint64

func hashID(data []byte) exprID {
	sum := sha256.Sum256(data)
	return exprID{binary.LittleEndian.Uint64(sum[:]), binary.LittleEndian.Uint64(sum[8:])}
}

func (id exprID) appendTo(data []byte) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(data, id[0]), id[1])
}

// and returns the id of the pair. The 0 keeps it apart from the ids of expressions.
func (id exprID) and(other exprID) exprID {
	return hashID(other.appendTo(id.appendTo(make([]byte, 1, 33))))
}

// nth returns the id of a numbered part of what id stands for.
func (id exprID) nth(n int) exprID { return id.and(exprID{uint64(n)}) }

func (id exprID) compare(other exprID) int {
	return cmp.Or(cmp.Compare(id[0], other[0]), cmp.Compare(id[1], other[1]))
}

func byID(x, y *expr) int  { return x.id.compare(y.id) }
func same(x, y *expr) bool { return x.id == y.id }

type operator uint8

const (
	opConstant operator = iota // never or empty
	opByte                     // one byte of first
	opSeq                      // x, then y
	opAlt                      // any of options
	opRepeat                   // x, from least to most times
	opRule                     // x, which may lead back here
	opMachine                  // from least to most moves, from node to an accepting node
	opDistinct                 // x, then from least to most items that differ from it, from each other and from those in memory
	opFresh                    // x, unless it ends an item that is in memory
)

const unbounded = math.MaxInt32

var (
	never = &expr{compiled: true}
	empty = &expr{id: exprID{1}, nullable: true, compiled: true}
)

func (e *expr) identify() exprID {
	data := append(make([]byte, 0, 128), byte(e.op))
	switch e.op {
	case opByte:
		for _, word := range e.first {
			data = binary.LittleEndian.AppendUint64(data, word)
		}
	case opSeq:
		data = e.y.id.appendTo(e.x.id.appendTo(data))
	case opAlt:
		for _, option := range e.options {
			data = option.id.appendTo(data)
		}
	case opRepeat:
		data = e.x.id.appendTo(data)
	case opMachine:
		data = e.node.id.appendTo(data)
	case opDistinct, opFresh:
		data = binary.AppendUvarint(e.x.id.appendTo(data), uint64(len(e.options)))
		for _, item := range e.options {
			data = item.id.appendTo(data)
		}
		data = e.memory.appendTo(data)
	}
	return hashID(binary.LittleEndian.AppendUint64(data, uint64(e.least)<<32|uint64(e.most)))
}

// intern returns the builder's one copy of e.
func (b *builder) intern(e expr) *expr {
	b.spend(1)
	e.id = e.identify()
	known := b.exprs[e.id]
	if known == nil && b.grammar != nil {
		known = b.grammar.find(e.id)
	}
	if known == nil {
		b.spend(3)
		known = new(e)
		known.options = slices.Clone(e.options)
		b.exprs[e.id] = known
	}
	return known
}

// oneByte matches one byte of set. It leaves out the bytes that have no single-byte token, since allowing one could
// lead the text into a dead end.
func (b *builder) oneByte(set byteSet) *expr { return b.anyByte(set.and(b.vocabulary.alphabet)) }

func (b *builder) anyByte(set byteSet) *expr {
	if set == (byteSet{}) {
		return never
	}
	return b.intern(expr{op: opByte, first: set})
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
	case x.op == opRepeat && x.least == 0 && x.most == unbounded && (same(y, x) || y.op == opSeq && same(y.x, x)):
		return y // or the state of "sum ::= sum '+' sum" would grow with each term
	}
	e := expr{op: opSeq, x: x, y: y, first: x.first, nullable: x.nullable && y.nullable, draft: x.draft || y.draft}
	e.remembers = x.remembers || y.remembers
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
	slices.SortFunc(options, byID)
	switch options = slices.CompactFunc(options, same); len(options) {
	case 0:
		return never
	case 1:
		return options[0]
	}
	e := expr{op: opAlt, options: options}
	for _, option := range options {
		e.first = e.first.or(option.first)
		e.nullable = e.nullable || option.nullable
		e.draft, e.remembers = e.draft || option.draft, e.remembers || option.remembers
	}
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
		op: opRepeat, x: x, least: int32(least), most: int32(most),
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
