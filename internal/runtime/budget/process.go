package budget

import (
	"cmp"
	"math"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"sync"
)

const (
	// binaryBytes is about what the program's own code takes.
	binaryBytes = 48 << 20
	// heapFraction is the part of the available memory that Go's heap may use. The rest is for the kernel's
	// page tables and socket buffers, which a container's limit counts too.
	heapFraction = 0.9
	// requestFraction is the requests' part of the heap that the models leave. The rest is room for garbage,
	// without which the collector would run constantly.
	requestFraction = 0.625
	// leastBytes is the smallest budget, so that ordinary requests run even in a process that is already
	// over its limit.
	leastBytes = 16 << 20
)

// Process returns the budget that all models of this process share.
var Process = sync.OnceValue(func() *Budget {
	total, _ := HostMemory()
	return New(max(total/8, leastBytes)) // until a model has loaded
})

// Model describes a loaded model's use of host memory.
type Model struct {
	// MappedBytes lie outside Go's heap, and may not be resident yet: on the CPU, the weights and the KV cache.
	MappedBytes int64
	// LimitBytes, unless it is 0, caps MappedBytes together with all that the models share.
	LimitBytes int64
	// ReservedBytes of the heap may be needed for work and caches that no one request is charged for.
	ReservedBytes int64
}

var loaded struct {
	sync.Mutex
	models []*Model
	// heapLimit is the last that this package gave the runtime, or 0.
	heapLimit int64
}

// Attach sizes Process, and Go's heap limit, for what is left beside a model and those before it.
// Detaching the last model takes the heap limit away again.
func Attach(model Model) (detach func()) {
	loaded.Lock()
	defer loaded.Unlock()
	loaded.models = append(loaded.models, &model)
	resize()
	return func() {
		loaded.Lock()
		defer loaded.Unlock()
		loaded.models = slices.DeleteFunc(loaded.models, func(m *Model) bool { return m == &model })
		if len(loaded.models) > 0 {
			resize()
		} else if usersHeapLimit() == 0 {
			setHeapLimit(math.MaxInt64)
		}
	}
}

func resize() {
	runtime.GC() // so that what loading left behind does not count as live
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"}}
	metrics.Read(samples)
	live, ofGo := int64(samples[0].Value.Uint64()), int64(samples[1].Value.Uint64()-samples[2].Value.Uint64())
	total, _ := HostMemory()
	charged, _ := Process().Usage()
	m := memory{total: cmp.Or(total, math.MaxInt64), outside: int64(residentBytes()) - ofGo, live: max(live-charged, 0), usersLimit: usersHeapLimit()}
	heap, requests := m.divide(loaded.models)
	if m.usersLimit == 0 {
		setHeapLimit(heap)
	}
	Process().SetLimit(requests)
}

// memory is the process's, in bytes.
type memory struct {
	// total is the container's limit, or else the machine's memory.
	total int64
	// outside is resident memory that Go does not manage, such as a GPU driver's. live is the live heap,
	// less what requests hold.
	outside, live int64
	// usersLimit is a heap limit that the user has set, or 0.
	usersLimit int64
}

// divide returns the limit of Go's heap, and the part of that which requests may hold.
func (m memory) divide(models []*Model) (heap, requests int64) {
	mapped, reserved := int64(0), int64(0)
	for _, model := range models {
		mapped, reserved = mapped+model.MappedBytes, reserved+model.ReservedBytes
	}
	left := m.total - max(mapped+binaryBytes, m.outside)
	for _, model := range models {
		if model.LimitBytes > 0 {
			left = min(left, model.LimitBytes-model.MappedBytes-binaryBytes)
		}
	}
	heap = int64(heapFraction * float64(left))
	heap = min(heap, cmp.Or(m.usersLimit, heap))
	// Reserved memory is rarely in use, so it doubles as room for garbage. Requests always get at least a
	// quarter of the room.
	room := heap - m.live
	requests = max(min(int64(requestFraction*float64(room)), room-reserved), room/4, leastBytes)
	if heap < m.live+2*leastBytes { // the limit cannot be met, and would make the collector run constantly
		heap = 2 * (m.live + leastBytes)
	}
	return heap, requests
}

// usersHeapLimit returns a limit from GOMEMLIMIT or from the program's own call of debug.SetMemoryLimit, or 0.
func usersHeapLimit() int64 {
	if limit := debug.SetMemoryLimit(-1); os.Getenv("GOMEMLIMIT") != "" || limit != math.MaxInt64 && limit != loaded.heapLimit {
		return max(limit, 1)
	}
	return 0
}

func setHeapLimit(bytes int64) {
	debug.SetMemoryLimit(bytes)
	loaded.heapLimit = bytes
}
