package child

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"sync"
)

// Server is a running aloft serve.
type Server struct {
	URL   string
	stop  context.CancelFunc
	ended chan struct{}
}

// Serve starts a server on a free port of this machine, and waits until it is ready. The context
// governs only that wait.
func (a Aloft) Serve(ctx context.Context, args ...string) (*Server, error) {
	life, stop := context.WithCancel(context.WithoutCancel(ctx))
	s, ready := &Server{stop: stop, ended: make(chan struct{})}, make(chan struct{})
	cmd, stderr := a.command(life, slices.Concat([]string{"serve"}, args,
		[]string{"--host=127.0.0.1", "--port=0", "--grpc-port=off", "--metrics-port=off", "--drain-delay=0s", "--log-level=info"}))
	announce := sync.OnceFunc(func() { close(ready) })
	stderr.each = func(line string) {
		var event struct{ Msg, Address string }
		_ = json.Unmarshal([]byte(line), &event) // lines that are not JSON are not events
		switch event.Msg {
		case "listening":
			s.URL = "http://" + event.Address
		case "ready":
			announce()
		}
	}
	var err error
	go func() {
		err = cmp.Or(cmd.Run(), errors.New("it ended before it was ready"))
		close(s.ended)
	}()
	select {
	case <-ready:
		return s, nil
	case <-s.ended:
	case <-ctx.Done():
	}
	s.Stop()
	return nil, explain(ctx, "serve", err, stderr)
}

// Stop ends the server and waits for that.
func (s *Server) Stop() {
	s.stop()
	<-s.ended
}
