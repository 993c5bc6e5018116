package engine

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/runtime/build"
)

func TestEngineTokenizesAsItsCheckpoint(t *testing.T) {
	read := func(name string) string {
		text, err := os.ReadFile(filepath.Join("../../text/tokenizer/testdata", name))
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	const text = "we  1 <new> sail"
	// A model_type of gpt2 brings a class that does not split digits, as this tokenizer.json does.
	for damaged, files := range map[string]map[string]string{
		"tokenizer.json":  {"tokenizer.json": read("smollm2/tokenizer.json"), "config.json": `{"model_type": "gpt2"}`},
		"merges.txt":      {"vocab.json": read("other/vocab.json"), "merges.txt": read("other/merges.txt")},
		"tokenizer.model": {"tokenizer.model": read("other/plain.model"), "added_tokens.json": `{"<new>": 500}`},
	} {
		folder, dir := t.TempDir(), filepath.Join(t.TempDir(), "engine")
		for name, content := range files {
			if err := os.WriteFile(filepath.Join(folder, name), []byte(content), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		for range 2 { // the second build replaces the first
			if _, err := build.Build(t.Context(), llama, dir, build.Options{Options: Options{Tokenizer: folder}}); err != nil {
				t.Fatal(err)
			}
		}
		if got, want := encode(t, open(t, dir, Options{}), text), encode(t, open(t, llama, Options{Tokenizer: folder}), text); !slices.Equal(got, want) {
			t.Errorf("with %s the engine gives %v, and the checkpoint %v", damaged, got, want)
		}
		if err := os.WriteFile(filepath.Join(dir, damaged), []byte(files[damaged]+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
		_, err := Open(t.Context(), dir, Options{Device: "cpu"})
		wantError(t, err, damaged, "checksum")
	}
}
