package engine

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/aloft/aloft/internal/runtime/executor"
)

// streamed runs a request twice, read as it comes and waited for, and checks that the two agree.
func streamed(t *testing.T, e *Engine, r Request) []Output {
	t.Helper()
	want := complete(t, e, r).Outputs
	got := make([]Output, len(want))
	stream := submit(t, e, r)
	for chunk, err := range stream.Outputs() {
		if err != nil {
			t.Fatal(err)
		}
		whole := got[chunk.Index]
		if whole.Finish != executor.NotFinished || !utf8.ValidString(chunk.Text) {
			t.Fatalf("chunk %+v follows the end or is not UTF-8", chunk)
		}
		chunk.Text = whole.Text + chunk.Text
		chunk.Tokens, chunk.LogProbs = slices.Concat(whole.Tokens, chunk.Tokens), slices.Concat(whole.LogProbs, chunk.LogProbs)
		got[chunk.Index] = chunk
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("streamed %+v\nwaited for %+v", got, want)
	}
	if after := wait(t, stream).Outputs; !reflect.DeepEqual(after, want) {
		t.Errorf("after streaming, the result is %+v\nwant %+v", after, want)
	}
	return want
}

func TestCharactersSpreadOverTokensStayWhole(t *testing.T) {
	e := open(t, llama, Options{})
	const text = "a🦩龘b"
	ids := encode(t, e, text)
	if got := streamed(t, e, forcing(ids))[0].Text; got != text || len(ids) != len(text) {
		t.Errorf("got %q from %d tokens", got, len(ids))
	}
	if got := streamed(t, e, forcing(ids[:3]))[0].Text; got != "a\uFFFD" {
		t.Errorf("a character that the length cuts gives %q", got)
	}
}

func TestSentencePieceSpacesSurviveStreaming(t *testing.T) {
	e := open(t, editedLlama(t, map[string]string{"tokenizer.json": `{
		"model": {"type": "BPE", "merges": [], "vocab": {"<s>": 0, "</s>": 1, "x": 2, "y": 3, "▁we": 4, "▁sail": 5, "▁at": 6, "▁dawn": 7}},
		"added_tokens": [{"id": 0, "content": "<s>", "special": true}],
		"decoder": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}}`}), Options{})
	r := forcing([]int32{4, 5, 6, 7})
	if got := streamed(t, e, r)[0].Text; got != "we sail at dawn" {
		t.Errorf("at the start of a text: %q", got)
	}
	r.Prompt = []int32{0, 2}
	if got := streamed(t, e, r)[0].Text; got != " we sail at dawn" {
		t.Errorf("after a word: %q", got)
	}
}

func TestStopping(t *testing.T) {
	e := open(t, llama, Options{})
	ids := encode(t, e, "red green blue") // re d ␣gre en ␣b lu e
	for _, c := range []struct {
		name         string
		stopping     Stopping
		text, finish string
		tokens       int
	}{
		{"nothing", Stopping{}, "red green blue", "length", 7},
		{"a string over three tokens", Stopping{Stop: []string{"een bl"}}, "red gr", "stop", 6},
		{"a string that is kept", Stopping{Stop: []string{"een bl"}, IncludeStop: true}, "red green bl", "stop", 6},
		{"the string that ends first", Stopping{Stop: []string{"d green", "gre"}}, "red ", "stop", 3},
		{"a string in the last token", Stopping{Stop: []string{"ue"}}, "red green bl", "stop", 7},
		{"a string that only begins", Stopping{Stop: []string{"blues"}}, "red green blue", "length", 7},
		{"a string before the least length", Stopping{Stop: []string{"re"}, MinTokens: 2}, "red g", "stop", 3},
		{"a string that ends at the least length", Stopping{Stop: []string{"een bl"}, MinTokens: 6}, "red gr", "stop", 6},
		{"a token", Stopping{StopTokenIDs: ids[2:3]}, "red", "stop", 3},
		{"a token that is kept", Stopping{StopTokenIDs: ids[2:3], IncludeStop: true}, "red gre", "stop", 3},
		{"a token while ignoring EOS", Stopping{StopTokenIDs: ids[2:3], IgnoreEOS: true}, "red", "stop", 3},
		{"a run of tokens", Stopping{StopWordIDs: [][]int32{ids[2:4]}}, "red green", "stop", 4},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := forcing(ids)
			r.Stopping = c.stopping
			got := streamed(t, e, r)[0]
			if got.Text != c.text || got.FinishReason() != c.finish || !slices.Equal(got.Tokens, ids[:c.tokens]) {
				t.Errorf("got %q (%s) from %v, want %q (%s) from %v", got.Text, got.FinishReason(), got.Tokens, c.text, c.finish, ids[:c.tokens])
			}
			sum := 0.0
			for _, logProb := range got.LogProbs {
				sum += float64(logProb)
			}
			if len(got.LogProbs) != c.tokens || got.CumLogProb != sum {
				t.Errorf("log-probabilities %v add up to %v", got.LogProbs, got.CumLogProb)
			}
		})
	}
}

