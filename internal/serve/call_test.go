package serve_test

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
)

func TestKeys(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{Config: serve.Config{Keys: []string{"old", "new\n"}}})
	for header, opens := range map[string]bool{
		"Bearer old": true, "bearer  new": true,
		"": false, "Bearer": false, "Bearer ol": false, "Bearer OLD": false, "Basic old": false, "old": false,
	} {
		s.Header.Set("Authorization", header)
		for _, response := range []*servetest.Response{s.Post(completions, short), s.Get("/v1/models"), s.Post("/tokenize", `{"prompt": "a"}`)} {
			if !opens {
				wantError(t, response, http.StatusUnauthorized, "invalid_api_key")
			} else if response.Text(); response.Status != http.StatusOK {
				t.Errorf("%q: %s", header, response.Text())
			}
		}
		wantLiveAnd(t, s, "ok")
	}
}

func TestEitherHeaderMayHoldTheKey(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{Config: serve.Config{Keys: []string{"old", "new"}}})
	for headers, want := range map[[2]string]int{
		{"", "new"}: 200, {"Bearer wrong", "old"}: 200, {"Bearer new", "wrong"}: 200, {"", "wrong"}: 401, {"", "Bearer new"}: 401, {"Bearer", ""}: 401,
	} {
		s.Header = http.Header{"Authorization": headers[:1], "X-Api-Key": headers[1:]}
		if response := s.Get("/v1/models"); response.Text() == "" || response.Status != want {
			t.Errorf("%q: got %d", headers, response.Status)
		}
	}
}

func TestLogsHaveRequestIDsAndNothingThatTheClientWrote(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{Config: serve.Config{Keys: []string{"secret key"}}})
	s.Header.Set("Authorization", "Bearer secret guess")
	responses := []*servetest.Response{s.Post(completions, short)}
	s.Header.Set("Authorization", "Bearer secret key")
	s.Header.Set("X-Request-Id", `a "secret" id`)
	responses = append(responses, s.Get("/secret?secret"), s.Post(completions, `{"prompt": {"secret": 1}}`), s.Post(completions, `{"model": "secret"}`))
	s.Header.Set("X-Request-Id", "trace-7")
	responses = append(responses, s.Post(completions, `{"prompt": "secret", "stop": "secret", "user": "secret", "echo": true}`))
	for _, response := range responses {
		response.Text()
		id := `"request_id":"` + response.Header.Get("X-Request-Id") + `"`
		servetest.Eventually(t, id+" is logged", func() bool { return strings.Count(s.Log(), id) == 1 })
	}
	for line := range strings.Lines(s.Log()) {
		record := servetest.Parse(t, line)
		if strings.Contains(line, "secret") || record.At("request_id").Any == "trace-7" && record.At("prompt_tokens").Number() == 0 {
			t.Errorf("logged %s", line)
		}
	}
	if id := responses[4].JSON().At("id").String(); id != "cmpl-trace-7" {
		t.Errorf("the id is %s", id)
	}
}

func TestBodies(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{})
	nested := func(depth int) string {
		return `{"messages": [{"role": "user", "content": "[[[\"{{{"}], "chat_template_kwargs": {"a": ` + strings.Repeat("[", depth-2) + strings.Repeat("]", depth-2) + "}}"
	}
	const small = `{"prompt": "é"}`
	full := small + strings.Repeat(" ", serve.MaxBodyBytes-len(small))
	want := s.Post("/tokenize", small).Text()
	for _, body := range []string{full, "\uFEFF" + small + "\r\n"} {
		if got := s.Post("/tokenize", body).Text(); got != want {
			t.Errorf("%.40q: got %s, want %s", body, got, want)
		}
	}
	if response := s.Post("/tokenize", nested(serve.MaxNesting)); response.Status != http.StatusOK {
		t.Error(response.Text())
	}
	for _, body := range []string{nested(serve.MaxNesting + 1), strings.Repeat("[", 1<<20), "", "null", "[]", `{"prompt": "a"} x`, "{\"prompt\": \"\xe9\"}"} {
		wantError(t, s.Post("/tokenize", body), http.StatusBadRequest, "invalid_json")
	}

	// A body that is too long is refused before it is sent if its length is declared, and otherwise while it is
	// read.
	for _, rest := range []string{"Content-Length: 8388609\r\n\r\n", "Transfer-Encoding: chunked\r\n\r\n800001\r\n" + full + " \r\n0\r\n\r\n"} {
		status := make([]byte, len("HTTP/1.1 413"))
		if _, err := io.ReadFull(dial(t, s, "POST /tokenize HTTP/1.1\r\nHost: a\r\n"+rest), status); string(status) != "HTTP/1.1 413" {
			t.Errorf("%.30q: got %q, %v", rest, status, err)
		}
	}
}

func TestAHeaderThatNeverEndsIsDropped(t *testing.T) {
	if testing.Short() {
		t.Skip("it waits out the limit of 10 s")
	}
	t.Parallel()
	s := servetest.Start(t, llama, servetest.Options{})
	if _, err := io.ReadAll(dial(t, s, "GET /health HTTP/1.1\r\nHost: a\r\n")); err != nil {
		t.Error(err)
	}
}

func TestOtherSitesPagesAreRefused(t *testing.T) {
	s := servetest.Start(t, llama, servetest.Options{})
	s.Header.Set("Sec-Fetch-Site", "cross-site")
	wantError(t, s.Post(completions, short), http.StatusForbidden, "cross_origin")
}

func TestTLS(t *testing.T) {
	// The standard library's test server lends its certificate, and a client that trusts it.
	lender := httptest.NewUnstartedServer(nil)
	lender.EnableHTTP2 = true
	lender.StartTLS()
	defer lender.Close()
	path := savePEM(t, lender.TLS.Certificates[0])

	s := servetest.Start(t, llama, servetest.Options{Config: serve.Config{TLSCert: path, TLSKey: path}})
	s.URL, s.HTTP = strings.Replace(s.URL, "http", "https", 1), lender.Client()
	wantEnd(t, s.Post(completions, stream), "usage.completion_tokens", "2000")
}

func savePEM(t *testing.T, certificate tls.Certificate) string {
	t.Helper()
	key, err := x509.MarshalPKCS8PrivateKey(certificate.PrivateKey)
	if err != nil {
		t.Fatal(err)
	}
	text := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate.Certificate[0]})
	text = append(text, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...)
	path := filepath.Join(t.TempDir(), "both.pem")
	if err := os.WriteFile(path, text, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}
