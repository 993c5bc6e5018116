package aloft

import (
	"errors"

	"github.com/aloft/aloft/internal/invalid"
)

// RequestError refuses a request for what it holds, so the same request would fail again. The model and its
// other requests are unharmed. It usually comes before any output, but bans or a guide that leave no token to
// choose end a request that has begun.
//
// The other errors of [Model.Generate] and [Model.Complete] are [ErrQueueFull], which is worth a retry,
// [ErrClosed], the cause of the context's end, or else a fault of the model or its device.
type RequestError struct {
	// Field is the field to change, by its name in the server's JSON, such as "top_p" for Sampling.TopP.
	Field string
	// Message says what is wrong with it.
	Message string
	// TooLong says that the prompt does not fit the context, so a shorter conversation may succeed.
	TooLong bool
}

func (e *RequestError) Error() string { return e.Message }

// public returns a refusal of the engine as a *RequestError, and any other error as it is.
func public(err error) error {
	if refusal, ok := errors.AsType[*invalid.FieldError](err); ok {
		return &RequestError{Field: refusal.Field, Message: err.Error(), TooLong: refusal.TooLong}
	}
	return err
}
