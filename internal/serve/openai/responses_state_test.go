package openai_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
)

const brief = `"temperature": 0, "max_output_tokens": 8`

func storing(t *testing.T, model string, config serve.Config) server {
	config.ResponseTTL = time.Hour
	return server{servetest.Start(t, model, servetest.Options{Config: config}), t}
}

// sameAnswer compares greedy answers, which differ for random weights whenever the prompts do.
func sameAnswer(t *testing.T, got, want value) {
	t.Helper()
	expect(t, got, "usage.input_tokens", want.At("usage.input_tokens").String(), "output.0.content", want.At("output.0.content").String())
}

func TestAStoredConversationGivesThePromptOfTheWholeOne(t *testing.T) {
	script := servetest.NewScript(t, "../../..", "hermes", twoCalls["hermes"]...)
	s := storing(t, script.Dir, serve.Config{})
	events := namedEvents(t, s.Post(responses, `{"instructions": "Not kept.", "input": "hello", "stream": true, %s, %s}`, flatTools, script.Fields()))
	first := events[len(events)-1].At("response")
	expect(t, first, "store", "true", "id", events[0].At("response.id").String())
	if got := s.Get(responses + "/" + first.At("id").String()).JSON(); got.String() != first.String() {
		t.Errorf("got  %v\nwant %v", got, first)
	}

	const result = `{"type": "function_call_output", "call_id": "a", "output": "4.2 m"}`
	history := fmt.Sprintf(`{"role": "user", "content": "hello"}, %s, %s`, strings.Trim(first.At("output").String(), "[]"), result)
	want := s.whole(responses, `%s, "store": false, "input": [%s]`, brief, history)
	second := s.whole(responses, `%s, "previous_response_id": "%s", "input": [%s]`, brief, first.At("id"), result)
	sameAnswer(t, second, want)
	expect(t, second, "previous_response_id", first.At("id").String())
	sameAnswer(t, s.whole(responses, `%s, "input": [{"role": "user", "content": "hello"}, {"type": "item_reference", "id": "%s"}, {"id": "%s"}, {"id": "%s"}, {"id": "%s"}, %s]`,
		brief, first.At("output.0.id"), first.At("output.1.id"), first.At("output.2.id"), first.At("output.3.id"), result), want)

	// A response holds its whole conversation, so it outlives the one that it continued.
	expect(t, s.Do(http.MethodDelete, responses+"/"+first.At("id").String(), "").JSON(), "deleted", "true", "id", first.At("id").String())
	const more = `{"role": "user", "content": "And then?"}`
	sameAnswer(t, s.whole(responses, `%s, "previous_response_id": "%s", "input": [%s]`, brief, second.At("id"), more),
		s.whole(responses, `%s, "input": [%s, %s, %s]`, brief, history, second.At("output.0"), more))
}

// reachable reports whether a response can be used. All the ways to use one must agree.
func (s server) reachable(response value) bool {
	s.t.Helper()
	id := response.At("id").String()
	got := fmt.Sprint(
		s.Get(responses+"/"+id).JSON().At("error.code"),
		s.Post(responses, `{%s, "store": false, "previous_response_id": "%s", "input": "a"}`, brief, id).JSON().At("error.code"),
		s.Post(responses, `{%s, "store": false, "input": [{"id": "%s"}]}`, brief, response.At("output.0.id")).JSON().At("error.code"),
	)
	if got != "null null null" && got != "response_not_found previous_response_not_found item_not_found" {
		s.t.Errorf("got %s", got)
	}
	return got == "null null null"
}

func TestAResponseIsPrivateToItsKeyUntilItIsDeleted(t *testing.T) {
	s := storing(t, llama, serve.Config{Keys: []string{"ours", "theirs"}})
	s.Header.Set("X-Request-Id", "trace-7")
	s.Header.Set("Authorization", "Bearer ours")
	kept, unkept := s.whole(responses, brief+`, "input": "a"`), s.whole(responses, brief+`, "input": "a", "store": false`)
	id := kept.At("id").String()
	if strings.Contains(id, "trace-7") || len(id) < len("resp_")+26 || id == unkept.At("id").String() || s.reachable(unkept) {
		t.Errorf("got %v and %v", kept, unkept)
	}
	s.Header.Set("Authorization", "Bearer theirs")
	if s.reachable(kept) || s.Do(http.MethodDelete, responses+"/"+id, "").JSON().At("error.code").Any != "response_not_found" {
		t.Error("another key reaches the response")
	}
	s.Header = http.Header{"X-Api-Key": {"ours"}}
	if !s.reachable(kept) || s.Do(http.MethodDelete, responses+"/"+id, "").JSON().At("deleted").Any != true || s.reachable(kept) {
		t.Error("its own key cannot use and then delete the response")
	}
	if strings.Contains(s.Log(), id) {
		t.Error("the id is logged")
	}
}

