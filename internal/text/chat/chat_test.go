package chat

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/runtime/budget"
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
	return t.Render(context.Background(), c)
}

// checkAnswers compares with what transformers rendered; see scripts/chat_answers.py.
func checkAnswers(t *testing.T, dir string) {
	var answers struct {
		Now           time.Time
		Tokens        SpecialTokens `json:"special_tokens"`
		Conversations map[string]struct {
			Messages, Tools, Documents, Args json.RawMessage
			AddGenerationPrompt              bool `json:"add_generation_prompt"`
			ContinueFinalMessage             bool `json:"continue_final_message"`
		}
		Prompts map[string]map[string]*string // nil where the template failed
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
				if plain := prompts["single"]; plain != nil && !strings.Contains(*plain, "ping") && template.plain.forms["user"] == onlyParts {
					if got, err := template.Render(t.Context(), ping); !strings.Contains(got, "ping") {
						t.Errorf("got %q, %v", got, err)
					}
					t.Skip("the template drops a string in transformers, and gets a part here")
				}
				template.now = func() time.Time { return answers.Now }
				got, err := template.Render(t.Context(), Conversation(answers.Conversations[name]))
				switch {
				case name == "documents" && want != nil && !strings.Contains(*want, "Cork") && !strings.Contains(*want, "at noon"):
					if err == nil || !strings.Contains(err.Error(), "does not print them") { // transformers drops them
						t.Errorf("got %q, %v; want a refusal", got, err)
					}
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
	deep := strings.Repeat("[", 128) + strings.Repeat("]", 128)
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
		{messages: `[{"n":[` + strings.Repeat("0,", 1<<20) + `0]}]`, want: "more than 1048576 keys and values"},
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

func TestAStringBecomesAPartWhereTheTemplateWouldDropIt(t *testing.T) {
	if got, err := render(`{% for part in messages[0].content %}[{{ part.text }}]{% endfor %}`, ping); got != "[ping]" {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestPartsAreJoinedForTheRolesThatTakeOnlyStrings(t *testing.T) {
	const source = `{% for m in messages %}{% if m.role == "user" %}{{ m.content | map(attribute="text") | join("+") }}{% else %}{{ m.content }}{% endif %}|{% endfor %}`
	const parts = `"content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]`
	got, err := render(source, Conversation{Messages: []byte(`[{"role": "system", ` + parts + `}, {"role": "user", ` + parts + `}, {"role": "tool", ` + parts + `}]`)})
	if want := "a\nb|a+b|a\nb|"; got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestMessagesAreNormalizedAsInTransformers(t *testing.T) {
	got, err := render(`{{ messages }}`, Conversation{Messages: []byte(`[{"role": "a", "name": null, "reasoning": "r"}, {"reasoning_content": "c", "thinking": "t"}]`)})
	if want := `[{'thinking': 'r', 'role': 'a', 'reasoning': 'r', 'reasoning_content': 'r'}, {'thinking': 't', 'reasoning_content': 'c'}]`; got != want {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func TestRenderingIsChargedToTheRequest(t *testing.T) {
	// 2 KB of schema become 12 MB of spaces, and 600 KB of empty objects become 20 MB of values.
	indented := `[{"enum": ` + strings.Repeat("[", 60) + strings.Repeat("0,", 1000) + "0" + strings.Repeat("]", 60) + "}]"
	for tools, fits := range map[string]bool{`[{}]`: true, indented: false, "[" + strings.Repeat("{},", 200_000) + "{}]": false} {
		memory := budget.New(8 << 20)
		ctx, release := memory.Open(t.Context())
		_, err := must(Parse(`{{ tools[0] | tojson(indent=200) }}`, nil)).Render(ctx, Conversation{Messages: ping.Messages, Tools: []byte(tools)})
		if _, tooLarge := errors.AsType[*budget.TooLargeError](err); fits && err != nil || !fits && !tooLarge {
			t.Errorf("%.20s: got error %v", tools, err)
		}
		if used, _ := memory.Usage(); used != 0 {
			t.Errorf("%.20s: %d bytes stay charged", tools, used)
		}
		release()
	}
}

func TestConcurrentRenderingsShareNothing(t *testing.T) {
	template := must(Parse(`{% macro f(n) %}{{ f(n - 1) if n else messages[0].content }}{% endmacro %}{{ f(400) }}`, nil))
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() {
			if got, err := template.Render(t.Context(), ping); got != "ping" {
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
			text := must(template.Render(t.Context(), Conversation{Messages: must(json.Marshal([]message{want}))}))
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
		first, err := template.Render(t.Context(), Conversation{Messages: messages})
		if err != nil {
			return
		}
		if second, err := template.Render(t.Context(), Conversation{Messages: []byte(first)}); second != first {
			t.Errorf("%s became %s, %v", first, second, err)
		}
	})
}
