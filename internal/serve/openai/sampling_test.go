package openai_test

import (
	"fmt"
	"math"
	"net/http"
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/serve/servetest"
)

const plain = `"prompt": "we sail", "max_tokens": 24, "ignore_eos": true, "detokenize": false`

func (s server) tokens(fields string) string {
	s.t.Helper()
	return s.whole(completions, "%s", plain+fields).At("choices.0.token_ids").String()
}

// Each field must give what its setting gives in process, which must differ from the plain answer.
func TestFieldsReachTheEngine(t *testing.T) {
	s := start(t, llama)
	prompt, err := s.Engine().Encode("we sail", true)
	if err != nil {
		t.Fatal(err)
	}
	type settings = generation.Settings
	const base = `, "max_tokens": 200, "seed": 11, "temperature": 0.6`
	unchanged := s.tokens(base)
	for fields, set := range map[string]func(*settings){
		`"temperature": 0.9`:        func(s *settings) { s.Temperature = new(0.9) },
		`"seed": -1`:                func(s *settings) { s.Seed = new(uint64(math.MaxUint64)) },
		`"top_k": 3`:                func(s *settings) { s.TopK = new(3) },
		`"top_p": 0.3`:              func(s *settings) { s.TopP = new(0.3) },
		`"min_p": 0.5`:              func(s *settings) { s.MinP = new(0.5) },
		`"repetition_penalty": 2`:   func(s *settings) { s.RepetitionPenalty = new(2.0) },
		`"presence_penalty": -0.1`:  func(s *settings) { s.PresencePenalty = -0.1 },
		`"frequency_penalty": -0.1`: func(s *settings) { s.FrequencyPenalty = -0.1 },
		`"no_repeat_ngram_size": 1`: func(s *settings) { s.NoRepeatNGramSize = new(1) },

		`"top_p_decay": 0.5, "top_p_min": 0.4`:                    func(s *settings) { s.TopPDecay, s.TopPMin = 0.5, 0.4 },
		`"use_beam_search": true, "best_of": 4, "temperature": 1`: func(s *settings) { s.Width = 4 },
	} {
		r := engine.Request{Prompt: prompt}
		r.MaxTokens, r.IgnoreEOS, r.Seed, r.Temperature = 200, true, new(uint64(11)), new(0.6)
		set(&r.Settings)
		want, err := s.Engine().Complete(t.Context(), r)
		if err != nil {
			t.Fatal(err)
		}
		if got := s.tokens(base + ", " + fields); got != jsonOf(want.Outputs[0].Tokens) || got == unchanged {
			t.Errorf("%s gives %s\nwant %v\nand not %s", fields, got, want.Outputs[0].Tokens, unchanged)
		}
	}
}

func TestTheCheckpointSetsTheDefaults(t *testing.T) {
	s := start(t, editedLlama(t, "generation_config.json", `{"do_sample": true, "temperature": 0.7, "top_k": 5}`))
	got := s.tokens(`, "seed": 1, "temperature": null`)
	if got != s.tokens(`, "seed": 1, "temperature": 0.7, "top_k": 5`) || got == s.tokens(`, "seed": 1, "top_k": -1`) {
		t.Errorf("got %s", got)
	}
}

func TestTheDefaultTemperatureIsTheCheckpointsOrOne(t *testing.T) {
	for file, want := range map[string]string{`{}`: "1", `{"do_sample": false}`: "1", `{"temperature": 0.6}`: "0.6"} {
		s := start(t, editedLlama(t, "generation_config.json", file))
		if got := s.tokens(`, "seed": 1`); got != s.tokens(`, "seed": 1, "temperature": `+want) || got == s.tokens(`, "temperature": 0`) {
			t.Errorf("%s does not sample at %s", file, want)
		}
	}
	s, texts := start(t, llama), map[string]bool{}
	for _, choice := range s.whole(chat, hello+`, "n": 4, "max_tokens": 16, "ignore_eos": true`).At("choices").List() {
		texts[choice.At("message.content").String()] = true
	}
	for range 2 {
		texts[s.whole(responses, `"input": "hello", "max_output_tokens": 32`).At("output.0.content.0.text").String()] = true
	}
	if len(texts) < 5 { // two responses may both end at once
		t.Errorf("six answers have only the texts %v", texts)
	}
}

