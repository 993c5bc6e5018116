package triton

import (
	"context"
	"crypto/x509"
	"encoding/pem"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
	"github.com/aloft/aloft/internal/serve/triton/inference"
	"github.com/aloft/aloft/internal/serve/triton/repository"
	"github.com/aloft/aloft/internal/serve/triton/trtllm"
)

func TestBadRequestsLeaveTheirStreamUnharmed(t *testing.T) {
	f := start(t, serve.Config{}, nil)
	huge, wrongType, short := ints("stop_words_list"), ints("temperature", 1), message("", 1)
	huge.Shape = []int64{1, 1 << 32, 1 << 32}
	short.RawInputContents = [][]byte{make([]byte, 11), make([]byte, 4), make([]byte, 4)}
	bad := map[string]*inference.ModelInferRequest{
		"too many elements": message("", 1, huge), "must have FP32": message("", 1, wrongType), "call for 12": short,
		"not an input": message("", 1, on("wings")), "is for prompt tuning": message("", 1, on("prompt_vocab_size")), "must have [-1 1]": message("", 1, ints("end_id", 1, 2)),
		"token id 320": message("", 1, ints("end_id", 320)), "given twice": message("", 1, ints("input_ids", 1)), "cannot be negative": message("", -1),
	}
	stream := f.send(t.Context(), message("good", 200, on("streaming")))
	for want, m := range bad {
		m.Id = want
		if _, err := f.grpc.ModelInfer(t.Context(), m); status.Code(err) != codes.InvalidArgument || stream.Send(m) != nil {
			t.Errorf("%s: got %v", want, err)
		}
	}
	_ = stream.CloseSend()
	answers := must(collect(stream))
	for want := range bad {
		if a := answers[want]; !strings.Contains(a.failure, want) || a.finals != 1 {
			t.Errorf("got %+v, want %q", a, want)
		}
	}
	if good := answers["good"]; !slices.Equal(good.tokens, f.greedy(t, 200)) || good.finals != 1 {
		t.Errorf("got %+v", good)
	}
	strict := metadata.AppendToOutgoingContext(t.Context(), "triton_grpc_error", "true")
	if _, err := collect(f.send(strict, short)); status.Code(err) != codes.InvalidArgument {
		t.Errorf("a stream that wants statuses got %v", err)
	}
}

func TestStop(t *testing.T) {
	f := start(t, serve.Config{}, nil)
	release := f.hold()
	defer release()
	stream := f.send(t.Context(), message("a", 4000, on("streaming")), message("a", 0, on("stop")))
	for len(must(stream.Recv()).InferResponse.Outputs) > 0 { //nolint:revive // up to the stop's own reply
	}
	release()
	_ = stream.CloseSend()
	if a := must(collect(stream))["a"]; len(a.tokens) > 8 || a.finals != 1 || a.failure != "" {
		t.Errorf("got %+v", a)
	}
	if _, err := f.grpc.ModelInfer(t.Context(), message("", 0, on("stop"))); status.Code(err) != codes.InvalidArgument {
		t.Errorf("a stop with no id got %v", err)
	}
}

func TestARequestStoppedInTheQueueHasNoQueueTime(t *testing.T) {
	f := startEdited(t, func(m *repository.Model) { m.Options.MaxBatchSize = 1 })
	release := f.hold()
	defer release()
	stream := f.send(t.Context(), message("a", 50), message("b", 50), message("b", 0, on("stop")))
	must(stream.Recv()) // the stop's own reply
	release()
	_ = stream.CloseSend()
	must(collect(stream))
	sum, count := f.Metric(`aloft_queue_time_seconds_sum{model="tensorrt_llm"}`), f.Metric(`aloft_queue_time_seconds_count{model="tensorrt_llm"}`)
	if sum < 0 || count != 1 {
		t.Errorf("%v requests waited for %v s", count, sum)
	}
}

func TestLeavingCancels(t *testing.T) {
	f := start(t, serve.Config{}, nil)
	release := f.hold()
	defer release()
	ctx, leave := context.WithCancel(t.Context())
	f.send(ctx, message("a", 4000))
	f.awaitRequest(t)
	leave()
	release()
	servetest.Eventually(t, "the request is cancelled", func() bool {
		return f.Metric(`nv_inference_request_failure{model="tensorrt_llm",reason="CANCELED",version="1"}`) == 1 && f.engine().Stats().KV[0].Used == 0
	})
}

