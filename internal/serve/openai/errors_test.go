package openai_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
)

// refusals maps a request's fields to the code, the param and some words of its error.
var refusals = map[string]map[string][3]string{
	completions: {
		``:                                     {"missing_required_parameter", "prompt", "is required"},
		`"prompt": []`:                         {"invalid_value", "prompt", "is empty"},
		`"prompt": [[5], []]`:                  {"invalid_value", "prompt", "is empty"},
		`"prompt": [5, 320]`:                   {"invalid_value", "prompt", "token id 320"},
		`"prompt": [5, -3]`:                    {"invalid_value", "prompt", "token id -3"},
		`"prompt": [5, 4294967301]`:            {"invalid_type", "prompt", "4294967301"},
		`"prompt": [5, null]`:                  {"invalid_type", "prompt", "null"},
		`"prompt": ["a", null]`:                {"invalid_type", "prompt", "null"},
		`"prompt": ["a", 5]`:                   {"invalid_type", "prompt", "a string belongs"},
		`"prompt": 5`:                          {"invalid_type", "prompt", "number"},
		`"prompt": "a", "Temperature": 1`:      {"unknown_parameter", "Temperature", "not a parameter"},
		`"prompt": "a", "temperature": "hot"`:  {"invalid_type", "temperature", "a number belongs"},
		`"prompt": "a", "top_k": -2`:           {"invalid_value", "top_k", "-2"},
		`"prompt": "a", "max_tokens": 1.5`:     {"invalid_type", "max_tokens", "whole number"},
		`"prompt": "a", "max_tokens": -2`:      {"invalid_value", "max_tokens", "-2"},
		`"prompt": "a", "n": 0`:                {"invalid_value", "n", "from 1 to"},
		`"prompt": "a", "n": 129`:              {"invalid_value", "n", "from 1 to"},
		`"prompt": "a", "n": 3, "best_of": 2`:  {"invalid_value", "best_of", "from 3"},
		`"prompt": "a", "logprobs": 21`:        {"invalid_value", "logprobs", "to 20"},
		`"prompt": "a", "stop": [""]`:          {"invalid_value", "stop", "1 to 1024 bytes"},
		`"prompt": "a", "suffix": "b"`:         {"invalid_value", "suffix", "fill-in-the-middle"},
		`"prompt": "a", "lora_request": {}`:    {"unsupported_parameter", "lora_request", "not supported"},
		`"prompt": "a", "logit_bias": {"x":1}`: {"invalid_type", "logit_bias", "token id"},

		`"prompt": "a", "logit_bias": {"5": null}`:                          {"invalid_type", "logit_bias", "null"},
		`"prompt": "a", "use_beam_search": true, "top_k": 2`:                {"invalid_value", "top_k", "use_beam_search is true"},
		`"echo": true, "n": 64, "prompt": [` + repeated(ids(900), 19) + `]`: {"invalid_value", "echo", "limit of 1048576"},
		`"prompt": "a", "stream": true, "best_of": 2`:                       {"invalid_value", "best_of", "streamed"},
		`"prompt": "a", "max_tokens": 1, "max_completion_tokens": 2`:        {"invalid_value", "max_completion_tokens", "differs"},
		`"prompt": "a", "use_beam_search": true, "n": 2, "stop": "x"`:       {"invalid_value", "stop", "beam"},
		`"prompt": "a", "stop": [` + repeated(`"x"`, 257) + `]`:             {"invalid_value", "stop", "the most is 256"},
		`"prompt": [` + repeated(`"x"`, 2049) + `]`:                         {"invalid_value", "prompt", "the most is 2048"},
		`"prompt": "a", "max_tokens": 9223372036854775807`:                  {"context_length_exceeded", "prompt", "4096"},
		`"prompt": "a", "cache_salt": "` + strings.Repeat("s", 4097) + `"`:  {"invalid_value", "cache_salt", "the most is 4096"},
		`"prompt": "a", "max_tokens": 4095`:                                 {"context_length_exceeded", "prompt", "has 2 tokens and the output needs room for 4095"},
		`"stream": true, "prompt": ` + ids(llamaContext+40):                 {"context_length_exceeded", "prompt", "4136 tokens"},
		`"max_tokens": 0, "prompt": [[5],` + ids(llamaContext+1) + `]`:      {"context_length_exceeded", "prompt", "length is 4096"},
	},
	chat: {
		``:                               {"missing_required_parameter", "messages", "is required"},
		`"messages": []`:                 {"invalid_value", "messages", "is empty"},
		`"messages": "hello"`:            {"invalid_type", "messages", "an array belongs"},
		`"messages": ["hello"]`:          {"invalid_type", "messages[0]", "an object belongs"},
		`"messages": [{"content": "a"}]`: {"invalid_value", "messages[0].role", "one of"},
		`"messages": [{"role": "user"}]`: {"missing_required_parameter", "messages[0].content", "is required"},

		`"messages": [{"role": "function", "content": "4 m"}]`:                     {"invalid_value", "messages[0].role", "assistant, tool"},
		`"messages": [{"role": "user", "content": 5}]`:                             {"invalid_type", "messages[0].content", "a string or"},
		`"messages": [{"role": "user", "content": [{"type": "image_url"}]}]`:       {"unsupported_value", "messages[0].content[0].type", "image_url"},
		`"messages": [{"role": "user", "content": [{"type": "text"}]}]`:            {"missing_required_parameter", "messages[0].content[0].text", "is required"},
		`"messages": [{"role": "user", "content": "` + repeated("x", 3000) + `"}]`: {"context_length_exceeded", "messages", "4096"},

		hello + `, "top_logprobs": 2`:                                 {"invalid_value", "top_logprobs", "needs logprobs"},
		hello + `, "tools": [{"type": "function"}]`:                   {"invalid_value", "tools[0].function", "an object"},
		hello + `, "response_format": {"type": "structural_tag"}`:     {"unsupported_value", "response_format.type", "json_schema"},
		hello + `, "response_format": {"type": "json_schema"}`:        {"invalid_value", "response_format", "lacks"},
		hello + `, "response_format": {"type": "text", "regex": "a"}`: {"unknown_parameter", "response_format.regex", "not a parameter"},
		hello + `, "guided_regex": "a", ` + portFormat:                {"invalid_value", "response_format", "another guide"},
		hello + `, "reasoning_effort": "utmost"`:                      {"invalid_value", "reasoning_effort", "one of none"},
		hello + `, "thinking_token_budget": -1`:                       {"invalid_value", "thinking_token_budget", "negative"},
		hello + `, "verbosity": "low"`:                                {"unsupported_value", "verbosity", `only as "medium"`},
		hello + `, "draft_ids": [320]`:                                {"invalid_value", "draft_ids", "token id 320"},
		hello + `, "chat_template": "{{ 1 }}"`:                        {"unsupported_parameter", "chat_template", "not supported"},
		hello + `, "chat_template_kwargs": [1]`:                       {"invalid_value", "messages", "must be an object"},
	},
	responses: {
		``:                                      {"missing_required_parameter", "input", "is required"},
		`"input": []`:                           {"invalid_value", "input", "is empty"},
		`"input": 5`:                            {"invalid_type", "input", "a string or an array"},
		`"input": [null]`:                       {"invalid_value", "input[0].role", "one of"},
		`"input": [{"role": "user"}]`:           {"missing_required_parameter", "input[0].content", "is required"},
		`"input": [{"type": "item_reference"}]`: {"item_not_found", "input[0].id", "not found"},
		`"input": [{"type": "function_call"}]`:  {"missing_required_parameter", "input[0].name", "is required"},

		`"input": [{"role": "user", "content": [{"type": "input_image"}]}]`: {"unsupported_value", "input[0].content[0].type", "input_image"},
		`"input": "a", "previous_response_id": "resp_1"`:                    {"previous_response_not_found", "previous_response_id", "--response-ttl is 0"},
		`"input": "a", "store": true`:                                       {"unsupported_value", "store", "only as false"},
		`"input": "a", "n": 2`:                                              {"unsupported_value", "n", "only as 1"},
		`"input": "a", "max_output_tokens": -2`:                             {"invalid_value", "max_output_tokens", "-2"},
		`"input": "` + repeated("x", 9000) + `"`:                            {"context_length_exceeded", "input", "4096"},
		`"input": "a", "max_output_tokens": 5000`:                           {"context_length_exceeded", "input", "4096"},
		`"input": "a", "tools": [{"type": "Function"}]`:                     {"unsupported_value", "tools[0].type", "Function"},
		`"input": "a", "tools": [{"type": "function"}]`:                     {"invalid_value", "tools[0].name", "1 to 128"},
		`"input": "a", "tool_choice": {"type": "allowed_tools"}`:            {"missing_required_parameter", "tool_choice.tools", "is required"},
		`"input": "a", "tool_choice": {"type": "web_search"}`:               {"unsupported_value", "tool_choice.type", "web_search"},
		`"input": "a", "reasoning": {"effort": "huge"}`:                     {"invalid_value", "reasoning.effort", "huge"},
		`"input": "a", "truncation": "middle"`:                              {"invalid_value", "truncation", "auto or disabled"},
		`"input": "a", "include": ["message.output_text.logprobs"]`:         {"unsupported_value", "include", "logprobs"},

		`"input": "a", "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "function", "name": "a"}, {"type": "custom", "name": "b c"}]}]`:  {"invalid_value", "tools[0].tools[1].name", "1 to 128"},
		`"input": "a", "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "custom", "name": "a"}]}, {"type": "function", "name": "n__a"}]`: {"invalid_value", "tools[1].name", "an earlier tool's"},
		`"input": "a", "tools": [{"type": "namespace", "name": "n", "tools": [{"type": "namespace"}]}]`:                                                 {"unsupported_value", "tools[0].tools[0].type", "custom or function"},
		`"input": "a", "tools": [{"type": "custom", "name": "a", "format": {"type": "grammar", "syntax": "peg", "definition": "a"}}]`:                   {"invalid_value", "tools[0].format.syntax", "lark or regex"},
	},
	"/tokenize":   {``: {"invalid_value", "prompt", "or messages"}},
	"/detokenize": {`"tokens": [320]`: {"invalid_value", "tokens", "token id 320"}, ``: {"missing_required_parameter", "tokens", "is required"}},
}

