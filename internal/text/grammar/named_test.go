package grammar

import (
	"errors"
	"testing"
)

func TestAFaultNamesItsPart(t *testing.T) {
	c, good := newTestCompiler(), Named("good", Literal("a"))
	if !accepts(t, start(t, c, good), "a") {
		t.Error("a name changed the language")
	}
	for _, bad := range []Spec{Regex("("), JSONSchema("false")} {
		_, err := c.Compile(ctx, AnyOf(good, Named("bad", bad)))
		if part, ok := errors.AsType[*PartError](err); !ok || part.Name != "bad" {
			t.Errorf("%v: got %v", bad, err)
		}
	}
}