func TestDrainFinishesRequestsAndEndsTheirStream(t *testing.T) {
	f := start(t, serve.Config{}, nil)
	want, release := f.greedy(t, 50), f.hold()
	defer release()
	stream := f.send(t.Context(), message("a", 50, on("streaming")), message("long", 4000))
	servetest.Eventually(t, "both are open", func() bool { return f.openRequests() == 2 })
	f.drain()
	servetest.Eventually(t, "the port closes", func() bool {
		_, err := f.grpc.ServerLive(t.Context(), &inference.ServerLiveRequest{})
		return err != nil
	})
	tally := must(f.find("tensorrt_llm", "")).tally.read
	servetest.Eventually(t, "the stream refuses a request", func() bool { return stream.Send(message("late", 1)) != nil || tally().failures[rejected] > 0 })
	_ = stream.Send(message("long", 0, on("stop")))
	servetest.Eventually(t, "the stop is heard", func() bool { return tally().successes > 0 })
	release()
	answers, err := collect(stream)
	if status.Code(err) != codes.Unavailable || !slices.Equal(answers["a"].tokens, want) ||
		!strings.Contains(answers["late"].failure, "stopping") || len(answers["long"].tokens) >= 4000 {
		t.Errorf("got %v, %v", answers, err)
	}
}

func TestAClientThatDoesNotReadHoldsUpNoUnload(t *testing.T) {
	f := start(t, serve.Config{}, nil)
	f.writeTimeout = 10 * time.Millisecond
	narrow := must(grpc.NewClient(f.conn.Target(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10)))
	defer narrow.Close()
	stream := must(inference.NewGRPCInferenceServiceClient(narrow).ModelStreamInfer(t.Context()))
	for range 4 { // the logits of each fill the window
		_ = stream.Send(message("a", 200, on("streaming"), on("return_generation_logits")))
	}
	f.awaitRequest(t)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if _, err := f.grpc.RepositoryModelUnload(ctx, &inference.RepositoryModelUnloadRequest{ModelName: "tensorrt_llm"}); err != nil {
		t.Error(err)
	}
}

func TestKeysTLSAndLimits(t *testing.T) {
	lender := httptest.NewTLSServer(nil)
	defer lender.Close()
	path, roots := filepath.Join(t.TempDir(), "pem"), x509.NewCertPool()
	roots.AddCert(lender.Certificate())
	key := &pem.Block{Type: "PRIVATE KEY", Bytes: must(x509.MarshalPKCS8PrivateKey(lender.TLS.Certificates[0].PrivateKey))}
	if err := os.WriteFile(path, append(pem.EncodeToMemory(key), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})...), 0o600); err != nil {
		t.Fatal(err)
	}
	f := start(t, serve.Config{Keys: []string{"sesame"}, TLSCert: path, TLSKey: path}, credentials.NewClientTLSFromCert(roots, ""))
	if probe := must(grpc_health_v1.NewHealthClient(f.conn).Check(t.Context(), nil)); probe.Status != grpc_health_v1.HealthCheckResponse_SERVING {
		t.Errorf("got %v", probe)
	}
	_, unary := f.grpc.ModelInfer(t.Context(), message("", 1))
	if _, streamed := collect(f.send(t.Context(), message("", 1))); status.Code(unary) != codes.Unauthenticated || status.Code(streamed) != codes.Unauthenticated {
		t.Errorf("with no key got %v and %v", unary, streamed)
	}
	ctx := metadata.AppendToOutgoingContext(t.Context(), "authorization", "Bearer sesame")
	must(f.grpc.ModelInfer(ctx, message("", 1)))
	if _, err := f.grpc.ModelInfer(ctx, message(strings.Repeat("a", serve.MaxBodyBytes), 1)); status.Code(err) != codes.ResourceExhausted {
		t.Errorf("a long message got %v", err)
	}
	mirror := must(grpc_reflection_v1.NewServerReflectionClient(f.conn).ServerReflectionInfo(ctx))
	_ = mirror.Send(&grpc_reflection_v1.ServerReflectionRequest{MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_ListServices{}})
	if services := must(mirror.Recv()).String(); !strings.Contains(services, "inference.GRPCInferenceService") {
		t.Errorf("got %s", services)
	}
}

// BenchmarkStream times in turn the engine alone and gRPC, on a small model and with the client on the same cores.
func BenchmarkStream(b *testing.B) {
	const requests, tokens = 16, 128
	f := startWith(b, serve.Config{}, nil, func() ([]repository.Model, error) {
		model := repository.Model{Model: trtllm.Model{Kind: trtllm.Tokens}, Name: "tensorrt_llm", Engine: "tensorrt_llm"}
		model.Weights = "../../../bench/shapes/smollm2-135m.json"
		return []repository.Model{model}, nil
	})
	timed := func(round func()) float64 {
		start := time.Now()
		round()
		return time.Since(start).Seconds()
	}
	alone := func() {
		var all sync.WaitGroup
		for range requests {
			all.Go(func() { f.greedy(b, tokens) })
		}
		all.Wait()
	}
	overGRPC := func() {
		stream := f.send(b.Context())
		for i := range requests {
			_ = stream.Send(message(strconv.Itoa(i), tokens, on("streaming")))
		}
		_ = stream.CloseSend()
		must(collect(stream))
	}
	var shares []float64
	for alone(); b.Loop(); {
		shares = append(shares, timed(alone)/timed(overGRPC))
	}
	slices.Sort(shares)
	b.ReportMetric(100*shares[len(shares)/2], "%-kept")
}