func TestWithoutATimeToLiveNothingIsStored(t *testing.T) {
	s := start(t, llama)
	if response := s.whole(responses, brief+`, "input": "a"`); response.At("store").Any != false || s.reachable(response) {
		t.Errorf("got %v", response)
	}
}

func TestStoredResponsesAreChargedAndBounded(t *testing.T) {
	memory := budget.New(16 << 20)
	s := storing(t, llama, serve.Config{Memory: memory})
	withMetadata := func(bytes int) value {
		return s.whole(responses, `%s, "input": "a", "metadata": {"a": "%s"}`, brief, strings.Repeat("m", bytes))
	}
	var all []value
	for range 8 {
		all = append(all, withMetadata(300<<10))
	}
	if s.reachable(all[0]) || !s.reachable(all[7]) {
		t.Error("the oldest did not make room for the newest")
	}
	servetest.Eventually(t, "only the store is charged", func() bool {
		used, _ := memory.Usage()
		return used > 1700<<10 && used <= 2<<20
	})
	memory.SetLimit(2 << 20)
	if response := withMetadata(8); !s.reachable(response) || s.reachable(all[7]) {
		t.Error("the store did not follow a lower budget")
	}
}

func TestReferencesCannotExpandPastTheLimitOfABody(t *testing.T) {
	script := servetest.NewScript(t, "../../..", "hermes", strings.Repeat("long ", 200))
	s := storing(t, script.Dir, serve.Config{})
	reference := fmt.Sprintf(`{"id": "%s"}`, s.whole(responses, `"input": "a", %s`, script.Fields()).At("output.0.id"))
	contains(t, s.Post(responses, `{"input": [%s]}`, repeated(reference, 9000)).Text(), "input is longer than the limit of 8 MiB")
}

func TestTruncationDropsTheOldestWholeTurns(t *testing.T) {
	script := servetest.NewScript(t, "../../..", "hermes")
	s := server{servetest.Start(t, script.Dir, servetest.Options{Engine: engine.Options{MaxSeqLen: 1024}}), t}
	text := func(role string, i int) string {
		return fmt.Sprintf(`{"role": "%s", "content": "%d%s"}`, role, i, strings.Repeat("#", 40))
	}
	chatting := func(i int) string { return text("user", i) + "," + text("assistant", i) + "," }
	calling := func(i int) string {
		return fmt.Sprintf(`,{"type": "function_call", "name": "f", "arguments": "{}"}, {"type": "function_call_output", "call_id": "a", "output": "%d"}`, i)
	}
	rules, question := text("developer", 0)+",", text("user", 99)
	for name, input := range map[string]func(first int) string{
		"earlier turns": func(first int) string { return rules + turns(chatting, first) + question + calling(0) },
		"earlier calls": func(first int) string { return rules + question + turns(calling, first) },
	} {
		t.Run(name, func(t *testing.T) {
			s := server{s.Server, t}
			expect(t, s.Post(responses, `{%s, "input": [%s]}`, brief, input(0)).JSON(), "error.code", "context_length_exceeded")
			first := 0
			for first < 20 && s.Post(responses, `{%s, "input": [%s]}`, brief, input(first)).JSON().At("error").Any != nil {
				first++
			}
			sameAnswer(t, s.whole(responses, `%s, "truncation": "auto", "input": [%s]`, brief, input(0)), s.whole(responses, `%s, "input": [%s]`, brief, input(first)))
			unlimited := s.whole(responses, `"truncation": "auto", "input": [%s], %s`, input(0), script.Fields())
			if tokens := unlimited.At("usage.input_tokens").Number(); tokens > 768 || tokens < 512 {
				t.Errorf("with no limit on the output, the prompt has %v tokens", tokens)
			}
		})
	}
	expect(t, s.Post(responses, `{"truncation": "auto", "input": "%s"}`, strings.Repeat("#", 2000)).JSON(), "error.code", "context_length_exceeded", "error.param", "input")
}

// turns joins the turns from first to the twentieth.
func turns(turn func(int) string, first int) (text string) {
	for i := first; i < 20; i++ {
		text += turn(i)
	}
	return text
}
