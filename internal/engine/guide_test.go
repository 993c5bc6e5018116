package engine

import (
	"encoding/json"
	"regexp"
	"testing"

	"github.com/aloft/aloft/internal/grammar"
)

const tideSchema = `{"type": "object", "properties": {"port": {"enum": ["Cork", "Brest"]}, "high": {"type": "boolean"}},
	"required": ["port", "high"], "additionalProperties": false}`

func guided(seed uint64, guiding Guiding) Request {
	return seeded(seed, 1, Request{Prompt: randomPrompt(seed, 9), Settings: Settings{MaxTokens: new(200), Guiding: guiding}})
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
