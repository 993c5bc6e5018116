package executor

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/budget"
)

func list(count int) (requests []Request) {
	for i := range count {
		requests = append(requests, upTo(2, prompt(uint64(i), 3)))
	}
	return requests
}

func submitAll(t *testing.T, e *Executor, requests []Request) []*Stream {
	t.Helper()
	streams, err := e.SubmitAll(t.Context(), requests)
	if err != nil {
		t.Fatal(err)
	}
	return streams
}

func TestAListIsOneQueueEntryAndTakesTurns(t *testing.T) {
	config := testConfig(vocab)
	config.Runner.Slots, config.MaxQueue = 1, 3
	onFakeDevice(t, config, hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		running := submit(t, e, upTo(20, prompt(99, 3)))
		time.Sleep(steps(2))
		first, second := submitAll(t, e, list(50)), submitAll(t, e, list(50))
		bystander := submit(t, e, list(1)[0])
		if _, err := e.SubmitAll(t.Context(), list(2)); !errors.Is(err, ErrQueueFull) || e.Stats().Queued != 101 {
			t.Errorf("a fourth caller got %v, with %d queued", err, e.Stats().Queued)
		}
		first[0].Cancel() // the only request of its list that is in the queue
		second[1].Cancel()
		second[49].Cancel()
		started, before := wait(t, bystander).Stats.Started, 0
		for _, stream := range slices.Concat(first, second, []*Stream{running}) {
			if stats := wait(t, stream).Stats; !stats.Started.IsZero() && stats.Started.Before(started) {
				before++
			}
		}
		if e.Close(); before > 3 || e.queueLen != 0 || e.Stats().GeneratedTokens != 20+2*98 {
			t.Errorf("%d requests started before the bystander, %d queue entries are still counted, and the totals are %+v", before, e.queueLen, e.Stats())
		}
	})
}

func TestAListStartsInOneStepWhereThereIsRoom(t *testing.T) {
	onFakeDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		streams := submitAll(t, e, list(16))
		if first, last := wait(t, streams[0]).Stats, wait(t, streams[15]).Stats; first.FirstToken != last.FirstToken {
			t.Errorf("the first request had a token at %v, and the last at %v", first.FirstToken, last.FirstToken)
		}
	})
}

func TestLargeRequestsCannotFillTheQueue(t *testing.T) {
	config := testConfig(vocab)
	config.Runner.Slots, config.MaxQueue = 1, 20
	onFakeDevice(t, config, hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		submit(t, e, upTo(200, prompt(99, 3)))
		time.Sleep(steps(2))
		memory := budget.New(1 << 30)
		fill := func(bodyBytes int64) (admitted int) {
			for ; ; admitted++ {
				ctx, release := memory.Open(t.Context())
				budget.Of(ctx).Adjust(bodyBytes)
				_, err := e.Submit(ctx, list(1)[0])
				if release(); err != nil {
					return admitted
				}
			}
		}
		if large, small := fill(8<<20), fill(0); small == 0 || large+small != 20 {
			t.Errorf("the queue took %d large requests and then %d small ones", large, small)
		}
	})
}

func TestARequestIsChargedForItsResultUntilItEnds(t *testing.T) {
	config := testConfig(vocab)
	config.Runner.MaxSeqLen = 3000
	onFakeDevice(t, config, hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		memory := budget.New(1 << 20)
		used := func() int64 { bytes, _ := memory.Usage(); return bytes }
		send := func(r Request) (*Stream, error) {
			ctx, release := memory.Open(t.Context())
			defer release()
			return e.Submit(ctx, r)
		}
		for field, r := range map[string]Request{
			"logits":   {Prompt: prompt(1, 3), Settings: Settings{MaxTokens: 1000, N: 4, Report: Report{Logits: true}}},
			"logprobs": {Prompt: prompt(1, 3), Settings: Settings{MaxTokens: 1000, N: 4, Report: Report{TopLogProbs: 20}}},
			"prompt":   {Prompt: prompt(1, 2900), Settings: Settings{MaxTokens: 40, N: 16, Sampling: Sampling{BadWordIDs: slices.Repeat([][]int32{{1}}, 1000)}}},
		} {
			ctx, release := memory.Open(t.Context())
			_, err := e.SubmitAll(ctx, []Request{r, r})
			if refusal, ok := errors.AsType[*invalid.FieldError](err); !ok || refusal.Field != field || used() != 0 {
				t.Errorf("too much of %s: got %v, with %d bytes charged", field, err, used())
			}
			release()
		}

		withLogits := Request{Prompt: prompt(1, 2500), Settings: Settings{MaxTokens: 1, Report: Report{PromptLogits: true}}}
		stream, err := send(withLogits)
		if err != nil || used() < 2500*vocab*4 {
			t.Fatalf("got %v, with %d bytes charged", err, used())
		}
		if _, err := send(withLogits); !errors.Is(err, budget.ErrFull) {
			t.Errorf("a second request got %v", err)
		}
		if wait(t, stream); used() != 0 {
			t.Errorf("%d bytes are still charged", used())
		}

		// Tokens that nobody has read yet are charged to the request's account as they are generated.
		ctx, release := memory.Open(t.Context())
		defer release()
		if stream, err = e.Submit(ctx, upTo(2900, prompt(1, 3))); err != nil {
			t.Fatal(err)
		}
		early := used()
		if wait(t, stream); early > 100<<10 || used() < 2900*outputTokenBytes {
			t.Errorf("%d bytes were charged at the start, and %d at the end", early, used())
		}
	})
}
