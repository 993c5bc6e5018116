package optest

import (
	"testing"

	"github.com/aloft/aloft/internal/op"
)

var everything = Options{
	DTypes:   []op.DType{op.F32, op.F16, op.BF16},
	KVDTypes: []op.DType{op.FP8},
	Formats:  []op.Format{op.FormatFP8, op.FormatInt8, op.FormatInt4},
}

// A back end that rounds every weight and activation is as far from the reference as an honest one gets.
func TestRoundingBackendPasses(t *testing.T) {
	Check(t, &reference{narrow: true}, everything)
}
