package executor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
)

// hashGuide derives its mask from the hash of all the tokens so far, so a mask that is applied at the wrong
// position changes the output.
type hashGuide struct {
	hash  uint64
	vocab int
	// Three calls of Next in four take a random time of up to slowest. The fourth returns at once.
	slowest time.Duration
}

func (g hashGuide) Mask() op.Mask  { return op.Mask{uint32(g.hash>>8|g.hash>>32) & (1<<g.vocab - 1)} }
func (g hashGuide) Complete() bool { return g.hash%2 == 0 }

func (g hashGuide) Next(ctx context.Context, token int32) (Guide, error) {
	if !g.Mask().Allows(token) {
		panic("Next is given a token that the mask bans")
	}
	if g.hash = mix(g.hash, token); g.slowest == 0 || g.hash>>4%4 == 0 {
		return g, nil
	}
	return g, sleepOrCancel(ctx, 1+time.Duration(g.hash>>8)%g.slowest)
}

func sleepOrCancel(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// slowGuide always allows the first 32 tokens. Its value is how long each Next takes.
type slowGuide time.Duration

func (slowGuide) Mask() op.Mask  { return op.Mask{1<<32 - 1} }
func (slowGuide) Complete() bool { return false }

func (g slowGuide) Next(ctx context.Context, _ int32) (Guide, error) {
	return g, sleepOrCancel(ctx, time.Duration(g))
}

// fixedGuide forces its tokens in order, and then endToken. Next fails when the next forced token is 0.
type fixedGuide []int32

const endToken = 31

func (s fixedGuide) forced() int32  { return append(slices.Clip(s), endToken)[0] }
func (s fixedGuide) Complete() bool { return len(s) == 0 }

func (s fixedGuide) Mask() op.Mask { return op.Mask{1 << s.forced()} }

func (s fixedGuide) Next(context.Context, int32) (Guide, error) {
	if s = s[min(len(s), 1):]; s.forced() == 0 {
		return nil, errFault
	}
	return s, nil
}

func TestAGuideThatLeavesNoTokenEndsCleanly(t *testing.T) {
	onFakeDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		bystander := submit(t, e, upTo(100, prompt(1, 5)))
		for name, c := range map[string]struct {
			guide     fixedGuide
			minTokens int
			badWords  [][]int32
			want      []int32
			finish    FinishReason
			err       string
			nGram     int
		}{
			"nothing banned":        {guide: fixedGuide{4, 5, 6}, want: []int32{4, 5, 6, endToken}, finish: EndToken},
			"min_tokens":            {guide: fixedGuide{4, 5, 6}, minTokens: 9, want: []int32{4, 5, 6}, finish: StopWord},
			"a bad word on the way": {guide: fixedGuide{4, 5, 6}, badWords: [][]int32{{5, 6}}, want: []int32{4, 5}, finish: Failed, err: "bad_words bans every token that the guide allows at position 2 of the output"},
			"a repeat":              {guide: fixedGuide{7, 8, 7, 8}, nGram: 2, want: []int32{7, 8, 7}, finish: Failed, err: "no_repeat_ngram_size bans every token that the guide allows at position 3 of the output"},
			"a guide that fails":    {guide: fixedGuide{4, 0}, want: []int32{4}, finish: Failed, err: errFault.Error()},
		} {
			result, err := submit(t, e, Request{
				Prompt: prompt(2, 5), Guide: c.guide,
				Settings: Settings{
					MaxTokens: 20,
					Sampling:  Sampling{BadWordIDs: c.badWords, NoRepeatNGramSize: new(c.nGram)},
					Stopping:  Stopping{StopTokenIDs: []int32{endToken}, MinTokens: c.minTokens},
				},
			}).Wait()
			if got := result.Outputs[0]; !slices.Equal(got.Tokens, c.want) || got.Finish != c.finish || fmt.Sprint(err) != cmp.Or(c.err, "<nil>") {
				t.Errorf("%s: got %v, %v and error %v", name, got.Tokens, got.Finish, err)
			}
		}
		if got := wait(t, bystander).Outputs[0]; len(got.Tokens) != 100 {
			t.Errorf("the request beside them got %+v", got)
		}
	})
}

