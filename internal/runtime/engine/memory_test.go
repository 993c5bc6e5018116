package engine

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"weak"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/text/grammar"
	"github.com/aloft/aloft/internal/text/reply"
)

func charged(b *budget.Budget) int64 {
	bytes, _ := b.Usage()
	return bytes
}

func TestWorkOnLongTextsIsChargedWhileItLasts(t *testing.T) {
	e := open(t, llama, Options{})
	long := strings.Repeat("a ", 128<<10)
	chat := func(messages, args string) func(context.Context) error {
		return func(ctx context.Context) error {
			var c reply.Conversation
			c.Messages, c.Args = json.RawMessage(messages), json.RawMessage(args)
			_, err := e.ChatRequest(ctx, c, Encoding{})
			return err
		}
	}
	for name, work := range map[string]func(context.Context) error{
		"tokenizing": func(ctx context.Context) error { _, err := e.Tokenize(ctx, "prompt", long, Encoding{}); return err },
		"arguments":  chat(`[{"role": "user", "content": "ping"}]`, `{"unused": "`+long+`"}`),
		"rendering":  chat(`[{"role": "user", "content": "ping", "unused": "`+long+`"}]`, `{}`),
	} {
		memory := budget.New(16 * mib)
		ctx, _ := memory.Open(t.Context())
		if err := work(ctx); err != nil || charged(memory) != 0 {
			t.Errorf("%s: got %v, with %d bytes left charged", name, err, charged(memory))
		}
		other, _ := memory.Open(t.Context())
		budget.Of(other).Adjust(15 * mib)
		if err := work(ctx); !errors.Is(err, budget.ErrFull) {
			t.Errorf("%s in a full budget: got %v", name, err)
		}
		if _, err := e.PromptRequest(ctx, "a short text", false); err != nil {
			t.Errorf("a short text got %v", err)
		}
		left, leave := context.WithCancel(t.Context())
		leave()
		if err := work(left); !errors.Is(err, context.Canceled) {
			t.Errorf("%s for a client that has left: got %v", name, err)
		}
		memory.SetLimit(mib)
		wantError(t, work(ctx), "cannot be held", "one request may take")
	}
}

func TestTextPastTheContextIsRefusedWhileItIsTokenized(t *testing.T) {
	e := open(t, llama, Options{})
	for _, raw := range []bool{false, true} {
		_, err := e.PromptRequest(t.Context(), strings.Repeat("7", 1<<20), raw)
		if refusal, ok := errors.AsType[*invalid.FieldError](err); !ok || !refusal.TooLong {
			t.Errorf("got %v", err)
		}
	}
}

func TestAListIsChargedOnceForEachOfItsGuides(t *testing.T) {
	e := open(t, llama, Options{MaxBatchSize: 2})
	cost := func(guides int) int64 {
		memory := budget.New(gib)
		ctx, release := memory.Open(t.Context())
		defer release()
		requests := make([]Request, 20)
		for i := range requests {
			requests[i].Prompt, requests[i].MaxTokens = randomPrompt(1, 3), 1
			if guides > 0 {
				requests[i].Regex = generation.Source(fmt.Sprintf("[a-z]{%d}", 1+i%guides))
			}
		}
		if _, err := e.SubmitAll(ctx, requests); err != nil {
			t.Fatal(err)
		}
		return charged(memory)
	}
	none := cost(0)
	if one, all := cost(1)-none, cost(20)-none; one <= 0 || all < 9*one {
		t.Errorf("one guide for all costs %d bytes, and one each %d", one, all)
	}
}

func TestAListTranslatesSharedSettingsOnce(t *testing.T) {
	e := open(t, llama, Options{})
	var last lastTranslated
	translate := func(word string, pattern generation.Source, ignoreEOS bool) (spelling *int32, start grammar.State) {
		r := Request{Prompt: randomPrompt(1, 3)}
		r.BadWords, r.Regex, r.IgnoreEOS = []string{word}, pattern, ignoreEOS
		request, err := e.translate(t.Context(), &r, &last)
		if err != nil {
			t.Fatal(err)
		}
		return &request.BadWordIDs[0][0], request.Guide.(guide).state
	}
	spelling, start := translate("tide", "a+", false)
	if again, startAgain := translate("tide", "a+", false); again != spelling || startAgain != start {
		t.Error("the same settings were translated again")
	}
	otherSpelling, otherEnds := translate("ebb", "a+", true)
	_, otherPattern := translate("ebb", "b+", true)
	if otherSpelling == spelling || otherEnds == start || otherPattern == otherEnds {
		t.Error("a request got the settings of the one before it")
	}
}

func TestAnIdleEngineKeepsNoLogits(t *testing.T) {
	for _, layout := range []world.Layout{{}, {PP: 2}} {
		e := open(t, llama, Options{Layout: layout})
		r := Request{Prompt: randomPrompt(1, 20)}
		r.MaxTokens, r.PromptLogits, r.Logits, r.IgnoreEOS = 1, true, true, true
		result, err := e.Complete(t.Context(), r)
		if err != nil || len(result.Prompt.Logits) != 20 {
			t.Fatal(result, err)
		}
		var rows []weak.Pointer[float32]
		for _, row := range result.Prompt.Logits {
			rows = append(rows, weak.Make(&row[0]))
		}
		kept := len(rows)
		for try := 0; try < 100 && kept > 0; try++ { // the loop may still be on its way to sleep
			runtime.GC()
			kept = 0
			for _, row := range rows {
				if row.Value() != nil {
					kept++
				}
			}
		}
		if kept > 0 {
			t.Errorf("%v: %d rows of logits are still in memory", layout, kept)
		}
	}
}

func TestTheMemoryLimitCoversRequestsOnTheCPU(t *testing.T) {
	t.Setenv("GOMEMLIMIT", "")
	const limit = 300 * mib
	e := open(t, llama, Options{KVCache: KVCacheOptions{MemoryLimit: limit}})
	_, forRequests := budget.Process().Usage()
	if heap := debug.SetMemoryLimit(-1); heap+e.Info.WeightBytes+e.Info.KVBytes > limit || forRequests >= heap {
		t.Errorf("beside %v the heap's limit is %d, with %d for requests", e.Info.Memory, heap, forRequests)
	}
	r := Request{Prompt: randomPrompt(1, 3)}
	r.N, r.Logits = 64, true
	_, err := e.SubmitAll(t.Context(), []Request{r, r, r, r, r, r, r, r, r, r, r, r, r, r, r, r})
	wantError(t, err, "logits cannot be held")
}
