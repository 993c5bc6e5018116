package kv

import (
	"testing"

	"pgregory.net/rapid"
)

func TestIndexFindsWhatAMapWould(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		x, want := newIndex(1), map[key]*block{} // two chains, so that they grow long
		for _, name := range rapid.SliceOf(rapid.ByteMax(15)).Draw(t, "keys") {
			if k := (key{name}); want[k] != nil {
				x.remove(want[k])
				delete(want, k)
			} else {
				want[k] = new(block)
				x.add(want[k], &k)
			}
			for other := range byte(16) {
				if k := (key{other}); x.find(&k) != want[k] {
					t.Fatalf("key %d gives %p, want %p", other, x.find(&k), want[k])
				}
			}
		}
	})
}
