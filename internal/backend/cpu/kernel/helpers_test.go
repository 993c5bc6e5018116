package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestMain(m *testing.M) {
	for _, set := range Sets() {
		fmt.Println("instruction set under test:", set.Name)
	}
	os.Exit(m.Run())
}

// eachNativeSet gives every set of assembly the same random numbers.
func eachNativeSet(t *testing.T, test func(t *testing.T, set *Set, random *rand.Rand)) {
	if len(nativeSets()) == 0 {
		t.Skip("this processor has only the plain Go kernels")
	}
	for _, set := range nativeSets() {
		t.Run(set.Name, func(t *testing.T) { test(t, set, rand.New(rand.NewPCG(1, 2))) })
	}
}

// fenced copies s to the end of a mapping, so that reading or writing past it is a fault.
func fenced[T any](t *testing.T, s []T) []T {
	size, page := len(View[byte](s)), os.Getpagesize()
	end := (size/page + 1) * page
	memory, err := unix.Mmap(-1, 0, end+page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err == nil {
		err = unix.Mprotect(memory[end:], unix.PROT_NONE)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(memory) })
	fence := View[T](memory[end-size : end])
	copy(fence, s)
	return fence
}

func normal(random *rand.Rand, n int, deviation float32) []float32 {
	x := make([]float32, n)
	for i := range x {
		x[i] = deviation * float32(random.NormFloat64())
	}
	return x
}

// checkClose allows each number an error of absolute + relative·|want|. Only a NaN matches a NaN.
func checkClose(t *testing.T, what string, got, want []float32, absolute, relative float64) {
	t.Helper()
	for i := range want {
		g, w := float64(got[i]), float64(want[i])
		if !(g == w || math.Abs(g-w) <= absolute+relative*math.Abs(w) || math.IsNaN(g) && math.IsNaN(w)) {
			t.Fatalf("%s: number %d of %d is %g, want %g", what, i, len(want), g, w)
		}
	}
}

func checkEqual[T comparable](t *testing.T, what string, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s:\n got %v\nwant %v", what, got, want)
	}
}
