package serve

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/aloft/aloft/internal/engine"
)

// Model is an engine under the name that clients know.
type Model struct {
	*engine.Engine
	Name string
	// Parent is set if Name is that of an adapter, and names the model that it changes.
	Parent string
	// Loading took from Opened to Loaded.
	Opened, Loaded time.Time
}

// Opener loads a model, with the options that the server needs set on top of its own.
type Opener func(ctx context.Context, watch func(*engine.Options)) (*engine.Engine, error)

// Load opens a model and serves it under a name that no loaded one has.
func (s *Server) Load(ctx context.Context, name string, open Opener) (err error) {
	model := &Model{Name: name, Opened: time.Now()}
	model.Engine, err = open(ctx, func(o *engine.Options) {
		if o.Log = s.config.Log; name == s.config.ModelName {
			o.OnStep = s.metrics.observeStep
		}
	})
	if err != nil {
		return err
	}
	model.Loaded = time.Now()
	s.modelsMu.Lock()
	defer s.modelsMu.Unlock()
	s.models = append(s.models, model)
	return nil
}

// Unload closes a model, which fails the requests that it still has.
func (s *Server) Unload(model *Model) error {
	s.modelsMu.Lock()
	s.models = slices.DeleteFunc(s.models, func(m *Model) bool { return m == model })
	s.modelsMu.Unlock()
	return model.close()
}

// Models returns the loaded models, the oldest first.
func (s *Server) Models() []*Model {
	s.modelsMu.RLock()
	defer s.modelsMu.RUnlock()
	return slices.Clone(s.models)
}

// Model returns the model of a name, or the oldest for no name.
func (s *Server) Model(name string) (*Model, error) {
	for _, model := range s.Models() {
		if name == "" || name == model.Name {
			return model, nil
		}
	}
	var err *Error
	switch {
	case name != "" && name != s.config.ModelName:
		err = Refuse(http.StatusNotFound, "model_not_found", "the model %.200q is not served here, but %q is", name, s.config.ModelName)
	case s.loaded.Load():
		err = Refuse(http.StatusNotFound, "model_not_found", "the model %q is unloaded", s.config.ModelName)
	default:
		return nil, errLoading
	}
	err.Field = "model"
	return nil, err
}

// close does not wait for a stalled engine, which would never close.
func (model *Model) close() error {
	closed := make(chan error, 1)
	go func() { closed <- model.Close() }()
	select {
	case err := <-closed:
		return err
	case <-time.After(grace):
		return nil
	}
}