func repeated(item string, count int) string { return item + strings.Repeat(","+item, count-1) }

func TestBadRequestsAreRefusedByName(t *testing.T) {
	s := start(t, llama)
	for path, cases := range refusals {
		for fields, want := range cases {
			response := s.Post(path, "{"+fields+"}")
			if response.Status != http.StatusBadRequest {
				t.Errorf("%.200s: status %d", fields, response.Status)
				continue
			}
			refusal := response.JSON().At("error")
			expect(t, refusal, "type", "invalid_request_error", "code", want[0], "param", want[1])
			contains(t, refusal.At("message").String(), want[1], want[2])
		}
	}
	if stats := s.Engine().Stats(); stats.Steps+stats.FinishedRequests != 0 {
		t.Errorf("something ran: %+v", stats)
	}
	s.whole(completions, `"prompt": [5, %d], "model": "tiny"`, vocab-1)
	s.whole(chat, hello+`, "max_tokens": 1, "stop": null, "tools": [], "tool_choice": "auto", "response_format": { "type": "text" }, "user": "u", "store": false`)
}

func TestEmptyPromptsAreRefusedWhereThereIsNoBOS(t *testing.T) {
	s := start(t, gpt2)
	for _, prompt := range []string{`""`, `["ok", ""]`} {
		expect(t, s.Post(completions, `{"prompt": %s}`, prompt).JSON(), "error.message", "prompt is empty")
	}
	contains(t, s.Post(chat, "{"+hello+"}").Text(), "no chat template")
	s.whole(completions, `"prompt": "ok"`)
}

