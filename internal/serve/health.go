package serve

import (
	"net/http"
	"slices"
	"time"
)

// Live fails once the engine's loop has ended or stalled, which only a new process mends. The probes
// never wait for the loop or its queue, so they answer under any load.
func (s *Server) Live() error { return s.progressWithin(s.config.StallTimeout) }

// Ready fails while the server should be sent no requests. It sees a stall coming, so that traffic
// has left before the process does.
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

// probe answers by itself, since a probe that fails is news and not a failed request.
func probe(check func() error) Handler {
	return func(c *Call) error {
		status, state := http.StatusOK, "ok"
		if err := check(); err != nil {
			status, state = http.StatusServiceUnavailable, AsError(err).Code
		}
		return c.writeJSON(status, map[string]string{"status": state})
	}
}
