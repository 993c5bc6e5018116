package gpu

import (
	"bytes"
	"encoding/json"
	"errors"
)

// The errors of a [Reading] that callers may want to tell apart. All survive JSON.
var (
	ErrNotSupported error = readingError("not supported")
	ErrNoPermission error = readingError("no permission")
	ErrLost         error = readingError("GPU is lost")
)

// A readingError equals any other with the same text.
type readingError string

func (e readingError) Error() string { return string(e) }

// A Reading is a value, or the reason why the library gave none, so that a failed query never looks
// like "0 errors" or "ECC off". The zero Reading is [ErrNotSupported].
//
// In JSON it is the value, null when not supported, or {"error": "why"}.
type Reading[T any] struct {
	value T
	known bool
	err   error
}

// Get returns the value, or the reason why there is none.
func (r Reading[T]) Get() (T, error) {
	if !r.known && r.err == nil {
		return r.value, ErrNotSupported
	}
	return r.value, r.err
}

func reading[T any](value T, err error) Reading[T] {
	if err != nil {
		return failed[T](err)
	}
	return Reading[T]{value: value, known: true}
}

func failed[T any](err error) Reading[T] {
	if errors.Is(err, ErrNotSupported) {
		return Reading[T]{}
	}
	return Reading[T]{err: err}
}

// then takes a further reading from the value of r, if it has one.
func then[T, U any](r Reading[T], read func(T) Reading[U]) Reading[U] {
	if !r.known {
		return Reading[U]{err: r.err}
	}
	return read(r.value)
}

// convert applies f to the value of r, if it has one.
func convert[T, U any](r Reading[T], f func(T) U) Reading[U] {
	return then(r, func(value T) Reading[U] { return reading(f(value), nil) })
}

// combine applies f to the values of a and b, if both have one.
func combine[T, U any](a, b Reading[T], f func(a, b T) U) Reading[U] {
	return then(a, func(first T) Reading[U] {
		return convert(b, func(second T) U { return f(first, second) })
	})
}

type errorJSON struct {
	Error string `json:"error"`
}

// MarshalJSON implements [json.Marshaler].
func (r Reading[T]) MarshalJSON() ([]byte, error) {
	switch {
	case r.known:
		return json.Marshal(r.value)
	case r.err != nil:
		return json.Marshal(errorJSON{r.err.Error()})
	}
	return []byte("null"), nil
}

// UnmarshalJSON implements [json.Unmarshaler].
func (r *Reading[T]) UnmarshalJSON(data []byte) error {
	var failure errorJSON
	switch {
	case bytes.Equal(data, []byte("null")):
		*r = Reading[T]{}
	case json.Unmarshal(data, &failure) == nil && failure.Error != "":
		*r = failed[T](readingError(failure.Error))
	default:
		*r = Reading[T]{known: true}
		return json.Unmarshal(data, &r.value)
	}
	return nil
}
