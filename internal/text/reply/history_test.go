package reply

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"strings"
	"testing"
)

func TestAMisspeltRoleIsRefused(t *testing.T) {
	for role, want := range map[string]string{
		`"user"`:    "<nil>",
		`"ipython"`: "<nil>",
		`"User"`:    `is "User", and must be written "user"`,
		`" tool."`:  `must be written "tool"`,
		`null`:      "messages[0].role must be a string",
		`5`:         "messages[0].role must be a string",
	} {
		_, err := detect(plainTemplate).replay(json.RawMessage(`[{"role": `+role+`, "content": "?"}]`), printing{})
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %q", role, err, want)
		}
	}
}

func TestAReplayedCallDoesNotDependOnHowTheClientEncodesIt(t *testing.T) {
	const written = `{"port": "Ålesund <&>", "at": [1.0, 9007199254740993, {}], "say": "a,b:\n\"c\""}`
	const stringTemplate = `{% for m in messages %}{{ m.content }}{% for c in m.tool_calls %}<f>{{ c.function.name + c.function.arguments }}</f>{% endfor %}{% endfor %}`
	formats := maps.Clone(testFormats)
	formats["string"] = detect(stringTemplate)
	delete(formats, "harmony") // gpt-oss does not space its JSON as tojson does
	for name, f := range formats {
		prompt := func(arguments string) string {
			turn := fmt.Sprintf(`{"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "tide", "arguments": %s}}]}`, quote(arguments))
			text, _, err := f.Prepare(t.Context(), conversation("["+ask+", "+turn+"]", tideTools, Choice{}))
			return must(text, err)
		}
		want := prompt(written)
		if f.syntax.inJSON() && !strings.Contains(want, written) {
			t.Errorf("%s changes what the model wrote: %s", name, want)
		}
		for _, sent := range []string{
			`{"port":"\u00c5lesund \u003c\u0026\u003e","at":[1.0,9007199254740993,{}],"say":"a,b:\n\"c\""}`,
			"{\n  " + written[1:len(written)-1] + "\n}\n",
		} {
			if got := prompt(sent); got != want {
				t.Errorf("%s:\n got %s\nwant %s", name, got, want)
			}
		}
	}
}

func TestAResultNamesTheNumberedCallThatItAnswers(t *testing.T) {
	const turn = `{"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "tide"}}, {"id": "b", "function": {"name": "wind"}}]},
		{"role": "tool", "tool_call_id": "b", "content": "SW"}, {"role": "tool", "tool_call_id": "a", "content": "4 m"}`
	for id, want := range map[string]string{
		`{{ c.id }}`: "tide:0 wind:1 wind:1 tide:0 tide:2 wind:3 wind:3 tide:2",
		`functions.{{ c.function.name }}:{{ loop.index0 }}`: "tide:0 wind:1 wind:1 tide:0 tide:0 wind:1 wind:1 tide:0",
	} {
		template := `{% for m in messages %}<|turn|>{{ m.tool_call_id }} {{ m.content }}{% if m.tool_calls %}<|tool_calls_section_begin|>` +
			`{% for c in m.tool_calls %}<|tool_call_begin|>` + id + `<|tool_call_argument_begin|>{{ c.function.arguments | tojson }}<|tool_call_end|>` +
			`{% endfor %}<|tool_calls_section_end|>{% endif %}<|im_end|>{% endfor %}{% if add_generation_prompt %}<|turn|>{% endif %}`
		prompt, _, err := detect(template).Prepare(t.Context(), conversation("["+ask+", "+turn+", "+turn+"]", tideTools, Choice{}))
		if got := strings.Join(regexp.MustCompile(`(tide|wind):\d`).FindAllString(prompt, -1), " "); got != want {
			t.Errorf("%s: got %s, want %s: %s, %v", id, got, want, prompt, err)
		}
	}
}

func TestACallWithBadArgumentsDoesNotEndTheConversation(t *testing.T) {
	for name, f := range testFormats {
		for arguments, want := range map[string]string{`{"port": "Cor`: "Cor", `["Cork"]`: "Cork", "null": "4 m"} {
			turn := fmt.Sprintf(`{"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "tide", "arguments": %s}}]},
				{"role": "tool", "tool_call_id": "a", "content": "4 m"}`, quote(arguments))
			if got, _, err := f.Prepare(t.Context(), conversation("["+ask+", "+turn+"]", tideTools, Choice{})); !strings.Contains(got, want) {
				t.Errorf("%s, %s: got %q, %v", name, arguments, got, err)
			}
		}
	}
}

func TestAUserMayFollowAResult(t *testing.T) {
	const (
		printed = `{{ m.role }}:{{ m.content }}{% for c in m.tool_calls %}<f>{{ c.function | tojson }}{% endfor %}|{% endfor %}`
		refusal = `{{ raise_exception("roles must alternate") if m.role == "user" and not loop.first and loop.previtem.role == "tool" }}`
		turns   = `[` + ask + `, {"role": "assistant", "tool_calls": [{"id": "a", "function": {"name": "tide"}}]},
			{"role": "tool", "tool_call_id": "a", "content": "4 m"}, {"role": "user", "content": [{"type": "text", "text": "In feet."}]},
			{"role": "assistant", "content": "13"}, {"role": "user", "content": "Thanks"}]`
	)
	for check, want := range map[string]string{"": "|tool:4 m|user:In feet.|", refusal: "|tool:4 m\n\nIn feet.|"} {
		got, _, err := detect(`{% for m in messages %}`+check+printed).Prepare(t.Context(), conversation(turns, "", Choice{}))
		if !strings.HasSuffix(got, want+"assistant:13|user:Thanks|") {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}
