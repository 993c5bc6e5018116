package triton

import (
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
	"github.com/aloft/aloft/internal/serve/triton/inference"
)

// connect returns a gRPC client that has a connection of its own.
func (f *fixture) connect(t *testing.T) inference.GRPCInferenceServiceClient {
	conn := must(grpc.NewClient(f.conn.Target(), grpc.WithTransportCredentials(insecure.NewCredentials())))
	t.Cleanup(func() { conn.Close() })
	return inference.NewGRPCInferenceServiceClient(conn)
}

func TestBusyConnectionsLeaveRoomForProbesAndOutliveIdleOnes(t *testing.T) {
	const limit, busy = 8, 7
	f := start(t, serve.Config{MaxConnections: limit}, nil)
	release := f.hold()
	defer release()
	var streams []inference.GRPCInferenceService_ModelStreamInferClient
	for i := range busy {
		id := string(rune('a' + i))
		stream := must(f.connect(t).ModelStreamInfer(t.Context()))
		if stream.Send(message(id, 50)) != nil || stream.CloseSend() != nil {
			t.Fatal("cannot send")
		}
		streams = append(streams, stream)
	}
	servetest.Eventually(t, "all requests are open", func() bool { return f.openRequests() == busy })

	for range 3 * limit { // each replaces the one before, although that has a stream open
		client := f.connect(t)
		must(client.ModelStreamInfer(t.Context()))
		if !must(client.ServerLive(t.Context(), &inference.ServerLiveRequest{})).Live {
			t.Error("not live")
		}
	}
	if status := f.Get("/health/live").Status; status != http.StatusOK {
		t.Errorf("the probe got %d", status)
	}
	if refused := f.Get("/v1/models"); refused.Status != http.StatusTooManyRequests || refused.JSON().At("error.code").String() != "too_many_connections" {
		t.Errorf("got %d %s", refused.Status, refused.Text())
	}

	release()
	for i, stream := range streams {
		if a := must(collect(stream))[string(rune('a'+i))]; !slices.Equal(a.tokens, slices.Concat(prompt, f.greedy(t, 50))) {
			t.Errorf("got %+v", a)
		}
	}
	if status := f.Get("/v1/models").Status; status != http.StatusOK {
		t.Errorf("with no request open, got %d", status)
	}
}

func TestFailedKeysAreLoggedAndCounted(t *testing.T) {
	log := must(os.Create(filepath.Join(t.TempDir(), "log")))
	t.Cleanup(func() { log.Close() })
	f := start(t, serve.Config{Keys: []string{"k"}, Log: slog.New(slog.NewJSONHandler(log, nil))}, nil)
	_, unary := f.grpc.ModelMetadata(t.Context(), &inference.ModelMetadataRequest{Name: "ensemble"})
	if _, streamed := collect(f.send(t.Context(), message("", 1))); unary == nil || streamed == nil {
		t.Fatal("a call without a key was answered")
	}
	logged := strings.Count(string(must(os.ReadFile(log.Name()))), `"error":"invalid_api_key","status":401`)
	if counted := f.Metric(`aloft_errors_total{code="invalid_api_key"}`); counted != 2 || logged != 2 {
		t.Errorf("counted %v and logged %d of 2", counted, logged)
	}
}
