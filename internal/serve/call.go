package serve

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"log/slog"
	"net"
	"net/http"
	"regexp"
	"time"

	"github.com/aloft/aloft/internal/runtime/budget"
)

// Call is one request and its response.
type Call struct {
	http.ResponseWriter
	Request *http.Request
	// ID is the X-Request-Id of the request, or a new one.
	ID      string
	Arrived time.Time
	// Key is the index in Config.Keys of the API key that the call has, or 0 on a server without keys.
	Key int

	server  *Server
	control *http.ResponseController
	status  int // 0 until the header is written
	// pending holds what Flush has yet to send.
	pending bytes.Buffer
	// writer is kept here so that a streamed token does not allocate one.
	writer responseWriter
	// cutShort is set when a body or an event failed after part of it had been sent.
	cutShort  bool
	streaming bool
	lastSent  time.Time // of a stream
	usage     Usage
	// decodingBytes is charged to the call until its requests are submitted.
	decodingBytes int64
}

var plausibleID = regexp.MustCompile(`^[\w.:=/+-]{1,128}$`)

func (s *Server) serve(api *API, handler Handler, w http.ResponseWriter, r *http.Request) {
	ctx := r.Context()
	if budget.Of(ctx) == nil { // CallLocally may bring its own account
		var refund func()
		ctx, refund = s.Memory().Open(ctx)
		defer refund()
	}
	c := &Call{ResponseWriter: w, Request: r.WithContext(ctx), ID: r.Header.Get("X-Request-Id"), Arrived: time.Now(), server: s, control: http.NewResponseController(w)}
	if !plausibleID.MatchString(c.ID) {
		c.ID = rand.Text()
	}
	w.Header().Set("X-Request-Id", c.ID)
	if api.IDHeader != "" {
		w.Header().Set(api.IDHeader, c.ID)
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")

	if isPreflight(r) { // which a browser sends without the API key
		api, handler = &API{Open: true, ErrorBody: api.ErrorBody}, answerPreflight
	}
	release, err := c.admit(api)
	if err == nil {
		defer release()
		err = handler(c)
	}
	var failure *Error
	if err != nil {
		failure = AsError(err)
		c.fail(api, failure)
	}
	if c.record(api, failure); c.cutShort {
		panic(http.ErrAbortHandler) // otherwise the client would take the partial response for a whole one
	}
}

// admit checks the call's host, origin and API key, and marks its connection busy until release.
func (c *Call) admit(api *API) (release func(), err error) {
	if c.control.SetReadDeadline(c.Arrived.Add(bodyTimeout)) != nil {
		return nil, errClientLeft
	}
	if err := c.server.hosts.check(c.Request); err != nil {
		return nil, err
	}
	if err := c.server.origins.check(c.Header(), c.Request); err != nil {
		return nil, err
	}
	if api.Open {
		return func() {}, nil
	}
	if c.Key, err = c.server.Authorize(c.Request.Header.Get("Authorization"), c.Request.Header.Get("X-Api-Key")); err != nil {
		return nil, err
	}
	local, _ := c.Request.Context().Value(http.LocalAddrContextKey).(net.Addr)
	return HoldConnection(local)
}

// fail sends an error to the client. A stream has already sent its status, so it gets the error as a last event.
func (c *Call) fail(api *API, failure *Error) {
	var body any = failure
	if api.ErrorBody != nil {
		body = api.ErrorBody(failure)
	}
	switch failure.Status {
	case http.StatusUnauthorized:
		c.Header().Set("WWW-Authenticate", "Bearer")
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		c.Header().Set("Retry-After", "1")
	}
	c.pending.Reset()
	if c.streaming && !c.cutShort {
		_ = cmp.Or(c.NamedEvent(api.ErrorEvent, body), c.Flush())
	} else if c.status == 0 {
		c.Header().Del("Content-Encoding") // of the answer that failed
		_ = c.writeJSON(failure.Status, body)
	}
}

// record logs and counts the call. It logs nothing that the client wrote, except a well-formed request id.
func (c *Call) record(api *API, failure *Error) {
	level, status := slog.LevelInfo, cmp.Or(c.status, http.StatusOK)
	attrs := []slog.Attr{
		slog.String("request_id", c.ID), slog.String("route", c.Request.Pattern), slog.String("client", c.Request.RemoteAddr),
		slog.Float64("duration_s", time.Since(c.Arrived).Seconds()),
	}
	if c.usage != (Usage{}) {
		attrs = append(attrs, slog.Int("prompt_tokens", c.usage.Prompt), slog.Int("cached_tokens", c.usage.Cached), slog.Int("output_tokens", c.usage.Output))
	}
	if failure != nil {
		status = failure.Status
		attrs = append(attrs, slog.String("error", failure.Code))
		c.server.metrics.errors.WithLabelValues(failure.Code).Inc()
	}
	if status == http.StatusInternalServerError && failure != nil {
		level, attrs = slog.LevelError, append(attrs, slog.String("cause", failure.Message))
	} else if api.Open {
		level = slog.LevelDebug
	}
	c.server.metrics.countResponse(c.Request.Pattern, status)
	c.server.config.Log.LogAttrs(c.Request.Context(), level, "request", append(attrs, slog.Int("status", status))...)
}
