package reply

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/text/chat"
	"github.com/aloft/aloft/internal/text/grammar"
)

const tripTools = `[{"type": "function", "function": {"name": "write_log", "description": "Writes the ship's log", "parameters": {"type": "object",
		"properties": {"body": {"type": "string", "description": "Text"}, "code": {"type": "string", "description": "A code"},
			"place": {"type": "object", "description": "Where", "additionalProperties": {"type": "array"}}},
		"required": ["body", "code", "place"]}}},
	{"type": "function", "function": {"name": "write", "description": "Writes", "parameters": {"type": "object",
		"properties": {"depth": {"type": "number", "description": "Metres"}, "ports": {"type": "array", "description": "Names", "items": {"type": "string"}},
			"urgent": {"type": "boolean", "description": "Now"}}, "required": ["depth"]}}}]`

var tripCalls = []Call{
	{ID: "first0001", Name: "write_log", Arguments: `{"body": "  Café \"日本\" 🦩\n\n\tif a < b {\n}\n", "code": "007", "place": {"at": [1, -2.5, true, null, {"n": "é\n]"}]}}`},
	{ID: "second002", Name: "write", Arguments: `{"depth": 4.25, "ports": ["Cork", "Ålesund"], "urgent": false}`},
}

// modelText returns what a model writes for a turn: the end of the template's own text, from where it departs from the
// generation prompt up to an end token. It knows nothing of how the format was derived.
func modelText(t *testing.T, f *Format, calls []Call) (text string, plan Plan) {
	const question = "Which way?"
	c := conversation(`[{"role": "user", "content": "`+question+`"}]`, tripTools, Choice{})
	prompt, plan, err := f.Prepare(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	c.Messages = fmt.Appendf(nil, `[{"role": "user", "content": %q}, {"role": "assistant", "tool_calls": %s}]`, question, must(json.Marshal(Wire(calls...))))
	c.AddGenerationPrompt = false
	turn, _, err := f.Prepare(t.Context(), c)
	if err != nil {
		t.Fatal(err)
	}
	text = afterLast(turn, question)
	for _, a := range atom.FindAllString(afterLast(prompt, question), -1) {
		if rest, same := strings.CutPrefix(strings.TrimLeft(text, spaces), trimSpaces(a)); !same {
			break
		} else if trimSpaces(a) != "" {
			text = rest
		}
	}
	text = strings.TrimSuffix(strings.TrimLeft(text, spaces), "|")
	// These two templates print a header that their generation prompts do not start with.
	if header := regexp.MustCompile(`(?s)^[^{]*(<\|CHATBOT_TOKEN\|>|<SPECIAL_11>Assistant)`).FindString(text); header != "" {
		text = strings.TrimPrefix(text, header)
	}
	for _, end := range append(testEnds, "<|START_OF_TURN_TOKEN|>", "<|END_RESPONSE|>", "<|end|>", "</assistant>", "<end_of_utterance>") {
		text, _, _ = strings.Cut(text, end)
	}
	if closing := f.reasoning.close; plan.opened && !strings.Contains(text, closing) {
		text = closing + text
	} else if closing != "" && plan.reasoning.open == nil && strings.Contains(text, closing) {
		text = afterLast(text, closing)
	}
	return text, plan
}

// roundTrip has a template print two calls, in one turn if it can. The parser must return them, with and without a
// guide, and the guide must allow them.
func roundTrip(t *testing.T, f *Format, allows func(grammar.Spec, string) bool) {
	turns := [][]Call{tripCalls}
	if f.syntax.next == nil {
		turns = [][]Call{tripCalls[:1], tripCalls[1:]}
	}
	for _, calls := range turns {
		text, plan := modelText(t, f, calls)
		loose := plan
		loose.Loosen()
		for _, got := range []Reply{parse(plan, text), parse(plan, bytewise(text)...), parse(loose, text), parse(loose, bytewise(text)...)} {
			if trimSpaces(got.Text) != "" || got.Reasoning != "" || !reflect.DeepEqual(decoded(got.Calls), decoded(calls)) {
				t.Fatalf("%q\ngave %+v", text, got)
			}
		}
		// A guide writes nested values as JSON, which some templates print in Python's notation.
		if isPython := strings.Contains(text, "['") || strings.Contains(text, "='"); !isPython && !allows(plan.Guide(grammar.Spec{}), text) {
			t.Errorf("the guide does not allow %q", text)
		}
		if wrong := strings.NewReplacer("code", "coda", "4.25", "true").Replace(text); allows(plan.Guide(grammar.Spec{}), wrong) {
			t.Errorf("the guide allows %q", wrong)
		}
	}
}

func decoded(calls []Call) (all []any) {
	for _, call := range calls {
		var arguments any
		_ = json.Unmarshal([]byte(call.Arguments), &arguments)
		all = append(all, call.Name, arguments)
	}
	return all
}

func TestCallsMakeTheRoundTrip(t *testing.T) {
	allows := checker(t)
	for name, f := range testFormats {
		t.Run(name, func(t *testing.T) { roundTrip(t, f, allows) })
	}
}

func TestCallsMakeTheRoundTripThroughPublishedTemplates(t *testing.T) {
	allows, counts := checker(t), map[string]int{}
	for _, path := range must(filepath.Glob(filepath.Join(published(t), "*.jinja"))) {
		name := strings.TrimSuffix(filepath.Base(path), ".jinja")
		if strings.Contains(name, "firefunction") || name == "MiroThinker" { // these fail in transformers too, on any assistant's turn
			continue
		}
		f := detect(path)
		kind := "derived"
		if f.described {
			kind = "described"
		} else if f.withTools.callsAsText {
			kind = "known by a sign"
		}
		prompt, _ := f.template.Render(t.Context(), chat.Conversation{Messages: []byte("[" + ask + "]"), Tools: []byte(trialTools)})
		passed := t.Run(name, func(t *testing.T) { roundTrip(t, f, allows) })
		if !regexp.MustCompile(`^(cz|trl|fork|hub)-`).MatchString(name) && strings.Contains(prompt, trialPurpose) {
			counts[fmt.Sprintf("%s, passed: %v", kind, passed)]++
		}
	}
	t.Log("the templates of ik_llama.cpp that print tools:", counts)
}

// Any template makes the round trip in Hermes's format, so that alone would not notice a family that lost its own.
func TestEachFamilyGetsTheFormatThatItWasTrainedOn(t *testing.T) {
	for want, files := range map[string]string{
		hermesOutline:              "Qwen-Qwen2.5-7B-Instruct Qwen-Qwen3-0.6B trl-qwen3_instruct_2507 fork-ibm-granite-granite-4.0",
		"<tool_call>⏎<function=f>": "Qwen3-Coder Qwen3.5-4B trl-qwen3_6 NVIDIA-Nemotron-3-Nano-30B-A3B-BF16 trl-nemotron_3_super",
		"<TOOLCALL>[":              "fork-NVIDIA-Nemotron-Nano-v2",
		`"parameters": {"a": "x"`:  "meta-llama-Llama-3.1-8B-Instruct meta-llama-Llama-3.2-3B-Instruct",
		"[TOOL_CALLS]":             "mistralai-Mistral-Nemo-Instruct-2407 Mistral-Small-3.2-24B-Instruct-2506 mistralai-Ministral-3-14B-Reasoning-2512",
		"<|tool_call>call:f{":      "google-gemma-4-31B-it",
		"<|tool_call|>[":           "hub-granite-3.1-1b-a400m-instruct ibm-granite-granite-3.3-2B-Instruct",
		"}]<|/tool_call|>":         "hub-Phi-4-mini-instruct",
		"to=functions.f":           "openai-gpt-oss-120b",
		"begin｜>f<｜tool▁sep｜>{":    "deepseek-ai-DeepSeek-V3.1",
		"<arg_key>a</arg_key>":     "trl-glm4moe GLM-4.6 GLM-4.7-Flash",
		"functions.g:1":            "moonshotai-Kimi-K2 Kimi-K2-Instruct Kimi-K2-Thinking",
		"<minimax:tool_call>":      "fork-MiniMax-M2",
		"described":                "hub-SmolLM2-135M-Instruct hub-DeepSeek-V2-Lite-Chat microsoft-Phi-3.5-mini-instruct trl-gemma3",

		"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f⏎```json⏎" + `{"a": "x", "b": 1}` + "⏎```<｜tool▁call▁end｜>⏎" +
			"<｜tool▁call▁begin｜>function<｜tool▁sep｜>g⏎```json⏎{}⏎```<｜tool▁call▁end｜><｜tool▁calls▁end｜>": "trl-deepseekv3 deepseek-ai-DeepSeek-R1-Distill-Llama-8B",
	} {
		for name := range strings.FieldsSeq(files) {
			t.Run(name, func(t *testing.T) {
				path := filepath.Join(published(t), name+".jinja")
				if _, err := os.Stat(path); err != nil {
					t.Skip(err)
				}
				if got := detect(path).outline(); !strings.Contains(got, want) {
					t.Errorf("got %s, want %s", got, want)
				}
			})
		}
	}
}
