package openai_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/serve/servetest"
)

// The tiny checkpoints have random weights. Only the first has a chat template and adds a BOS.
const (
	llama, llamaContext = "../../../testdata/models/llama", 4096
	gpt2, gpt2Context   = "../../../testdata/models/gpt2", 256
	vocab               = 320

	completions = "/v1/completions"
	chat        = "/v1/chat/completions"
	hello       = `"messages": [{"role": "user", "content": "hello"}]`
)

type value = servetest.Value

type server struct {
	*servetest.Server
	t *testing.T
}

func start(t *testing.T, model string) server {
	t.Helper()
	return server{servetest.Start(t, model, servetest.Options{}), t}
}

// editedLlama returns a copy of the model's folder with one file replaced.
func editedLlama(t *testing.T, name, text string) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS(llama)); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return dir
}

// whole returns the unstreamed answer to the fields of a request.
func (s server) whole(path, fields string, args ...any) value {
	s.t.Helper()
	response := s.Post(path, "{"+fields+"}", args...)
	if response.Status != http.StatusOK {
		s.t.Fatalf("%s: %d %s", fmt.Sprintf(fields, args...), response.Status, response.Text())
	}
	return response.JSON()
}

// sequence is a choice in terms that completions, chat and their streams share.
type sequence struct {
	text, reasoning, finish string
	// calls has the index, the name and the arguments of each.
	calls []string
	// lists joins the items of each list of log-probabilities, and of token_ids.
	lists map[string]string
}

func (q *sequence) add(choice value) {
	for _, path := range []string{"text", "message.content", "delta.content"} {
		if text, ok := choice.At(path).Any.(string); ok {
			q.text += text
		}
	}
	for _, message := range []value{choice.At("message"), choice.At("delta")} {
		reasoning, _ := message.At("reasoning_content").Any.(string)
		q.reasoning += reasoning
		for i, call := range message.At("tool_calls").List() {
			if i += int(call.At("index").Number()); call.At("id").Any != nil {
				q.calls = append(q.calls, fmt.Sprint(i, " ", call.At("function.name")))
			}
			q.calls[i] += call.At("function.arguments").String()
		}
	}
	for _, path := range []string{"token_ids", "logprobs.tokens", "logprobs.token_logprobs", "logprobs.top_logprobs", "logprobs.text_offset", "logprobs.content"} {
		for _, item := range choice.At(path).List() {
			q.lists[path] += item.String() + " "
		}
	}
	q.finish, _ = choice.At("finish_reason").Any.(string)
}

// join adds up the choices of answers or chunks. A choice must finish once, at its end.
func (s server) join(chunks ...value) map[int]sequence {
	s.t.Helper()
	sequences := map[int]sequence{}
	for _, chunk := range chunks {
		for _, choice := range chunk.At("choices").List() {
			index := int(choice.At("index").Number())
			q, seen := sequences[index]
			if !seen {
				q.lists = map[string]string{}
			}
			if q.finish != "" {
				s.t.Errorf("%v follows its choice's finish", choice)
			}
			q.add(choice)
			sequences[index] = q
		}
	}
	for index, q := range sequences {
		if q.finish == "" {
			s.t.Errorf("choice %d never finished", index)
		}
	}
	return sequences
}

// both returns the unstreamed answer, having checked that the streamed one joins to the same.
func (s server) both(path, fields string, args ...any) value {
	s.t.Helper()
	whole := s.whole(path, fields, args...)
	chunks, done := s.Post(path, `{"stream": true, "stream_options": {"include_usage": true}, `+fields+"}", args...).Events()
	if got, want := fmt.Sprint(s.join(chunks...)), fmt.Sprint(s.join(whole)); got != want || !done {
		s.t.Errorf("%s\nstreamed %q, done %v\nwhole    %q", fields, got, done, want)
	}
	last := chunks[len(chunks)-1]
	expect(s.t, last, "choices", "[]")
	for _, count := range []string{"usage.prompt_tokens", "usage.completion_tokens", "usage.total_tokens"} {
		expect(s.t, last, count, whole.At(count).String())
	}
	return whole
}

// forcing returns the fields that make any model write the tokens, which must differ: the bias
// ranks them, and the penalty retires each as it is written.
func forcing(tokens ...int) string {
	bias := map[int]int{}
	for i, token := range tokens {
		bias[token] = 100 * (len(tokens) - i)
	}
	return fmt.Sprintf(`"max_tokens": %d, "presence_penalty": 1e6, "logit_bias": %s`, len(tokens), jsonOf(bias))
}

func (s server) forcingText(text string) string {
	s.t.Helper()
	var tokens []int
	for _, id := range s.whole("/tokenize", `"prompt": %s, "add_special_tokens": false`, jsonOf(text)).At("tokens").List() {
		tokens = append(tokens, int(id.Number()))
	}
	return forcing(tokens...)
}

// ids returns a prompt of a length, as JSON.
func ids(length int) string {
	prompt := make([]int, length)
	for i := range prompt {
		prompt[i] = 4 + i*i%97
	}
	return jsonOf(prompt)
}

func jsonOf(v any) string {
	text, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return string(text)
}

var expect = servetest.Expect

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from %.600s", part, text)
		}
	}
}
