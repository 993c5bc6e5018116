package jinja

import (
	"fmt"
	"iter"
	"math"
	"math/big"
	"slices"
)

// A Dict is a dictionary that keeps its keys in the order of their insertion. The zero Dict is empty. It
// must not be changed once another value holds it.
type Dict struct {
	keys, values []Value
	index        map[any]int // by hashKey; nil while the keys are a few strings
	measure
}

// Most dicts are messages and schemas with a few keys, for which a map would cost more than it saves.
const smallDict = 8

// Len returns the number of keys.
func (d *Dict) Len() int { return len(d.keys) }

// Get returns the value of a key, and whether the dict has it.
func (d *Dict) Get(key Value) (Value, bool) {
	if i := d.find(key); i >= 0 {
		return d.values[i], true
	}
	return nil, false
}

// Set adds a key, or replaces its value and leaves it in its place.
func (d *Dict) Set(key, value Value) {
	d.include(value)
	if i := d.find(key); i >= 0 {
		d.values[i] = value
		return
	}
	d.include(key)
	d.keys, d.values = append(d.keys, key), append(d.values, value)
	if d.index != nil || d.Len() > smallDict || !is[string](key) {
		if d.index == nil {
			d.index = map[any]int{}
		}
		for i := len(d.index); i < d.Len(); i++ {
			d.index[hashKey(d.keys[i])] = i
		}
	}
}

// All yields the keys and their values in order.
func (d *Dict) All() iter.Seq2[Value, Value] {
	return func(yield func(Value, Value) bool) {
		for i, key := range d.keys {
			if !yield(key, d.values[i]) {
				return
			}
		}
	}
}

func (d *Dict) find(key Value) int {
	hash := hashKey(key)
	if d.index == nil {
		return slices.Index(d.keys, hash)
	}
	if i, ok := d.index[hash]; ok {
		return i
	}
	return -1
}

// put is Set, charged to the meter.
func (r *run) put(d *Dict, key, value Value) {
	r.scan(key)
	r.allocate(4 * valueBytes)
	d.Set(key, value)
	d.check()
}

func (r *run) pairs(d *Dict) (pairs []Value) {
	for key, value := range d.All() {
		pairs = r.push(pairs, r.newTuple(key, value))
	}
	return pairs
}

// setOf returns a dict whose keys are the items of an iterable.
func (r *run) setOf(iterable Value) *Dict {
	set := new(Dict)
	for item := range r.iterate(iterable).all {
		r.put(set, item, nil)
	}
	return set
}

func isHashable(v Value) bool {
	if l, ok := v.(*List); ok {
		return l.kind != listKind && !l.kind.setLike() && !slices.ContainsFunc(l.items, func(item Value) bool { return !isHashable(item) })
	}
	return !is[*Dict](v)
}

// encodedKey stands for a key that Go cannot compare by itself.
type encodedKey string

// hashKey returns a comparable value that is the same for keys that are equal in Python, such as 1, 1.0 and True.
func hashKey(key Value) any {
	switch v := key.(type) {
	case string, int, nil:
		return key
	case markup:
		return string(v)
	case bool:
		return asNumber(v)
	case float64:
		if v == math.Trunc(v) && !math.IsInf(v, 0) {
			return hashKey(truncate(v))
		}
	case *big.Int:
		return encodedKey(v.String())
	case undefined:
		return undefined{}
	case *List, *Dict:
		return sequenceKey(key)
	}
	return key
}

func sequenceKey(key Value) encodedKey {
	if !isHashable(key) {
		fail("a %s cannot be a key, or be part of one", typeName(key))
	}
	var b builder
	b.add(typeName(key))
	for _, item := range key.(*List).items {
		hash, layout := hashKey(item), "%T %v"
		if measureOf(hash).opaque && !is[encodedKey](hash) {
			layout = "%T %p"
		}
		text := fmt.Sprintf(layout, hash, hash)
		b.add(fmt.Sprint(" ", len(text), ":"), text)
	}
	return encodedKey(b.String())
}
