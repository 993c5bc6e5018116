package serve

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"time"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/aloft/aloft/internal/runtime/budget"
)

// The amounts that a call is charged to the memory budget for its input.
const (
	// CallBytes covers a call's goroutine, its headers and the buffers of its response.
	CallBytes = 32 << 10
	// bodyCopies is how many copies of a body's text exist at once: the body, a raw field, a string and a prompt.
	bodyCopies = 6
	// ValueBytes is the most that a value of a few bytes decodes to, such as {} in a list of structs.
	ValueBytes = 256
	// keptValueBytes is the part of ValueBytes that stays charged once a request has proved valid.
	keptValueBytes = 16
)

// TooLarge refuses a body of more than limit bytes.
func TooLarge(limit int) *Error {
	return Refuse(http.StatusRequestEntityTooLarge, "request_too_large", "the body is longer than the limit of %d MiB", limit>>20)
}

// ReadAll reads up to limit bytes of a request, and charges the account in ctx for them as they arrive, so a client
// that sends slowly holds only what it has sent. length is -1 if unknown. If it is known, a request that will not
// fit is refused before it is read.
func ReadAll(ctx context.Context, r io.Reader, length int64, limit int) ([]byte, error) {
	if length > int64(limit) {
		return nil, TooLarge(limit)
	}
	if err := budget.Of(ctx).Check(bodyCopies * max(length, 0)); err != nil {
		return nil, err
	}
	charged := &chargedReader{ctx: ctx, Reader: io.LimitReader(r, int64(limit)+1)}
	body, err := io.ReadAll(charged)
	if err == nil && len(body) > limit {
		err = TooLarge(limit)
	}
	if err != nil {
		budget.Of(ctx).Adjust(-charged.bytes)
		return nil, err
	}
	return body, nil
}

type chargedReader struct {
	io.Reader
	ctx   context.Context
	bytes int64
}

func (r *chargedReader) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if n > 0 {
		if refusal := budget.Charge(r.ctx, bodyCopies*int64(n)); refusal != nil {
			return 0, refusal
		}
		r.bytes += bodyCopies * int64(n)
	}
	return n, err
}

// Unreadable gives an error of ReadAll the status 400 and a code, unless it is a refusal already.
func Unreadable(err error, code, problem string) error {
	if failure := AsError(err); failure.Status != http.StatusInternalServerError {
		return failure
	}
	return Refuse(http.StatusBadRequest, code, "%s: %v", problem, err)
}

// ReadBody returns the body, within the limits of size, memory and time.
func (c *Call) ReadBody(limit int) (body []byte, err error) {
	r := c.Request
	if r.ContentLength > int64(limit) {
		return nil, TooLarge(limit)
	}
	if err = budget.Charge(r.Context(), CallBytes); err == nil {
		body, err = ReadAll(r.Context(), r.Body, r.ContentLength, limit)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return nil, Refuse(http.StatusRequestTimeout, "request_timeout", "the body did not arrive within %v", bodyTimeout)
	}
	if err != nil {
		if r.Header.Get("Expect") == "" { // Many clients read no answer until they have sent everything.
			_, _ = io.CopyN(io.Discard, r.Body, int64(limit))
		}
		return nil, Unreadable(err, "invalid_json", "the body cannot be read")
	}
	// From here on, reads only detect a disconnect, so they have no deadline however long the answer takes.
	return body, c.control.SetReadDeadline(time.Time{})
}

// ReadJSON is ReadBody and then JSONText.
func (c *Call) ReadJSON() ([]byte, error) {
	body, err := c.ReadBody(MaxBodyBytes)
	if err != nil {
		return nil, err
	}
	return c.JSONText(body)
}

// JSONText converts a body to UTF-8, checks its nesting depth, and charges the call for decoding it. It does not
// check the syntax.
func (c *Call) JSONText(body []byte) ([]byte, error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), body)
	if err != nil || !utf8.Valid(text) {
		return nil, Refuse(http.StatusBadRequest, "invalid_json", "the body is not valid UTF-8")
	}
	depth, values := measureJSON(text)
	if depth > MaxNesting {
		return nil, Refuse(http.StatusBadRequest, "invalid_json", "the body nests deeper than the limit of %d", MaxNesting)
	}
	return text, c.chargeDecoding(0, values)
}

// ChargeJSON charges the call for JSON that it takes from elsewhere, as if it had been in the body.
func (c *Call) ChargeJSON(text []byte) error {
	_, values := measureJSON(text)
	return c.chargeDecoding(bodyCopies*int64(len(text)), values)
}

func (c *Call) chargeDecoding(bytes, values int64) error {
	if err := budget.Charge(c.Request.Context(), bytes+values*ValueBytes); err != nil {
		return err
	}
	c.decodingBytes += values * (ValueBytes - keptValueBytes)
	return nil
}

// measureJSON returns the greatest depth of a JSON text, and an upper bound on its inner keys and values.
func measureJSON(text []byte) (deepest int, values int64) {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\':
			i++
		case quoted:
		case c == '[' || c == '{':
			depth++
			deepest, values = max(deepest, depth), values+1
		case c == ']' || c == '}':
			depth--
		case c == ',' || c == ':':
			values++
		}
	}
	return deepest, values
}
