package executor

import (
	"fmt"
	"math/rand/v2"
	"runtime/debug"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/generation"
)

const (
	blockSize = 16
	vocab     = 50
)

// Short names for the literals of the tests.
type (
	Settings   = generation.Settings
	Sampling   = generation.Sampling
	Stopping   = generation.Stopping
	Report     = generation.Report
	Beam       = generation.Beam
	Scheduling = generation.Scheduling
)

// testConfig has enough slots and blocks that an ordinary test never waits for either.
func testConfig(vocab int) Config {
	return Config{
		Runner: op.Config{Slots: 16, MaxTokens: 256, MaxSeqLen: 256, BlockSize: blockSize, Blocks: []int{256}},
		Groups: []op.StateGroup{{}},
		Vocab:  vocab,
	}
}

// start is New with a full check of the invariants at each step. A panic in the loop prints the test's name,
// which in the simulation has the seed.
func start(t *testing.T, runner op.Runner, config Config) *Executor {
	if err := config.validate(); err != nil {
		t.Fatal(err)
	}
	l := newLoop(runner, config)
	l.runner = checkedRunner{runner, l}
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

// onFakeDevice runs test on a fake clock, which advances only during the device's steps and time.Sleep.
func onFakeDevice(t *testing.T, config Config, model fakeModel, test func(*testing.T, *Executor)) {
	synctest.Test(t, func(t *testing.T) { test(t, start(t, newFakeDevice(config, model), config)) })
}

func steps(n float64) time.Duration { return time.Duration(n * float64(stepTime)) }

// prompt returns random tokens. Prompts with the same seed are prefixes of one another.
func prompt(seed uint64, length int) []int32 {
	return generator{rand.New(rand.NewPCG(seed, 0))}.tokens(length, vocab)
}

// upTo asks for at most a number of greedy tokens.
func upTo(tokens int, prompt []int32) Request {
	r := Request{Prompt: prompt}
	r.SetMaxTokens(tokens)
	return r
}

func submit(tb testing.TB, e *Executor, r Request) *Stream {
	tb.Helper()
	stream, err := e.Submit(tb.Context(), r)
	if err != nil {
		tb.Fatal(err)
	}
	return stream
}

func wait(tb testing.TB, stream *Stream) Result {
	tb.Helper()
	result, err := stream.Wait()
	if err != nil {
		tb.Fatal(err)
	}
	return result
}

func generate(tb testing.TB, e *Executor, r Request) Result {
	tb.Helper()
	return wait(tb, submit(tb, e, r))
}
