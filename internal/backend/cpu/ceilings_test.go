package cpu

import (
	"testing"

	"github.com/aloft/aloft/internal/op"
)

func TestCeilingsAreRatesPerSecond(t *testing.T) {
	c, err := newBackend(t, Options{Threads: 2}).Ceilings(op.Config{DType: op.BF16})
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("%+v", c)
	for _, rate := range []float64{c.BytesPerSecond, c.FLOPsPerSecond, c.QuantizedFLOPsPerSecond} {
		if !(rate > 1e6 && rate < 1e14) {
			t.Errorf("%g is no rate of two threads", rate)
		}
	}
}
