package triton

import (
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
	"github.com/aloft/aloft/internal/serve/triton/inference"
	"github.com/aloft/aloft/internal/serve/triton/repository"
)

const (
	loadEngine = "/v2/repository/models/tensorrt_llm/load"
	// openStream runs longer than the other stream, so that it cannot finish while that one holds the engine.
	openStream = `{"prompt": [5, 6, 7], "max_tokens": 1000, "ignore_eos": true, "stream": true}`
)

func TestAnEngineComesAndGoesBesideAStream(t *testing.T) {
	f := start(t, serve.Config{}, nil)
	want, release := f.greedy(t, 50), f.hold()
	defer release()
	stream := f.send(t.Context(), message("a", 50, on("streaming")))
	f.awaitRequest(t)
	for _, step := range []struct {
		action          string
		engines, status int
	}{{"unload", 1, 503}, {"load", 2, 200}} {
		changed := f.Post("/v2/repository/models/spare/"+step.action, "")
		r := f.Post("/v2/models/spare/generate", `{"input_ids": [5], "input_lengths": 1, "request_output_len": 1}`)
		if changed.Status != 200 || r.Status != step.status || len(f.server.Models()) != step.engines || f.Get("/v2/health/ready").Status != 200 {
			t.Errorf("after %s: %s %s", step.action, changed.Text(), r.Text())
		}
	}
	release()
	_ = stream.CloseSend()
	if got := must(collect(stream))["a"]; !slices.Equal(got.tokens, want) {
		t.Errorf("got %+v", got)
	}
}

// change loads or unloads tensorrt_llm beside two held streams, one of each API, which must end as they would have.
func (f *fixture) change(t *testing.T, request func() error) {
	t.Helper()
	old, want, release := f.engine(), f.greedy(t, 50), f.hold()
	defer release()
	triton, openAI := f.send(t.Context(), message("a", 50, on("streaming"))), f.Post("/v1/completions", openStream)
	f.awaitRequest(t)
	changed := make(chan error, 1)
	go func() { changed <- request() }()
	servetest.Eventually(t, "new requests no longer go to the old engine", func() bool {
		model, err := f.server.Model("tensorrt_llm")
		return err != nil || model.Engine != old
	})
	release()
	_ = triton.CloseSend()
	events, done := openAI.Events()
	if got := must(collect(triton))["a"]; !slices.Equal(got.tokens, want) || !done {
		t.Errorf("got %+v and %v", got, events)
	}
	if err := <-changed; err != nil || old.Err() == nil {
		t.Errorf("got %v, and the old engine's state is %v", err, old.Err())
	}
}

func TestAnUnloadWaitsForEveryAPIAndLetsNoOtherModelAnswer(t *testing.T) {
	f := start(t, serve.Config{}, nil)
	f.change(t, func() error {
		_, err := f.grpc.RepositoryModelUnload(t.Context(), &inference.RepositoryModelUnloadRequest{ModelName: "tensorrt_llm"})
		return err
	})
	if r := f.Post("/v1/completions", `{"prompt": "a"}`); r.Status != 404 || f.Get("/v1/models").JSON().At("data.0.id").String() != "spare" {
		t.Errorf("got %s", r.Text())
	}
}

// startRepository serves a copy of the sample repository, and returns a way to edit its engine's configuration.
func startRepository(t *testing.T, config serve.Config) (f *fixture, edit func(old, with string)) {
	dir, saved := t.TempDir(), time.Now()
	path := filepath.Join(dir, "tensorrt_llm", "config.pbtxt")
	edit = func(old, with string) {
		saved = saved.Add(time.Minute) // whatever the file system's resolution
		text := strings.ReplaceAll(string(must(os.ReadFile(path))), old, with)
		if os.WriteFile(path, []byte(text), 0o600) != nil || os.Chtimes(path, saved, saved) != nil {
			t.Fatal("cannot write", path)
		}
	}
	if err := os.CopyFS(dir, os.DirFS("repository/testdata/repository")); err != nil {
		t.Fatal(err)
	}
	edit("${engine_dir}", tinyModels+"llama")
	return startWith(t, config, nil, func() ([]repository.Model, error) { return repository.Read(dir, engine.Options{}, nil) }), edit
}

func TestALoadReplacesAnEngineThatHasChanged(t *testing.T) {
	f, edit := startRepository(t, serve.Config{})
	before := f.greedy(t, 20)
	edit("models/llama", "models/gpt2")
	edit(`"multi_block_mode" value: { string_value: "a#b, ]"`, `"exclude_input_in_output" value: { string_value: "true"`)
	f.change(t, func() error {
		_, err := f.grpc.RepositoryModelLoad(t.Context(), &inference.RepositoryModelLoadRequest{ModelName: "tensorrt_llm"})
		return err
	})
	answer := f.Post(generateRoute, `{"text_input": "we sail", "max_tokens": 1}`)
	if slices.Equal(f.greedy(t, 20), before) || answer.Status != 200 || strings.Contains(answer.Text(), "we sail") {
		t.Errorf("the weights or the ensemble are the old ones: %s", answer.Text())
	}
}

func TestALoadThatFailsOrHasNothingNewLeavesTheEngine(t *testing.T) {
	log := must(os.Create(filepath.Join(t.TempDir(), "log")))
	defer log.Close()
	f, edit := startRepository(t, serve.Config{Log: slog.New(slog.NewTextHandler(log, nil))})
	old := f.engine()
	expect := func(status int, want string) {
		t.Helper()
		if r := f.Post(loadEngine, ""); r.Status != status || !strings.Contains(r.Text(), want) || f.engine() != old || old.Err() != nil {
			t.Errorf("got %d %s, want %q", r.Status, r.Text(), want)
		}
	}
	expect(200, "")
	if text := string(must(os.ReadFile(log.Name()))); strings.Count(text, "multi_block_mode has no effect") != 1 {
		t.Errorf("want the parameter named once in %s", text)
	}
	f.room.Store(4096)
	edit("", "")
	expect(400, "only 4096 tokens, and not 8192")
	edit("models/llama", "models/absent")
	expect(400, "absent")
	if text := string(must(os.ReadFile(log.Name()))); strings.Count(text, "a load failed") != 2 || !strings.Contains(text, "only 4096 tokens") {
		t.Errorf("want both failures and their causes in %s", text)
	}
}
