package serve

import (
	"errors"
	"io"
	"net/http"
	"os"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// The limits that hold for every protocol. docs/serving.md lists them.
const (
	// MaxBodyBytes holds a prompt of a million tokens, as text or as ids.
	MaxBodyBytes = 8 << 20
	// MaxNesting protects the chat template, which recurses over what it is given.
	MaxNesting = 64
	// DefaultQueueSize is for an engine that is given no limit of its own.
	DefaultQueueSize = 4096

	MaxHeaderBytes = 64 << 10
	HeaderTimeout  = 10 * time.Second
	bodyTimeout    = time.Minute
	// WriteTimeout is how long a client may leave a write unread.
	WriteTimeout = time.Minute
	// idleTimeout outlasts the balancers' own, since a request is lost when the server closes first.
	idleTimeout = 11 * time.Minute
)

// TooLarge refuses a body of more than limit bytes.
func TooLarge(limit int) *Error {
	return Refuse(http.StatusRequestEntityTooLarge, "request_too_large", "the body is longer than the limit of %d MiB", limit>>20)
}

// ReadBody returns the body, within the limits of size and time.
func (c *Call) ReadBody(limit int) ([]byte, error) {
	if c.Request.ContentLength > int64(limit) {
		return nil, TooLarge(limit)
	}
	body, err := io.ReadAll(http.MaxBytesReader(c.ResponseWriter, c.Request.Body, int64(limit)))
	_, tooLarge := errors.AsType[*http.MaxBytesError](err)
	switch {
	case tooLarge:
		return nil, TooLarge(limit)
	case errors.Is(err, os.ErrDeadlineExceeded):
		return nil, Refuse(http.StatusRequestTimeout, "request_timeout", "the body did not arrive within %v", bodyTimeout)
	case err != nil:
		return nil, Refuse(http.StatusBadRequest, "invalid_json", "the body cannot be read: %v", err)
	}
	// From here on a read only watches for the client to leave, for however long the answer takes.
	return body, c.control.SetReadDeadline(time.Time{})
}

// ReadJSON is ReadBody and then JSONText.
func (c *Call) ReadJSON() ([]byte, error) {
	body, err := c.ReadBody(MaxBodyBytes)
	if err != nil {
		return nil, err
	}
	return JSONText(body)
}

// JSONText returns a body as UTF-8 within the limit of nesting. Its syntax is unchecked.
func JSONText(body []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), body)
	switch {
	case err != nil || !utf8.Valid(text):
		return nil, Refuse(http.StatusBadRequest, "invalid_json", "the body is not valid UTF-8")
	case nesting(text) > MaxNesting:
		return nil, Refuse(http.StatusBadRequest, "invalid_json", "the body nests deeper than the limit of %d", MaxNesting)
	}
	return text, nil
}

// nesting returns the greatest depth of a JSON text.
func nesting(text []byte) (deepest int) {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\':
			i++
		case !quoted && (c == '[' || c == '{'):
			depth++
			deepest = max(deepest, depth)
		case !quoted && (c == ']' || c == '}'):
			depth--
		}
	}
	return deepest
}
