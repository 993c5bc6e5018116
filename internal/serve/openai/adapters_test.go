package openai_test

import (
	"net/http"
	"testing"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve/servetest"
)

const (
	adapterFolders = "../../../testdata/adapters"
	loadAdapter    = "/v1/load_lora_adapter"
	unloadAdapter  = "/v1/unload_lora_adapter"
)

func startWithAdapter(t *testing.T, root string) server {
	options := engine.LoRAOptions{Adapters: []engine.NamedAdapter{{Name: "team/first", Dir: adapterFolders + "/llama-qv"}}, Root: root}
	return server{servetest.Start(t, llama, servetest.Options{Engine: engine.Options{LoRA: options}}), t}
}

func (s server) refuses(path, body string, status int, words string) {
	s.t.Helper()
	response := s.Post(path, "%s", body)
	if response.Status != status {
		s.t.Errorf("%s: status %d, want %d", body, response.Status, status)
	}
	contains(s.t, response.JSON().At("error.message").String(), words)
}

func TestEveryRouteChoosesAnAdapterByTheModelsName(t *testing.T) {
	s := startWithAdapter(t, "")
	expect(t, s.Get("/v1/models").JSON(), "data.0.id", "tiny", "data.1.id", "team/first", "data.1.parent", "tiny")
	expect(t, s.Get("/v1/models/team/first").JSON(), "id", "team/first")
	for _, route := range []struct{ path, fields, text string }{
		{completions, `"prompt": "hello", "max_tokens": 8`, "choices.0.text"},
		{chat, hello + `, "max_tokens": 8`, "choices.0.message.content"},
		{"/v1/responses", `"input": "hello", "max_output_tokens": 16`, "output.0.content.0.text"},
	} {
		fields := route.fields + `, "temperature": 0`
		plain, adapted := s.whole(route.path, `"model": "tiny", %s`, fields), s.whole(route.path, `"model": "team/first", %s`, fields)
		if expect(t, adapted, "model", "team/first"); adapted.At(route.text).String() == plain.At(route.text).String() {
			t.Errorf("%s: the adapter changes nothing in %v", route.path, adapted)
		}
	}
	s.refuses(loadAdapter, `{"lora_name": "a", "lora_path": "llama-qv"}`, http.StatusForbidden, "--lora-root")
	s.refuses(unloadAdapter, `{"lora_name": "team/first"}`, http.StatusForbidden, "--lora-root")
}

func TestAdaptersComeAndGoWhileServing(t *testing.T) {
	s := startWithAdapter(t, adapterFolders)
	text := func(model string) string {
		return s.whole(completions, `"model": %q, "prompt": "hello", "max_tokens": 8, "temperature": 0`, model).At("choices.0.text").String()
	}
	expect(t, s.whole(loadAdapter, `"lora_name": "a", "lora_path": "llama-qv"`), "id", "a", "parent", "tiny")
	if text("a") != text("team/first") {
		t.Error("one folder gives two adapters")
	}
	for body, words := range map[string]string{
		`{"lora_name": "a", "lora_path": "llama-rslora"}`:    "served already",
		`{"lora_name": "tiny", "lora_path": "llama-rslora"}`: "served already",
		`{"lora_name": "b", "lora_path": "../models/llama"}`: "within --lora-root",
		`{"lora_name": "b", "lora_path": "absent"}`:          "absent/adapter_config.json",
		`{"lora_name": "b", "lora_path": "gpt2"}`:            "is not supported",
		`{"lora_name": "b"}`:                                 "lora_path",
		`{"lora_path": "llama-qv"}`:                          "lora_name",
	} {
		s.refuses(loadAdapter, body, http.StatusBadRequest, words)
	}

	s.whole(unloadAdapter, `"lora_name": "a"`)
	s.refuses(unloadAdapter, `{"lora_name": "a"}`, http.StatusNotFound, "no adapter")
	s.refuses(completions, `{"model": "a", "prompt": "hello"}`, http.StatusNotFound, "not served")
	if s.whole(loadAdapter, `"lora_name": "a", "lora_path": "llama-rslora"`); text("a") == text("team/first") {
		t.Error("the name has kept its old adapter")
	}
}
