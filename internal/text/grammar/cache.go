package grammar

import "sync"

// A cache holds finished results, each of which is a pure function of its key. It therefore changes
// how long an answer takes, and never the answer. When it is full it is emptied.
type cache struct {
	mu           sync.Mutex // held for one look-up at a time, so that a slow grammar stalls no other
	bytes, limit int

	grammars map[string]*Grammar // by Spec.key
	held     map[*Grammar]bool   // those that entries keep in memory
	edges    map[stateKey][]edge
	horizons map[exprID]*tokenSet // nil if the horizon is too short to decide some token
	bitSets  map[uint64]*tokenSet // by a hash of the contents
	endings  map[endingKey][]uint32
	masks    map[maskKey][]uint32
}

type stateKey struct {
	grammar *Grammar
	rest    exprID
}

// entryBytes is about what a map spends on one entry.
const entryBytes = 128

func (c *cache) clear() {
	c.bytes = 0
	c.grammars = map[string]*Grammar{}
	c.held = map[*Grammar]bool{}
	c.edges = map[stateKey][]edge{}
	c.horizons = map[exprID]*tokenSet{}
	c.bitSets = map[uint64]*tokenSet{}
	c.endings = map[endingKey][]uint32{}
	c.masks = map[maskKey][]uint32{}
}

// admit charges the cache for an entry of the given size, and for the grammar g that the entry keeps alive, unless g
// is nil. It refuses an entry that would take more than half of the cache.
func (c *cache) admit(bytes int, g *Grammar) bool {
	bytes += entryBytes
	whole := bytes
	if g != nil {
		whole += g.bytes
	}
	if whole > c.limit/2 {
		return false
	}
	if c.held[g] && c.bytes+bytes <= c.limit {
		c.bytes += bytes
		return true
	}
	if c.bytes+whole > c.limit {
		c.clear()
	}
	if c.bytes += whole; g != nil {
		c.held[g] = true
	}
	return true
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
	if c.admit(bytes, nil) {
		(*table)[key] = value
	}
	return value
}

func (c *cache) addGrammar(key string, g *Grammar) *Grammar {
	c.mu.Lock()
	defer c.mu.Unlock()
	if first, ok := c.grammars[key]; ok {
		return first
	}
	if c.admit(len(key), g) {
		c.grammars[key] = g
	}
	return g
}

func (c *cache) addEdge(from stateKey, e edge, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.admit(bytes, from.grammar) {
		c.edges[from] = append(c.edges[from], e)
	}
}
