package jinja

// tests are Jinja's, which follow the word "is".
var tests map[string]*builtin

func init() {
	tests = map[string]*builtin{
		"defined":   predicate(func(v Value) bool { return !isUndefined(v) }),
		"undefined": predicate(isUndefined),
		"none":      predicate(func(v Value) bool { return v == nil }),
		"true":      predicate(func(v Value) bool { return v == true }),
		"false":     predicate(func(v Value) bool { return v == false }),
		"boolean":   predicate(is[bool]),
		"integer":   predicate(func(v Value) bool { return isInteger(v) && !is[bool](v) }),
		"float":     predicate(is[float64]),
		"number":    predicate(isNumber),
		"string":    predicate(isText),
		"escaped":   predicate(isMarkup),
		"mapping":   predicate(is[*Dict]),
		"sequence":  predicate(isSequence),
		"iterable":  predicate(isIterable),
		"callable":  predicate(is[callable]),

		"filter": getter(func(r *run, v Value) Value { return r.namesOneOf(filters, v) }),
		"test":   getter(func(r *run, v Value) Value { return r.namesOneOf(tests, v) }),
		"lower":  getter(func(r *run, v Value) Value { return r.method(v, "islower") }),
		"upper":  getter(func(r *run, v Value) Value { return r.method(v, "isupper") }),
		"odd":    getter(func(r *run, v Value) Value { return r.equal(r.operate("%", v, 2), 1) }),
		"even":   getter(func(r *run, v Value) Value { return r.equal(r.operate("%", v, 2), 0) }),

		"divisibleby": define("num", func(r *run, v Value, a arguments) Value { return r.equal(r.operate("%", v, a.values[0]), 0) }),
		"in":          define("seq", func(r *run, v Value, a arguments) Value { return r.contains(a.values[0], v) }),
		"sameas":      define("other", sameAs),
	}
	for _, names := range [][]string{
		{"==", "eq", "equalto"}, {"!=", "ne"}, {"<", "lt", "lessthan"}, {"<=", "le"}, {">", "gt", "greaterthan"}, {">=", "ge"},
	} {
		for _, name := range names {
			tests[name] = define("other /", func(r *run, v Value, a arguments) Value { return r.compare(names[0], v, a.values[0]) })
		}
	}
}

func predicate(holds func(Value) bool) *builtin {
	return getter(func(_ *run, v Value) Value { return holds(v) })
}

// isSequence reports whether v has a length and can be indexed, as strings and dicts also can.
func isSequence(v Value) bool {
	l, isList := v.(*List)
	return isList && l.kind.indexable() || isText(v) || is[*Dict](v) || isUndefined(v)
}

func (r *run) namesOneOf(table map[string]*builtin, v Value) bool {
	r.scan(v)
	name, _ := hashKey(v).(string)
	return table[name] != nil
}

// sameAs is Python's "is". Whether two equal numbers or strings are one object is up to Python's
// implementation; here they are.
func sameAs(r *run, v Value, a arguments) Value {
	other := a.values[0]
	if isNumber(v) || isText(v) {
		return typeName(v) == typeName(other) && isMarkup(v) == isMarkup(other) && r.equal(v, other)
	}
	return !isUndefined(v) && v == other
}
