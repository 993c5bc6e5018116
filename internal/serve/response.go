package serve

import (
	"cmp"
	"io"
	"net/http"
	"slices"
	"strconv"
	"time"
)

// WriteHeader implements http.ResponseWriter.
func (c *Call) WriteHeader(status int) {
	if c.server.draining.Load() {
		// Clients that give up their connections now cannot lose a request when the server closes them.
		c.Header().Set("Connection", "close")
	}
	c.status = status
	c.ResponseWriter.WriteHeader(status)
}

// JSON sends value as the whole response.
func (c *Call) JSON(value any) error { return c.writeJSON(http.StatusOK, value) }

func (c *Call) writeJSON(status int, value any) error {
	return c.send(status, "application/json", func(w io.Writer) error { return writeLine(w, value) })
}

func writeLine(w io.Writer, value any) error {
	if err := WriteJSON(w, value); err != nil {
		return err
	}
	_, err := w.Write(newline)
	return err
}

var newline = []byte{'\n'}

// Send sends the output of write as the whole response. A short one gets a Content-Length, and a long one is sent as
// it is written.
func (c *Call) Send(contentType string, write func(io.Writer) error) error {
	return c.send(http.StatusOK, contentType, write)
}

func (c *Call) send(status int, contentType string, write func(io.Writer) error) error {
	c.Header().Set("Content-Type", contentType)
	if err := c.encode(status, write); err != nil {
		return err
	}
	if c.status == 0 {
		c.Header().Set("Content-Length", strconv.Itoa(c.pending.Len()))
		c.WriteHeader(status)
	}
	return c.Flush()
}

// maxPendingBytes is how much of a response waits in memory.
const maxPendingBytes = 16 << 10

// encode adds the output of write to the pending bytes, and flushes them whenever they reach maxPendingBytes.
func (c *Call) encode(status int, write func(io.Writer) error) error {
	w := &c.writer
	*w = responseWriter{call: c, status: status}
	err := write(w)
	c.cutShort = c.cutShort || err != nil && w.flushed
	return cmp.Or(w.err, err)
}

type responseWriter struct {
	call    *Call
	status  int
	flushed bool
	err     error
}

func (w *responseWriter) Write(data []byte) (n int, err error) {
	c := w.call
	for part := range slices.Chunk(data, maxPendingBytes) {
		if c.pending.Write(part); c.pending.Len() >= maxPendingBytes {
			if w.flushed = true; c.status == 0 {
				c.WriteHeader(w.status)
			}
			if w.err = c.Flush(); w.err != nil {
				return n, w.err
			}
		}
		n += len(part)
	}
	return n, nil
}

// StartEvents begins a response of server-sent events.
func (c *Call) StartEvents() error {
	c.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	c.Header().Set("Cache-Control", "no-cache")
	c.Header().Set("X-Accel-Buffering", "no") // or nginx holds the events back
	c.WriteHeader(http.StatusOK)
	c.streaming, c.lastSent = true, time.Now()
	return c.Flush()
}

// Event adds an event of JSON to those that the next Flush sends.
func (c *Call) Event(value any) error {
	c.pending.WriteString("data: ")
	err := c.encode(http.StatusOK, func(w io.Writer) error { return writeLine(w, value) })
	c.pending.WriteByte('\n')
	return err
}

// NamedEvent is Event for clients that listen by name. An empty name is left out.
func (c *Call) NamedEvent(name string, value any) error {
	if name != "" {
		c.pending.WriteString("event: " + name + "\n")
	}
	return c.Event(value)
}

// TextEvent is Event for a line that is not JSON.
func (c *Call) TextEvent(line string) { c.pending.WriteString("data: " + line + "\n\n") }

// keepAliveAfter is well within the minute of silence after which proxies commonly close a response.
const keepAliveAfter = 15 * time.Second

// Flush sends what is pending in one write. The write has a time limit, and the wait for the next has none.
func (c *Call) Flush() error {
	if c.streaming && c.pending.Len() == 0 && time.Since(c.lastSent) > keepAliveAfter {
		c.pending.WriteString(": keep-alive\n\n") // the model is writing what is held back, such as a long tool call
	}
	if c.pending.Len() > 0 {
		c.lastSent = time.Now()
	}
	err := c.control.SetWriteDeadline(time.Now().Add(WriteTimeout))
	if err == nil {
		_, err = c.pending.WriteTo(c.ResponseWriter)
	}
	if cmp.Or(err, c.control.Flush(), c.control.SetWriteDeadline(time.Time{})) != nil {
		return errClientLeft
	}
	return nil
}
