package budget

import (
	"math"
	"runtime/debug"
	"testing"
)

const mib = 1 << 20

func TestTheHeapGetsWhatTheModelsLeave(t *testing.T) {
	onCPU := &Model{MappedBytes: 476 * mib}
	for name, c := range map[string]struct {
		memory
		models                 []*Model
		wantHeap, wantRequests int64
	}{
		"a container":           {memory{total: 1024 * mib, outside: 300 * mib, live: 50 * mib}, []*Model{onCPU}, 450, 250},
		"--memory-limit":        {memory{total: 1 << 40, live: 50 * mib}, []*Model{onCPU, {MappedBytes: 476 * mib, LimitBytes: 1024 * mib}}, 450, 250},
		"a reserve":             {memory{total: 1024 * mib, live: 50 * mib}, []*Model{{MappedBytes: 476 * mib, ReservedBytes: 200 * mib}}, 450, 200},
		"two models":            {memory{total: 1500 * mib, live: 50 * mib}, []*Model{onCPU, onCPU}, 450, 250},
		"a GPU's driver":        {memory{total: 2048 * mib, outside: 1548 * mib, live: 50 * mib}, []*Model{{}}, 450, 250},
		"the user's heap limit": {memory{total: 1 << 40, live: 50 * mib, usersLimit: 450 * mib}, []*Model{onCPU}, 450, 250},
		"no room at all":        {memory{total: 512 * mib, live: 50 * mib}, []*Model{onCPU}, 132, 16},
	} {
		if heap, requests := c.divide(c.models); heap != c.wantHeap*mib || requests != c.wantRequests*mib {
			t.Errorf("%s: the heap gets %d MiB and requests %d", name, heap/mib, requests/mib)
		}
	}
}

func TestTheHeapLimitFollowsTheModelsUnlessTheUserHasSetOne(t *testing.T) {
	t.Setenv("GOMEMLIMIT", "")
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(math.MaxInt64))
	limits := func() (heap, requests int64) {
		_, requests = Process().Usage()
		return debug.SetMemoryLimit(-1), requests
	}
	first := Attach(Model{MappedBytes: 100 * mib, LimitBytes: 512 * mib})
	heap, requests := limits()
	second := Attach(Model{MappedBytes: 200 * mib, LimitBytes: 512 * mib})
	if lessHeap, lessRequests := limits(); heap > 412*mib || requests >= heap || lessHeap > heap-80*mib || lessRequests > requests-40*mib {
		t.Errorf("one model leaves a heap of %d and %d for requests, and two %d and %d", heap, requests, lessHeap, lessRequests)
	}
	second()
	first()
	if heap, _ := limits(); heap != math.MaxInt64 {
		t.Errorf("without models the heap limit is %d", heap)
	}

	debug.SetMemoryLimit(200 * mib)
	detach := Attach(Model{})
	_, requests = limits()
	detach()
	if heap, _ := limits(); heap != 200*mib || requests > 200*mib {
		t.Errorf("the user's heap limit became %d, with %d for requests", heap, requests)
	}
}
