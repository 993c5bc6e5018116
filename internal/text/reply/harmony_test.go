package reply

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/text/chat"
	"github.com/aloft/aloft/internal/text/grammar"
)

const harmonyTemplate = "../chat/harmony.jinja"

// harmonyAnswers are those of the openai-harmony package, from scripts/harmony_answers.py.
var harmonyAnswers = func() (answers struct {
	Date          string
	Ends          []string
	Conversations map[string]struct {
		Messages, Tools, Schema json.RawMessage
		Effort, Prompt          string
	}
	Replies []struct {
		Text     string
		Messages []struct{ Channel, Recipient, Text string }
	}
}) {
	if err := json.Unmarshal(must(os.ReadFile("testdata/harmony.json")), &answers); err != nil {
		panic(err)
	}
	return answers
}()

// loadAsCheckpoint reads a template as the one in a checkpoint is read.
func loadAsCheckpoint(t *testing.T, source []byte) *Format {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "chat_template.jinja"), source, 0o600); err != nil {
		t.Fatal(err)
	}
	return Detect(must(chat.Load(dir, nil)), Vocabulary{})
}

func checkHarmonyPrompts(t *testing.T, format *Format) {
	today := regexp.MustCompile(`Current date: [\d-]+`)
	for name, want := range harmonyAnswers.Conversations {
		c := conversation(string(want.Messages), string(want.Tools), Choice{})
		c.Effort, c.AnswerSchema = want.Effort, string(want.Schema)
		got, _, err := format.Prepare(t.Context(), c)
		if got = today.ReplaceAllString(got, "Current date: "+harmonyAnswers.Date); got != want.Prompt {
			same := len(commonStart(got, want.Prompt))
			t.Errorf("%s: %v, after %q:\n got %.200q\nwant %.200q", name, err, got[max(same-200, 0):same], got[same:], want.Prompt[same:])
		}
	}
}

func TestHarmonyPromptsEqualThoseOfThePackage(t *testing.T) {
	checkHarmonyPrompts(t, detect(harmonyTemplate))
}

func TestThePublishedTemplateGivesWayToHarmonys(t *testing.T) {
	checkHarmonyPrompts(t, loadAsCheckpoint(t, must(os.ReadFile(filepath.Join(published(t), "openai-gpt-oss-120b.jinja")))))
}

func TestAFineTuneKeepsItsOwnSystemPrompt(t *testing.T) {
	source := strings.Replace(string(must(os.ReadFile(harmonyTemplate))), "namespace functions {", "namespace other {", 1)
	checkHarmonyPrompts(t, loadAsCheckpoint(t, []byte(source)))
	tuned := loadAsCheckpoint(t, []byte(strings.Replace(source, "ChatGPT", "a pilot", 1)))
	prompt, plan, err := tuned.Prepare(t.Context(), conversation("["+ask+"]", tideTools, Choice{}))
	if !strings.Contains(prompt, "You are a pilot") || !strings.Contains(prompt, "namespace other") || plan.syntax != harmony {
		t.Errorf("got %q, %v", prompt, err)
	}
}

func TestHarmonyRepliesParseAsInThePackage(t *testing.T) {
	format := detect(harmonyTemplate)
	ends, _ := format.Ends()
	if !slices.Equal(slices.Sorted(slices.Values(ends)), harmonyAnswers.Ends) {
		t.Errorf("the end tokens are %v, want %v", ends, harmonyAnswers.Ends)
	}
	_, plan, _ := format.Prepare(t.Context(), conversation("["+ask+"]", string(harmonyAnswers.Conversations["tools"].Tools), Choice{}))
	allows := checker(t)
	for _, reply := range harmonyAnswers.Replies {
		var want Reply
		var reasoning, text []string
		for _, m := range reply.Messages {
			// The package takes the content type of a message without a recipient for a recipient.
			if name, isCall := strings.CutPrefix(m.Recipient, "functions."); isCall {
				want.Calls = append(want.Calls, Call{Name: name, Arguments: m.Text})
			} else if m.Channel == "analysis" {
				reasoning = append(reasoning, m.Text)
			} else {
				text = append(text, m.Text)
			}
		}
		want.Reasoning, want.Text = strings.Join(reasoning, "\n"), strings.Join(text, "\n")
		written := strings.TrimSuffix(strings.TrimSuffix(reply.Text, ends[0]), ends[1])
		for _, chunks := range [][]string{{written}, bytewise(written)} {
			if got := parse(plan, chunks...); got.outline() != want.outline() {
				t.Errorf("%q in %d chunks:\n got %q\nwant %q", written, len(chunks), got.outline(), want.outline())
			}
		}
		// A guide allows one message of reasoning, no tool that was not offered, and no end before an answer.
		if allowed := len(reasoning) < 2 && len(text)+len(want.Calls) > 0; allows(plan.Guide(grammar.Spec{}), written) != allowed {
			t.Errorf("the guide allows %q: %v", written, !allowed)
		}
	}
}

func TestHarmonyMustAnswerWhenCallsAreBarred(t *testing.T) {
	_, plan, _ := testFormats["harmony"].Prepare(t.Context(), conversation("["+ask+"]", tideTools, Choice{Mode: "none"}))
	allows := checker(t)
	if guide := plan.Guide(grammar.Spec{}); !allows(guide, "<|channel|>final<|message|>No.") || allows(guide, harmony.write([]Call{{Name: "tide", Arguments: "{}"}})) {
		t.Error("the guide does not hold the reply to text")
	}
}

func TestAnUnfinishedHeaderIsNotText(t *testing.T) {
	const reply = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary to=functions.tide <|constrain|>json<|message|>"
	for _, plan := range []Plan{{blocks: harmonyBlocks}, {blocks: harmonyBlocks, syntax: harmony, tools: offered}} {
		for _, end := range atom.FindAllStringIndex(reply, -1) {
			if got := parse(plan, reply[:end[1]]+outOfTokens); got.Text != "" || strings.Trim(got.Reasoning, "Hm.") != "" {
				t.Errorf("%q gave %+v", reply[:end[1]], got)
			}
		}
	}
	if got := parse(Plan{blocks: harmonyBlocks}, "No header.").outline(); got != "No header." {
		t.Errorf("got %q", got)
	}
}
