package param

import (
	"strings"

	"github.com/aloft/aloft/internal/serve"
)

// Rename changes the name of the field that an error blames, for a request that was translated to another protocol.
func Rename(err error, rename func(field string) string) error {
	refusal := *serve.AsError(err)
	if problem, named := strings.CutPrefix(refusal.Message, refusal.Field); named && refusal.Field != "" {
		refusal.Field = rename(refusal.Field)
		refusal.Message = refusal.Field + problem
	}
	return &refusal
}
