package chat

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"
)

var ping = Conversation{Messages: json.RawMessage(`[{"role":"user","content":"ping"}]`)}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func render(source string, c Conversation) (string, error) {
	t, err := Parse(source, nil)
	if err != nil {
		return "", err
	}
	return t.Render(c)
}

// knownDifferences lists the published templates that write tools otherwise here.
var knownDifferences = map[string]string{
	"meetkai-functionary-medium-v3.1.jinja": "Python escapes HTML in a string that is added to a | safe one",
	"meetkai-functionary-medium-v3.2.jinja": "the operator ~ writes 1.0 as 1",
	"GigaChat3-10B-A1.8B.jinja":             "the operator ~ writes 1.0 as 1",
	"GigaChat3.1-10B-A1.8B.jinja":           "the operator ~ writes 1.0 as 1",
}

// checkAnswers compares with what transformers rendered; see scripts/chat_answers.py.
func checkAnswers(t *testing.T, dir string) {
	var answers struct {
		Now           time.Time
		Tokens        SpecialTokens `json:"special_tokens"`
		Conversations map[string]struct {
			Messages, Tools, Args json.RawMessage
			AddGenerationPrompt   bool `json:"add_generation_prompt"`
		}
		Prompts map[string]map[string]*string // nil where the template refused
	}
	if err := json.Unmarshal(must(os.ReadFile(filepath.Join(dir, "answers.json"))), &answers); err != nil || len(answers.Prompts) == 0 {
		t.Fatalf("no answers in %s: %v", dir, err)
	}
	for file, prompts := range answers.Prompts {
		template, parseErr := Parse(string(must(os.ReadFile(filepath.Join(dir, file)))), answers.Tokens)
		for name, want := range prompts {
			t.Run(file+"/"+name, func(t *testing.T) {
				if parseErr != nil {
					t.Fatal(parseErr)
				}
				if reason, ok := knownDifferences[file]; ok && answers.Conversations[name].Tools != nil {
					t.Skip(reason)
				}
				template.now = func() time.Time { return answers.Now }
				got, err := template.Render(Conversation(answers.Conversations[name]))
				switch {
				case want == nil && err == nil:
					t.Errorf("got %q; want an error", got)
				case want != nil && err != nil:
					t.Error(err)
				case want != nil && got != *want:
					same := 0
					for same < min(len(got), len(*want)) && got[same] == (*want)[same] {
						same++
					}
					t.Errorf("after %q: got %.60q; want %.60q", got[max(0, same-40):same], got[same:], (*want)[same:])
				}
			})
		}
	}
}

func TestMatchesTransformers(t *testing.T) { checkAnswers(t, "testdata") }

func TestMatchesTransformersOnPublishedTemplates(t *testing.T) {
	folder := filepath.Join(os.Getenv("ALOFT_TEST_DATA"), "chat-templates")
	if _, err := os.Stat(folder); err != nil {
		t.Skip("ALOFT_TEST_DATA has no published chat templates")
	}
	checkAnswers(t, folder)
}

func TestBadConversations(t *testing.T) {
	deep := strings.Repeat("[", maxNesting) + strings.Repeat("]", maxNesting)
	for _, c := range []struct{ messages, tools, args, want string }{
		{messages: ``, want: "messages is empty"},
		{messages: `[]`, want: "messages is empty"},
		{messages: `"hi"`, want: "messages must be a list"},
		{messages: `[{},"hi"]`, want: "messages[1] must be an object"},
		{messages: `[{}] x`, want: "messages: invalid character 'x'"},
		{messages: `[{"n":1e999}]`, want: "1e999 is out of range"},
		{messages: `[{"content":` + deep + `}]`, want: "nested more than 128 deep"},
		{messages: `[{"content":[{"type":"image_url"}]}]`, want: "messages[0].content[0] is not text"},
		{messages: `[{}]`, tools: `{}`, want: "tools must be a list"},
		{messages: `[{}]`, args: `[]`, want: "arguments must be an object"},
		{messages: `[{}]`, args: `{"messages":[]}`, want: `"messages" is reserved`},
		{messages: `[{}]`, args: `{"_enter":1}`, want: `"_enter" is reserved`},
	} {
		_, err := render("x", Conversation{Messages: []byte(c.messages), Tools: []byte(c.tools), Args: []byte(c.args)})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.80v: got error %v; want %q", c, err, c.want)
		}
	}
}

