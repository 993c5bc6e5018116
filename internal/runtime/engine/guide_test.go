package engine

import (
	"context"
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/text/grammar"
)

const tideSchema = `{"type": "object", "properties": {"port": {"enum": ["Cork", "Brest"]}, "high": {"type": "boolean"}},
	"required": ["port", "high"], "additionalProperties": false}`

func guided(seed uint64, guiding Guiding) Request {
	return seeded(seed, 1, Request{Prompt: randomPrompt(seed, 9), Settings: Settings{MaxTokens: 200, Guiding: guiding}})
}

func TestEveryKindOfGuideHoldsARandomModel(t *testing.T) {
	e := open(t, llama, Options{})
	for pattern, guiding := range map[string]Guiding{
		`^\{\s*"port":\s*"(Cork|Brest)",\s*"high":\s*(true|false)\s*\}$`: {JSONSchema: tideSchema},
		`^[a-c]{3,9}-\d$`:  {Regex: `[a-c]{3,9}-\d`},
		`^(we|we sail|龘)$`: {Choice: []string{"we", "we sail", "龘"}},
		`^(x|\(x\))!$`:     {EBNF: `root ::= ("x" | "(x)") "!"`},
	} {
		var load []Request
		for seed := range uint64(8) {
			r := guided(seed, guiding)
			// Nothing lets the text run past the guide.
			r.N, r.IgnoreEOS, r.MinTokens = 2, seed%4 == 1, map[bool]int{true: 150}[seed%4 == 2]
			load = append(load, r, exactly(5, r.Prompt))
		}
		for i, result := range together(t, e, load...) {
			for _, output := range result.Outputs {
				if i%2 == 0 && (output.FinishReason() != "stop" || !regexp.MustCompile(pattern).MatchString(output.Text)) {
					t.Errorf("%s, request %d: got %q (%s)", pattern, i, output.Text, output.FinishReason())
				}
			}
			if i%2 == 1 && result.Outputs[0].Text != complete(t, e, load[i]).Outputs[0].Text {
				t.Errorf("%s: request %d, which has no guide, differs from its run alone", pattern, i)
			}
		}
	}
}

func TestBadGuidesAreRefusedByName(t *testing.T) {
	e := open(t, llama, Options{})
	for settings, want := range map[string][]string{
		`{"guided_json": {"type": "strnig"}}`:               {"guided_json", "strnig"},
		`{"guided_json": "{\"$ref\": \"#/$defs/absent\"}"}`: {"guided_json", "absent"},
		`{"guided_regex": "("}`:                             {"guided_regex"},
		`{"guided_choice": []}`:                             {"guided_choice"},
		`{"guided_grammar": "root ::= lost"}`:               {"guided_grammar", "lost"},
		`{"guided_regex": "a", "guided_choice": ["a"]}`:     {"guided_choice cannot be used with guided_regex"},
		`{"guided_regex": "a", "beam_width": 2}`:            {"beam_width", "grammar"},
		`{"draft_ids": [5, 320]}`:                           {"draft_ids", "320"},
		`{"draft_ids": [5], "beam_width": 2}`:               {"draft_ids", "beam"},
	} {
		r := exactly(4, []int32{5})
		if err := json.Unmarshal([]byte(settings), &r.Settings); err != nil {
			t.Fatal(err)
		}
		wantError(t, e.Check(r), want...)
	}
	wantError(t, open(t, gemma, Options{}).Check(Request{Prompt: []int32{5}, Guide: grammar.JSON()}), "guide", "no tokenizer.json")
}

func TestAGuideThatContradictsBadWordsIsTheRequestsFault(t *testing.T) {
	e := open(t, llama, Options{})
	for _, choice := range []string{"x", "1x"} { // before the first token, and after it
		r := guided(1, Guiding{Regex: generation.Source(choice)})
		r.BadWords = []string{"x"}
		_, err := e.Complete(t.Context(), r)
		if refusal, ok := errors.AsType[*invalid.FieldError](err); !ok || refusal.Field != "bad_words" {
			t.Errorf("%q: got %v", choice, err)
		}
	}
}

