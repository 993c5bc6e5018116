package serve

import (
	"bytes"
	"cmp"
	"net/http"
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
	if err := c.encoder.Encode(value); err != nil {
		return err
	}
	c.Header().Set("Content-Type", "application/json")
	c.Header().Set("Content-Length", strconv.Itoa(c.pending.Len()))
	c.WriteHeader(status)
	return c.Flush()
}

// Binary sends data as the whole response.
func (c *Call) Binary(contentType string, data []byte) error {
	c.Header().Set("Content-Type", contentType)
	c.Header().Set("Content-Length", strconv.Itoa(len(data)))
	c.WriteHeader(http.StatusOK)
	c.pending = *bytes.NewBuffer(data)
	return c.Flush()
}

// StartEvents begins a response of server-sent events.
func (c *Call) StartEvents() error {
	c.Header().Set("Content-Type", "text/event-stream; charset=utf-8")
	c.Header().Set("Cache-Control", "no-cache")
	c.Header().Set("X-Accel-Buffering", "no") // or nginx holds the events back
	c.WriteHeader(http.StatusOK)
	c.streaming = true
	return c.Flush()
}

// Event adds an event of JSON to those that the next Flush sends.
func (c *Call) Event(value any) error {
	c.pending.WriteString("data: ")
	err := c.encoder.Encode(value)
	c.pending.WriteByte('\n')
	return err
}

// NamedEvent is Event for clients that listen by name.
func (c *Call) NamedEvent(name string, value any) error {
	c.pending.WriteString("event: " + name + "\n")
	return c.Event(value)
}

// TextEvent is Event for a line that is not JSON.
func (c *Call) TextEvent(line string) { c.pending.WriteString("data: " + line + "\n\n") }

// Flush sends what is pending in one write. The write has a time limit, and the wait for the next has none.
func (c *Call) Flush() error {
	err := c.control.SetWriteDeadline(time.Now().Add(WriteTimeout))
	if err == nil {
		_, err = c.pending.WriteTo(c.ResponseWriter)
	}
	if cmp.Or(err, c.control.Flush(), c.control.SetWriteDeadline(time.Time{})) != nil {
		return errClientLeft
	}
	return nil
}
