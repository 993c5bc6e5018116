package openai

import (
	"cmp"
	"container/list"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	option "github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/serve"
)

// What the store charges on top of the capacity of each text: for structs, ids, map entries and a timer, and for a
// response's pointer to each of its items.
const responseBytes, itemBytes, pointerBytes = 1024, 256, 8

// storedItem is an item of a conversation. The responses of one conversation share their items, so that its memory
// does not grow with the square of its length.
type storedItem struct {
	// id is set only for an item that the server wrote. A client's own ids can be guessed, so they cannot be referred to.
	id   string
	text json.RawMessage
	// holders counts the item's places in stored responses. The store's lock guards it.
	holders int
}

func (i *storedItem) bytes() int64 { return int64(itemBytes + cap(i.text)) }

// storedResponse does not change once it is stored.
type storedResponse struct {
	id   string
	body []byte
	// items is the whole conversation, with the output and without the instructions.
	items []*storedItem

	expiry *time.Timer
	place  *list.Element
}

func (r *storedResponse) ownBytes() int64 {
	return int64(responseBytes + cap(r.body) + pointerBytes*cap(r.items))
}

// keyStore holds what one API key has stored.
type keyStore struct {
	responses map[string]*storedResponse
	items     map[string]*storedItem
	byAge     list.List // of *storedResponse, the oldest first
	bytes     int64
}

// responseStore keeps responses in memory, within the budget's KeepLimit. It is safe for concurrent use.
type responseStore struct {
	memory *budget.Budget
	ttl    time.Duration // 0 if nothing is stored

	mu    sync.Mutex
	byKey map[int]*keyStore
	bytes int64
}

func newResponseStore(memory *budget.Budget, ttl time.Duration) *responseStore {
	return &responseStore{memory: memory, ttl: ttl, byKey: map[int]*keyStore{}}
}

// of must be called with the lock held, as must charge and drop.
func (s *responseStore) of(key int) *keyStore {
	if s.byKey[key] == nil {
		s.byKey[key] = &keyStore{responses: map[string]*storedResponse{}, items: map[string]*storedItem{}}
	}
	return s.byKey[key]
}

// response returns nil if the key has stored none with the id, and so does item.
func (s *responseStore) response(key int, id string) *storedResponse {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.of(key).responses[id]
}

func (s *responseStore) item(key int, id string) *storedItem {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.of(key).items[id]
}

// add stores a response, unless it is too large for the store by itself. It makes room by dropping the oldest
// responses of the key that holds the most, so that one key cannot push out another's fair share.
func (s *responseStore) add(key int, r *storedResponse) (stored bool) {
	alone, limit := r.ownBytes(), s.memory.KeepLimit()
	for _, item := range r.items {
		alone += item.bytes()
	}
	if alone > limit {
		return false
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	k, bytes := s.of(key), r.ownBytes()
	k.responses[r.id], r.place = r, k.byAge.PushBack(r)
	for _, item := range r.items {
		if item.holders++; item.holders == 1 {
			if bytes += item.bytes(); item.id != "" {
				k.items[item.id] = item
			}
		}
	}
	s.charge(k, bytes)
	id := r.id // A stopped timer can linger in the runtime, so it must not point to the response.
	r.expiry = time.AfterFunc(s.ttl, func() { s.remove(key, id) })
	for s.bytes > limit {
		largest := slices.MaxFunc(slices.Collect(maps.Values(s.byKey)), func(a, b *keyStore) int { return cmp.Compare(a.bytes, b.bytes) })
		s.drop(largest, largest.byAge.Front().Value.(*storedResponse))
	}
	return k.responses[r.id] != nil
}

func (s *responseStore) remove(key int, id string) (found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, found := s.of(key).responses[id]
	if found {
		s.drop(s.of(key), r)
	}
	return found
}

func (s *responseStore) drop(k *keyStore, r *storedResponse) {
	r.expiry.Stop()
	k.byAge.Remove(r.place)
	delete(k.responses, r.id)
	bytes := r.ownBytes()
	for _, item := range r.items {
		if item.holders--; item.holders == 0 {
			bytes += item.bytes()
			delete(k.items, item.id)
		}
	}
	s.charge(k, -bytes)
}

func (s *responseStore) charge(k *keyStore, bytes int64) {
	k.bytes, s.bytes = k.bytes+bytes, s.bytes+bytes
	s.memory.Keep(bytes)
}

// whyMissing completes a sentence whose subject holds id. It does not reveal whether another key has stored the id.
func (s *responseStore) whyMissing(id string) string {
	if s.ttl == 0 {
		return fmt.Sprintf("%.64q is not found: nothing is stored, since the server's %v is 0", id, option.ResponseTTL)
	}
	return fmt.Sprintf("%.64q is not found: a response is stored for its own API key only, until %v have passed, newer ones need its memory or the server stops", id, s.ttl)
}

func (s *responseStore) notFound(id string) error {
	return serve.Refuse(http.StatusNotFound, "response_not_found", "the response %s", s.whyMissing(id))
}

func (a api) retrieveResponse(c *serve.Call) error {
	if c.Request.URL.Query().Get("stream") == "true" {
		return serve.Invalid("unsupported_value", "stream", "is supported only as false, since a stored response has no events")
	}
	id := c.Request.PathValue("id")
	response := a.stored.response(c.Key, id)
	if response == nil {
		return a.stored.notFound(id)
	}
	// The body stays in memory while a slow client reads it, even if the store drops it.
	if err := budget.Charge(c.Request.Context(), int64(serve.CallBytes+len(response.body))); err != nil {
		return err
	}
	body := response.body
	c.Header().Set("Cache-Control", "no-store")
	return c.Send("application/json", func(w io.Writer) error {
		_, err := w.Write(body)
		return err
	})
}

func (a api) deleteResponse(c *serve.Call) error {
	id := c.Request.PathValue("id")
	if !a.stored.remove(c.Key, id) {
		return a.stored.notFound(id)
	}
	return c.JSON(object{"id": id, "object": "response", "deleted": true})
}
