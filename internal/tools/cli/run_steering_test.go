package cli

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
)

func TestRunTakesGuidesFromFlagsAndLines(t *testing.T) {
	run := []string{"run", tinyLlama, "--temperature=1", "--json"}
	for want, flags := range map[string][]string{
		`^(1|2)$`:      {`--guided-json={"enum": [1, 2]}`},
		`^[a-c]{5}$`:   {`--guided-regex=[a-c]{5}`},
		`^(a, b|c)$`:   {"--guided-choice=a, b", "--guided-choice=c"},
		`^we (go|do)$`: {`--guided-grammar=root ::= "we " [gd] "o"`},
	} {
		if got := objects(t, succeed(t, "hi", append(run, flags...)...))[0]; !regexp.MustCompile(want).MatchString(fmt.Sprint(got["text"])) {
			t.Errorf("%v: got %v", flags, got)
		}
	}
	input := `{"prompt": "a", "guided_json": {"const": [true]}}` + "\n" + `{"prompt": "a", "guided_json": "{\"const\": [true]}"}`
	for _, got := range objects(t, succeed(t, input, append(run, "--input=-")...)) {
		if !regexp.MustCompile(`^\[\s*true\s*\]$`).MatchString(fmt.Sprint(got["text"])) || got["finish_reason"] != "stop" {
			t.Errorf("got %v", got)
		}
	}
}

func TestRunAndBenchCountDrafts(t *testing.T) {
	for _, source := range []string{"--draft-lookup", "--draft-model=" + tinyLlama} {
		flags := []string{tinyLlama, source, `--logit-bias={"9": 99}`, "--json"}
		run := objects(t, succeed(t, "hi", append([]string{"run", "--max-tokens=30", "--stats"}, flags...)...))[0]["stats"].(map[string]any)
		bench := objects(t, succeed(t, "", append([]string{"bench", "--input-len=4", "--output-len=30", "--requests=1"}, flags...)...))[0]
		for _, got := range []map[string]any{run, bench} {
			if accepted, _ := got["accepted_draft_tokens"].(float64); accepted < 10 || got["draft_tokens"].(float64) < accepted {
				t.Errorf("%s: got %v", source, got)
			}
		}
	}
}

// An empty guide is what "$(cat FILE)" gives when the file is missing.
func TestAnEmptyGuideIsRefused(t *testing.T) {
	for _, name := range []string{"guided-json", "guided-regex", "guided-grammar"} {
		flag := invoke(t, "", "run", tinyLlama, "hi", "--"+name+"=")
		line := invoke(t, `{"prompt": "a", "`+name+`": ""}`, "run", tinyLlama, "--input=-", "--json")
		if flag.status == 0 || line.status == 0 || !strings.Contains(flag.stderr, "is empty") || !strings.Contains(line.stdout, "is empty") {
			t.Errorf("%s: got %+v and %+v", name, flag, line)
		}
	}
}
