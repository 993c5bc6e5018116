package serve

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/runtime/executor"
)

// StatusClientLeft is nginx's status for a request that nobody waits for any more.
const StatusClientLeft = 499

// ContextLengthExceeded is the error code that OpenAI's clients look for when a prompt is too long.
const ContextLengthExceeded = "context_length_exceeded"

// MemoryInUse is the error code for a request that the memory budget has no room for now. A retry may succeed.
const MemoryInUse = "memory_in_use"

var (
	errLoading    = Refuse(http.StatusServiceUnavailable, "loading", "the model is still loading")
	errDraining   = Refuse(http.StatusServiceUnavailable, "draining", "the server is about to stop")
	errShutDown   = Refuse(http.StatusServiceUnavailable, "shut_down", "the server stopped before the request had finished")
	errClientLeft = Refuse(StatusClientLeft, "client_left", "the client left, or stopped reading")
)

// Error is a failure in terms that any protocol can pass on.
type Error struct {
	Status int `json:"-"`
	// Code comes from a fixed set, so it can be logged and counted. Field and Message may quote the
	// request, so they cannot.
	Code    string `json:"code"`
	Field   string `json:"field,omitempty"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Refuse returns an error that names no field. A server is started by a command, so its messages call options by
// their flags.
func Refuse(status int, code, format string, args ...any) *Error {
	return &Error{Status: status, Code: code, Message: invalid.AsFlags(fmt.Sprintf(format, args...))}
}

// Invalid returns a 400 error for a field. The message starts with the field's name.
func Invalid(code, field, problem string, args ...any) *Error {
	return &Error{Status: http.StatusBadRequest, Code: code, Field: field, Message: field + " " + invalid.AsFlags(fmt.Sprintf(problem, args...))}
}

// AsError converts any error of a handler or the engine into the Error that the client gets.
func AsError(err error) *Error {
	if known, ok := errors.AsType[*Error](err); ok {
		return known
	}
	if refusal, ok := errors.AsType[*invalid.FieldError](err); ok {
		code := "invalid_value"
		if refusal.TooLong {
			code = ContextLengthExceeded
		}
		return Invalid(code, refusal.Field, "%s", refusal.Problem)
	}
	if tooLarge, ok := errors.AsType[*budget.TooLargeError](err); ok {
		return Refuse(http.StatusRequestEntityTooLarge, "request_too_large", "%v", tooLarge)
	}
	switch {
	case errors.Is(err, budget.ErrFull):
		return Refuse(http.StatusTooManyRequests, MemoryInUse, "%v: try again when other requests have ended", budget.ErrFull)
	case errors.Is(err, executor.ErrQueueFull):
		return Refuse(http.StatusTooManyRequests, "rate_limit_exceeded", "%v", err)
	case errors.Is(err, executor.ErrClosed):
		return errShutDown
	case errors.Is(err, context.Canceled):
		return errClientLeft
	}
	return Refuse(http.StatusInternalServerError, "internal_error", "%v", err)
}
