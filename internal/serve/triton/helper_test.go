package triton

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/openai"
	"github.com/aloft/aloft/internal/serve/servetest"
	"github.com/aloft/aloft/internal/serve/triton/inference"
	"github.com/aloft/aloft/internal/serve/triton/repository"
	"github.com/aloft/aloft/internal/serve/triton/tensor"
	"github.com/aloft/aloft/internal/serve/triton/trtllm"
)

// fixture serves the five models and a second engine, "spare", with clients for both protocols.
type fixture struct {
	*Service
	servetest.Client
	conn  *grpc.ClientConn
	grpc  inference.GRPCInferenceServiceClient
	drain context.CancelFunc
	wait  func() error
	// held stops tensorrt_llm's loop at the end of its next step.
	held sync.Mutex
	// room, if set, is the tokens of KV cache that the next engine gets, whatever it asks for.
	room atomic.Int64
}

const tinyModels = "../../../testdata/models/"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func start(tb testing.TB, config serve.Config, trust credentials.TransportCredentials) *fixture {
	return startWith(tb, config, trust, func() ([]repository.Model, error) {
		return append(repository.Default("tensorrt_llm"), repository.Model{Model: trtllm.Model{Kind: trtllm.Tokens}, Name: "spare", Engine: "spare"}), nil
	})
}

func startWith(tb testing.TB, config serve.Config, trust credentials.TransportCredentials, read func() ([]repository.Model, error)) *fixture {
	config.ModelName, config.StallTimeout, config.DrainTimeout = "tensorrt_llm", time.Hour, time.Minute
	server, f := must(serve.New(config)), &fixture{}
	openai.Mount(server)
	f.Service = must(Mount(server, Source{Read: read, Open: func(m repository.Model) serve.Opener {
		m.Weights, m.Options.Device = cmp.Or(m.Weights, tinyModels+"llama"), "cpu"
		m.Options.KVCache.Tokens = cmp.Or(int(f.room.Load()), m.Options.KVCache.Tokens, 16384)
		return func(ctx context.Context, _ func(*engine.Options)) (*engine.Engine, error) {
			return m.Opener()(ctx, func(o *engine.Options) {
				if m.Name != "spare" {
					o.OnStep = func(executor.StepStats) { f.hold()() }
				}
			})
		}
	}}))
	web, rpc := must(net.Listen("tcp", "127.0.0.1:0")), must(net.Listen("tcp", "127.0.0.1:0"))
	f.AddGRPCPort(rpc)
	f.Client = servetest.NewClient(tb, "http://"+web.Addr().String())
	f.conn = must(grpc.NewClient(rpc.Addr().String(), grpc.WithTransportCredentials(cmp.Or(trust, insecure.NewCredentials()))))
	f.grpc = inference.NewGRPCInferenceServiceClient(f.conn)

	ctx, drain := context.WithCancel(context.Background())
	done := make(chan error, 1)
	go func() { done <- server.Run(ctx, web, f.LoadAll) }()
	f.drain, f.wait = drain, sync.OnceValue(func() error { return <-done })
	tb.Cleanup(func() {
		f.conn.Close()
		f.HTTP.CloseIdleConnections()
		drain()
		if err := f.wait(); err != nil {
			tb.Error(err)
		}
	})
	servetest.Eventually(tb, "the server is ready", func() bool { return server.Ready() == nil })
	return f
}

func (f *fixture) hold() (release func()) {
	f.held.Lock()
	return sync.OnceFunc(f.held.Unlock)
}

func (f *fixture) engine() *engine.Engine { return must(f.server.Model("tensorrt_llm")).Engine }

// openRequests counts their ids.
func (f *fixture) openRequests() int {
	f.running.mu.Lock()
	defer f.running.mu.Unlock()
	return len(f.running.generations)
}

func (f *fixture) awaitRequest(tb testing.TB) {
	servetest.Eventually(tb, "a request is open", func() bool { return f.openRequests() > 0 })
}

func ints(name string, values ...int32) *inference.ModelInferRequest_InferInputTensor {
	return &inference.ModelInferRequest_InferInputTensor{
		Name: name, Datatype: "INT32", Shape: []int64{1, int64(len(values))}, Contents: &inference.InferTensorContents{IntContents: values},
	}
}

func on(name string) *inference.ModelInferRequest_InferInputTensor {
	return &inference.ModelInferRequest_InferInputTensor{
		Name: name, Datatype: "BOOL", Shape: []int64{1, 1}, Contents: &inference.InferTensorContents{BoolContents: []bool{true}},
	}
}

var prompt = []int32{5, 6, 7}

func message(id string, tokens int32, more ...*inference.ModelInferRequest_InferInputTensor) *inference.ModelInferRequest {
	return &inference.ModelInferRequest{
		ModelName: "tensorrt_llm", Id: id, Inputs: append(more, ints("input_ids", prompt...), ints("input_lengths", 3), ints("request_output_len", tokens)),
	}
}

// greedy is the engine's own answer to such a message.
func (f *fixture) greedy(tb testing.TB, tokens int) []int32 {
	r := engine.Request{Prompt: prompt, NoText: true}
	r.MaxTokens, r.IgnoreEOS = tokens, true
	return must(f.engine().Complete(tb.Context(), r)).Outputs[0].Tokens
}

type answer struct {
	tokens  []int32
	finals  int
	failure string
}

func (f *fixture) send(ctx context.Context, messages ...*inference.ModelInferRequest) inference.GRPCInferenceService_ModelStreamInferClient {
	stream := must(f.grpc.ModelStreamInfer(ctx))
	for _, m := range messages {
		_ = stream.Send(m) // Recv has the reason for a failure
	}
	return stream
}

// collect reads a stream to its end, and returns the answers by their ids.
func collect(stream inference.GRPCInferenceService_ModelStreamInferClient) (map[string]answer, error) {
	answers := map[string]answer{}
	for {
		m, err := stream.Recv()
		if errors.Is(err, io.EOF) {
			return answers, nil
		} else if err != nil {
			return answers, err
		}
		r := m.InferResponse
		a := answers[r.Id]
		if len(r.Outputs) > 0 {
			ids := tensor.Tensor{Type: tensor.Int32, Shape: r.Outputs[0].Shape}
			if err := ids.DecodeBinary(r.RawOutputContents[0]); err != nil {
				return answers, err
			}
			a.tokens = append(a.tokens, ids.Values.([]int32)...)
		}
		if a.failure += m.ErrorMessage; r.Parameters["triton_final_response"].GetBoolParam() {
			a.finals++
		}
		answers[r.Id] = a
	}
}
