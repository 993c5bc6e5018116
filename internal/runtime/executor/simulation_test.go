package executor

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/runtime/sched"
)

var seeds = flag.Int("seeds", 3000, "how many seeds TestSimulation runs")

const withStates = " with recurrent state"

// TestSimulation runs the real loop, scheduler and cache on a fake device and a fake clock, under
// random settings, arrivals and interruptions. Repeat a failure with -run 'TestSimulation/seed=N$'.
func TestSimulation(t *testing.T) {
	count := *seeds
	if testing.Short() {
		count /= 10
	}
	seen, ran := map[string]int64{}, 0
	for seed := range uint64(count) {
		if !t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			ran++
			events, recurrent := map[string]int64{}, false
			synctest.Test(t, func(t *testing.T) { recurrent = simulate(t, seed, events) })
			for event, count := range events {
				if seen[event] += count; recurrent {
					seen[event+withStates] += count
				}
			}
		}) {
			return
		}
	}
	t.Log(seen)
	for _, event := range []string{
		"preemptions", "reused", "evicted", "offloaded", "onboarded", "beam searches", "queue full", "no token", "device faults",
		"overlapped masks", "late masks", "more sequences than slots", "accepted drafts", "rejected drafts", "drafts of a model",
		"abandoned steps", "reused snapshots", "onboarded snapshots",
		EndToken.String(), StopWord.String(), Length.String(), TimedOut.String(), Cancelled.String(),
	} {
		if ran >= 300 && seen[event] == 0 || ran >= 1000 && seen[event+withStates] == 0 {
			t.Errorf("%s: %d in all, and %d%s", event, seen[event], seen[event+withStates], withStates)
		}
	}
}

type simulation struct {
	*testing.T
	config   Config
	model    fakeModel
	executor *Executor
}

// client is one simulated request, with its timing, any interruption, and its outcome.
type client struct {
	request Request
	arrival time.Duration
	// The interruption happens delay after the arrival.
	interruption interruption
	delay        time.Duration
	// readDelay is how long a reader of Outputs sleeps after each chunk. With 0 the client does not stream.
	readDelay time.Duration

	streamed []Output
	result   Result
	err      error
}

type interruption int

const (
	undisturbed interruption = iota
	cancelStream
	cancelContext
	stopFirstSequence
	missDeadline
)

// hangTimeout is far longer than any simulated request needs.
const hangTimeout = 100_000 * stepTime

func simulate(t *testing.T, seed uint64, seen map[string]int64) (recurrent bool) {
	d := generator{rand.New(rand.NewPCG(seed, 0))}
	s := &simulation{T: t, config: d.config()}
	s.model = hashModel(s.config.Vocab, pick[uint64](d, 0, 0, 0, 150))
	s.config.OnStep = func(step StepStats) {
		if s.runningSequences() > s.config.Runner.Slots {
			seen["more sequences than slots"]++
		}
		if s.config.Policy.Batching == sched.Separate && step.DecodeRows > 0 && step.PrefillRows > 0 {
			t.Errorf("a step mixes prefill and decode: %+v", step)
		}
	}
	if d.oneIn(5) {
		s.config.Speculation.Model = startDraftModel(t, d, s.config.Vocab, s.model)
	}
	device := newFakeDevice(s.config, s.model)
	if d.oneIn(30) {
		device.failAt = d.between(1, 30)
	}
	s.executor = start(t, device, s.config)

	// The second round continues the conversations of the first, and so reuses the blocks of generated tokens.
	longest := pick(d, 4, 40)
	if s.config.Policy.Ridge > 0 {
		longest = s.config.Runner.MaxSeqLen
	}
	clients := s.runRound(d, [][]int32{d.tokens(d.between(1, longest), s.config.Vocab), d.tokens(d.between(1, longest), s.config.Vocab)})
	conversations := [][]int32{clients[0].request.Prompt}
	for _, c := range clients {
		for _, output := range c.result.Outputs {
			conversations = append(conversations, slices.Concat(c.request.Prompt, output.Tokens))
		}
	}
	clients = append(clients, s.runRound(d, conversations)...)

	for i := range clients {
		if err := s.verify(&clients[i], seen); err != nil {
			t.Fatalf("%v\nrequest %+v\nconfig %+v", err, clients[i].request, s.config)
		}
	}
	time.Sleep(2 * stepTime) // the overlapped step after the last stop token may still be running
	if model := s.config.Speculation.Model; model != nil {
		time.Sleep(hangTimeout) // and so may the draft model
		seen["drafts of a model"] += model.Stats().GeneratedTokens
	}
	if errors.Is(s.executor.Err(), errFault) {
		seen["device faults"]++
	} else if device.failAt == 0 {
		s.checkIdle(clients, seen)
	}
	s.executor.Close()
	seen["abandoned steps"] += int64(device.abandonedSteps)
	seen["late masks"] += int64(device.lateMasks)
	seen["overlapped masks"] += int64(device.overlappedMasks)
	return s.executor.recurrent
}

// runningSequences reads the loop's state without locks, so only the loop's goroutine may call it.
func (s *simulation) runningSequences() (count int) {
	for _, stream := range s.executor.openStreams() {
		if stage := stream.result.Stats.Stage; stage == Prefilling || stage == Decoding {
			count += stream.job.unfinished
		}
	}
	return count
}

