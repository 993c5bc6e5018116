package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/aloft/aloft/internal/serve/servetest"
)

// The balancer never retries, so a request that any server drops is a failure.
const nginxConfig = `
daemon off; pid nginx.pid; error_log stderr warn;
events {}
http {
	access_log off;
	client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
	upstream aloft { server %s; server %s; keepalive 16; }
	server {
		listen %s;
		location / {
			proxy_pass http://aloft;
			proxy_http_version 1.1;
			proxy_set_header Connection "";
			proxy_next_upstream off;
		}
	}
}`

// isReplacedUnderLoad replaces a server in the worst order: SIGTERM comes first, and the load balancer is
// updated only after the probe has failed and more requests have gone to the old server.
func (b binary) isReplacedUnderLoad(t *testing.T) {
	dir, address := t.TempDir(), freeAddress(t)
	nginx := exec.Command(servetest.Program(t, "nginx"), "-p", dir, "-c", "nginx.conf", "-e", "stderr")
	route := func(one, other *process) {
		config := fmt.Sprintf(nginxConfig, strings.TrimPrefix(one.URL, "http://"), strings.TrimPrefix(other.URL, "http://"), address)
		if err := os.WriteFile(filepath.Join(dir, "nginx.conf"), []byte(config), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	old, kept, fresh := b.serve(t, nil, "--threads=1", "--drain-delay=10s"), b.serve(t, nil, "--threads=1"), b.serve(t, nil, "--threads=1")
	route(old, kept)
	nginx.Stderr = t.Output()
	if err := nginx.Start(); err != nil {
		t.Fatal(err)
	}
	defer func() {
		terminate(t, nginx)
		_ = nginx.Wait() // how nginx ends is not under test
	}()
	servetest.Eventually(t, "nginx listens", func() bool { return streamWhole(t.Context(), "http://"+address) == nil })

	loading, stop := context.WithCancel(t.Context())
	var clients sync.WaitGroup
	defer clients.Wait()
	defer stop()
	for range 16 {
		clients.Go(func() {
			for loading.Err() == nil {
				if err := streamWhole(t.Context(), "http://"+address); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	answersMore := func(p *process) {
		const answered = `aloft_finished_sequences_total{reason="length"}`
		before := p.Metric(answered)
		servetest.Eventually(t, "a server answers more requests", func() bool { return p.Metric(answered) >= before+20 })
	}

	answersMore(old)
	terminate(t, old.cmd)
	servetest.Eventually(t, "the probe fails", func() bool { return old.Get("/health").JSON().At("status").String() == "draining" })
	answersMore(old)
	route(fresh, kept)
	if err := nginx.Process.Signal(syscall.SIGHUP); err != nil {
		t.Fatal(err)
	}
	if err := old.cmd.Wait(); err != nil {
		t.Error(err)
	}
	answersMore(fresh)
}

// streamWhole takes a connection for each request, since nginx closes its clients' idle ones to reload.
func streamWhole(ctx context.Context, url string) error {
	const body = `{"prompt": "a", "max_tokens": 50, "ignore_eos": true, "stream": true, "stream_options": {"include_usage": true}}`
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/v1/completions", strings.NewReader(body))
	if err != nil {
		return err
	}
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err == nil && (!strings.Contains(string(text), `"completion_tokens":50`) || !strings.HasSuffix(string(text), "data: [DONE]\n\n")) {
		err = fmt.Errorf("%s: %s", response.Status, text)
	}
	return err
}

func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}
