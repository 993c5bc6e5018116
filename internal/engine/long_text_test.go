package engine

import (
	"context"
	"encoding/json"
	"errors"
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
		"arguments":  func() error { _, err := e.ChatRequest(t.Context(), withArgs, Encoding{}); return err },
		"rendering":  func() error { _, err := e.ChatRequest(t.Context(), padded, Encoding{}); return err },
	} {
		endTurn, _ := takeTurn(t.Context(), MaxTextBytes)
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

func TestClientThatLeftGivesUpItsTurn(t *testing.T) {
	e := open(t, llama, Options{})
	endTurn, _ := takeTurn(t.Context(), MaxTextBytes)
	defer endTurn()
	ctx, leave := context.WithCancel(t.Context())
	leave()
	for _, raw := range []bool{false, true} {
		if _, err := e.PromptRequest(ctx, strings.Repeat("a", shortTextBytes+1), raw); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	}
}

func TestTextPastTheContextIsRefusedWhileItIsTokenized(t *testing.T) {
	e := open(t, llama, Options{})
	for _, raw := range []bool{false, true} {
		_, err := e.PromptRequest(t.Context(), strings.Repeat("7", 1<<20), raw)
		if _, ok := errors.AsType[*TooLongError](err); !ok {
			t.Errorf("got %v", err)
		}
	}
}
