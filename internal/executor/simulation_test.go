package executor

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/sched"
)

var seeds = flag.Int("seeds", 3000, "how many seeds TestSimulation runs")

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
			synctest.Test(t, func(t *testing.T) { simulate(t, seed, seen) })
		}) {
			return
		}
	}
	t.Log(seen)
	for _, event := range []string{
		"pauses", "reused", "evicted", "offloaded", "onboarded", "beam searches", "queue full", "no token", "device faults",
		EndToken.String(), StopWord.String(), Length.String(), TimedOut.String(), Cancelled.String(),
	} {
		if ran >= 300 && seen[event] == 0 {
			t.Errorf("no seed led to %s", event)
		}
	}
}

type simulation struct {
	*testing.T
	config   Config
	model    fakeModel
	executor *Executor
}

// client is one request, what is done to it, and what came of it.
type client struct {
	request Request
	arrival time.Duration
	// The interruption comes so long after the arrival.
	interruption interruption
	delay        time.Duration
	// readPause is how long a reader of Outputs takes over each. With 0 it only waits for the result.
	readPause time.Duration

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

// patience is far longer than any simulation needs.
const patience = 100_000 * stepTime

func simulate(t *testing.T, seed uint64, seen map[string]int64) {
	d := dice{rand.New(rand.NewPCG(seed, 0))}
	s := &simulation{T: t, config: d.config()}
	s.model = hashModel(s.config.Vocab, pick[uint64](d, 0, 0, 0, 150))
	s.config.OnStep = func(step StepStats) {
		if s.config.Policy.Batching == sched.Separate && s.config.Policy.Capacity != sched.StaticBatch && step.GenerationRows > 0 && step.ContextRows > 0 {
			t.Errorf("a step mixes context and generation: %+v", step)
		}
	}
	device := newFakeDevice(s.config, s.model)
	if d.oneIn(30) {
		device.failAt = d.between(1, 30)
	}
	s.executor = start(t, device, s.config)

	texts := [][]int32{d.tokens(d.between(1, 20), s.config.Vocab), d.tokens(d.between(1, 40), s.config.Vocab)}
	clients, span := make([]client, d.between(2, 16)), pick(d, 1, 10, 30, 200)
	var running sync.WaitGroup
	for i := range clients {
		c := &clients[i]
		*c = client{request: d.request(&s.config, texts), arrival: d.moment(span), delay: d.moment(25), readPause: pick(d, 0, d.moment(1), d.moment(9))}
		if d.oneIn(4) {
			c.interruption = interruption(d.between(1, int(missDeadline)))
		}
		running.Go(func() { s.serve(c) })
	}
	running.Wait()

	for i := range clients {
		if err := s.judge(&clients[i], seen); err != nil {
			t.Fatalf("%v\nrequest %+v\nconfig %+v", err, clients[i].request, s.config)
		}
	}
	time.Sleep(2 * stepTime) // for a step that ran past the last end
	if errors.Is(s.executor.Err(), errFault) {
		seen["device faults"]++
	} else if device.failAt == 0 {
		s.checkAtRest(clients, seen)
	}
}

// start is New, except that a panic in the loop fails the test and so prints its name.
func start(t *testing.T, runner op.Runner, config Config) *Executor {
	if err := config.validate(); err != nil {
		t.Fatal(err)
	}
	l := newLoop(runner, config)
	go func() {
		defer func() {
			if cause := recover(); cause != nil {
				panic(fmt.Sprintf("%s: %v\n%s", t.Name(), cause, debug.Stack()))
			}
		}()
		l.run()
	}()
	t.Cleanup(l.Close)
	return l.Executor
}

func (s *simulation) serve(c *client) {
	time.Sleep(c.arrival)
	ctx, cancel := context.WithTimeoutCause(s.Context(), patience, errors.New("the request never ended"))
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
	if c.readPause > 0 {
		for output, err := range stream.Outputs() {
			if err == nil {
				c.streamed = append(c.streamed, output)
			}
			time.Sleep(c.readPause)
		}
	}
	c.result, c.err = stream.Wait()
}

// judge holds a client's result against what the request would get alone.
func (s *simulation) judge(c *client, seen map[string]int64) error {
	var refusal *FieldError
	switch {
	case errors.Is(c.err, ErrQueueFull) && s.config.MaxQueue > 0:
		seen["queue full"]++
		return nil
	case errors.As(c.err, &refusal) && (refusal.Field == "prompt" || refusal.Field == "max_tokens"), errors.Is(c.err, errFault) && c.result.Outputs == nil:
		return nil
	case errors.Is(c.err, ErrNoToken):
		seen["no token"]++
	case c.err != nil && !errors.Is(c.err, errFault) && (!errors.Is(c.err, context.Canceled) || c.interruption != cancelContext):
		return c.err
	}
	for _, output := range c.result.Outputs {
		seen[output.Finish.String()]++
	}
	if c.readPause > 0 {
		if joined := join(c.streamed, len(c.result.Outputs)); !reflect.DeepEqual(joined, c.result.Outputs) {
			return fmt.Errorf("the stream joins to %v, and the result is %v", joined, c.result.Outputs)
		}
	}

	o := &oracle{model: s.model, request: c.request}
	prompt, finite := o.prompt()
	if err := checkScores(c.result.Prompt, prompt, c.err != nil || c.interruption != undisturbed); err != nil {
		return fmt.Errorf("prompt: %w", err)
	}
	if c.request.Beam.Width > 1 {
		seen["beam searches"]++
		return s.judgeBeams(c, o)
	}
	spec := s.executor.spec(&c.request)
	for i, got := range c.result.Outputs {
		want := o.generate(spec.Samplings[i], spec.MaxTokens)
		finite = finite && want.Finish != Failed
		cutShort := c.cutShort(got)
		if err := checkScores(got.Scores, want.Scores, cutShort); err != nil || !cutShort && got.Finish != want.Finish {
			return fmt.Errorf("sequence %d ended with %v, and alone with %v: %w", i, got.Finish, want.Finish, err)
		}
	}
	if errors.Is(c.err, ErrNoToken) && finite {
		return fmt.Errorf("the logits are finite, but: %w", c.err)
	}
	return nil
}

// cutShort reports whether an output ended for a reason that this client gave it.
func (c *client) cutShort(output Output) bool {
	switch output.Finish {
	case Failed:
		return c.err != nil
	case Cancelled:
		return c.interruption == cancelStream || c.interruption == cancelContext
	case TimedOut:
		return c.interruption == missDeadline
	default:
		return output.Finish == StopWord && output.Index == 0 && c.interruption == stopFirstSequence
	}
}

func (s *simulation) judgeBeams(c *client, o *oracle) error {
	for _, got := range c.result.Outputs {
		want, _ := o.follow(slices.Concat(c.request.Prompt, got.Tokens), len(c.request.Prompt), c.request.Report)
		if err := checkScores(got.Scores, want, false); err != nil {
			return fmt.Errorf("hypothesis %d: %w", got.Index, err)
		}
	}
	if c.interruption != undisturbed && c.interruption != stopFirstSequence || errors.Is(c.err, errFault) {
		return nil
	}
	config := testConfig(s.config.Vocab)
	config.Depth, config.NoReuse = 1, true
	request := c.request
	request.MaxTokens = s.executor.outputRoom(&request)
	alone, err := submit(s.T, start(s.T, newFakeDevice(config, s.model), config), request).Wait()
	if !errors.Is(err, c.err) || !reflect.DeepEqual(c.result.Outputs, alone.Outputs) {
		return fmt.Errorf("got %v and error %v, and alone %v and error %v", c.result.Outputs, c.err, alone.Outputs, err) //nolint:errorlint // either may be nil
	}
	return nil
}

// join puts streamed outputs together. It drops any that follow a sequence's Finish.
func join(streamed []Output, sequences int) []Output {
	joined := make([]Output, sequences)
	for _, next := range streamed {
		if before := joined[next.Index]; before.Finish == NotFinished {
			next.Scores = Scores{
				slices.Concat(before.Tokens, next.Tokens), slices.Concat(before.LogProbs, next.LogProbs),
				slices.Concat(before.Top, next.Top), slices.Concat(before.Logits, next.Logits),
			}
			joined[next.Index] = next
		} else {
			return nil
		}
	}
	return joined
}

// checkAtRest requires the books to balance once every request has ended.
func (s *simulation) checkAtRest(clients []client, seen map[string]int64) {
	stats := s.executor.Stats()
	if stats.Queued != 0 || stats.Running != 0 || stats.Paused != 0 || len(s.executor.Requests()) > 0 || s.executor.Stalled() != 0 {
		s.Fatalf("requests remain: %+v", stats)
	}
	if stats.Pauses > 0 && s.config.Policy.Capacity != sched.MaxUtilization {
		s.Fatalf("%d pauses under %+v", stats.Pauses, s.config.Policy)
	}
	seen["pauses"] += stats.Pauses
	for _, c := range clients {
		stats.GeneratedTokens -= int64(c.result.Stats.GeneratedTokens)
		stats.Pauses -= int64(c.result.Stats.Pauses)
	}
	if stats.GeneratedTokens != 0 || stats.Pauses != 0 {
		s.Fatalf("the totals exceed the requests' by %d tokens and %d pauses", stats.GeneratedTokens, stats.Pauses)
	}
	for _, group := range stats.KV {
		if group.Used != 0 {
			s.Fatalf("blocks leaked: %+v", stats.KV)
		}
		seen["reused"] += group.Reused
		seen["evicted"] += group.Evicted
		seen["offloaded"] += group.Offloaded
		seen["onboarded"] += group.Onboarded
	}

	// A leaked slot or reservation would keep one of these from ever ending.
	for _, n := range []int{1, s.config.Runner.Slots} {
		last := client{request: Request{Prompt: []int32{0}, MaxTokens: NoLimit, N: n}}
		s.serve(&last)
		if err := s.judge(&last, seen); err != nil {
			s.Fatalf("the last request, of %d sequences: %v", n, err)
		}
	}
}
