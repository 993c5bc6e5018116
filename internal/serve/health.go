package serve

import (
	"net/http"
	"slices"
	"time"
)

// Live fails once the engine's loop has ended or stalled, which only a restart fixes. The probes never wait for the
// loop or its queue, so they answer under any load.
func (s *Server) Live() error { return s.progressWithin(s.config.StallTimeout) }

// Ready fails while the server should be sent no requests. It fails at half the stall timeout, so that the load
// balancer moves traffic away before the process exits.
func (s *Server) Ready() error {
	switch {
	case s.draining.Load():
		return errDraining
	case !s.loaded.Load():
		return errLoading
	}
	return s.progressWithin(s.config.StallTimeout / 2)
}

func (s *Server) progressWithin(limit time.Duration) error {
	s.modelsMu.RLock() // so that a model that is being unloaded does not look failed
	defer s.modelsMu.RUnlock()
	for _, model := range slices.Concat(s.models, s.leaving) {
		if err := model.progressWithin(limit); err != nil {
			return err
		}
	}
	return nil
}

func (model *Model) progressWithin(limit time.Duration) error {
	if err := model.Err(); err != nil {
		return Refuse(http.StatusServiceUnavailable, "engine_failed", "the engine has stopped: %v", err)
	}
	if stalled := model.Stalled(); stalled > limit {
		return Refuse(http.StatusServiceUnavailable, "engine_stalled", "the engine has finished no step for %v", stalled.Round(time.Millisecond))
	}
	return nil
}

// probe writes its own 503, so that a failing probe is not logged or counted as an error.
func probe(check func() error) Handler {
	return func(c *Call) error {
		status, state := http.StatusOK, "ok"
		if err := check(); err != nil {
			status, state = http.StatusServiceUnavailable, AsError(err).Code
		}
		return c.writeJSON(status, map[string]string{"status": state})
	}
}
