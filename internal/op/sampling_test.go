package op_test

import (
	"testing"

	"github.com/aloft/aloft/internal/op"
)

// Users keep seeds, and every back end has its own copy of the generator.
func TestUniformIsSplitMix64(t *testing.T) {
	// The generator's well-known first outputs from the state 0.
	for position, output := range []uint64{0xe220a8397b1dcdaf, 0x6e789e6aa1b965f4, 0x06c45d188009454f} {
		if got, want := op.RandomKey(0).Uniform(int32(position)), float32(output>>40)/(1<<24); got != want {
			t.Errorf("position %d draws %g, want %g", position, got, want)
		}
	}
}

// Pairs of neighbouring draws fill a square evenly only if they are uniform and independent.
func TestNeighbouringDrawsAreIndependent(t *testing.T) {
	const (
		side, pairs = 16, 50_000
		limit       = 348 // the 99.99th percentile of chi-square with side² - 1 degrees of freedom
	)
	for name, draw := range map[string]func(i int) float32{
		"positions": func(i int) float32 { return op.NewRandomKey(0, 0).Uniform(int32(i)) },
		"sequences": func(i int) float32 { return op.NewRandomKey(0, i).Uniform(5) },
		"seeds":     func(i int) float32 { return op.NewRandomKey(uint64(i), 0).Uniform(5) },
		"a seed and a sequence": func(i int) float32 {
			return op.NewRandomKey(uint64(i/2+i%2), 1-i%2).Uniform(5)
		},
		"a sequence and a position": func(i int) float32 { return op.NewRandomKey(0, i/2+i%2).Uniform(int32(1 - i%2)) },
	} {
		var counts [side * side]float64
		for i := range pairs {
			counts[int(draw(2*i)*side)*side+int(draw(2*i+1)*side)]++
		}
		chiSquare, expected := 0.0, float64(pairs)/side/side
		for _, count := range counts {
			chiSquare += (count - expected) * (count - expected) / expected
		}
		if chiSquare > limit {
			t.Errorf("over %s, chi-square is %.0f, above %d", name, chiSquare, limit)
		}
	}
}
