package serve_test

import (
	"bufio"
	"fmt"
	"net/http"
	"testing"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
)

// statusFor sends a request with no body, and further header lines.
func statusFor(t *testing.T, s *servetest.Server, route, host, headers string) int {
	t.Helper()
	response, err := http.ReadResponse(bufio.NewReader(dial(t, s, fmt.Sprintf("%s HTTP/1.1\r\nHost: %s\r\n%s\r\n", route, host, headers))), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	return response.StatusCode
}

func TestReboundNamesAreRefusedOnEveryRoute(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{Config: serve.Config{AllowedHosts: []string{"LLM.example.com"}}})
	for host, refused := range map[string]bool{
		"rebound.example:8000": true, "rebound.example": true, "rebound.": true, "rebound:8000": true,
		"localhost.rebound.example": true, "127.0.0.1.rebound.example:8000": true, "notlocalhost:8000": true, "a.llm.example.com": true,
		"localhost": false, "LOCALHOST.:9000": false, "app.localhost:1": false, "127.0.0.1:9000": false, "[::1]:8000": false, "[::1]": false,
		"192.0.2.7:8000": false, "host.docker.internal:8000": false, "upstream": false, "llm.example.com:443": false,
	} {
		// A page's GET to its own origin has no Origin header.
		for route, headers := range map[string]string{
			"POST /tokenize": "Origin: http://" + host + "\r\n", "GET /v1/models": "", "GET /metrics": "", "GET /health": "", "GET /": "", "GET /nowhere": "",
		} {
			if status := statusFor(t, s, route, host, headers); (status == http.StatusForbidden) != refused {
				t.Errorf("%s as %s: got %d", route, host, status)
			}
		}
	}
	if status := statusFor(t, s, "POST /tokenize", "proxy.example", ""); status != http.StatusBadRequest {
		t.Errorf("a POST that no browser sent got %d", status)
	}
}

func TestAKeyOrAWildcardAllowsAnyHost(t *testing.T) {
	for _, config := range []serve.Config{{Keys: []string{"k"}}, {AllowedHosts: []string{"*"}}} {
		s := servetest.Start(t, llama, servetest.Options{Config: config})
		if status := statusFor(t, s, "GET /v1/models", "llm.example.com", "Authorization: Bearer k\r\n"); status != http.StatusOK {
			t.Errorf("%+v: got %d", config, status)
		}
	}
}
