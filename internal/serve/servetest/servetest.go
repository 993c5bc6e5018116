// Package servetest runs a real server on loopback for a test, which can stop its engine between steps.
package servetest

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/anthropic"
	"github.com/aloft/aloft/internal/serve/openai"
	"github.com/aloft/aloft/internal/serve/web"
)

// Options says what to serve. The model is called tiny, and by default runs on the CPU.
type Options struct {
	serve.Config
	Engine engine.Options
	// Loaded, if set, holds back the loading until it is closed. Start then returns at once.
	Loaded chan struct{}
}

// Server is a server under test, and a client of it.
type Server struct {
	*serve.Server
	Client

	drain  context.CancelFunc
	result func() error
	log    logBuffer
	// held is locked to stop the loop at the end of its next step.
	held sync.Mutex
}

// Start serves a model until the test ends.
func Start(tb testing.TB, model string, o Options) *Server {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	s := &Server{Client: NewClient(tb, "http://"+listener.Addr().String())}
	o.ModelName, o.StallTimeout, o.Engine.Device = "tiny", cmp.Or(o.StallTimeout, time.Hour), cmp.Or(o.Engine.Device, "cpu")
	o.Log = cmp.Or(o.Log, slog.New(slog.NewJSONHandler(&s.log, nil)))
	if s.Server, err = serve.New(o.Config); err != nil {
		tb.Fatal(err)
	}
	openai.Mount(s.Server)
	anthropic.Mount(s.Server)
	web.Mount(s.Server)

	ctx, drain := context.WithCancel(context.Background())
	done := make(chan error, 1)
	load := func(ctx context.Context) error { return s.Load(ctx, o.ModelName, s.opener(model, o)) }
	go func() { done <- s.Run(ctx, listener, load) }()
	s.drain, s.result = drain, sync.OnceValue(func() error { return <-done })
	tb.Cleanup(func() {
		s.HTTP.CloseIdleConnections()
		drain()
		_ = s.Wait() // for the test to judge
	})
	Eventually(tb, "the server is ready", func() bool {
		if len(done) > 0 {
			tb.Fatal(s.Wait())
		}
		return o.Loaded != nil || s.Ready() == nil
	})
	return s
}

func (s *Server) opener(model string, o Options) serve.Opener {
	return func(ctx context.Context, watch func(*engine.Options)) (*engine.Engine, error) {
		if o.Loaded != nil {
			select {
			case <-o.Loaded:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		options := o.Engine
		watch(&options)
		observe := options.OnStep
		options.OnStep = func(step executor.StepStats) {
			s.held.Lock()
			defer s.held.Unlock()
			if observe(step); o.Engine.OnStep != nil {
				o.Engine.OnStep(step)
			}
		}
		return engine.Open(ctx, model, options)
	}
}

// Engine returns the loaded engine.
func (s *Server) Engine() *engine.Engine {
	model, err := s.Model("")
	if err != nil {
		s.tb.Fatal(err)
	}
	return model.Engine
}

// Hold stops the engine's loop at the end of its next step, until release or the end of the test.
func (s *Server) Hold() (release func()) {
	s.held.Lock()
	release = sync.OnceFunc(s.held.Unlock)
	s.tb.Cleanup(release)
	return release
}

// Drain starts a graceful shutdown, as SIGTERM does.
func (s *Server) Drain() { s.drain() }

// Wait waits for Run to return, and returns its error.
func (s *Server) Wait() error { return s.result() }

// Idle reports whether no request is open and no KV block is held.
func (s *Server) Idle() bool {
	stats := s.Engine().Stats()
	return stats.Queued+stats.Running+stats.Preempted+stats.KV[0].Used == 0
}

// Log is what the server has logged, as lines of JSON.
func (s *Server) Log() string {
	s.log.Lock()
	defer s.log.Unlock()
	return s.log.text.String()
}

type logBuffer struct {
	sync.Mutex
	text strings.Builder
}

func (l *logBuffer) Write(line []byte) (int, error) {
	l.Lock()
	defer l.Unlock()
	return l.text.Write(line)
}

// Eventually waits for something to come true. Its limit only turns a hang into a failure.
func Eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for start := time.Now(); !done(); time.Sleep(time.Millisecond) {
		if time.Since(start) > time.Minute {
			tb.Fatalf("never saw that %s", what)
		}
	}
}
