package main

import (
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/serve/servetest"
)

// awaitServer returns a client once the server at an address is ready. It does not need the log.
func awaitServer(t *testing.T, address string) servetest.Client {
	client := servetest.NewClient(t, "http://"+address)
	client.HTTP.Timeout = 30 * time.Second // only turns a hang into a failure
	servetest.Eventually(t, "the server is ready", func() bool {
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil && client.Get("/health").JSON().At("status").String() == "ok"
	})
	return client
}

func portOf(address string) string { return address[strings.LastIndex(address, ":")+1:] }

func TestTheServerOutlivesItsLogsReader(t *testing.T) {
	for _, reader := range []string{"closed", "stalled"} {
		t.Run(reader, func(t *testing.T) {
			address := freeAddress(t)
			cmd := command(t, nil, "serve "+tinyLlama+" --device=cpu --drain-delay=0s --grpc-port=off --metrics-port=off --port="+portOf(address))
			unread, log, err := os.Pipe()
			if err != nil {
				t.Fatal(err)
			}
			defer unread.Close()
			defer log.Close()
			if cmd.Stdout, cmd.Stderr = log, log; cmd.Start() != nil {
				t.Fatal("cannot start")
			}
			client := awaitServer(t, address)
			if reader == "closed" {
				unread.Close()
			}
			for range 1000 { // lines for three times what a pipe holds
				if response := client.Get("/v1/models"); response.Text() == "" || response.Status != http.StatusOK {
					t.Fatal(response.Status)
				}
			}
			terminate(t, cmd)
			if err := cmd.Wait(); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestIdleConnectionsCannotTakeAllDescriptors(t *testing.T) {
	web, rpc := freeAddress(t), freeAddress(t)
	limited := []string{"sh", "-c", `ulimit -n 256 && exec "$@"`, "sh"}
	cmd := command(t, limited, "serve "+tinyLlama+" --device=cpu --drain-delay=0s --metrics-port=off --port="+portOf(web)+" --grpc-port="+portOf(rpc))
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() }) // the test's context has ended it by then
	client := awaitServer(t, web)
	// Each greeting is all that a client sends before the server counts it as idle.
	for address, greeting := range map[string]string{
		rpc: "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\x00\x00\x00\x04\x00\x00\x00\x00\x00",
		web: "GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n",
	} {
		for i := range 300 {
			conn, err := net.Dial("tcp", address)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { conn.Close() })
			_ = conn.SetDeadline(time.Now().Add(30 * time.Second)) // a failure shows in the read
			_, _ = conn.Write([]byte(greeting))
			if _, err := conn.Read(make([]byte, 1)); err != nil {
				t.Fatalf("connection %d: %v", i, err)
			}
		}
		client.HTTP.CloseIdleConnections()
		for _, response := range []*servetest.Response{client.Get("/health/live"), client.Post("/v1/completions", `{"prompt": "a"}`)} {
			if response.Text(); response.Status != http.StatusOK {
				t.Error(response.Text())
			}
		}
	}
}
