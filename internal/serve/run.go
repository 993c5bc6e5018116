package serve

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	// watchPeriod is how often the engine's progress is checked.
	watchPeriod = 100 * time.Millisecond
	// grace is how long handlers have to tell their clients of a failure, and the engine to close.
	grace = 2 * time.Second
)

// Run answers on listener while load calls Load or LoadTogether, and serves until ctx ends. Then it drains and
// returns nil. It returns an error as soon as an engine fails or stalls.
func (s *Server) Run(ctx context.Context, listener net.Listener, load func(context.Context) error) error {
	// Requests keep running after ctx ends, until the drain is over.
	requests, abort := context.WithCancelCause(context.WithoutCancel(ctx))
	defer abort(nil)
	s.hosts = s.newHostPolicy(listener.Addr())
	s.ports = slices.Insert(s.ports, 0, s.httpPort("http", listener, s.mux))
	for _, port := range s.ports {
		s.config.Log.Info("listening", "for", port.Name, "address", port.Listener.Addr().String(), "tls", s.tls != nil)
		go func() {
			if err := port.Serve(requests, countedListener{port.Listener, s.connections}); err != nil {
				abort(err)
			}
		}()
	}

	start := time.Now()
	err := load(ctx)
	if err == nil {
		s.loaded.Store(true)
		s.config.Log.Info("ready", "model", s.config.ModelName, "load_s", time.Since(start).Seconds())
		go s.watch(requests, abort)
		s.serveAndDrain(ctx, requests)
		err = context.Cause(requests)
	} else if ctx.Err() != nil {
		err = nil // told to stop while loading
	}

	abort(errShutDown)
	_ = s.shutDown(context.WithoutCancel(ctx), grace) // Close below ends any requests that remain
	for _, port := range s.ports {
		port.Close()
		port.Listener.Close() // port.Close misses the listener if Serve has not started yet
	}
	for _, model := range s.Models() {
		err = errors.Join(err, model.close())
	}
	return err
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
func (s *Server) serveAndDrain(ctx, requests context.Context) {
	select {
	case <-requests.Done():
		return
	case <-ctx.Done():
	}
	// A balancer takes a while to notice the failing probe, and sends requests until it has.
	s.draining.Store(true)
	s.config.Log.Info("draining", "delay_s", s.config.DrainDelay.Seconds(), "timeout_s", s.config.DrainTimeout.Seconds())
	if sleep(requests, s.config.DrainDelay) && errors.Is(s.shutDown(requests, s.config.DrainTimeout), context.DeadlineExceeded) {
		s.config.Log.Warn("the drain timed out, and open requests are cut short")
	}
}

func (s *Server) shutDown(ctx context.Context, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var ports errgroup.Group
	for _, port := range s.ports {
		ports.Go(func() error { return port.Shutdown(ctx) })
	}
	return ports.Wait()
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
