package jinja

import (
	"math"
	"math/big"
	"math/bits"
	"slices"
)

// The methods of values other than strings. The sandbox withholds those that would change a value.
var (
	dictMethods, intMethods, floatMethods map[string]*builtin
	sequenceMethods                       map[kind]map[string]*builtin
)

// getter defines a builtin without parameters.
func getter(get func(r *run, v Value) Value) *builtin {
	return define("", func(r *run, v Value, _ arguments) Value { return get(r, v) })
}

func init() {
	dictMethods = map[string]*builtin{
		"keys":   getter(func(r *run, v Value) Value { return r.newSequence(keysKind, asDict(v).keys) }),
		"values": getter(func(r *run, v Value) Value { return r.newSequence(valuesKind, asDict(v).values) }),
		"items":  getter(func(r *run, v Value) Value { return r.newSequence(itemsKind, r.pairs(asDict(v))) }),
		"copy":   getter(func(r *run, v Value) Value { return r.makeDict(arguments{values: []Value{v}}) }),
		"get": define("key default=null /", func(r *run, v Value, a arguments) Value {
			r.scan(a.values[0])
			if value, ok := asDict(v).Get(a.values[0]); ok {
				return value
			}
			return a.values[1]
		}),
		"fromkeys": define("iterable value=null /", func(r *run, _ Value, a arguments) Value {
			d := new(Dict)
			for key := range r.iterate(a.values[0]).all {
				r.put(d, key, a.values[1])
			}
			return d
		}),
	}

	count := define("value /", func(r *run, v Value, a arguments) Value {
		return len(slices.DeleteFunc(r.items(v), func(item Value) bool { return !r.equal(item, a.values[0]) }))
	})
	index := define("value start=0 stop=9223372036854775807 /", func(r *run, v Value, a arguments) Value {
		items := v.(*List).items
		from, to, _ := sliceBounds(len(items), asIndex(a.values[1]), asIndex(a.values[2]), nil)
		for i := from; i < to; i++ {
			if r.step(1); r.equal(items[i], a.values[0]) {
				return i
			}
		}
		fail("%.40s is not in the list", repr(a.values[0]))
		return nil
	})
	disjoint := define("other /", func(r *run, v Value, a arguments) Value {
		return !slices.ContainsFunc(r.items(a.values[0]), func(item Value) bool { return r.contains(v, item) })
	})
	sequenceMethods = map[kind]map[string]*builtin{
		listKind:  {"count": count, "index": index, "copy": getter(func(r *run, v Value) Value { return r.newList(r.items(v)) })},
		tupleKind: {"count": count, "index": index},
		rangeKind: {"count": count, "index": index},
		keysKind:  {"isdisjoint": disjoint},
		itemsKind: {"isdisjoint": disjoint},
		setKind:   {"isdisjoint": disjoint},
	}

	conjugate := getter(func(_ *run, v Value) Value { return asNumber(v) })
	intMethods = map[string]*builtin{
		"conjugate":        conjugate,
		"as_integer_ratio": getter(func(r *run, v Value) Value { return r.newTuple(asNumber(v), 1) }),
		"bit_length":       getter(func(_ *run, v Value) Value { return asBig(v).BitLen() }),
		"bit_count": getter(func(_ *run, v Value) Value {
			count := 0
			for _, word := range asBig(v).Bits() {
				count += bits.OnesCount(uint(word))
			}
			return count
		}),
		"to_bytes":   notSupported("to_bytes"),
		"from_bytes": notSupported("from_bytes"),
	}
	floatMethods = map[string]*builtin{
		"conjugate":  conjugate,
		"is_integer": getter(func(_ *run, v Value) Value { return math.Mod(asFloat(v), 1) == 0 }),
		"as_integer_ratio": getter(func(r *run, v Value) Value {
			truncate(v) // fails for an infinity or NaN
			ratio := new(big.Rat).SetFloat64(asFloat(v))
			return r.newTuple(normalized(ratio.Num()), normalized(ratio.Denom()))
		}),
		"hex":     notSupported("hex"),
		"fromhex": notSupported("fromhex"),
	}
}
