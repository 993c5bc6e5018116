// Package agents_test runs the example agents and Codex CLI against a tiny model that plays a script.
package agents_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
)

// result is what the tool returns, and so marks a request that replays it.
const result = "High tide is at 14:35."

func call(name, arguments string) []string {
	return []string{"<tool_call>", "\n" + `{"name": "` + name + `", "arguments": ` + arguments + "}\n", "</tool_call>"}
}

// serveScript returns the URL of a model that writes first, and then writes last once a request holds the sign. Not
// every client can send the fields that play a script, so a proxy adds them.
func serveScript(t *testing.T, first []string, sign string, last []string) string {
	script := servetest.NewScript(t, "../..", "hermes", append(first, last...)...)
	lengthen(t, script.Dir)
	s := servetest.Start(t, script.Dir, servetest.Options{Config: serve.Config{ResponseTTL: time.Hour}})
	target, _ := url.Parse(s.URL)
	proxy := httptest.NewServer(&httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) {
		body, _ := io.ReadAll(r.In.Body)
		turn := script.Part(0, len(first))
		if bytes.Contains(body, []byte(sign)) {
			turn = script.Part(len(first), len(first)+len(last))
		}
		var fields, more map[string]json.RawMessage
		if json.Unmarshal(body, &fields) == nil && json.Unmarshal([]byte(`{"model": "tiny", `+turn.Fields()+"}"), &more) == nil {
			maps.Copy(fields, more)
			body, _ = json.Marshal(fields)
		}
		r.SetURL(target)
		r.Out.Body, r.Out.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	}})
	t.Cleanup(func() {
		proxy.Close()
		// A framework may hide a refusal behind a retry or another way to ask.
		if log := s.Log(); strings.Contains(log, `"error"`) {
			t.Errorf("the server refused a request:\n%s", log)
		}
	})
	return proxy.URL
}

// lengthen gives the tiny model a context that holds Codex's prompt, at about one token a byte.
func lengthen(t *testing.T, dir string) {
	config, err := os.ReadFile(filepath.Join(dir, "config.json"))
	if err == nil {
		err = os.WriteFile(filepath.Join(dir, "config.json"), bytes.Replace(config, []byte("4096"), []byte("65536"), 1), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
}

// confine sends what a client would send to any other host to a proxy that fails the test.
func confine(t *testing.T) {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		t.Errorf("the client called %s", r.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(proxy.Close)
	for name, value := range map[string]string{"http_proxy": proxy.URL, "https_proxy": proxy.URL, "no_proxy": "127.0.0.1"} {
		t.Setenv(name, value)
		t.Setenv(strings.ToUpper(name), value)
	}
	t.Setenv("NODE_USE_ENV_PROXY", "1")
}

func needsFrameworks(t *testing.T) {
	if os.Getenv("ALOFT_TEST_AGENTS") == "" {
		t.Skip("this test needs ALOFT_TEST_AGENTS, with requirements.txt and package.json installed")
	}
}

func TestAgentsCallAToolAndEndInATypedAnswer(t *testing.T) {
	const answer = `{"hour": 14, "minute": 35}`
	if testing.Short() {
		t.Skip("it starts Python")
	}
	for _, agent := range []struct {
		file string
		// answerTool is the tool through which the framework asks for the answer, if it uses one.
		answerTool  string
		isFramework bool
	}{
		{"with_openai.py", "", false}, {"with_anthropic.py", "", false},
		{"with_langchain.py", "Answer", true}, {"with_openai_agents.py", "", true}, {"with_pydantic_ai.py", "final_result", true},
		{"with_litellm.py", "", true}, {"with_vercel.mjs", "", true},
	} {
		t.Run(agent.file, func(t *testing.T) {
			if agent.isFramework {
				needsFrameworks(t)
			}
			program, last := "node", []string{answer}
			if filepath.Ext(agent.file) == ".py" {
				program = servetest.Python(t)
			}
			if agent.answerTool != "" {
				last = call(agent.answerTool, answer)
			}
			confine(t)
			server := serveScript(t, append([]string{"<think>", "A tool knows.", "</think>"}, call("high_tide", `{"port": "Cork"}`)...), result, last)
			if output := servetest.Output(t, program, agent.file, server, "tiny"); strings.Count(output, "called high_tide(Cork)\n") != 1 || !strings.Contains(output, "answer 14:35\n") {
				t.Errorf("got %s", output)
			}
		})
	}
}

func TestCodexCompletesATurnWithAToolCall(t *testing.T) {
	needsFrameworks(t)
	patch := fmt.Sprintf("*** Begin Patch\n*** Add File: tide.txt\n+%s\n*** End Patch\n", result)
	// Codex offers its custom tool only to the models that it knows by name.
	for model, first := range map[string][]string{
		"tiny":    call("exec_command", `{"cmd": "echo `+result+` > tide.txt"}`),
		"gpt-5.5": call("apply_patch", fmt.Sprintf(`{"input": %q}`, patch)),
	} {
		t.Run(model, func(t *testing.T) {
			home, work := t.TempDir(), t.TempDir()
			config, err := os.ReadFile("codex.toml")
			if err != nil {
				t.Fatal(err)
			}
			server := serveScript(t, first, `_call_output"`, []string{"It is noted."})
			if err := os.WriteFile(filepath.Join(home, "config.toml"), bytes.Replace(config, []byte("http://localhost:8000"), []byte(server), 1), 0o600); err != nil {
				t.Fatal(err)
			}
			confine(t)
			t.Setenv("CODEX_HOME", home)
			var log bytes.Buffer
			codex := exec.CommandContext(t.Context(), "node_modules/.bin/codex", "exec", "--model", model, "--cd", work,
				"--sandbox", "workspace-write", "--skip-git-repo-check", "--ephemeral", "Note the time of high tide in tide.txt.")
			codex.Stderr = &log
			answer, err := codex.Output()
			if note, _ := os.ReadFile(filepath.Join(work, "tide.txt")); err != nil || string(answer) != "It is noted.\n" || string(note) != result+"\n" {
				t.Errorf("Codex answered %q and wrote %q: %v\n%s", answer, note, err, &log)
			}
		})
	}
}
