package serve_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
)

func preflight(s *servetest.Server, origin string) *servetest.Response {
	client := s.Client
	client.Header = http.Header{"Origin": {origin}, "Access-Control-Request-Method": {"POST"}, "Access-Control-Request-Headers": {"authorization,x-stainless-os"}}
	return client.Do(http.MethodOptions, completions, "")
}

func TestOnlyAllowedOriginsGetThrough(t *testing.T) {
	origins := []string{"http://localhost:3000/, HTTPS://App.example:443", `["http://[::1]:81", "tauri://localhost"]`}
	s := servetest.Start(t, llama, servetest.Options{Config: serve.Config{Keys: []string{"k"}, AllowedOrigins: origins}})
	for origin, allowed := range map[string]bool{
		"http://localhost:3000": true, "https://app.example": true, "http://[::1]:81": true, "tauri://localhost": true,
		"http://localhost:3001": false, "http://app.example": false, "https://app.example.other.example": false, "null": false,
	} {
		s.Header = http.Header{"Origin": {origin}, "Sec-Fetch-Site": {"cross-site"}}
		keyless := s.Post(completions, short)
		s.Header.Set("Authorization", "Bearer k")
		asked, answer, models := preflight(s, origin), s.Post(completions, short), s.Get("/v1/models")
		for _, response := range []*servetest.Response{keyless, asked, answer, models} {
			response.Text()
			if h := response.Header; (h.Get("Access-Control-Allow-Origin") == origin) != allowed || h.Get("Vary") != "Origin" {
				t.Errorf("%s: got %d %v", origin, response.Status, h)
			}
		}
		if !allowed {
			wantError(t, asked, http.StatusForbidden, "cross_origin")
			wantError(t, answer, http.StatusForbidden, "cross_origin")
			continue
		}
		wantError(t, keyless, http.StatusUnauthorized, "invalid_api_key")
		if asked.Status != http.StatusNoContent || asked.Header.Get("Access-Control-Allow-Headers") != "authorization,x-stainless-os" || answer.Status != http.StatusOK {
			t.Errorf("%s: got %d %v, and then %d", origin, asked.Status, asked.Header, answer.Status)
		}
	}
}

func TestNoOriginIsAllowedByDefaultAndAnyByAWildcard(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{})
	s.Header.Set("Origin", "https://app.example")
	for _, response := range []*servetest.Response{preflight(s, "https://app.example"), s.Post(completions, short)} {
		if wantError(t, response, http.StatusForbidden, "cross_origin"); !strings.Contains(response.Text(), "--allowed-origins") {
			t.Errorf("the flag is not named in %s", response.Text())
		}
	}
	s = servetest.Start(t, llama, servetest.Options{Config: serve.Config{AllowedOrigins: []string{"*"}}})
	if response := preflight(s, "https://app.example"); response.Text() != "" || response.Status != http.StatusNoContent {
		t.Errorf("got %d %s", response.Status, response.Text())
	}
}

func TestWhatIsNoOriginIsRefusedAtTheStart(t *testing.T) {
	for _, origin := range []string{"", "localhost:3000", "app.example", "https://app.example/chat", "https://*.example", "https://u@app.example", "null", "http://a b"} {
		if _, err := serve.New(serve.Config{StallTimeout: time.Hour, AllowedOrigins: []string{origin}}); err == nil || !strings.Contains(err.Error(), "Options.AllowedOrigins") {
			t.Errorf("%q: got %v", origin, err)
		}
	}
}

func TestChromiumReadsAnswersOnlyFromAnAllowedOrigin(t *testing.T) {
	if testing.Short() {
		t.Skip("it starts a browser")
	}
	python, browser := servetest.Python(t), servetest.Program(t, "chromium")
	blank := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write([]byte("<html></html>")) })
	allowed, other := httptest.NewServer(blank), httptest.NewServer(blank)
	defer allowed.Close()
	defer other.Close()
	s := servetest.Start(t, llama, servetest.Options{Config: serve.Config{Keys: []string{"k"}, AllowedOrigins: []string{allowed.URL}}})
	if got := servetest.Output(t, python, "testdata/origins.py", s.URL, browser, allowed.URL, other.URL); got != "text_completion trace-7\nblocked\n" {
		t.Errorf("got %s", got)
	}
}