func TestASmallCacheLowersTheContextOpenly(t *testing.T) {
	options := servetest.Options{Engine: engine.Options{KVCache: engine.KVCacheOptions{Tokens: 256}}}
	s := server{servetest.Start(t, llama, options), t}
	expect(t, s.Get("/v1/models").JSON(), "data.0.max_model_len", "256")
	expect(t, s.Post(completions, `{"prompt": %s}`, ids(400)).JSON(), "error.code", "context_length_exceeded")
	s.whole(completions, `"prompt": %s`, ids(8))
	contains(t, s.Log(), "the context is lowered")
}

func TestModelsAndRoutes(t *testing.T) {
	s := start(t, llama)
	expect(t, s.Get("/v1/models").JSON(), "object", "list", "data.0.id", "tiny", "data.0", s.Get("/v1/models/tiny").JSON().String())
	if version := s.Get("/version").JSON(); version.At("version").Any == nil {
		t.Errorf("got %v", version)
	}
	for response, want := range map[*servetest.Response]string{
		s.Get("/v1/models/a/b"):                              "404 model_not_found ",
		s.Post(completions, `{"model": "b", "prompt": "a"}`): "404 model_not_found ",
		s.Post("/v1/embeddings", `{}`):                       "404 unknown_url ",
		s.Get(completions):                                   "405 method_not_allowed POST",
		s.Post("/health", `{}`):                              "405 method_not_allowed GET",
	} {
		if got := fmt.Sprint(response.Status, " ", response.JSON().At("error.code"), " ", response.Header.Get("Allow")); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func FuzzRequests(f *testing.F) {
	s := servetest.Start(f, llama, servetest.Options{Config: serve.Config{ResponseTTL: time.Minute}, Engine: engine.Options{MaxSeqLen: 64}})
	for _, cases := range refusals {
		for fields := range cases {
			if len(fields) < 200 {
				f.Add("{" + fields + "}")
			}
		}
	}
	f.Add(`{"prompt": [[5, 6], [7]], "echo": true, "logprobs": 2, "n": 2, "stream": true, "use_beam_search": true, "seed": -1}`)
	f.Add(`{"truncation": "auto", "input": [{"role": "user", "content": "a"}, {"type": "custom_tool_call", "namespace": "n", "name": "a", "input": "b"}]}`)
	f.Add(`{"input": "a", "stream": true, "tool_choice": {"type": "custom", "name": "hour"}, ` + harbour + `}`)
	f.Fuzz(func(t *testing.T, body string) {
		client := servetest.NewClient(t, s.URL)
		client.HTTP = s.HTTP
		for path := range refusals {
			if response := client.Post(path, body); response.Text() == "" || response.Status >= http.StatusInternalServerError {
				t.Errorf("%s: %d %s", path, response.Status, response.Text())
			}
		}
	})
}
