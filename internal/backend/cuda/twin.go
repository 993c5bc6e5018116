package cuda

import (
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"sync"
)

var layoutChecks sync.Map // of reflect.Type to string, since every layer asks again

// twin returns C++ that compiles only if a struct has the layout of T: the same size, and for each field of
// T a member of its size at its offset. A member has the field's name in snake case, or that of its c tag.
// The fields of an embedded struct count as T's own.
func twin[T any](cType string) string {
	t := reflect.TypeFor[T]()
	checks, ok := layoutChecks.Load(t)
	if !ok {
		checks = fmt.Sprintf("static_assert(sizeof(Twin) == %d);\n%s", t.Size(), memberChecks(t, "", 0))
		layoutChecks.Store(t, checks)
	}
	return fmt.Sprintf("namespace check_%s {\nusing Twin = %s;\n%s}\n", t.Name(), cType, checks)
}

var wordStart = regexp.MustCompile(`([a-z0-9])([A-Z])`)

func memberChecks(t reflect.Type, prefix string, start uintptr) string {
	var checks strings.Builder
	for field := range t.Fields() {
		name, tagged := field.Tag.Lookup("c")
		if !tagged {
			name = strings.ToLower(wordStart.ReplaceAllString(field.Name, "${1}_${2}"))
		}
		switch member, offset := prefix+name, start+field.Offset; {
		case field.Name == "_":
		case field.Anonymous && !tagged:
			checks.WriteString(memberChecks(field.Type, prefix, offset))
		case field.Type.Kind() == reflect.Struct:
			checks.WriteString(memberChecks(field.Type, member+".", offset))
		default: // NVRTC has no offsetof
			fmt.Fprintf(&checks, "static_assert(__INTADDR__(&((Twin*)0)->%s) == %d && sizeof(Twin::%[1]s) == %[3]d, %[1]q);\n",
				member, offset, field.Type.Size())
		}
	}
	return checks.String()
}
