package serve

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/aloft/aloft/internal/runtime/engine"
)

// NewLocal returns a server with no port, for CallLocally. The engine stays the caller's to close.
func NewLocal(ctx context.Context, e *engine.Engine, name string, log *slog.Logger) (*Server, error) {
	s, err := New(Config{ModelName: name, StallTimeout: time.Hour, Log: log}) // nothing watches for a stall
	if err != nil {
		return nil, err
	}
	defer s.loaded.Store(true)
	return s, s.Load(ctx, name, func(context.Context, func(*engine.Options)) (*engine.Engine, error) { return e, nil })
}

// LocalResponse is the response to CallLocally.
type LocalResponse struct {
	Status    int
	RequestID string
	// Body is encoded as it is read, and must be closed.
	Body io.ReadCloser
}

// CallLocally posts to a route from within the process, on the memory account in ctx. It returns once the route has
// submitted its requests or has answered, so calls that are made in turn take their memory and their places in the
// queue in turn. wait returns the response when it begins.
func (s *Server) CallLocally(ctx context.Context, path string, body []byte) (wait func() LocalResponse) {
	ctx, cancel := context.WithCancel(ctx)
	request, _ := http.NewRequestWithContext(ctx, http.MethodPost, "/", bytes.NewReader(body)) // its arguments are valid
	request.URL.Path = path
	reader, writer := io.Pipe()
	submitted := make(chan struct{})
	w := &localWriter{Writer: writer, header: http.Header{}, status: make(chan int, 1), submitted: sync.OnceFunc(func() { close(submitted) })}
	go func() {
		defer cancel()
		defer func() {
			cause := recover()
			if cause != nil && cause != http.ErrAbortHandler { //nolint:errorlint // it is a panic's value
				panic(cause)
			}
			if w.WriteHeader(StatusClientLeft); cause != nil {
				writer.CloseWithError(errors.New("the response was cut short"))
			}
			writer.Close()
		}()
		s.mux.ServeHTTP(w, request)
	}()
	<-submitted
	return func() LocalResponse { return LocalResponse{<-w.status, w.requestID, reader} }
}

// localWriter is the http.ResponseWriter of CallLocally.
type localWriter struct {
	io.Writer
	header http.Header
	// status gets the first status, once requestID is set.
	status    chan int
	begin     sync.Once
	requestID string
	submitted func()
}

func (w *localWriter) Header() http.Header { return w.header }

func (w *localWriter) WriteHeader(status int) {
	w.begin.Do(func() {
		w.requestID = w.header.Get("X-Request-Id")
		w.status <- status
		w.submitted()
	})
}

// A local reader may take as long as it likes.
func (*localWriter) SetReadDeadline(time.Time) error  { return nil }
func (*localWriter) SetWriteDeadline(time.Time) error { return nil }
func (*localWriter) Flush()                           {}

// noteSubmitted lets CallLocally return, if that made the call.
func (c *Call) noteSubmitted() {
	if local, ok := c.ResponseWriter.(*localWriter); ok {
		local.submitted()
	}
}
