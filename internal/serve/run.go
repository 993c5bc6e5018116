package serve

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/aloft/aloft/internal/engine"
)

const (
	// watchPeriod is how often the engine's progress is checked.
	watchPeriod = 100 * time.Millisecond
	// grace is how long handlers have to tell their clients of a failure, and the engine to close.
	grace = 2 * time.Second
)

// Opener loads the model, with the options that the server needs set on top of its own.
type Opener func(ctx context.Context, watch func(*engine.Options)) (*engine.Engine, error)

// Run answers on listener while it loads the model, and serves until ctx ends. Then it drains and
// returns nil. It returns an error as soon as the engine fails or stalls.
func (s *Server) Run(ctx context.Context, listener net.Listener, open Opener) error {
	// Requests outlive ctx, by the drain.
	requests, abort := context.WithCancelCause(context.WithoutCancel(ctx))
	defer abort(nil)
	server := &http.Server{
		Handler:           s.mux,
		TLSConfig:         s.tls,
		BaseContext:       func(net.Listener) context.Context { return requests },
		ErrorLog:          slog.NewLogLogger(s.config.Log.Handler(), slog.LevelWarn),
		MaxHeaderBytes:    maxHeaderBytes,
		ReadHeaderTimeout: headerTimeout,
		IdleTimeout:       idleTimeout,
	}
	go func() {
		if err := accept(server, listener); !errors.Is(err, http.ErrServerClosed) {
			abort(err)
		}
	}()
	s.config.Log.Info("listening", "address", listener.Addr().String(), "tls", s.tls != nil)

	err := s.load(ctx, open)
	if err == nil {
		go s.watch(requests, abort)
		s.serveAndDrain(ctx, requests, server)
		err = context.Cause(requests)
	} else if ctx.Err() != nil {
		err = nil // told to stop while loading
	}

	abort(errShutDown)
	_ = shutDown(context.WithoutCancel(ctx), server, grace) // Close takes what is left
	server.Close()
	return errors.Join(err, s.unload())
}

func accept(server *http.Server, listener net.Listener) error {
	if server.TLSConfig != nil {
		return server.ServeTLS(listener, "", "")
	}
	return server.Serve(listener)
}

func (s *Server) load(ctx context.Context, open Opener) error {
	start := time.Now()
	loaded, err := open(ctx, func(o *engine.Options) { o.Log, o.OnStep = s.config.Log, s.metrics.observeStep })
	if err != nil {
		return err
	}
	s.model.Store(&Model{Engine: loaded, Name: s.config.ModelName, Loaded: time.Now()})
	s.config.Log.Info("ready", "model", s.config.ModelName, "load_s", time.Since(start).Seconds())
	return nil
}

// watch aborts the requests, and with them the server, when the engine is no longer live.
func (s *Server) watch(requests context.Context, abort context.CancelCauseFunc) {
	for sleep(requests, watchPeriod) {
		if err := s.Live(); err != nil {
			abort(err)
		}
	}
}

// serveAndDrain returns when ctx has ended and the drain is over, or when the requests are aborted.
func (s *Server) serveAndDrain(ctx, requests context.Context, server *http.Server) {
	select {
	case <-requests.Done():
		return
	case <-ctx.Done():
	}
	// A balancer takes a while to notice the failing probe, and sends requests until it has.
	s.draining.Store(true)
	s.config.Log.Info("draining", "delay_s", s.config.DrainDelay.Seconds(), "timeout_s", s.config.DrainTimeout.Seconds())
	if sleep(requests, s.config.DrainDelay) && errors.Is(shutDown(requests, server, s.config.DrainTimeout), context.DeadlineExceeded) {
		s.config.Log.Warn("the drain timed out, and open requests are cut short")
	}
}

// unload does not wait for a stalled engine, which would never close.
func (s *Server) unload() error {
	model := s.model.Load()
	if model == nil {
		return nil
	}
	closed := make(chan error, 1)
	go func() { closed <- model.Close() }()
	select {
	case err := <-closed:
		return err
	case <-time.After(grace):
		return nil
	}
}

func shutDown(ctx context.Context, server *http.Server, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return server.Shutdown(ctx)
}

// sleep reports whether it slept to the end.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
