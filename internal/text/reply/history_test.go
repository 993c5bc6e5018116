package reply

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

func TestAMisspeltRoleIsRefused(t *testing.T) {
	for role, want := range map[string]string{
		`"user"`:    "<nil>",
		`"ipython"`: "<nil>",
		`"User"`:    `is "User", and must be written "user"`,
		`" tool."`:  `must be written "tool"`,
		`null`:      "messages[0].role must be a string",
		`5`:         "messages[0].role must be a string",
	} {
		_, err := detect(plainTemplate).replay(json.RawMessage(`[{"role": `+role+`, "content": "?"}]`), printing{})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", role, err, want)
		}
	}
}
