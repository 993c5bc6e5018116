package engine

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/kv"
	"github.com/aloft/aloft/internal/runtime/sched"
	"github.com/aloft/aloft/internal/runtime/world"
)

// onRecurrentModels runs a test on two hybrid models and on one without attention. Their context is 2,048 tokens.
func onRecurrentModels(t *testing.T, test func(t *testing.T, model string)) {
	for _, name := range []string{"qwen3.5", "granite-hybrid", "mamba-untied", "mamba2"} {
		t.Run(name, func(t *testing.T) { test(t, withLongContext(t, name)) })
	}
}

func withLongContext(t *testing.T, name string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(filepath.Join(filepath.Dir(llama), name))); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, "config.json")
	text, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	longer := strings.TrimRight(string(text), "} \n") + `, "max_position_embeddings": 2048}` // the last value counts
	if err := os.WriteFile(path, []byte(longer), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

func stateStats(e *Engine) kv.Stats {
	_, states := kv.Sum(e.Stats().KV)
	return states
}

// recurrentLoad adds to mixedLoad a request that repeats itself, and three that part after several blocks.
func recurrentLoad() []Request {
	repeating := seeded(5, 1, exactly(40, randomPrompt(5, 9)))
	repeating.LogitBias, repeating.FrequencyPenalty = map[int32]float64{7: 30, 8: 30}, 0.1
	load := append(mixedLoad(), repeating)
	for i := range uint64(3) {
		load = append(load, seeded(i, 1, exactly(20, slices.Concat(randomPrompt(9, 135), randomPrompt(20+i, 17)))))
	}
	return load
}

func oneByOne(t *testing.T, e *Engine, load []Request) (results []Result) {
	t.Helper()
	for _, r := range load {
		results = append(results, complete(t, e, r))
	}
	return results
}

// plainAnswers runs each request alone, in one chunk and without the prefix cache.
func plainAnswers(t *testing.T, model string, load []Request) []Result {
	t.Helper()
	return oneByOne(t, open(t, model, Options{KVCache: KVCacheOptions{NoReuse: true}}), load)
}

func wantSameBits(t *testing.T, what any, got, want []Result) {
	t.Helper()
	for i := range want {
		if !reflect.DeepEqual(got[i].Outputs, want[i].Outputs) || !reflect.DeepEqual(got[i].Prompt, want[i].Prompt) {
			t.Errorf("request %d with %+v:\ngot  %v\nwant %v", i, what, got[i].Outputs[0].LogProbs, want[i].Outputs[0].LogProbs)
		}
	}
}

func TestSettingsChangeNoBitOfRecurrentState(t *testing.T) {
	onRecurrentModels(t, func(t *testing.T, model string) {
		load, reused := recurrentLoad(), int64(0)
		want := plainAnswers(t, model, load)
		for seed := range 12 {
			o := rapid.Custom(func(t *rapid.T) Options { return drawOptions(t, Options{}) }).Example(seed)
			e := open(t, model, o)
			wantSameBits(t, o, together(t, e, load...), want)
			wantSameBits(t, o, together(t, e, load...), want)
			reused += stateStats(e).Reused
		}
		if reused == 0 {
			t.Error("no request resumed from a snapshot")
		}
	})
}

func TestPreemptionChangesNoBitOfRecurrentState(t *testing.T) {
	model := withLongContext(t, "qwen3.5")
	var load []Request
	for i := range uint64(6) {
		load = append(load, seeded(i, float64(i%2), exactly(150, randomPrompt(i, 20))))
	}
	want := plainAnswers(t, model, load)
	for _, noReuse := range []bool{false, true} {
		e := open(t, model, Options{Policy: sched.Policy{Capacity: sched.MaxUtilization}, KVCache: KVCacheOptions{Tokens: 400, NoReuse: noReuse}})
		wantSameBits(t, noReuse, together(t, e, load...), want)
		if e.Stats().Preemptions == 0 {
			t.Error("no request was preempted")
		}
	}
}

func TestHostCacheGivesBackEvictedSnapshots(t *testing.T) {
	onRecurrentModels(t, func(t *testing.T, model string) {
		e := open(t, model, Options{KVCache: KVCacheOptions{Tokens: 128, HostBytes: mib}})
		r := exactly(4, randomPrompt(1, 110))
		want := complete(t, e, r)
		for i := range uint64(stateStats(e).Blocks) {
			complete(t, e, exactly(4, randomPrompt(2+i, 110)))
		}
		got := complete(t, e, r)
		if got.Stats.ReusedTokens != 96 || stateStats(e).Onboarded != 1 || !reflect.DeepEqual(got.Outputs, want.Outputs) {
			t.Errorf("reused %d tokens with %+v, and got %+v", got.Stats.ReusedTokens, e.Stats().KV, got.Outputs)
		}
	})
}

func TestDraftsChangeNoBitOfRecurrentState(t *testing.T) {
	onRecurrentModels(t, func(t *testing.T, model string) {
		want := plainAnswers(t, model, recurrentLoad())
		load := withDrafts(recurrentLoad(), want)
		for _, s := range []Speculation{{}, {Lookup: true}, {Model: model}, {Model: withLongContext(t, "qwen3-next"), Lookup: true}} {
			e := open(t, model, Options{Speculation: s})
			wantSameBits(t, s, oneByOne(t, e, load), want)
			wantSameBits(t, s, together(t, e, load...), want)
			if stats := e.Stats(); stats.AcceptedDraftTokens == 0 || stats.AcceptedDraftTokens == stats.DraftTokens {
				t.Errorf("%+v: %d of %d drafts were accepted", s, stats.AcceptedDraftTokens, stats.DraftTokens)
			}
		}
	})
}

// Pipeline stages run a row in parts, and each part must go on from the state that the one before has left.
func TestRecurrentRowsSpanMicroBatches(t *testing.T) {
	onRecurrentModels(t, func(t *testing.T, model string) {
		run := func(layout world.Layout, load []Request) (a answers, results []Result) {
			e := open(t, model, Options{DType: "float32", MaxNumTokens: 24, Layout: layout})
			results = oneByOne(t, e, load)
			for _, result := range results {
				a.tokens, a.logProbs = append(a.tokens, result.Outputs[0].Tokens...), append(a.logProbs, result.Outputs[0].LogProbs...)
			}
			return a, results
		}
		want, results := run(world.Layout{}, recurrentLoad())
		got, _ := run(world.Layout{PP: 2}, withDrafts(recurrentLoad(), results))
		got.mustBeNear(t, "two stages", want, 1e-3)
	})
}

// alternating allows the even tokens and the odd ones in turn. Each mask takes delay to compute.
type alternating struct {
	odd   int
	delay time.Duration
}

func (a alternating) Mask() op.Mask  { return op.Mask{0x55555555 << a.odd, 0x5555 << a.odd} }
func (a alternating) Complete() bool { return false }

func (a alternating) Next(ctx context.Context, _ int32) (executor.Guide, error) {
	if a.delay > 0 && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	time.Sleep(a.delay)
	return alternating{1 - a.odd, a.delay}, nil
}

func TestLateMasksChangeNoBitOfRecurrentState(t *testing.T) {
	onRecurrentModels(t, func(t *testing.T, model string) {
		const tokens = 20
		run := func(delay time.Duration) (_ []executor.Output, steps int64) {
			e, r := open(t, model, Options{}), seeded(1, 1, exactly(tokens, randomPrompt(1, 9)))
			r.N = 2
			stream, err := e.Executor.Submit(t.Context(), executor.Request{Prompt: r.Prompt, Settings: r.Settings, Guide: alternating{delay: delay}})
			if err != nil {
				t.Fatal(err)
			}
			result, err := stream.Wait()
			if err != nil {
				t.Fatal(err)
			}
			return result.Outputs, e.Stats().Steps
		}
		want, fewest := run(0)
		got, steps := run(20 * time.Millisecond)
		if !reflect.DeepEqual(got, want) || len(got[0].Tokens) != tokens || steps <= fewest {
			t.Errorf("got %+v in %d steps, want %+v in more than %d", got, steps, want, fewest)
		}
	})
}

func TestATurnOfAChatResumesFromASnapshot(t *testing.T) {
	const block, endOfMessage = 16, 2
	opener := []int32{3, 3, 3}
	onRecurrentModels(t, func(t *testing.T, model string) {
		for _, dropsReasoning := range []bool{false, true} {
			e, plain := open(t, model, Options{}), open(t, model, Options{KVCache: KVCacheOptions{NoReuse: true}})
			system := append(randomPrompt(0, 200), endOfMessage)
			// ask checks one turn, of which at most the last tokens may be computed, and returns its reply.
			ask := func(chat []int32, replyLen, last int) []int32 {
				r := seeded(1, 1, exactly(replyLen, chat))
				r.IgnoreEOS, r.MinTokens = false, replyLen
				got := complete(t, e, r)
				wantSameBits(t, fmt.Sprint("a chat of ", len(chat)), []Result{got}, []Result{complete(t, plain, r)})
				if computed := len(chat) - got.Stats.ReusedTokens; computed > last {
					t.Errorf("%d of %d tokens were computed, and the most is %d", computed, len(chat), last)
				}
				return got.Outputs[0].Tokens
			}
			chat, again := system, len(system)
			for turn := range 10 {
				message := slices.Concat(randomPrompt(uint64(1+turn), 20+7*turn), []int32{endOfMessage})
				chat = slices.Concat(chat, message)
				reply := ask(slices.Concat(chat, opener), 30+3*turn, again+len(message)+len(opener)+block)
				if dropsReasoning {
					chat, again = slices.Concat(chat, reply[10:]), len(reply[10:])
				} else {
					chat, again = slices.Concat(chat, opener, reply), 0
				}
			}
			ask(slices.Concat(system, randomPrompt(99, 40)), 1, 40+block)
		}
	})
}
