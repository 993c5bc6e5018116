// Package serve is what every protocol of the server shares: the life cycle, keys, limits, logs and
// metrics. A protocol is a table of thin handlers, mounted on a Server.
package serve

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/budget"
)

// Config says how to serve.
type Config struct {
	// ModelName is what clients call the model.
	ModelName string
	// Keys are the bearer tokens that open the API. Without any it is open to all.
	Keys []string
	// AllowedHosts are further names that a server on loopback answers to without a key. "*" is any.
	AllowedHosts []string
	// AllowedOrigins are lists of the origins whose pages may call the server from a browser. "*" is any.
	AllowedOrigins []string
	// MaxConnections holds for all ports together. 0 takes it from the process's limit of descriptors.
	MaxConnections int
	// TLSCert and TLSKey name PEM files.
	TLSCert, TLSKey string

	// DrainDelay is how long a server that was told to stop keeps admitting, and DrainTimeout how
	// long open requests may take after that.
	DrainDelay, DrainTimeout time.Duration
	// StallTimeout is how long a step may take before the engine counts as dead.
	StallTimeout time.Duration

	// ResponseTTL is how long a response of the Responses API is stored. With 0 none is.
	ResponseTTL time.Duration

	// Memory is what calls are charged to. Nil is the process's budget.
	Memory *budget.Budget

	Log *slog.Logger
}

// Server routes calls to the protocols' handlers, and Run takes it through its life.
type Server struct {
	config    Config
	tls       *tls.Config
	keyHashes [][sha256.Size]byte
	mux       *http.ServeMux
	metrics   *metrics
	ignored   ignoredNames

	ports       []Port
	connections *connections
	hosts       hostPolicy
	origins     originPolicy

	modelsMu sync.RWMutex
	// leaving has the models that were unloaded or replaced, and are finishing their open requests.
	models, leaving  []*Model
	loaded, draining atomic.Bool
}

// Handler answers a call, or returns the error to answer with.
type Handler func(*Call) error

// API is the routes of a protocol.
type API struct {
	// Routes has patterns of http.ServeMux for keys.
	Routes map[string]Handler
	// Open means that the routes need no API key, and are logged only at debug level.
	Open bool
	// ErrorBody gives an error the protocol's shape in JSON. Without it the body is the Error.
	ErrorBody func(*Error) any
	// ErrorEvent, if set, names the event that carries an error in a stream.
	ErrorEvent string
	// IDHeader, if set, is a further response header for the call's ID.
	IDHeader string
}

// New returns a server that has only the probes and the metrics.
func New(config Config) (*Server, error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	config.Memory = cmp.Or(config.Memory, budget.Process())
	switch {
	case config.DrainDelay < 0 || config.DrainTimeout < 0:
		return nil, fmt.Errorf("%v and %v cannot be negative", invalid.DrainDelay, invalid.DrainTimeout)
	case config.ResponseTTL < 0:
		return nil, invalid.ResponseTTL.Errorf("cannot be negative")
	case config.StallTimeout <= 0:
		return nil, invalid.StallTimeout.Errorf("must be above 0")
	case (config.TLSCert == "") != (config.TLSKey == ""):
		return nil, invalid.TLSCert.Errorf("and %v go together", invalid.TLSKey)
	}
	origins, err := newOriginPolicy(config.AllowedOrigins)
	if err != nil {
		return nil, err
	}
	s := &Server{config: config, origins: origins, mux: http.NewServeMux(), connections: newConnections(cmp.Or(config.MaxConnections, connectionLimit()), config.Memory)}
	for _, key := range config.Keys {
		// A key from a secret's file often ends in a newline, which no header can hold.
		if key = strings.TrimSpace(key); key == "" {
			return nil, invalid.APIKey.Errorf("is empty")
		}
		s.keyHashes = append(s.keyHashes, sha256.Sum256([]byte(key)))
	}
	if config.TLSCert != "" {
		certificate, err := tls.LoadX509KeyPair(config.TLSCert, config.TLSKey)
		if err != nil {
			return nil, invalid.TLSCert.Errorf("and %v: %w", invalid.TLSKey, err)
		}
		s.tls = &tls.Config{Certificates: []tls.Certificate{certificate}}
	}
	s.metrics = newMetrics(s)
	s.Mount(API{Open: true, Routes: map[string]Handler{
		"GET /health":      probe(s.Ready),
		"GET /health/live": probe(s.Live),
		"GET /metrics":     Plain(promhttp.HandlerFor(s.metrics.registry, promhttp.HandlerOpts{})),
	}})
	return s, nil
}

// Mount adds a protocol's routes. It must be called before Run.
func (s *Server) Mount(api API) {
	for pattern, handler := range api.Routes {
		s.mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) { s.serve(&api, handler, w, r) })
	}
}

// Plain adapts a handler that writes its own errors.
func Plain(handler http.Handler) Handler {
	return func(c *Call) error {
		if c.control.SetWriteDeadline(time.Now().Add(WriteTimeout)) != nil {
			return errClientLeft
		}
		handler.ServeHTTP(c, c.Request)
		return nil
	}
}

// methods are those that any route takes.
var methods = []string{http.MethodGet, http.MethodPost, http.MethodDelete}

// NoRoute is the handler for the pattern "/", which takes what no other does.
func NoRoute(c *Call) error {
	r := *c.Request
	var allowed []string
	for _, r.Method = range methods {
		if _, pattern := c.server.mux.Handler(&r); pattern != c.Request.Pattern {
			allowed = append(allowed, r.Method)
		}
	}
	if allowed != nil {
		c.Header().Set("Allow", strings.Join(allowed, ", "))
		return Refuse(http.StatusMethodNotAllowed, "method_not_allowed", "%.200s takes %s", r.URL.Path, strings.Join(allowed, " or "))
	}
	return Refuse(http.StatusNotFound, "unknown_url", "there is no route %.200s", r.URL.Path)
}