func TestIndentingCannotMultiplyARequestWithoutBound(t *testing.T) {
	// Each tool has 2 KB, and comes out with 6 MB of spaces.
	tool := `{"enum": ` + strings.Repeat("[", 60) + strings.Repeat("0,", 1000) + "0" + strings.Repeat("]", 60) + "}"
	for count, fits := range map[int]bool{1: true, 6: false} {
		tools := "[" + tool + strings.Repeat(","+tool, count-1) + "]"
		_, err := render(`{% for t in tools %}{{ t | tojson(indent=100) }}{% endfor %}`, Conversation{Messages: ping.Messages, Tools: []byte(tools)})
		if fits != (err == nil) || !fits && !strings.Contains(err.Error(), "limit of 32 MiB") {
			t.Errorf("%d tools: got error %v", count, err)
		}
	}
}

func TestBadTemplates(t *testing.T) {
	for source, want := range map[string]string{
		`{{ raise_exception("roles must alternate") }}`:             "roles must alternate",
		`{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}`:           "macros call each other",
		`{% set a = [] %}{% set _ = a.append(a) %}{{ a | tojson }}`: "nested more than",
		`{{ "a" * -1 }}`:           "negative",
		`{{ messages | sparkle }}`: `"sparkle"`,
		`{% include "other" %}`:    "include",
		"ok\n{{ messages":          "line 2",
		strings.Repeat("x", 1<<20): "over the limit",
	} {
		if _, err := render(source, ping); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60s: got error %v; want %q", source, err, want)
		}
	}
}

func TestErrorsKeepTheirLineNumbers(t *testing.T) {
	_, err := Parse("{% if true -%}\n\n  {# a\nnote #}\n{{ 'a\\n' }}\n{% bogus %}{% endif %}", nil)
	if err == nil || !strings.Contains(err.Error(), "line 6") {
		t.Errorf("got error %v; want one on line 6", err)
	}
}

func TestContentParts(t *testing.T) {
	parts := Conversation{Messages: []byte(`[{"content":[{"type":"text","text":"a"},{"type":"text","text":"b"}]}]`)}
	for source, want := range map[string]string{
		`{{ '>' + messages[0].content }}`:                                    ">a\nb",
		`{{ messages[0].content | tojson }}`:                                 `"a\nb"`,
		`{{ messages[0].content if messages[0].content is string }}`:         "a\nb",
		`{% for part in messages[0].content %}[{{ part.text }}]{% endfor %}`: "[a][b]",
	} {
		if got, err := render(source, parts); got != want {
			t.Errorf("%s: got %q, %v; want %q", source, got, err, want)
		}
	}
}

func TestConcurrentRenderingsShareNothing(t *testing.T) {
	template := must(Parse(`{% macro f(n) %}{{ f(n - 1) if n else messages.pop().content }}{% endmacro %}{{ f(400) }}`, nil))
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			if got, err := template.Render(ping); got != "ping" {
				t.Errorf("got %q, %v", got, err)
			}
		})
	}
	group.Wait()
}

func TestAnyTextAndNumberSurviveToJSON(t *testing.T) {
	type message struct {
		Content string  `json:"content"`
		Weight  float64 `json:"weight"`
	}
	for _, options := range []string{"", "(ensure_ascii=true, indent=1)"} {
		template := must(Parse("{{ messages[0] | tojson"+options+" }}", nil))
		rapid.Check(t, func(t *rapid.T) {
			want := message{rapid.String().Draw(t, "content"), rapid.Float64().Draw(t, "weight")}
			text := must(template.Render(Conversation{Messages: must(json.Marshal([]message{want}))}))
			var got message
			if err := json.Unmarshal([]byte(text), &got); err != nil || got != want {
				t.Fatalf("%s reads back as %v, %v", text, got, err)
			}
		})
	}
}

// Whatever is accepted must be written as JSON that is then written the same.
func FuzzMessages(f *testing.F) {
	template := must(Parse("{{ messages | tojson }}", nil))
	f.Add([]byte(`[{"z":1.0,"a":[null,true,-0,1e-7,"\ud83e\udda9\ud800"],"z":{}}]`))
	f.Fuzz(func(t *testing.T, messages []byte) {
		first, err := template.Render(Conversation{Messages: messages})
		if err != nil {
			return
		}
		if second, err := template.Render(Conversation{Messages: []byte(first)}); second != first {
			t.Errorf("%s became %s, %v", first, second, err)
		}
	})
}

// Rewriting must leave a template's text alone, whatever surrounds it.
func FuzzStringLiterals(f *testing.F) {
	f.Add(`}} it's | tojson {% macro "\ #}`)
	f.Fuzz(func(t *testing.T, text string) {
		want := newlines.Replace(text)
		if got, err := render("{{ '"+intoLiteral.Replace(text)+"' }}", ping); got != want {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	})
}