func TestExtremeSettings(t *testing.T) {
	s := start(t, llama)
	const seeded = `, "temperature": 1, "seed": 11`
	greedy, sampled := s.tokens(`, "temperature": 0`), s.tokens(seeded)
	for fields, want := range map[string]string{
		`, "temperature": 3e-5`: greedy, `, "temperature": 1e-9`: greedy, `, "temperature": 1e-42`: greedy, seeded + `, "top_p": 1e-9`: greedy,
		seeded + `, "top_k": 321`: sampled, seeded + `, "top_k": 4294967297`: sampled,
	} {
		if got := s.tokens(fields); got != want || greedy == sampled {
			t.Errorf("%s gives %s, want %s", fields, got, want)
		}
	}

	scores := s.both(completions, plain+`, "logprobs": 4, "top_k": 1, "temperature": 0.02`).At("choices.0.logprobs")
	for i := range 24 {
		top, _ := scores.At(fmt.Sprint("top_logprobs.", i)).Any.(map[string]any)
		if chosen := scores.At(fmt.Sprint("token_logprobs.", i)); len(top) != 4 || chosen.Number() >= 0 || top[scores.At(fmt.Sprint("tokens.", i)).String()] != chosen.Any {
			t.Errorf("token %d scores %v among %v", i, chosen, top)
		}
	}
}

func TestAnswersDoNotDependOnTheBatch(t *testing.T) {
	s := start(t, llama)
	requests := append(slices.Repeat([]string{`, "temperature": 0, "max_tokens": 64`}, 6),
		`, "seed": 11, "temperature": 0.9`, `, "seed": 1, "temperature": 0.8`, `, "seed": 2, "temperature": 0.8`)
	var alone []string
	for _, fields := range requests {
		alone = append(alone, fmt.Sprint(s.join(s.whole(completions, "%s", plain+fields))))
	}
	for range 5 {
		release := s.Hold()
		var streams []*servetest.Response
		for i, fields := range requests {
			streams = append(streams, s.Post(completions, `{"stream": true, %s}`, plain+fields))
			s.Post(completions, `{"stream": true, "prompt": %s, "temperature": 1}`, ids(1+9*i))
		}
		for _, bad := range []string{`"prompt": [5], "temperature": -1`, `"prompt": [5, 320]`, `"prompt": [5, -3]`} {
			if response := s.Post(completions, "{"+bad+"}"); response.Status != http.StatusBadRequest {
				t.Errorf("%s: %s", bad, response.Text())
			}
		}
		release()
		for i, stream := range streams {
			if chunks, _ := stream.Events(); fmt.Sprint(s.join(chunks...)) != alone[i] {
				t.Errorf("%s gives %v, and alone %v", requests[i], s.join(chunks...), alone[i])
			}
		}
	}
}

func TestBestOfReturnsTheLikeliest(t *testing.T) {
	s := start(t, llama)
	const sampled = plain + `, "temperature": 1, "seed": 3, "logprobs": 0`
	sums := func(answer value) (sums []float64) {
		for _, choice := range answer.At("choices").List() {
			sums = append(sums, 0)
			for _, logProb := range choice.At("logprobs.token_logprobs").List() {
				sums[len(sums)-1] -= logProb.Number()
			}
		}
		return sums
	}
	all, best := sums(s.whole(completions, sampled+`, "n": 8`)), s.whole(completions, sampled+`, "n": 2, "best_of": 8`)
	if slices.Sort(all); !slices.Equal(sums(best), all[:2]) {
		t.Errorf("got %v from %v", sums(best), all)
	}
	expect(t, best, "choices.1.index", "1", "usage.completion_tokens", "192")
	expect(t, s.both(completions, plain+`, "use_beam_search": true, "n": 2, "best_of": 3, "logprobs": 1, "early_stopping": true`), "usage.completion_tokens", "48")
}

func TestEchoScoresThePromptAsGenerationDid(t *testing.T) {
	s := start(t, gpt2)
	made := s.whole(completions, `"prompt": [5], "max_tokens": %d, "ignore_eos": true, "detokenize": false, "logprobs": 1`, gpt2Context-1).At("choices.0")
	expect(t, made, "finish_reason", "length")
	prompt := "[5," + made.At("token_ids").String()[1:]
	scored := s.both(completions, `"prompt": %s, "max_tokens": 0, "echo": true, "logprobs": 1`, prompt)
	expect(t, scored, "usage.prompt_tokens", fmt.Sprint(gpt2Context), "usage.completion_tokens", "0", "choices.0.logprobs.top_logprobs.0", "null",
		"choices.0.logprobs.token_logprobs", "[null,"+made.At("logprobs.token_logprobs").String()[1:])

	expect(t, s.whole(completions, `"prompt": %s, "max_tokens": 1, "ignore_eos": true`, ids(gpt2Context-1)), "usage.completion_tokens", "1", "choices.0.finish_reason", "length")
	expect(t, s.whole(completions, `"prompt": "abc", "max_tokens": 0, "echo": true, "truncate_prompt_tokens": 2`), "choices.0.text", "bc")
}
