package grammar

import "sync"

// A cache holds all that a Compiler has worked out. Expressions are immutable and point to none of
// it, so when it is full it is simply emptied, and live states fill it again.
type cache struct {
	mu           sync.Mutex // held for one look-up at a time, so that a slow grammar stalls no other
	bytes, limit int

	exprs    map[shape]*expr
	named    map[string]*expr // compiled specs, and parts that many schemas share
	edges    map[*expr][]edge
	horizons map[horizonKey]*horizon
	bitSets  map[uint64]*tokenSet // by a hash of the contents
	endings  map[endingKey][]uint32
	masks    map[maskKey][]uint32
}

// entryBytes is about what a map spends on one entry.
const entryBytes = 96

func (c *cache) clear() {
	c.bytes = 0
	c.exprs = map[shape]*expr{}
	c.named = map[string]*expr{}
	c.edges = map[*expr][]edge{}
	c.horizons = map[horizonKey]*horizon{}
	c.bitSets = map[uint64]*tokenSet{}
	c.endings = map[endingKey][]uint32{}
	c.masks = map[maskKey][]uint32{}
}

func (c *cache) trim() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bytes > c.limit {
		c.clear()
	}
}

// charge counts memory that the entries keep alive.
func (c *cache) charge(bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.bytes += bytes
}

func load[K comparable, V any](c *cache, table *map[K]V, key K) (V, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	value, ok := (*table)[key]
	return value, ok
}

// store returns the entry for key, which is value unless another goroutine was first.
func store[K comparable, V any](c *cache, table *map[K]V, key K, value V, bytes int) V {
	c.mu.Lock()
	defer c.mu.Unlock()
	if first, ok := (*table)[key]; ok {
		return first
	}
	(*table)[key] = value
	c.bytes += entryBytes + bytes
	return value
}

func (c *cache) edge(from *expr, by byte) (edge, bool) {
	edges, _ := load(c, &c.edges, from)
	for i := range edges {
		if edges[i].on.has(by) {
			return edges[i], true
		}
	}
	return edge{}, false
}

func (c *cache) addEdge(from *expr, e edge) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.edges[from] = append(c.edges[from], e)
	c.bytes += entryBytes
}

// cached returns the expression known by name, and builds it if there is none.
func (b *builder) cached(name string, build func() *expr) *expr {
	if e, ok := load(&b.cache, &b.cache.named, name); ok {
		return e
	}
	return store(&b.cache, &b.cache.named, name, build(), len(name))
}
