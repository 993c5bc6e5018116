package openai

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/runtime/budget"
)

func sized(id string, bytes int, earlier ...*storedItem) *storedResponse {
	return &storedResponse{id: id, items: slices.Concat(earlier, []*storedItem{{id: "item of " + id, text: make([]byte, bytes)}})}
}

func TestAResponseExpiresWithoutBeingAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		memory := budget.New(1 << 20)
		s := newResponseStore(memory, time.Hour)
		s.add(0, sized("a", 100))
		if time.Sleep(time.Hour - time.Second); s.response(0, "a") == nil {
			t.Error("it expired early")
		}
		time.Sleep(2 * time.Second)
		if used, _ := memory.Usage(); used != 0 || s.response(0, "a") != nil || s.item(0, "item of a") != nil {
			t.Errorf("it is still there, and %d bytes are charged", used)
		}
	})
}

func TestNeitherAFloodNorAnOversizedResponseCostsAnotherKeyItsShare(t *testing.T) {
	s := newResponseStore(budget.New(8<<20), time.Hour)
	s.add(0, sized("quiet", 400<<10))
	for i := range 100 {
		s.add(1, sized(fmt.Sprint(i), 100<<10))
	}
	if s.add(1, sized("oversized", 1<<20)) || s.response(0, "quiet") == nil || s.response(1, "99") == nil || s.response(1, "0") != nil {
		t.Error("the wrong responses were dropped")
	}
}

func TestTheStoreChargesEachItemOnceAndStaysWithinItsLimit(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		memory := budget.New(800 << 10)
		s := newResponseStore(memory, time.Hour)
		var made [2][]*storedResponse // also those that were dropped, which an open request may still continue
		for i := range rapid.IntRange(1, 60).Draw(r, "steps") {
			key := rapid.IntRange(0, 1).Draw(r, "key")
			earlier := rapid.SampledFrom(append([]*storedResponse{{}}, made[key]...)).Draw(r, "earlier")
			if rapid.IntRange(0, 3).Draw(r, "action") == 0 {
				s.remove(key, earlier.id)
			} else {
				next := sized(fmt.Sprint(i), rapid.IntRange(0, 30<<10).Draw(r, "bytes"), earlier.items...)
				if made[key] = append(made[key], next); s.add(key, next) != (s.response(key, next.id) != nil) {
					r.Fatal("add misreports")
				}
			}
			want, held := int64(0), map[*storedItem]bool{}
			for key, responses := range made {
				for _, response := range responses {
					if s.response(key, response.id) != nil {
						want += response.ownBytes()
						for _, item := range response.items {
							held[item] = true
						}
					}
				}
				for _, response := range responses {
					item := response.items[len(response.items)-1]
					if held[item] {
						want += item.bytes()
					}
					if (s.item(key, item.id) != nil) != held[item] || s.item(1-key, item.id) != nil {
						r.Fatalf("%s is misplaced", item.id)
					}
				}
			}
			if used, _ := memory.Usage(); used != want || used > memory.KeepLimit() {
				r.Fatalf("%d bytes are charged, and %d are held", used, want)
			}
		}
	})
}
