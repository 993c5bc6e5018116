// Package config reads the JSON objects of a model's config.json.
package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/text/pyjson"
)

// Limits on a config, far above any published model.
const (
	MaxLayers    = 1 << 10
	MaxHeads     = 1 << 12
	MaxHeadDim   = 1 << 12
	MaxWidth     = 1 << 20
	MaxVocab     = 1 << 24
	MaxPositions = 1 << 30
)

// Object reads a JSON object key by key. It collects problems instead of stopping, so that a
// family reads as a list of facts and a refusal names everything at once. After a problem, a getter
// returns a value that is safe to compute with.
type Object struct {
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

func newObject() *Object {
	return &Object{values: map[string]json.RawMessage{}, read: map[string]bool{}, problems: new(problems)}
}

// Parse reads the text of a JSON object, as Python would.
func Parse(text []byte) (*Object, error) {
	o := newObject()
	if err := pyjson.Decode(text, &o.values); err != nil {
		return nil, err
	}
	return o, nil
}

// Path returns the prefix that names a nested object's keys in a message, such as "rope_scaling.".
func (o *Object) Path() string { return o.path }

// Raw returns a key's value as it is written, and does not mark the key as read.
func (o *Object) Raw(key string) json.RawMessage { return o.values[key] }

// Refuse records a problem.
func (o *Object) Refuse(format string, args ...any) {
	if problem := fmt.Sprintf(format, args...); !slices.Contains(o.problems.found, problem) {
		o.problems.found = append(o.problems.found, problem)
	}
}

// RefuseValue refuses a key's value, and notes that the caller continues with a stand-in for it.
func (o *Object) RefuseValue(key, format string, args ...any) {
	o.Refuse("%s%s %s", o.path, key, fmt.Sprintf(format, args...))
	o.problems.standIn = true
}

// RefuseConflict refuses values that do not fit together, unless a stand-in may be the cause.
func (o *Object) RefuseConflict(format string, args ...any) {
	if !o.problems.standIn {
		o.Refuse(format, args...)
	}
}

// Err returns all the problems of the config in one error, or nil.
func (o *Object) Err() error {
	if len(o.problems.found) == 0 {
		return nil
	}
	return errors.New(strings.Join(o.problems.found, "; "))
}

// Has reports whether a key is there and not null.
func (o *Object) Has(key string) bool {
	o.read[key] = true
	return o.values[key] != nil && string(o.values[key]) != "null"
}

// Get returns the zero value for a key that is absent or null.
func Get[T any](o *Object, key string) T {
	var value T
	if o.Has(key) && json.Unmarshal(o.values[key], &value) != nil {
		o.RefuseValue(key, "cannot be %s", o.Show(key))
	}
	return value
}

// Show returns the start of a key's value, on one line.
func (o *Object) Show(key string) string {
	return fmt.Sprintf("%.60s", strings.Join(strings.Fields(string(o.values[key])), " "))
}

// Count returns a whole number from 0 to limit, and 0 for an absent key.
func (o *Object) Count(key string, limit int) int {
	n := Get[float64](o, key)
	if n != math.Trunc(n) || n < 0 || n > float64(limit) {
		o.RefuseValue(key, "is %s, and must be a whole number up to %d", o.Show(key), limit)
		return 1
	}
	return int(n)
}

// Size returns a whole number from 1 to limit, which must be there.
func (o *Object) Size(key string, limit int) int {
	o.Positive(key)
	return max(o.Count(key, limit), 1)
}

// Positive returns a number above 0, which must be there.
func (o *Object) Positive(key string) float64 {
	if !o.Has(key) {
		o.RefuseValue(key, "is missing")
	}
	return o.PositiveOr(key, 1)
}

// PositiveOr returns a number above 0, or fallback for an absent key.
func (o *Object) PositiveOr(key string, fallback float64) float64 {
	if !o.Has(key) {
		return fallback
	}
	var x float64
	if json.Unmarshal(o.values[key], &x) != nil || x <= 0 || x > math.MaxFloat32 {
		o.RefuseValue(key, "is %s, and must be a number above 0", o.Show(key))
		return 1
	}
	return x
}

// Object returns a nested object, which is empty if the key is absent.
func (o *Object) Object(key string) *Object {
	nested := newObject()
	nested.path, nested.problems = o.path+key+".", o.problems
	maps.Copy(nested.values, Get[map[string]json.RawMessage](o, key))
	return nested
}

// Merge copies another object's values over this one's.
func (o *Object) Merge(other *Object) { maps.Copy(o.values, other.values) }

// Keys lists the keys in order.
func (o *Object) Keys() []string { return slices.Sorted(maps.Keys(o.values)) }

// SetDefaults fills the absent keys from a JSON object.
func (o *Object) SetDefaults(object string) {
	var defaults map[string]json.RawMessage
	if err := json.Unmarshal([]byte(object), &defaults); err != nil {
		panic(err)
	}
	maps.Copy(defaults, o.values)
	o.values = defaults
}

// RefuseUnread refuses each of the keys that is switched on and that nothing has read.
func (o *Object) RefuseUnread(keys []string) {
	for _, key := range keys {
		if o.isUnread(key) {
			o.Refuse("%q: %s is not supported for this model_type", o.path+key, o.Show(key))
		}
	}
}

// OneOf returns a key's value in lower case and without quotes, or "" if it is absent. Any but the
// supported ones is refused.
func (o *Object) OneOf(key string, supported ...string) string {
	if !o.Has(key) {
		return ""
	}
	value := strings.ToLower(strings.Trim(o.Show(key), `"`))
	if !slices.Contains(supported, value) {
		o.Refuse("%s%s %s is not supported, only %s", o.path, key, o.Show(key), strings.Join(supported, ", "))
	}
	return value
}

// Disregard accepts keys that do not change the mathematics.
func (o *Object) Disregard(keys ...string) {
	for _, key := range keys {
		o.read[key] = true
	}
}

// Inherit fills the absent keys from parent. It marks them as read, since parent checks its own keys.
func (o *Object) Inherit(parent *Object) {
	for key, value := range parent.values {
		if o.values[key] == nil {
			o.values[key], o.read[key] = value, true
		}
	}
}

// RefuseOthers is for an object in which any key may change the mathematics. It refuses all that are
// switched on and that nothing has read.
func (o *Object) RefuseOthers() {
	for _, key := range o.Keys() {
		if o.isUnread(key) {
			o.Refuse("%q: %s is not supported", o.path+key, o.Show(key))
		}
	}
}

func (o *Object) isUnread(key string) bool {
	return !o.read[key] && o.Has(key) && !slices.Contains([]string{"false", "0", "{}", "[]"}, o.Show(key))
}
