package chat

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ardanlabs/jinja"
	"github.com/ncruces/go-strftime"
)

const (
	// maxMacroDepth stops endless recursion, which in Go would end the process.
	maxMacroDepth = 4 * maxNesting
	// maxWrittenBytes bounds the text of the values that one rendering writes out,
	// since indenting can make a request's JSON a hundred times as long.
	maxWrittenBytes = 32 << 20
)

type function = func(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error)

// functions returns what one rendering may call. The names that begin with an
// underscore are those that compile writes into a template.
func functions(now time.Time) map[string]jinja.Value {
	depth, written := 0, new(writer)
	descend := func(by int) function {
		return func([]jinja.Value, map[string]jinja.Value) (jinja.Value, error) {
			if depth += by; depth > maxMacroDepth {
				return jinja.None(), fmt.Errorf("macros call each other more than %d deep", maxMacroDepth)
			}
			return jinja.None(), nil
		}
	}
	values := map[string]jinja.Value{}
	for name, fn := range map[string]function{
		"_tojson":      written.toJSON,
		"_string":      written.toString,
		"_enter":       descend(+1),
		"_leave":       descend(-1),
		"strftime_now": formatting(now),
	} {
		values[name] = jinja.NewCallable(name, fn)
	}
	return values
}

// toString is Python's str.
func (w *writer) toString(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
	switch {
	case len(args) == 0 || args[0].IsUndefined():
		return jinja.NewString(""), nil
	case args[0].IsString():
		return args[0], nil
	}
	return w.format(reprNotation, args[0])
}

// toJSON is Python's json.dumps, with the arguments and defaults of the tojson
// filter in transformers.
func (w *writer) toJSON(args []jinja.Value, named map[string]jinja.Value) (jinja.Value, error) {
	option := func(position int, name string) jinja.Value {
		if position < len(args) {
			return args[position]
		}
		return named[name]
	}
	n := jsonNotation
	if option(1, "ensure_ascii").IsTruthy() {
		n.quote = asciiJSONString
	}
	switch indent := option(2, "indent"); {
	case indent.IsInt():
		n.comma, n.newline, n.indent = ",", "\n", strings.Repeat(" ", max(0, int(indent.AsInt())))
	case indent.IsString():
		n.comma, n.newline, n.indent = ",", "\n", indent.AsString()
	}
	if separators := option(3, "separators"); separators.IsList() {
		pair := separators.AsList().Items
		if len(pair) != 2 || !pair[0].IsString() || !pair[1].IsString() {
			return jinja.None(), errors.New("tojson: separators must be two strings")
		}
		n.comma, n.colon = pair[0].AsString(), pair[1].AsString()
	}
	n.sortKeys = option(4, "sort_keys").IsTruthy()
	return w.format(n, option(0, "x"))
}

func formatting(now time.Time) function {
	return func(args []jinja.Value, _ map[string]jinja.Value) (jinja.Value, error) {
		if len(args) != 1 || !args[0].IsString() {
			return jinja.None(), errors.New("strftime_now takes one format string")
		}
		return jinja.NewString(strftime.Format(args[0].AsString(), now)), nil
	}
}