func TestAGuideWhoseFirstTokenIsBannedIsRefused(t *testing.T) {
	onFakeDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		_, err := e.Submit(t.Context(), Request{Prompt: prompt(1, 5), Guide: fixedGuide{4}, Settings: Settings{MaxTokens: 9, Sampling: Sampling{BadWordIDs: [][]int32{{4}}}}})
		if refusal, ok := errors.AsType[*invalid.FieldError](err); !ok || refusal.Field != "bad_words" {
			t.Errorf("got %v", err)
		}
	})
}

// asyncDevice starts a step's forward pass at Submit, before it has the masks, as real devices do.
type asyncDevice struct {
	*fakeDevice
	submitted []time.Time
	idleSince time.Time
}

func (p *asyncDevice) Submit(step *op.Step) error {
	p.submitted = append(p.submitted, time.Now())
	return p.fakeDevice.Submit(step)
}

func (p *asyncDevice) Wait() (*op.Result, error) {
	began := slices.MaxFunc([]time.Time{p.submitted[0], p.idleSince}, time.Time.Compare)
	p.ahead, p.submitted = time.Since(began), p.submitted[1:]
	defer func() { p.idleSince = time.Now() }()
	return p.fakeDevice.Wait()
}

func onAsyncDevice(t *testing.T, config Config, model fakeModel, test func(*testing.T, *Executor)) {
	synctest.Test(t, func(t *testing.T) {
		test(t, start(t, &asyncDevice{fakeDevice: newFakeDevice(config, model)}, config))
	})
}

func took(r Result) time.Duration { return r.Stats.Finished.Sub(r.Stats.Arrived) }

// Ten slow requests have five times as many sequences as there are slots, so they must give up their slots
// while they wait for masks.
func TestASlowGuideDelaysOnlyItself(t *testing.T) {
	for _, neighbours := range []int{1, 10} {
		onAsyncDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
			slow := Request{Prompt: prompt(1, 5), Guide: slowGuide(steps(20)), Settings: Settings{MaxTokens: 6, N: 8, Sampling: Sampling{Temperature: new(1.0)}}}
			streams := make([]*Stream, neighbours)
			for i := range streams {
				streams[i] = submit(t, e, slow)
			}
			time.Sleep(steps(30.5))
			if got := took(generate(t, e, upTo(16, prompt(2, 5)))); got > steps(19) {
				t.Errorf("beside %d, a bystander's 16 tokens took %v", neighbours, got)
			}
			slow.Guide = slowGuide(1)
			want := generate(t, e, slow).Outputs
			for _, stream := range streams {
				for i, got := range wait(t, stream).Outputs {
					if !slices.Equal(got.Tokens, want[i].Tokens) {
						t.Errorf("got %v, and with quick masks %v", got.Tokens, want[i].Tokens)
					}
				}
			}
		})
	}
}

func TestAQuickGuideOverlapsTheForwardPass(t *testing.T) {
	onAsyncDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		if got := generate(t, e, Request{Prompt: prompt(1, 5), Guide: slowGuide(steps(0.4)), Settings: Settings{MaxTokens: 50}}); took(got) != steps(50) {
			t.Errorf("50 tokens took %v, in %d steps", took(got), e.Stats().Steps)
		}
	})
}

func TestAMasksComputationIsCancelledWithItsRequest(t *testing.T) {
	onFakeDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		began := time.Now()
		r := Request{Prompt: prompt(1, 5), Guide: slowGuide(time.Hour), Deadline: began.Add(steps(10)), Settings: Settings{MaxTokens: 9}}
		if got := generate(t, e, r).Outputs[0]; got.Finish != TimedOut || len(got.Tokens) != 1 {
			t.Errorf("got %+v", got)
		}
		if e.tasks.Wait(); time.Since(began) != steps(10) {
			t.Errorf("the work ended after %v", time.Since(began))
		}
	})
}
