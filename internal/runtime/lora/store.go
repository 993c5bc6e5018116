package lora

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
)

// Limits on a Store, besides its bytes.
const (
	MaxAdapters  = 4096
	MaxNameBytes = 256
)

// ErrUnknown is wrapped by the error for a name that no adapter has.
var ErrUnknown = errors.New("no adapter is loaded")

// Store keeps adapters in host memory. Named adapters stay until they are removed, and those of Triton's
// task ids are an LRU cache. A request keeps its adapter even after the store drops it. The methods may be
// called from any goroutine.
type Store struct {
	// MaxBytes bounds the sum of the adapters.
	MaxBytes int64

	mu    sync.Mutex
	named []entry // as they were added
	tasks []entry // the least recently used first
}

type entry struct {
	name string
	*op.Adapter
	bytes int64
}

func newEntry(name string, adapter *op.Adapter) entry { return entry{name, adapter, Bytes(adapter)} }

// Bytes is what an adapter takes of a Store.
func Bytes(adapter *op.Adapter) (bytes int64) {
	for _, term := range adapter.Terms {
		bytes += int64(len(term.A) + len(term.B))
	}
	return bytes
}

func index(entries []entry, name string) int {
	return slices.IndexFunc(entries, func(e entry) bool { return e.name == name })
}

// Add names an adapter.
func (s *Store) Add(name string, adapter *op.Adapter) error {
	if name == "" || len(name) > MaxNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("an adapter's name must be 1 to %d bytes of printable text", MaxNameBytes)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if index(s.named, name) >= 0 {
		return fmt.Errorf("an adapter is loaded as %q already", name)
	}
	return s.insert(&s.named, newEntry(name, adapter))
}

// insert adds an entry, and evicts as many task adapters as it needs. If it still would not fit, it evicts
// none.
func (s *Store) insert(list *[]entry, e entry) error {
	bytes, count := e.bytes, len(s.named)+1
	for _, kept := range s.named {
		bytes += kept.bytes
	}
	if count > MaxAdapters {
		return fmt.Errorf("%d adapters are loaded, which is the most", MaxAdapters)
	}
	if bytes > s.MaxBytes {
		return fmt.Errorf("the adapters would take %s, and %v is %s", humanize.IBytes(uint64(bytes)), invalid.LoRACacheSize, humanize.IBytes(uint64(s.MaxBytes)))
	}
	for i, task := range slices.Backward(s.tasks) {
		if bytes, count = bytes+task.bytes, count+1; bytes > s.MaxBytes || count > MaxAdapters {
			s.tasks = slices.Delete(s.tasks, 0, i+1)
			break
		}
	}
	*list = append(*list, e)
	return nil
}

// Find returns the adapter of a name.
func (s *Store) Find(name string) (*op.Adapter, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if i := index(s.named, name); i >= 0 {
		return s.named[i].Adapter, nil
	}
	return nil, unknown(name)
}

// Remove forgets a name.
func (s *Store) Remove(name string) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := index(s.named, name)
	if i < 0 {
		return unknown(name)
	}
	s.named = slices.Delete(s.named, i, i+1)
	return nil
}

func unknown(name string) error { return fmt.Errorf("%w as %.200q", ErrUnknown, name) }

// Names lists the named adapters, the oldest first.
func (s *Store) Names() (names []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range s.named {
		names = append(names, e.name)
	}
	return names
}

// AddTask caches an adapter under a task id. It refuses an id that is cached with other weights, or that is
// the name of a loaded adapter.
func (s *Store) AddTask(id uint64, adapter *op.Adapter) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := strconv.FormatUint(id, 10)
	if index(s.named, name) >= 0 {
		return fmt.Errorf("an adapter is loaded as %q already", name)
	}
	if i := index(s.tasks, name); i >= 0 && s.tasks[i].Key != adapter.Key { // whoever sent it would get another model's answers
		return fmt.Errorf("task %d has other weights already: choose another lora_task_id", id)
	}
	s.tasks = slices.DeleteFunc(s.tasks, func(e entry) bool { return e.name == name })
	return s.insert(&s.tasks, newEntry(name, adapter))
}

// FindTask returns a task's adapter, or nil.
func (s *Store) FindTask(id uint64) *op.Adapter {
	s.mu.Lock()
	defer s.mu.Unlock()
	name := strconv.FormatUint(id, 10)
	if i := index(s.named, name); i >= 0 {
		return s.named[i].Adapter
	}
	i := index(s.tasks, name)
	if i < 0 {
		return nil
	}
	used := s.tasks[i]
	s.tasks = append(slices.Delete(s.tasks, i, i+1), used)
	return used.Adapter
}
