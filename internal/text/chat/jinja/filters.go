package jinja

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

// filters are Jinja's, but for tojson, which is transformers'.
var filters map[string]*builtin

func init() {
	filters = map[string]*builtin{
		"default": define(`default_value="" boolean=false`, orDefault),
		"attr":    define("name", attributeOnly),
		"tojson":  define("ensure_ascii=false indent=null separators=null sort_keys=false", toJSON),
		"pprint":  getter(prettyPrint),

		"abs":            getter(func(_ *run, v Value) Value { return absolute(asNumber(v)) }),
		"int":            define("default=0 base=10", toInt),
		"float":          define("default=0.0", toFloat),
		"round":          define(`precision=0 method="common"`, roundNumber),
		"filesizeformat": define("binary=false", fileSize),

		"string":     getter(func(r *run, v Value) Value { return like(v, r.toString(v)) }),
		"lower":      asMethod("", "lower"),
		"upper":      asMethod("", "upper"),
		"capitalize": asMethod("", "capitalize"),
		"trim":       asMethod("chars=null", "strip"),
		"center":     asMethod("width=80", "center"),
		"title":      getter(titleWords),
		"replace":    define("old new count=null", replaceText),
		"format":     define("*", formatText),
		"indent":     define("width=4 first=false blank=false", indent),
		"truncate":   define(`length=255 killwords=false end="..." leeway=null`, truncateText),
		"wordcount":  getter(countWords),
		"wordwrap":   define("width=79 break_long_words=true wrapstring=null break_on_hyphens=true", wordWrap),

		"safe":        getter(func(r *run, v Value) Value { return markup(r.toString(v)) }),
		"escape":      getter(func(r *run, v Value) Value { return escape(like(v, r.toString(v))) }),
		"forceescape": getter(func(r *run, v Value) Value { return escape(r.toString(v)) }),
		"striptags":   define("", stripTags),
		"urlencode":   getter(urlEncode),
		"urlize":      define("trim_url_limit=null nofollow=false target=null rel=null extra_schemes=null", urlize),
		"xmlattr":     define("autospace=true", xmlAttributes),

		"length":     getter(func(r *run, v Value) Value { return r.length(v) }),
		"list":       getter(func(r *run, v Value) Value { return r.newList(r.items(v)) }),
		"first":      getter(func(r *run, v Value) Value { return firstOf(r.iterate(v)) }),
		"last":       getter(last),
		"random":     getter(randomItem),
		"reverse":    getter(reverse),
		"items":      getter(itemsOf),
		"join":       define(`d="" attribute=null`, joinItems),
		"sum":        define("attribute=null start=0", sum),
		"min":        extreme("<"),
		"max":        extreme(">"),
		"sort":       define("reverse=false case_sensitive=false attribute=null", sortItems),
		"dictsort":   define(`case_sensitive=false by="key" reverse=false`, sortPairs),
		"groupby":    define("attribute default=null case_sensitive=false", groupBy),
		"unique":     define("case_sensitive=false attribute=null", unique),
		"batch":      define("linecount fill_with=null", batch),
		"slice":      define("slices fill_with=null", columns),
		"map":        define("*", mapItems),
		"select":     selecting(true, false),
		"reject":     selecting(false, false),
		"selectattr": selecting(true, true),
		"rejectattr": selecting(false, true),
	}
	for alias, name := range map[string]string{"d": "default", "e": "escape", "count": "length"} {
		filters[alias] = filters[name]
	}
}

func orDefault(_ *run, v Value, a arguments) Value {
	if isUndefined(v) || isTrue(a.values[1]) && !isTrue(v) {
		return a.values[0]
	}
	return v
}

func attributeOnly(r *run, v Value, a arguments) Value {
	if value, ok := r.attribute(v, asText(a.values[0])); ok {
		return value
	}
	return undefined{name: a.values[0], owner: typeName(v)}
}

func randomItem(r *run, v Value) Value {
	length := r.length(v)
	if length == 0 {
		return noItem
	}
	return r.mustGet(v, rand.IntN(length))
}

// tryFloat is Python's float.
func (r *run) tryFloat(v Value) (float64, bool) {
	switch {
	case isText(v):
		r.step(len(toString(v)))
		return parseFloat(toString(v))
	case isNumber(v), isUndefined(v):
		return asFloat(v), true
	}
	return 0, false
}

func toFloat(r *run, v Value, a arguments) Value {
	if f, ok := r.tryFloat(v); ok {
		return f
	}
	return a.values[0]
}

func toInt(r *run, v Value, a arguments) Value {
	if isText(v) && isInteger(a.values[1]) {
		r.step(len(toString(v)))
		if n, ok := parseInt(toString(v), asIndex(a.values[1])); ok {
			return n
		}
	}
	if isInteger(v) {
		return asNumber(v)
	}
	f, ok := r.tryFloat(v)
	if !ok || math.IsNaN(f) || math.IsInf(f, 0) && isText(v) {
		return a.values[0]
	}
	return truncate(f)
}

func roundNumber(r *run, v Value, a arguments) Value {
	precision, method := a.values[0], asText(a.values[1])
	r.step(256)
	switch v = asNumber(v); {
	case method == "common" && precision == nil:
		return truncate(round(v, 0))
	case method == "common":
		return round(v, asIndex(precision))
	case method != "ceil" && method != "floor":
		fail("round's method must be common, ceil or floor")
	}
	scale := r.operate("**", 10, precision)
	scaled := r.operate("*", v, scale)
	if f, isFloat := scaled.(float64); isFloat {
		scaled = truncate(map[string]float64{"ceil": math.Ceil(f), "floor": math.Floor(f)}[method])
	}
	return r.operate("/", scaled, scale)
}

func fileSize(r *run, v Value, a arguments) Value {
	size, ok := r.tryFloat(v)
	if !ok {
		mismatch(v, "a number")
	}
	base, units := 1000, []string{"kB", "MB", "GB", "TB", "PB", "EB", "ZB", "YB"}
	if isTrue(a.values[0]) {
		base, units = 1024, []string{"KiB", "MiB", "GiB", "TiB", "PiB", "EiB", "ZiB", "YiB"}
	}
	switch {
	case size == 1:
		return "1 Byte"
	case size < float64(base):
		return fmt.Sprintf("%s Bytes", toString(truncate(size)))
	}
	var limit Value = base
	unit := slices.IndexFunc(units, func(unit string) bool {
		limit = r.operate("*", limit, base)
		return r.compare("<", size, limit) || unit == units[len(units)-1]
	})
	return r.formatValue(float64(base)*size/asFloat(limit), ".1f") + " " + units[unit]
}
