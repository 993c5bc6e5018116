package executor

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
)

// withRecurrent adds a recurrent group of some blocks to a config.
func withRecurrent(config Config, blocks int) Config {
	config.Groups, config.Runner.Blocks = append(config.Groups, recurrentGroup), append(config.Runner.Blocks, blocks)
	return config
}

// The chats have the fewest recurrent blocks that a memory plan gives.
func TestEachTurnOfAChatComputesAtMostItsNewTokensTheLastReplyAndABlock(t *testing.T) {
	hybrid := withRecurrent(testConfig(vocab), 4)
	hybrid.Runner.MaxSeqLen = 2048
	plain := hybrid
	plain.Groups, plain.Runner.Blocks = hybrid.Groups[1:], hybrid.Runner.Blocks[1:]
	for seed := range uint64(40) {
		d := generator{rand.New(rand.NewPCG(seed, 0))}
		// A template that drops the reasoning also drops the tokens that opened it, at the prompt's end.
		dropsReasoning, opener := seed%2 == 0, d.tokens(d.between(1, 8), vocab)
		onFakeDevice(t, pick(d, hybrid, plain), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
			var chat, reply []int32
			for turn := range 10 {
				added := append(d.tokens(d.between(1, 60), vocab), opener...)
				chat = append(chat, added...)
				result := generate(t, e, upTo(d.between(1, 70), chat))
				most := len(added) + blockSize
				if dropsReasoning {
					most += len(reply)
				}
				if computed := len(chat) - result.Stats.ReusedTokens; computed > most {
					t.Fatalf("seed %d, turn %d: %d tokens were computed, with %d new ones after a reply of %d", seed, turn, computed, len(added), len(reply))
				}
				if reply = result.Outputs[0].Tokens; dropsReasoning {
					chat, reply = chat[:len(chat)-len(opener)], reply[len(reply)/2:]
				}
				chat = append(chat, reply...)
			}
		})
	}
}

func TestASecondConversationSkipsTheSystemPrompt(t *testing.T) {
	const endOfMessage = vocab - 1
	system := append(slices.Repeat([]int32{1}, 6*blockSize+3), endOfMessage)
	for _, opening := range [][]int32{nil, {endOfMessage}} {
		onFakeDevice(t, withRecurrent(testConfig(vocab), 8), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
			for user, want := range []int{0, 6 * blockSize} {
				r := upTo(5, slices.Concat(opening, system, slices.Repeat([]int32{int32(2 + user)}, 50), []int32{endOfMessage, 0}))
				r.StopTokenIDs = []int32{endOfMessage}
				if got := generate(t, e, r).Stats.ReusedTokens; got != want {
					t.Errorf("conversation %d reused %d tokens, want %d", user, got, want)
				}
			}
		})
	}
}

func TestARequestWithMoreSequencesThanStatesIsRefusedByName(t *testing.T) {
	onFakeDevice(t, withRecurrent(testConfig(vocab), 8), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		for _, c := range []struct {
			n, width int
			guide    Guide
			want     string
		}{{7, 0, nil, ""}, {8, 0, nil, "n"}, {1, 8, nil, "beam_width"}, {3, 0, slowGuide(0), ""}, {4, 0, slowGuide(0), "n"}} {
			r := upTo(3, prompt(1, 5))
			r.N, r.Width, r.Guide = c.n, c.width, c.guide
			var refusal *invalid.FieldError
			if c.want == "" {
				generate(t, e, r)
			} else if err := e.Check(r); !errors.As(err, &refusal) || refusal.Field != c.want {
				t.Errorf("%+v: got %v", c, err)
			}
		}
	})
}

// tamperer changes each step on its way to the device.
type tamperer struct {
	op.Runner
	change func(*op.Step)
}

func (r tamperer) Submit(step *op.Step) error {
	r.change(step)
	return r.Runner.Submit(step)
}

// The draft model is wrong at every third position, so nearly every row with drafts has a rejection.
func TestRowsKeepDraftingWhileTheyRunFewTokensAgain(t *testing.T) {
	target := hashModel(vocab, 0)
	for _, ridge := range []int{8, 1000} {
		synctest.Test(t, func(t *testing.T) {
			small := withRecurrent(testConfig(vocab), 4)
			model := start(t, newFakeDevice(small, func(tokens []int32, hash uint64) []float32 {
				return target(tokens, hash+uint64(len(tokens)%3/2))
			}), small)
			config, longest, tokens := withRecurrent(configWith(Speculation{Model: model, Ridge: ridge}), 4), 0, 0
			e := start(t, tamperer{newFakeDevice(config, target), func(step *op.Step) {
				if row := step.Rows[0]; row.Verify {
					longest = max(longest, int(row.Count-row.Scored))
				}
				tokens += int(step.Rows[0].Count)
			}}, config)
			generate(t, e, upTo(200, prompt(1, 5)))
			// A step costs as much as ridge tokens besides its own.
			steps := int(e.Stats().Steps)
			if longest == 0 || longest > maxReplay || ridge*steps+tokens > 200*(ridge+1) || ridge > 100 && steps > 100 {
				t.Errorf("with a ridge of %d: %d steps of %d tokens in all, and drafts after up to %d that ran again", ridge, steps, tokens, longest)
			}
			if reused := model.Stats(); reused.PrefillTokens > reused.FinishedRequests*(blockSize+8) {
				t.Errorf("the draft model recomputes more than its last block: %+v", reused)
			}
		})
	}
}

// The device's other groups cannot notice these faults, so they show only if the tokens come from the state.
func TestPlantedFaultsInRecurrentStateShowAsWrongTokens(t *testing.T) {
	without := func(kind op.MoveKind) func(*op.Step) {
		return func(step *op.Step) {
			step.Moves = slices.DeleteFunc(step.Moves, func(m op.Move) bool { return m.Group == 1 && m.Kind == kind })
		}
	}
	run := func(config Config, change func(*op.Step)) (outputs string) {
		synctest.Test(t, func(t *testing.T) {
			e := start(t, tamperer{newFakeDevice(config, hashModel(vocab, 0)), change}, config)
			for i, seed := range []uint64{1, 2, 3, 1} {
				r := upTo(20, prompt(seed, 40))
				r.N = 1 + i/3*2
				for _, output := range generate(t, e, r).Outputs {
					outputs += fmt.Sprintln(output.Tokens)
				}
			}
		})
		return outputs
	}
	config := withRecurrent(testConfig(vocab), 3)
	config.Runner.HostBlocks = []int{0, 8}
	config.Runner.MaxTokens = 1 // or the device would refuse a step in which one row reads what another writes
	want := run(testConfig(vocab), func(*op.Step) {})
	for name, change := range map[string]func(*op.Step){
		"none":                         func(*op.Step) {},
		"a snapshot is not offloaded":  without(op.Offload),
		"a snapshot is not onboarded":  without(op.Onboard),
		"a shared state is not copied": without(op.Copy),
		"a row reads an outdated block": func(step *op.Step) {
			if len(step.Setups) == 0 {
				step.Mappings = slices.DeleteFunc(step.Mappings, func(m op.Mapping) bool { return m.Group == 1 && m.Index == op.ReadEntry })
			}
		},
	} {
		if got := run(config, change); (got == want) != (name == "none") {
			t.Errorf("%s: got %s, and without recurrent state %s", name, got, want)
		}
	}
}
