package triton

import (
	"encoding/json"
	"fmt"
	"regexp"
	"testing"

	"github.com/aloft/aloft/internal/serve"
)

func TestGuidedDecodingTensors(t *testing.T) {
	f := start(t, serve.Config{}, nil)
	for _, c := range []struct{ kind, guide, want string }{
		{"json", "", `^\{`},
		{"json_schema", `{"enum": ["tide", "ebb"]}`, `^"(tide|ebb)"$`},
		{"regex", `[a-c]{4}`, `^[a-c]{4}$`},
		{"EBNF_GRAMMAR", `root ::= "we " ("sail" | "row")`, `^we (sail|row)$`},
	} {
		guide := fmt.Sprintf(`"guided_decoding_guide_type": %q, "guided_decoding_guide": %q, "exclude_input_in_output": true`, c.kind, c.guide)
		text := f.Post(generateRoute, `{"text_input": "a", "max_tokens": 20, %s}`, guide).JSON().At("text_output").String()

		// Without an end_id, nothing but the guide ends this one.
		answer := f.Post("/v2/models/tensorrt_llm/generate", `{"input_ids": [5], "input_lengths": 1, "request_output_len": 20, %s}`, guide).JSON()
		var ids []int32
		for _, id := range answer.At("output_ids").List() {
			ids = append(ids, int32(id.Number()))
		}
		for _, got := range []string{text, must(f.engine().Decode(ids, false))} {
			if !regexp.MustCompile(c.want).MatchString(got) {
				t.Errorf("%s: got %q, after %v", c.kind, got, answer)
			}
		}
	}
}

func TestDraftTensors(t *testing.T) {
	f := start(t, serve.Config{}, nil)
	want := f.greedy(t, 5)
	answer := f.Post("/v2/models/tensorrt_llm/generate", `{"input_ids": [5, 6, 7], "input_lengths": 3, "request_output_len": 5,
		"draft_input_ids": [%d, %d, %d, %d], "exclude_input_in_output": true, "return_perf_metrics": true}`, want[0], want[1], want[2], want[3]^1).JSON()
	for name, want := range map[string]string{
		"output_ids": string(must(json.Marshal(want))), "total_draft_tokens": "4", "total_accepted_draft_tokens": "3", "acceptance_rate": "0.75",
	} {
		if got := answer.At(name).String(); got != want {
			t.Errorf("%s is %s, want %s", name, got, want)
		}
	}
	for name, want := range map[string]float64{"aloft_draft_tokens_total": 4, "aloft_draft_tokens_accepted_total": 3} {
		if got := f.Metric(name + `{model="tensorrt_llm"}`); got != want {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
	}
}
