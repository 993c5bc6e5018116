package web_test

import (
	"cmp"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
)

// start serves the tiny model behind a key, at the pace of a real one.
func start(t *testing.T) *servetest.Server {
	t.Helper()
	return servetest.Start(t, "../../../testdata/models/llama", servetest.Options{
		Config: serve.Config{Keys: []string{"sesame"}},
		Engine: engine.Options{OnStep: func(executor.StepStats) { time.Sleep(30 * time.Millisecond) }},
	})
}

func TestThePageNeedsNoKeyAndNoOtherHost(t *testing.T) {
	s := start(t)
	page := s.Get("/")
	links := regexp.MustCompile(`(?:src|href)="(.*?)"`).FindAllStringSubmatch(page.Text(), -1)
	if len(links) == 0 || !strings.Contains(page.Header.Get("Content-Security-Policy"), "default-src 'self'") {
		t.Fatalf("got %v\n%s", page.Header, page.Text())
	}
	for _, link := range links {
		if file := s.Get("/" + link[1]); file.Text() == "" || file.Status != http.StatusOK {
			t.Errorf("%s: status %d", link[1], file.Status)
		}
	}
}

// TestInChromium leaves its screenshots in the folder ALOFT_TEST_SCREENSHOTS, if that is set.
func TestInChromium(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts a browser")
	}
	python, browser := servetest.Python(t), servetest.Program(t, "chromium")
	s := start(t)
	servetest.Output(t, python, "testdata/page.py", s.URL, "sesame", browser, cmp.Or(os.Getenv("ALOFT_TEST_SCREENSHOTS"), t.TempDir()))
	if s.Metric(`aloft_errors_total{code="client_left"}`) == 0 || !s.Idle() {
		t.Error("Stop never reached the engine")
	}
}