// startDraftModel starts a draft model that agrees with the target three times in four, and has its own random
// config.
func startDraftModel(t *testing.T, d generator, vocab int, target fakeModel) *Executor {
	config := d.config()
	config.Vocab, config.Speculation, config.MaxQueue = vocab+d.between(-1, 1), Speculation{}, 0
	other := hashModel(config.Vocab, 0)
	return start(t, newFakeDevice(config, func(tokens []int32, hash uint64) []float32 {
		logits := other(tokens, hash+1)
		if hash%4 > 0 {
			copy(logits, target(tokens, hash))
		}
		return logits
	}), config)
}

// addDrafts gives a request draft tokens: a prefix of its true output, followed by random tokens.
func (s *simulation) addDrafts(d generator, r *Request) {
	if r.Width > 1 || s.executor.Check(*r) != nil {
		return
	}
	spec := s.executor.spec(r)
	right := (&oracle{model: s.model, request: *r}).generate(spec.Samplings[0], spec.OutputLimit).Tokens
	r.DraftIDs = head(slices.Concat(right[:d.between(0, len(right))], d.tokens(d.IntN(4), s.config.Vocab)), s.config.Runner.MaxSeqLen)
}

// runRound sends requests whose prompts share prefixes with texts, and returns when all have ended.
func (s *simulation) runRound(d generator, texts [][]int32) []client {
	clients, span := make([]client, d.between(2, 12)), pick(d, 1, 10, 30, 200)
	var running sync.WaitGroup
	for i := range clients {
		c := &clients[i]
		*c = client{request: d.request(&s.config, texts), arrival: d.duration(span), delay: d.duration(25), readDelay: pick(d, 0, d.duration(1), d.duration(9))}
		if d.oneIn(6) {
			s.addDrafts(d, &c.request)
		}
		if d.oneIn(4) {
			c.interruption = interruption(d.between(1, int(missDeadline)))
		}
		running.Go(func() { s.serve(c) })
	}
	running.Wait()
	return clients
}

func (s *simulation) serve(c *client) {
	time.Sleep(c.arrival)
	ctx, cancel := context.WithTimeoutCause(s.Context(), hangTimeout, errors.New("the request never ended"))
	defer cancel()
	if c.interruption == missDeadline {
		c.request.Deadline = time.Now().Add(c.delay)
	}
	stream, err := s.executor.Submit(ctx, c.request)
	if c.err = err; err != nil {
		return
	}
	if interrupt := map[interruption]func(){
		cancelStream: stream.Cancel, cancelContext: cancel, stopFirstSequence: func() { stream.Stop(0) },
	}[c.interruption]; interrupt != nil {
		defer time.AfterFunc(c.delay, interrupt).Stop()
	}
	if c.readDelay > 0 {
		for output, err := range stream.Outputs() {
			if err == nil {
				c.streamed = append(c.streamed, output)
			}
			time.Sleep(c.readDelay)
		}
	}
	c.result, c.err = stream.Wait()
}

// checkIdle requires all counts to balance once every request has ended.
func (s *simulation) checkIdle(clients []client, seen map[string]int64) {
	stats := s.executor.Stats()
	if stats.Queued != 0 || stats.Running != 0 || stats.Preempted != 0 || len(s.executor.Requests()) > 0 || s.executor.Stalled() != 0 {
		s.Fatalf("requests remain: %+v", stats)
	}
	if stats.Preemptions > 0 && s.config.Policy.Capacity != sched.MaxUtilization {
		s.Fatalf("%d preemptions under %+v", stats.Preemptions, s.config.Policy)
	}
	seen["preemptions"] += stats.Preemptions
	seen["accepted drafts"] += stats.AcceptedDraftTokens
	seen["rejected drafts"] += stats.DraftTokens - stats.AcceptedDraftTokens
	for _, c := range clients {
		stats.DraftTokens -= int64(c.result.Stats.DraftTokens)
		stats.AcceptedDraftTokens -= int64(c.result.Stats.AcceptedDraftTokens)
		stats.GeneratedTokens -= int64(c.result.Stats.GeneratedTokens)
		stats.Preemptions -= int64(c.result.Stats.Preemptions)
	}
	if stats.GeneratedTokens != 0 || stats.Preemptions != 0 || stats.DraftTokens != 0 || stats.AcceptedDraftTokens != 0 {
		s.Fatalf("the totals exceed the requests' by %+v", stats)
	}
	for _, group := range stats.KV {
		if group.Used != 0 {
			s.Fatalf("blocks leaked: %+v", stats.KV)
		}
		seen["reused"] += group.Reused
		seen["evicted"] += group.Evicted
		seen["offloaded"] += group.Offloaded
		seen["onboarded"] += group.Onboarded
		if group.Recurrent {
			seen["reused snapshots"] += group.Reused
			seen["onboarded snapshots"] += group.Onboarded
		}
	}

	// A leaked slot or reservation would keep one of these from ever ending.
	for _, n := range []int{1, min(s.config.Runner.Slots, s.executor.scheduler.RecurrentRoom(false))} {
		last := client{request: Request{Prompt: []int32{0}, Settings: Settings{MaxTokens: generation.NoLimit, N: n}}}
		s.serve(&last)
		if err := s.verify(&last, seen); err != nil {
			s.Fatalf("the last request, of %d sequences: %v", n, err)
		}
	}
}
