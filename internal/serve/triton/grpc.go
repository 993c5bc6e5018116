package triton

import (
	"cmp"
	"compress/zlib"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/encoding"
	_ "google.golang.org/grpc/encoding/gzip" // registers itself
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/reflection"
	"google.golang.org/grpc/status"

	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton/inference"
)

// probes need no key.
var probes = map[string]bool{
	inference.GRPCInferenceService_ServerLive_FullMethodName:  true,
	inference.GRPCInferenceService_ServerReady_FullMethodName: true,
	grpc_health_v1.Health_Check_FullMethodName:                true,
}

// AddGRPCPort serves gRPC on a listener, with the server's keys, certificate, limits and life cycle.
func (s *Service) AddGRPCPort(listener net.Listener) {
	gate := &gate{server: s.server}
	options := []grpc.ServerOption{
		grpc.UnaryInterceptor(gate.unary), grpc.StreamInterceptor(gate.stream),
		grpc.MaxRecvMsgSize(maxControlBytes), grpc.StaticStreamWindowSize(windowBytes), grpc.StaticConnWindowSize(serve.MaxBodyBytes),
		grpc.MaxHeaderListSize(serve.MaxHeaderBytes), grpc.ConnectionTimeout(serve.HeaderTimeout),
		// The library would hang up on a client that pings more often than every five minutes.
		grpc.KeepaliveEnforcementPolicy(keepalive.EnforcementPolicy{MinTime: time.Second, PermitWithoutStream: true}),
		// Only the end of its connection frees the responses of a client that is frozen or cut off.
		grpc.KeepaliveParams(keepalive.ServerParameters{Time: serve.WriteTimeout, Timeout: serve.WriteTimeout}),
	}
	if config := s.server.TLS(); config != nil {
		options = append(options, grpc.Creds(credentials.NewTLS(config)))
	}
	server := grpc.NewServer(options...)
	closing, stopTaking := context.WithCancel(context.Background())
	server.RegisterService(inferenceService(), rpc{Service: s, closing: closing})
	grpc_health_v1.RegisterHealthServer(server, health{server: s.server})
	reflection.Register(server)

	s.server.AddPort(serve.Port{
		Name: "grpc", Listener: listener, Close: server.Stop,
		Serve: func(requests context.Context, listener net.Listener) error {
			gate.requests = requests
			if err := server.Serve(listener); !errors.Is(err, grpc.ErrServerStopped) {
				return err
			}
			return nil
		},
		Shutdown: func(ctx context.Context) error {
			stopTaking()
			stopped := make(chan struct{})
			go func() {
				server.GracefulStop()
				close(stopped)
			}()
			select {
			case <-stopped:
				return nil
			case <-ctx.Done():
				return ctx.Err()
			}
		},
	})
}

// inferenceService registers ModelInfer as a stream, which is the same on the wire, so that its handler reads the
// request itself and runs until the response has been sent.
func inferenceService() *grpc.ServiceDesc {
	service := inference.GRPCInferenceService_ServiceDesc
	service.Methods = slices.DeleteFunc(slices.Clone(service.Methods), func(m grpc.MethodDesc) bool { return m.MethodName == "ModelInfer" })
	service.Streams = append(slices.Clone(service.Streams), grpc.StreamDesc{
		StreamName: "ModelInfer", ServerStreams: true,
		Handler: func(service any, transport grpc.ServerStream) error { return service.(rpc).inferOnce(transport) },
	})
	return &service
}

// gate intercepts every call. It checks the API key, logs a refusal, cancels the call when the server aborts its
// requests, and maps errors to gRPC codes.
type gate struct {
	server   *serve.Server
	requests context.Context
}

func (g *gate) pass(ctx context.Context, method string, unary bool, handle func(context.Context) error) error {
	if !probes[method] {
		client, _ := peer.FromContext(ctx)
		release, err := g.admit(ctx, client, unary)
		if err != nil {
			return asStatus(g.server.Handle(ctx, method, client.Addr.String(), func(*serve.Call) error { return err }))
		}
		defer release()
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(g.requests, func() { cancel(context.Cause(g.requests)) })()
	return asStatus(handle(ctx))
}

// admit checks the API key, and marks the connection of a unary call busy. On a stream each request does that
// itself, so that a stream with no open request counts as idle.
func (g *gate) admit(ctx context.Context, client *peer.Peer, unary bool) (release func(), err error) {
	if _, err := g.server.Authorize(header(ctx, "authorization"), header(ctx, "x-api-key")); err != nil || !unary {
		return func() {}, err
	}
	return serve.HoldConnection(client.LocalAddr)
}

func (g *gate) unary(ctx context.Context, request any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (response any, err error) {
	err = g.pass(ctx, info.FullMethod, true, func(ctx context.Context) error {
		response, err = handler(ctx, request)
		return err
	})
	return response, err
}

func (g *gate) stream(service any, stream grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	return g.pass(stream.Context(), info.FullMethod, false, func(ctx context.Context) error {
		// A connection can open any number of streams. Each of their messages has an account of its own.
		own, refund := g.server.Memory().Open(ctx)
		defer refund()
		if err := budget.Charge(own, serve.CallBytes); err != nil {
			client, _ := peer.FromContext(ctx)
			return g.server.Handle(ctx, info.FullMethod, client.Addr.String(), func(*serve.Call) error { return err })
		}
		return handler(service, gatedStream{stream, ctx})
	})
}

type gatedStream struct {
	grpc.ServerStream
	ctx context.Context
}

func (s gatedStream) Context() context.Context { return s.ctx }

func header(ctx context.Context, name string) string {
	return strings.Join(metadata.ValueFromIncomingContext(ctx, name), ",")
}

var codesByStatus = map[int]codes.Code{
	http.StatusUnauthorized: codes.Unauthenticated, http.StatusNotFound: codes.NotFound, serve.StatusClientLeft: codes.Canceled,
	http.StatusInternalServerError: codes.Internal, http.StatusNotImplemented: codes.Unimplemented, http.StatusServiceUnavailable: codes.Unavailable,
	http.StatusTooManyRequests: codes.Unavailable, http.StatusRequestEntityTooLarge: codes.ResourceExhausted,
}

func asStatus(err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	failure := inProtocol(err)
	return status.Error(cmp.Or(codesByStatus[failure.Status], codes.InvalidArgument), failure.Message)
}

// health answers gRPC's own probe with the server's readiness.
type health struct {
	grpc_health_v1.UnimplementedHealthServer
	server *serve.Server
}

func (h health) Check(context.Context, *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	response := &grpc_health_v1.HealthCheckResponse{Status: grpc_health_v1.HealthCheckResponse_NOT_SERVING}
	if h.server.Ready() == nil {
		response.Status = grpc_health_v1.HealthCheckResponse_SERVING
	}
	return response, nil
}

// deflate is the other compression that Triton's clients offer.
type deflate struct{}

func init() { encoding.RegisterCompressor(deflate{}) }

func (deflate) Name() string                                 { return "deflate" }
func (deflate) Compress(w io.Writer) (io.WriteCloser, error) { return zlib.NewWriter(w), nil }
func (deflate) Decompress(r io.Reader) (io.Reader, error)    { return zlib.NewReader(r) }
