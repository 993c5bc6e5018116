package serve

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/aloft/aloft/internal/runtime/budget"
)

// Port is a listener and its protocol, which Run starts, drains and closes.
type Port struct {
	Name     string
	Listener net.Listener
	// Serve is given Listener wrapped in the connection limit, and returns nil after Shutdown or Close. Its requests
	// must end with their context, and call HoldConnection unless they are probes.
	Serve func(requests context.Context, listener net.Listener) error
	// Shutdown stops accepting, and waits for the open requests or the end of its context.
	Shutdown func(context.Context) error
	Close    func()
}

// AddPort must be called before Run.
func (s *Server) AddPort(port Port) { s.ports = append(s.ports, port) }

// AddMetricsPort serves /metrics, and nothing else, on a listener of its own.
func (s *Server) AddMetricsPort(listener net.Listener) {
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", s.mux)
	s.AddPort(s.httpPort("metrics", listener, mux))
}

// Register adds a protocol's own metrics to /metrics.
func (s *Server) Register(collector prometheus.Collector) { s.metrics.registry.MustRegister(collector) }

// TLS returns a copy of the configuration for a port to use, or nil for plain text.
func (s *Server) TLS() *tls.Config { return s.tls.Clone() }

// Memory is the budget that the server's calls share.
func (s *Server) Memory() *budget.Budget { return s.config.Memory }

// ResponseTTL is Config.ResponseTTL.
func (s *Server) ResponseTTL() time.Duration { return s.config.ResponseTTL }

// Log returns the server's logger.
func (s *Server) Log() *slog.Logger { return s.config.Log }

// Handle runs a request of a transport other than HTTP: it logs and counts it, and recovers from a panic. The
// handler's Call has no response to write to.
func (s *Server) Handle(ctx context.Context, route, client string, handler Handler) (err error) {
	if budget.Of(ctx) == nil { // otherwise the transport has already opened an account for its message
		var refund func()
		ctx, refund = s.Memory().Open(ctx)
		defer refund()
	}
	request := (&http.Request{Pattern: route, RemoteAddr: client}).WithContext(ctx)
	c := &Call{Request: request, ID: rand.Text(), Arrived: time.Now(), server: s}
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v", cause)
		}
		var failure *Error
		if err != nil {
			failure = AsError(err)
		}
		c.record(&API{}, failure)
	}()
	return handler(c)
}

func (s *Server) httpPort(name string, listener net.Listener, handler http.Handler) Port {
	server := &http.Server{
		Handler:           handler,
		TLSConfig:         s.TLS(),
		ErrorLog:          slog.NewLogLogger(s.config.Log.Handler(), slog.LevelWarn),
		MaxHeaderBytes:    MaxHeaderBytes,
		ReadHeaderTimeout: HeaderTimeout,
		IdleTimeout:       idleTimeout,
	}
	serve := func(requests context.Context, listener net.Listener) (err error) {
		server.BaseContext = func(net.Listener) context.Context { return requests }
		if s.tls != nil {
			err = server.ServeTLS(listener, "", "")
		} else {
			err = server.Serve(listener)
		}
		if errors.Is(err, http.ErrServerClosed) {
			return nil
		}
		return err
	}
	return Port{Name: name, Listener: listener, Serve: serve, Shutdown: server.Shutdown, Close: func() { server.Close() }}
}
