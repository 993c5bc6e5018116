package openai_test

import (
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/serve"
)

const short = `"max_tokens": 6, "temperature": 0`

func TestAFieldThatChangesNothingIsIgnoredAndNamed(t *testing.T) {
	s := start(t, llama)
	for path, prompt := range map[string]string{chat: hello, completions: `"prompt": "a"`} {
		plain := s.Post(path, "{%s, %s}", prompt, short)
		for fields, want := range map[string]string{
			`"user": "u", "top_k": null, "nobody_knows": null, "typical_p": 1.0, "allowed_token_ids": []`: "",

			`"trace": {"id": 7}, "max_draft_len": 2, "request_id": "r"`:                              "max_draft_len, request_id, trace",
			`"stream_options": {"include_usage": true}, "length_penalty": 2, "early_stopping": true`: "stream_options, length_penalty, early_stopping",

			`"guided_decoding_backend": "xgrammar"`:                   "guided_decoding_backend",
			`"stream_options": {"x": 1, "include_obfuscation": true}`: "stream_options.include_obfuscation, stream_options.x",
			`"a\r\nSet-Cookie: é,": 1, "": 1`:                         "%22%22, a%0D%0ASet-Cookie%3A+%C3%A9%2C",
		} {
			response := s.Post(path, "{%s, %s, %s}", prompt, short, fields)
			if got := response.Header.Get(serve.IgnoredHeader); got != want {
				t.Errorf("%s: the header is %q, want %q", fields, got, want)
			}
			expect(t, response.JSON(), "choices", plain.JSON().At("choices").String())
		}
	}
	const services = `"store": true, "service_tier": "flex", "prediction": {}, "prompt_cache_retention": "24h", "metadata": {"a": {}}`
	streamed := s.Post(chat, `{%s, %s, %s, "stream": true}`, hello, short, services)
	if _, done := streamed.Events(); !done || streamed.Header.Get(serve.IgnoredHeader) != "prediction, prompt_cache_retention, service_tier, store" {
		t.Errorf("the stream's headers are %v", streamed.Header)
	}
	if count := strings.Count(s.Log(), `"field":"trace"`); count != 1 {
		t.Errorf("the field was logged %d times: %s", count, s.Log())
	}
}

func TestANearMissIsRefused(t *testing.T) {
	s := start(t, llama)
	for given, meant := range map[string]string{
		"temprature": "temperature", "temperatrue": "temperature", "maxTokens": "max_tokens", "max_token": "max_tokens", "top-p": "top_p",
		"strema": "stream", "sede": "seed", "stops": "stop", "N": "n", "tool": "tools", "presnce_penalti": "presence_penalty",
	} {
		refusal := s.Post(chat, `{%s, %q: 1}`, hello, given).JSON().At("error")
		expect(t, refusal, "code", "unknown_parameter", "param", given)
		contains(t, refusal.At("message").String(), "did you mean "+meant+"?")
	}
	expect(t, s.Post(chat, `{%s, "stream_options": {"includeUsage": true}}`, hello).JSON(), "error.param", "stream_options.includeUsage")
	// Clients and gateways send these, and each is a few edits from a known name.
	for name := range strings.FieldsSeq("id m user_id session_id stream_usage provider route transforms usage tags keep_alive cache_prompt speed") {
		if response := s.Post(chat, `{%s, %s, %q: 1}`, hello, short, name); response.Status != http.StatusOK {
			t.Errorf("%s: %s", name, response.Text())
		}
	}
}

func TestNoRouteIgnoresASettingThatChangesTheAnswer(t *testing.T) {
	s := start(t, llama)
	names := strings.Fields("max_tokens max_new_tokens n adapter allowed_token_ids typical_p grammar repeat_penalty response_format tools")
	for _, group := range []any{&generation.Sampling{}, &generation.Stopping{}, &generation.Guiding{}, &generation.Beam{}, &generation.Report{}} {
		for name := range generation.Fields(group) {
			names = append(names, name)
		}
	}
	for path, prompt := range map[string]string{chat: hello, completions: `"prompt": "a"`, responses: `"input": "a"`} {
		for _, name := range names {
			if path == responses && (name == "length_penalty" || name == "early_stopping") { // it has no beam search
				continue
			}
			// No setting takes this value, so any answer but a refusal has ignored it.
			if response := s.Post(path, `{%s, %q: [{"a": 1}, 2]}`, prompt, name); response.Status != http.StatusBadRequest {
				t.Errorf("%s with %s: status %d, ignoring %q", path, name, response.Status, response.Header.Get(serve.IgnoredHeader))
			}
		}
	}
}

func TestIgnoredNamesAreBounded(t *testing.T) {
	s := start(t, llama)
	post := func(first, count int) (http.Header, string) {
		var fields strings.Builder
		for i := range count {
			fmt.Fprintf(&fields, `, "%04d%s": 1`, first+i, strings.Repeat("x", 2*(i%2)*500))
		}
		response := s.Post("/tokenize", `{"prompt": "a"%s}`, &fields)
		return response.Header, response.Text()
	}
	for round := range 20 {
		header, _ := post(100*round, 64)
		if got := header.Get(serve.IgnoredHeader); len(got) > 1100 || !strings.HasPrefix(got, fmt.Sprintf("%04d, ", 100*round)) || !strings.HasSuffix(got, ", *") {
			t.Fatalf("the header is %q", got)
		}
	}
	if log := s.Log(); strings.Count(log, "is ignored") != 256 || strings.Count(log, "named only in the response header") != 1 {
		t.Errorf("%d names were logged", strings.Count(log, "is ignored"))
	}
	_, text := post(0, 65)
	contains(t, text, "at most 64 unknown")
}

func TestAnyNameStaysTextInTheHeader(t *testing.T) {
	s := start(t, llama)
	safe := regexp.MustCompile(`^[\w.~%+\[\]-]+$`)
	rapid.Check(t, func(r *rapid.T) {
		name := "zzzz" + rapid.StringN(0, 12, 48).Filter(func(s string) bool { return !strings.Contains(s, "[") }).Draw(r, "name")
		got := s.Post("/tokenize", `{"prompt": "a", %s: 1}`, jsonOf(name)).Header.Get(serve.IgnoredHeader)
		if back, err := url.QueryUnescape(got); err != nil || back != name || !safe.MatchString(got) {
			r.Fatalf("%q is named as %q", name, got)
		}
	})
}
