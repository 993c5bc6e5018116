package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
)

// Limits on a config, far above any published model.
const (
	maxLayers    = 1 << 10
	maxHeads     = 1 << 12
	maxHeadDim   = 1 << 12
	maxWidth     = 1 << 20
	maxVocab     = 1 << 24
	maxPositions = 1 << 30
)

// settings reads a JSON object key by key. It collects problems instead of stopping, so that a
// family reads as a list of facts and a refusal names everything at once. After a problem, a getter
// returns a value that is safe to compute with.
type settings struct {
	values   map[string]json.RawMessage
	read     map[string]bool
	path     string    // the key prefix of a nested object, such as "rope_scaling."
	problems *problems // shared with nested objects
}

type problems struct {
	found []string
	// standIn says that a getter has returned a value that the config does not have.
	standIn bool
}

func newSettings() *settings {
	return &settings{values: map[string]json.RawMessage{}, read: map[string]bool{}, problems: new(problems)}
}

func (s *settings) refuse(format string, args ...any) {
	if problem := fmt.Sprintf(format, args...); !slices.Contains(s.problems.found, problem) {
		s.problems.found = append(s.problems.found, problem)
	}
}

// refuseValue refuses a key's value, and notes that the caller continues with a stand-in for it.
func (s *settings) refuseValue(key, format string, args ...any) {
	s.refuse("%s%s %s", s.path, key, fmt.Sprintf(format, args...))
	s.problems.standIn = true
}

// refuseConflict refuses values that do not fit together, unless a stand-in may be the cause.
func (s *settings) refuseConflict(format string, args ...any) {
	if !s.problems.standIn {
		s.refuse(format, args...)
	}
}

func (s *settings) err() error {
	if len(s.problems.found) == 0 {
		return nil
	}
	return errors.New(strings.Join(s.problems.found, "; "))
}

// has reports whether a key is there and not null.
func (s *settings) has(key string) bool {
	s.read[key] = true
	return s.values[key] != nil && string(s.values[key]) != "null"
}

// get returns the zero value for a key that is absent or null.
func get[T any](s *settings, key string) T {
	var value T
	if s.has(key) && json.Unmarshal(s.values[key], &value) != nil {
		s.refuseValue(key, "cannot be %s", s.show(key))
	}
	return value
}

// show returns the start of a key's value, on one line.
func (s *settings) show(key string) string {
	return fmt.Sprintf("%.60s", strings.Join(strings.Fields(string(s.values[key])), " "))
}

// count returns a whole number from 0 to limit, and 0 for an absent key.
func (s *settings) count(key string, limit int) int {
	n := get[float64](s, key)
	if n != math.Trunc(n) || n < 0 || n > float64(limit) {
		s.refuseValue(key, "is %s, and must be a whole number up to %d", s.show(key), limit)
		return 1
	}
	return int(n)
}

// size returns a whole number from 1 to limit, which must be there.
func (s *settings) size(key string, limit int) int {
	s.positive(key)
	return max(s.count(key, limit), 1)
}

// positive returns a number above 0, which must be there.
func (s *settings) positive(key string) float64 {
	if !s.has(key) {
		s.refuseValue(key, "is missing")
	}
	return s.positiveOr(key, 1)
}

// positiveOr returns a number above 0, or fallback for an absent key.
func (s *settings) positiveOr(key string, fallback float64) float64 {
	if !s.has(key) {
		return fallback
	}
	var x float64
	if json.Unmarshal(s.values[key], &x) != nil || x <= 0 || x > math.MaxFloat32 {
		s.refuseValue(key, "is %s, and must be a number above 0", s.show(key))
		return 1
	}
	return x
}

// object returns a nested object, which is empty if the key is absent.
func (s *settings) object(key string) *settings {
	nested := newSettings()
	nested.path, nested.problems = s.path+key+".", s.problems
	maps.Copy(nested.values, get[map[string]json.RawMessage](s, key))
	return nested
}

// merge copies another object's values over this one's.
func (s *settings) merge(other *settings) { maps.Copy(s.values, other.values) }

func (s *settings) keys() []string { return slices.Sorted(maps.Keys(s.values)) }

// setDefaults fills the absent keys from a JSON object.
func (s *settings) setDefaults(object string) {
	var defaults map[string]json.RawMessage
	if err := json.Unmarshal([]byte(object), &defaults); err != nil {
		panic(err)
	}
	maps.Copy(defaults, s.values)
	s.values = defaults
}

// refuseUnread refuses each of the keys that is switched on and that nothing has read.
func (s *settings) refuseUnread(keys []string) {
	for _, key := range keys {
		if s.isUnread(key) {
			s.refuse("%q: %s is not supported for this model_type", s.path+key, s.show(key))
		}
	}
}

// oneOf returns a key's value in lower case and without quotes, or "" if it is absent. Any but the
// supported ones is refused.
func (s *settings) oneOf(key string, supported ...string) string {
	if !s.has(key) {
		return ""
	}
	value := strings.ToLower(strings.Trim(s.show(key), `"`))
	if !slices.Contains(supported, value) {
		s.refuse("%s%s %s is not supported, only %s", s.path, key, s.show(key), strings.Join(supported, ", "))
	}
	return value
}

// disregard accepts keys that do not change the mathematics.
func (s *settings) disregard(keys ...string) {
	for _, key := range keys {
		s.read[key] = true
	}
}

// inherit fills the absent keys from parent. It marks them as read, since parent checks its own keys.
func (s *settings) inherit(parent *settings) {
	for key, value := range parent.values {
		if s.values[key] == nil {
			s.values[key], s.read[key] = value, true
		}
	}
}

// refuseOthers is for an object in which any key may change the mathematics. It refuses all that are
// switched on and that nothing has read.
func (s *settings) refuseOthers() {
	for _, key := range s.keys() {
		if s.isUnread(key) {
			s.refuse("%q: %s is not supported", s.path+key, s.show(key))
		}
	}
}

func (s *settings) isUnread(key string) bool {
	return !s.read[key] && s.has(key) && !slices.Contains([]string{"false", "0", "{}", "[]"}, s.show(key))
}
