package engine

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/reply"
)

func TestLongTextsTakeTurnsAndShortOnesPass(t *testing.T) {
	e := open(t, llama, Options{})
	long := strings.Repeat("a", shortTextBytes+1)
	var padded reply.Conversation
	padded.Messages = json.RawMessage(`[{"role": "user", "content": "ping", "unused": "` + long + `"}]`)
	var withArgs reply.Conversation
	withArgs.Messages, withArgs.Args = json.RawMessage(`[{"role": "user", "content": "ping"}]`), json.RawMessage(`{"unused": "`+long+`"}`)
	for name, work := range map[string]func() error{
		"tokenizing": func() error { _, err := e.Encode(long, false); return err },
		"arguments":  func() error { _, err := e.ChatRequest(withArgs, false); return err },
		"rendering":  func() error { _, err := e.ChatRequest(padded, false); return err },
	} {
		endTurn := takeTurn(MaxTextBytes)
		done := make(chan error, 1)
		go func() { done <- work() }()
		encode(t, e, long[1:])
		select {
		case err := <-done:
			t.Errorf("%s did not wait for its turn", name)
			done <- err
		case <-time.After(500 * time.Millisecond):
		}
		endTurn()
		if err := <-done; err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}