func TestAChoiceThatIsABadWordIsNotSpelledInOtherTokens(t *testing.T) {
	e := open(t, llama, Options{})
	for seed := range uint64(16) {
		r := guided(seed, Guiding{Choice: []string{" the", "no"}})
		r.BadWords = []string{"the"}
		if result, err := e.Complete(t.Context(), r); err != nil || result.Outputs[0].Text != "no" {
			t.Fatalf("seed %d: got %+v, %v", seed, result.Outputs, err)
		}
		r.BadWords = []string{"the", "no"}
		_, err := e.Complete(t.Context(), r)
		wantError(t, err, "bad_words", "guided_choice")
	}
}

// tardy has a guide's mask ready only after every third token. The other masks come once two more steps have
// run, or when no step can run.
type tardy struct {
	executor.Guide
	executor *executor.Executor
}

func (g tardy) Next(ctx context.Context, token int32) (_ executor.Guide, err error) {
	for due := g.executor.Stats().Steps + 2; token%3 != 0; {
		if time.Sleep(200 * time.Microsecond); ctx.Err() != nil {
			return nil, ctx.Err()
		} else if g.executor.Stats().Steps >= due || g.executor.Stalled() == 0 {
			break
		}
	}
	g.Guide, err = g.Guide.Next(ctx, token)
	return g, err
}

func TestLateMasksAndSharedSlotsChangeNoAnswer(t *testing.T) {
	for name, o := range map[string]Options{
		"one rank":    {},
		"four ranks":  {Layout: world.Layout{TP: 2, PP: 2}},
		"lookup":      {Speculation: Speculation{Lookup: true}},
		"draft model": {Speculation: Speculation{Model: llama}},
		"reference":   {Layout: world.Layout{PP: 2}, Speculation: Speculation{Lookup: true}},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "reference" {
				useReference(t)
			}
			o.MaxBatchSize, o.DType = 4, "float32"
			e := open(t, llama, o)
			held, wide, beams := guided(1, Guiding{Regex: `(([a-d]|xyz) ){16}`}), seeded(2, 1, exactly(50, randomPrompt(2, 20))), exactly(9, randomPrompt(3, 5))
			held.N, held.LogProbs, held.FrequencyPenalty, wide.N, beams.Width = 3, true, 0.1, 4, 3
			requests := []Request{held, wide, beams, exactly(5, randomPrompt(4, 3))}

			var streams []*executor.Stream
			for _, r := range requests {
				request, err := e.translate(t.Context(), &r, new(lastTranslated))
				if err != nil {
					t.Fatal(err)
				} else if request.Guide != nil {
					request.Guide = tardy{request.Guide, e.Executor}
				}
				stream, err := e.Executor.Submit(t.Context(), request)
				if err != nil {
					t.Fatal(err)
				}
				streams = append(streams, stream)
			}
			var results []executor.Result
			for _, stream := range streams {
				result, err := stream.Wait()
				if results = append(results, result); err != nil {
					t.Fatal(err)
				}
			}
			for i, r := range requests {
				for n, want := range complete(t, e, r).Outputs {
					if got := results[i].Outputs[n]; !slices.Equal(got.Tokens, want.Tokens) || !slices.Equal(got.LogProbs, want.LogProbs) {
						t.Errorf("request %d, sequence %d: got %v, and alone %v", i, n, got.Scores, want.Scores)
					}
				}
			}
		})
	}
}

func TestACountOfWordsHoldsARealModelEveryTime(t *testing.T) {
	e := openReal(t, smolLM, Speculation{})
	r := seeded(1, 1, asking(t, e, "Describe a harbour at length, as a JSON string.", 1000))
	r.JSONSchema = `{"type": "string", "pattern": "^(\\S+\\s*){1,50}$", "maxLength": 300}`
	r.LogitBias = map[int32]float64{}
	for id := range int32(e.Tokenizer.Size()) { // so that the string runs to its limits
		if strings.Contains(string(e.Tokenizer.TokenBytes(id)), `"`) {
			r.LogitBias[id] = -30
		}
	}
	first := complete(t, e, r).Outputs[0]
	var text string
	if err := json.Unmarshal([]byte(first.Text), &text); err != nil || len(strings.Fields(text)) > 50 || utf8.RuneCountInString(text) > 300 {
		t.Errorf("got %q: %v", first.Text, err)
	}
	for range 2 {
		if again := complete(t, e, r).Outputs[0]; again.Text != first.Text {
			t.Errorf("got %q, and at first %q", again.Text, first.Text)
		}
	}
}
