package triton

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/servetest"
	"github.com/aloft/aloft/internal/serve/triton/inference"
)

const mib = 1 << 20

func (f *fixture) charged() int64 {
	bytes, _ := f.server.Memory().Usage()
	return bytes
}

func (f *fixture) wantRefunded(t *testing.T) {
	t.Helper()
	servetest.Eventually(t, "all is refunded", func() bool { return f.charged() == 0 })
}

func liveHeap() int64 {
	runtime.GC()
	runtime.GC() // for what pools hold
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// withLogits asks for the logits of a prompt of 2,000 tokens, once for each of its sequences.
func withLogits(sequences int32) *inference.ModelInferRequest {
	return &inference.ModelInferRequest{ModelName: "tensorrt_llm", Inputs: []*inference.ModelInferRequest_InferInputTensor{
		ints("input_ids", slices.Repeat([]int32{7}, 2000)...), ints("input_lengths", 2000), ints("request_output_len", 1),
		ints("num_return_sequences", sequences), on("return_context_logits"),
	}}
}

func TestLogitsThatCanNeverFitAreRefusedBeforeTheyAreComputed(t *testing.T) {
	f := start(t, serve.Config{Memory: budget.New(2 * mib)}, nil)
	response := f.Post("/v2/models/ensemble/generate", `{"text_input": "%s", "max_tokens": 1, "return_context_logits": true}`, strings.Repeat("7", 1900))
	if response.Status != http.StatusBadRequest || !strings.Contains(response.Text(), "of host memory") {
		t.Errorf("HTTP got %d %.200s", response.Status, response.Text())
	}
	if _, err := f.grpc.ModelInfer(t.Context(), withLogits(1)); status.Code(err) != codes.InvalidArgument || !strings.Contains(err.Error(), "of host memory") {
		t.Errorf("gRPC got %v", err)
	}
	if steps := f.engine().Stats().Steps; steps != 0 {
		t.Errorf("%d steps have run", steps)
	}
	f.wantRefunded(t)
}

func TestLogitsAreStreamedOutOverHTTP(t *testing.T) {
	f := start(t, serve.Config{Memory: budget.New(8 * mib)}, nil)
	const inputs = `"inputs": [{"name": "text_input", "datatype": "BYTES", "shape": [1, 1], "data": ["PROMPT"]},
		{"name": "max_tokens", "datatype": "INT32", "shape": [1, 1], "data": [1]},
		{"name": "num_return_sequences", "datatype": "INT32", "shape": [1, 1], "data": [16]},
		{"name": "return_context_logits", "datatype": "BOOL", "shape": [1, 1], "data": [true]}]`
	for route, body := range map[string]string{
		"generate": `{"text_input": "PROMPT", "max_tokens": 1, "num_return_sequences": 4, "return_context_logits": true}`,
		"infer":    `{"parameters": {"binary_data_output": true}, ` + inputs + `}`,
	} {
		before := liveHeap()
		request := must(http.NewRequest(http.MethodPost, f.URL+"/v2/models/ensemble/"+route, strings.NewReader(strings.Replace(body, "PROMPT", strings.Repeat("7", 1900), 1))))
		request.Header.Set("Accept-Encoding", "identity")
		response, err := f.HTTP.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		grown := liveHeap() - before // while the server waits for this client to read
		size, err := io.Copy(io.Discard, response.Body)
		if response.Body.Close(); err != nil || size < 16*mib || grown > size/4 {
			t.Errorf("%s: an answer of %d bytes took %d of the heap: %v", route, size, grown, err)
		}
		f.wantRefunded(t)
	}
}

func TestAGRPCAnswerIsChargedUntilItHasLeft(t *testing.T) {
	f := start(t, serve.Config{Memory: budget.New(64 * mib)}, nil)
	// With a window of a fixed size, nothing more comes until the client reads.
	conn := must(grpc.NewClient(f.conn.Target(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10)))
	defer conn.Close()
	call := must(conn.NewStream(t.Context(), &grpc.StreamDesc{}, inference.GRPCInferenceService_ModelInfer_FullMethodName, grpc.MaxCallRecvMsgSize(64*mib)))
	if err := call.SendMsg(withLogits(4)); err != nil {
		t.Fatal(err)
	}
	must(call.Header())
	if _, err := f.grpc.ModelInfer(t.Context(), withLogits(4)); status.Code(err) != codes.Unavailable {
		t.Errorf("beside an unread answer, another got %v", err)
	}
	var response inference.ModelInferResponse
	if err := call.RecvMsg(&response); err != nil || len(slices.Concat(response.RawOutputContents...)) < 4*2000*4*f.engine().Info.Vocab {
		t.Errorf("got %v and %v", response.Outputs, err)
	}
	f.wantRefunded(t)
}

func TestAStreamThatIsNotReadKeepsOnlyOneAnswer(t *testing.T) {
	f := start(t, serve.Config{Memory: budget.New(256 * mib)}, nil)
	f.writeTimeout = 300 * time.Millisecond
	conn := must(grpc.NewClient(f.conn.Target(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithStaticStreamWindowSize(64<<10)))
	defer conn.Close()
	stream := must(inference.NewGRPCInferenceServiceClient(conn).ModelStreamInfer(t.Context()))
	const requests = 16
	for range requests { // the logits of each pass the window
		_ = stream.Send(message("a", 300, on("return_generation_logits")))
	}
	must(stream.Header())
	one := int64(4 * 4 * 300 * f.engine().Info.Vocab) // in the engine, and three times in the message
	servetest.Eventually(t, "the others are refunded", func() bool { return f.charged() < 2*one })
	if f.charged() < one {
		t.Errorf("the answer that is still being sent is charged %d bytes; want at least %d", f.charged(), one)
	}
}

func TestMessagesAreChargedBeforeTheyAreDecoded(t *testing.T) {
	f := start(t, serve.Config{Memory: budget.New(8 * mib)}, nil)
	long, hollow := message("long", 2), message("hollow", 2)
	long.RawInputContents = [][]byte{make([]byte, 2*mib)}
	hollow.Inputs = slices.Repeat([]*inference.ModelInferRequest_InferInputTensor{{}}, 100_000)
	for _, options := range [][]grpc.CallOption{nil, {grpc.UseCompressor("gzip")}} {
		if _, err := f.grpc.ModelInfer(t.Context(), long, options...); status.Code(err) != codes.ResourceExhausted {
			t.Errorf("a long message got %v", err)
		}
		stream := must(f.grpc.ModelStreamInfer(t.Context(), options...))
		for _, m := range []*inference.ModelInferRequest{long, hollow, message("small", 2)} {
			_ = stream.Send(m) // Recv has the reason for a failure
		}
		_ = stream.CloseSend()
		answers, err := collect(stream)
		if err != nil || !strings.Contains(answers["long"].failure, "of host memory") || !strings.Contains(answers["hollow"].failure, "of host memory") ||
			answers["small"].failure != "" || answers["small"].finals != 1 {
			t.Errorf("got %v, %v", answers, err)
		}
	}

	var compressed bytes.Buffer
	w := gzip.NewWriter(&compressed)
	must(w.Write(bytes.Repeat([]byte(" "), 2*mib)))
	w.Close()
	f.Header.Set("Content-Encoding", "gzip")
	if response := f.Post("/v2/models/ensemble/generate", compressed.String()); response.Status != http.StatusRequestEntityTooLarge {
		t.Errorf("a compressed body got %d %s", response.Status, response.Text())
	}
	f.wantRefunded(t)
}

func TestTritonsRoutesSayWhenToTryAgain(t *testing.T) {
	f := start(t, serve.Config{Memory: budget.New(8 * mib)}, nil)
	others, _ := f.server.Memory().Open(t.Context())
	budget.Of(others).Adjust(6 * mib)
	response := f.Post("/v2/models/ensemble/generate", `{"text_input": "%s", "max_tokens": 1, "return_context_logits": true}`, strings.Repeat("7", 1900))
	if response.Status != http.StatusTooManyRequests {
		t.Errorf("got %d %.200s", response.Status, response.Text())
	}
}

func TestAPromptPastTheContextIsNotTokenizedToItsEnd(t *testing.T) {
	f := start(t, serve.Config{Memory: budget.New(32 * mib)}, nil) // which has no room for that
	response := f.Post("/v2/models/ensemble/generate", `{"text_input": "%s", "max_tokens": 1}`, strings.Repeat("7", 2*mib))
	if response.Status != http.StatusBadRequest || !strings.Contains(response.Text(), "maximum context length") {
		t.Errorf("got %d %.200s", response.Status, response.Text())
	}
}
