package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/serve/servetest"
)

const tritonRepository = "../../internal/serve/triton/repository/testdata/repository"

// TestTritonClient has NVIDIA's client compare the server with aloft run.
func TestTritonClient(t *testing.T) {
	python, model := servetest.Python(t), "../../testdata/models/gpt2"
	if os.Getenv("ALOFT_TEST_MODELS") == "1" {
		model = "openai-community/gpt2"
	}
	for name, source := range map[string]string{
		"default":    model,
		"repository": "--model-repository " + tritonRepository + " --engine tensorrt_llm=" + model,
	} {
		t.Run(name, func(t *testing.T) {
			log, err := os.Create(filepath.Join(t.TempDir(), "log"))
			if err != nil {
				t.Fatal(err)
			}
			defer log.Close()
			server := command(t, nil, "serve --port 0 --device cpu --kv-cache-tokens 4096 --drain-delay 0s --api-key sesame "+source)
			server.Stderr = log
			if err := server.Start(); err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = server.Wait() }) // the test's context has ended it by then

			var text []byte
			servetest.Eventually(t, "the server is ready", func() bool {
				if text, _ = os.ReadFile(log.Name()); strings.Contains(string(text), "aloft: ") {
					t.Fatalf("%s", text)
				}
				return strings.Contains(string(text), `"msg":"ready"`)
			})
			args := []string{"testdata/triton_client.py", os.Args[0], model}
			for _, match := range regexp.MustCompile(`"address":"(.*?)"`).FindAllSubmatch(text, -1) {
				args = append(args, string(match[1]))
			}
			t.Setenv(beAloft, "1")
			servetest.Output(t, python, args...)
		})
	}
}
