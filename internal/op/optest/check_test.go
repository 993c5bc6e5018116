package optest

import (
	"flag"
	"testing"

	"github.com/aloft/aloft/internal/op"
)

var large = flag.Bool("large", false, "also run the large cases, which take minutes on a few cores")

var everything = Options{
	DTypes:   []op.DType{op.F32, op.F16, op.BF16},
	KVDTypes: []op.DType{op.FP8},
	Formats:  []op.Format{op.FormatFP8, op.FormatInt8, op.FormatInt4},
}

// A back end that rounds every weight and activation is as far from the reference as a correct one gets.
func TestRoundingBackendPasses(t *testing.T) {
	options := everything
	options.DTypes, options.Large = []op.DType{op.F16, op.BF16}, *large
	Check(t, Rounding(), options)
}

func TestRanges(t *testing.T) {
	for want, numbers := range map[string][]int{
		"":            nil,
		"0-3,8,10-11": {0, 1, 2, 3, 8, 10, 11},
		"0,2,4,6,8,10,12,14,…(11 in all)…,20": {0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20},
	} {
		if got := ranges(numbers); got != want {
			t.Errorf("ranges(%v) = %q, want %q", numbers, got, want)
		}
	}
}