func TestStopStringEndsOnlyItsSequenceAndItsWork(t *testing.T) {
	e := open(t, llama, Options{})
	r := seeded(3, 1, exactly(4000, []int32{0}))
	r.N, r.Stop = 3, []string{"a"}
	lengths := map[int]bool{}
	total := 0
	for _, output := range streamed(t, e, r) {
		if output.Stop != "a" || strings.Contains(output.Text, "a") {
			t.Errorf("sequence %d: %q ended by %q", output.Index, output.Text, output.Stop)
		}
		lengths[len(output.Tokens)] = true
		total += len(output.Tokens)
	}
	if len(lengths) != 3 {
		t.Errorf("the sequences have the lengths %v", lengths)
	}
	if counted := complete(t, e, r).Stats.GeneratedTokens; counted != total {
		t.Errorf("the statistics count %d tokens of %d", counted, total)
	}
	if worked := e.Stats().GeneratedTokens; worked >= 3*3*4000 {
		t.Errorf("the loop ran on to the limit: %d tokens", worked)
	}
}

func TestEveryEndTokenEnds(t *testing.T) {
	for name, files := range map[string]map[string]string{
		"in generation_config.json": {"generation_config.json": `{"eos_token_id": [1, 9]}`},
		"beside impossible ones":    {"generation_config.json": `{"eos_token_id": [-1, 9, 320]}`},
		"in tokenizer_config.json":  {"tokenizer_config.json": `{"eos_token": "&"}`},
	} {
		e := open(t, editedLlama(t, files), Options{})
		r := forcing([]int32{9, 10, 11})
		if got := streamed(t, e, r)[0]; got.Text != "" || got.FinishReason() != "stop" || len(got.Tokens) != 1 {
			t.Errorf("%s: got %+v", name, got)
		}
		r.IgnoreEOS, r.KeepSpecialTokens = true, true
		if got := streamed(t, e, r)[0]; got.Text != "&'(" || got.FinishReason() != "length" {
			t.Errorf("%s, ignored: got %+v", name, got)
		}
	}
}

func TestSpecialTokensShowOnlyIfKept(t *testing.T) {
	e := open(t, llama, Options{})
	r := forcing([]int32{4, 2, 5})
	for keep, want := range map[bool]string{false: `!"`, true: `!<|turn|>"`} {
		r.KeepSpecialTokens = keep
		if got := streamed(t, e, r)[0].Text; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestBeamsComeWithTextBestFirst(t *testing.T) {
	e := open(t, llama, Options{})
	r := exactly(6, randomPrompt(1, 5))
	r.Width, r.N = 4, 3
	outputs := streamed(t, e, r)
	if len(outputs) != 3 {
		t.Fatalf("got %d outputs", len(outputs))
	}
	for i, output := range outputs {
		if output.Text != e.Tokenizer.Decode(output.Tokens, true) || i > 0 && output.BeamScore >= outputs[i-1].BeamScore {
			t.Errorf("beam %d: %+v", i, output)
		}
	}
}
