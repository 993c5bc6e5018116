package executor

import (
	"encoding/json"
	"math"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/runtime/generation"
)

// TestBeamSearchEqualsTransformers runs all the cases of testdata/beams.py in one batch.
func TestBeamSearchEqualsTransformers(t *testing.T) {
	var recorded struct {
		Table [][][]float32
		Cases []struct {
			Prompt            []int32
			Width             int     `json:"num_beams"`
			EarlyStopping     any     `json:"early_stopping"`
			LengthPenalty     float64 `json:"length_penalty"`
			MaxTokens         int     `json:"max_new_tokens"`
			EndTokens         []int32 `json:"eos_token_id"`
			MinTokens         int     `json:"min_new_tokens"`
			RepetitionPenalty float64 `json:"repetition_penalty"`
			NoRepeatNGram     int     `json:"no_repeat_ngram_size"`
			Outputs           [][]int32
			Scores            []float64
		}
	}
	text, err := os.ReadFile("testdata/beams.json")
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(text, &recorded); err != nil || len(recorded.Cases) == 0 {
		t.Fatal("no cases: ", err)
	}
	model := func(tokens []int32, _ uint64) []float32 {
		return recorded.Table[tokens[len(tokens)-2]][tokens[len(tokens)-1]]
	}
	config := testConfig(len(recorded.Table))
	onFakeDevice(t, config, model, func(t *testing.T, e *Executor) {
		var streams []*Stream
		for _, c := range recorded.Cases {
			stopping := map[any]generation.EarlyStopping{false: generation.StopUnlikely, true: generation.StopAtOnce, "never": generation.StopImpossible}[c.EarlyStopping]
			streams = append(streams, submit(t, e, Request{
				Prompt: c.Prompt,
				Settings: Settings{
					MaxTokens: c.MaxTokens,
					N:         c.Width,
					Beam:      Beam{Width: c.Width, LengthPenalty: c.LengthPenalty, EarlyStopping: stopping},
					Sampling:  Sampling{RepetitionPenalty: new(c.RepetitionPenalty), NoRepeatNGramSize: new(c.NoRepeatNGram)},
					Stopping:  Stopping{StopTokenIDs: c.EndTokens, MinTokens: c.MinTokens},
				},
			}))
		}
		for i, c := range recorded.Cases {
			for rank, got := range wait(t, streams[i]).Outputs {
				if want := c.Scores[rank]; !slices.Equal(got.Tokens, c.Outputs[rank]) || math.Abs(got.BeamScore-want) > 1e-4*max(1, -want) {
					t.Errorf("case %d, hypothesis %d: got %v at %.5f, want %v at %.5f", i, rank, got.Tokens, got.BeamScore, c.Outputs[rank], want)
				}
			}
		}
	})
}

// chainModel is a Markov chain: row i of probabilities is the distribution of the token after token i.
func chainModel(probabilities [][]float64) fakeModel {
	return func(tokens []int32, _ uint64) (logits []float32) {
		for _, p := range probabilities[tokens[len(tokens)-1]] {
			logits = append(logits, float32(math.Log(p)))
		}
		return logits
	}
}

func TestDiversityRateFavoursLaterBeams(t *testing.T) {
	// The first step keeps the beams [1] and [2]. The best continuations are [1 0] with probability 0.3, [1 1]
	// with 0.24 and [2 2] with 0.21. So [2 2] takes second place once the rate exceeds ln(0.24/0.21) = 0.134.
	model := chainModel([][]float64{{0.1, 0.6, 0.3}, {0.5, 0.4, 0.1}, {0.2, 0.1, 0.7}})
	onFakeDevice(t, testConfig(3), model, func(t *testing.T, e *Executor) {
		for rate, want := range map[float64][]int32{0.13: {1, 1}, 0.14: {2, 2}} {
			got := generate(t, e, Request{Prompt: []int32{0}, Settings: Settings{MaxTokens: 2, N: 2, Beam: Beam{Width: 2, DiversityRate: rate}}}).Outputs[1]
			if !slices.Equal(got.Tokens, want) || got.BeamScore != got.CumLogProb {
				t.Errorf("rate %v: the second hypothesis is %+v, want %v and a score without the rate", rate, got, want)
			}
		}
	})
}

func TestBeamsWiderThanTheVocabularyFindEveryOutput(t *testing.T) {
	onFakeDevice(t, testConfig(2), hashModel(2, 0), func(t *testing.T, e *Executor) {
		total := 0.0
		for _, output := range generate(t, e, Request{Prompt: []int32{0}, Settings: Settings{MaxTokens: 3, N: 8, Beam: Beam{Width: 8}}}).Outputs {
			total += math.Exp(output.CumLogProb)
		}
		if math.Abs(total-1) > 1e-5 {
			t.Errorf("the 8 outputs of 3 tokens have probability %v", total)
		}
	})
}

func TestBeamsShareBlocks(t *testing.T) {
	config := testConfig(vocab)
	config.Runner.Blocks = []int{10 + 8} // ten blocks of prompt, and one for each beam
	onFakeDevice(t, config, hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		got := generate(t, e, Request{Prompt: prompt(1, 10*blockSize+1), Settings: Settings{MaxTokens: blockSize, Beam: Beam{Width: 8}}})
		if len(got.Outputs) != 1 || len(got.Outputs[0].Tokens) != blockSize {
			t.Errorf("got %+v", got.Outputs)
		}
	})
}

func TestEveryHypothesisEntersThePrefixCache(t *testing.T) {
	onFakeDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		r := Request{Prompt: prompt(1, 1), Settings: Settings{MaxTokens: 8 * blockSize, N: 8, Beam: Beam{Width: 8}}}
		for _, output := range generate(t, e, r).Outputs {
			got := generate(t, e, upTo(1, slices.Concat(r.Prompt, output.Tokens))).Stats
			if got.ReusedTokens != r.MaxTokens {
				t.Errorf("%d tokens of hypothesis %d were reused, want %d", got.ReusedTokens, output.Index, r.MaxTokens)
			}
		}
	})
}

func TestBeamSearchPastItsDeadlineReturnsItsBeams(t *testing.T) {
	onFakeDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		got := generate(t, e, Request{Prompt: prompt(1, 4), Deadline: time.Now().Add(steps(9.5)), Settings: Settings{MaxTokens: 100, N: 2, Beam: Beam{Width: 2}}})
		for _, output := range got.Outputs {
			if output.Finish != TimedOut || len(output.Tokens) == 0 || len(output.Tokens) != got.Stats.GeneratedTokens {
				t.Errorf("got %+v after %d steps of search", output, got.Stats.GeneratedTokens)
			}
		}
	})
}
