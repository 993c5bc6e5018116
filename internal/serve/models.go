package serve

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/aloft/aloft/internal/runtime/engine"
)

// Model is an engine under the name that clients know.
type Model struct {
	*engine.Engine
	Name string
	// Parent names the base model if Name is that of a LoRA adapter, and is otherwise empty.
	Parent string
	// Opened and Loaded are the times at which loading began and ended.
	Opened, Loaded time.Time
	// use is held for reading by each call that uses the engine.
	use *sync.RWMutex
	// metrics are those of the base model, for an adapter too.
	metrics *modelMetrics
}

// Opener loads a model, with the options that the server needs set on top of its own.
type Opener func(ctx context.Context, watch func(*engine.Options)) (*engine.Engine, error)

// Load opens a model and serves it under a name. A model that already has the name serves until the new one is
// ready, and is then closed as by Unload.
func (s *Server) Load(ctx context.Context, name string, open Opener) error {
	opened := time.Now()
	e, err := open(ctx, func(o *engine.Options) { s.watchModel(name, o) })
	if err != nil {
		return err
	}
	return s.add(name, e, opened)
}

// LoadTogether is Load for models that share out the memory, each under the name at its index.
func (s *Server) LoadTogether(ctx context.Context, names []string, specs []engine.Spec) error {
	opened, specs := time.Now(), slices.Clone(specs)
	for i, name := range names {
		s.watchModel(name, &specs[i].Options)
		if len(names) > 1 {
			specs[i].Options.Log = s.config.Log.With("model", name)
		}
	}
	engines, err := engine.OpenTogether(ctx, specs...)
	for i, e := range engines {
		err = errors.Join(err, s.add(names[i], e, opened))
	}
	return err
}

func (s *Server) watchModel(name string, o *engine.Options) {
	o.Log, o.OnStep = s.config.Log, s.metrics.of(name).stepObserver()
}

func (s *Server) add(name string, e *engine.Engine, opened time.Time) error {
	return s.replace(name, &Model{Engine: e, Name: name, Opened: opened, Loaded: time.Now(), use: new(sync.RWMutex), metrics: s.metrics.of(name)})
}

// Unload closes the model of a name, if there is one, once the calls that Use it have ended.
func (s *Server) Unload(name string) error { return s.replace(name) }

func (s *Server) replace(name string, successor ...*Model) error {
	s.modelsMu.Lock()
	i := slices.IndexFunc(s.models, func(m *Model) bool { return m.Name == name })
	if i < 0 {
		defer s.modelsMu.Unlock()
		s.models = append(s.models, successor...)
		return nil
	}
	old := s.models[i]
	s.models, s.leaving = slices.Replace(s.models, i, i+1, successor...), append(s.leaving, old)
	s.modelsMu.Unlock()

	old.use.Lock() // waits for the open calls, and is never unlocked
	s.modelsMu.Lock()
	s.leaving = slices.DeleteFunc(s.leaving, func(m *Model) bool { return m == old })
	s.modelsMu.Unlock()
	return old.close()
}

// Models returns the loaded models, the oldest first.
func (s *Server) Models() []*Model {
	s.modelsMu.RLock()
	defer s.modelsMu.RUnlock()
	return slices.Clone(s.models)
}

// Model returns the model of a name. An empty name means Config.ModelName.
func (s *Server) Model(name string) (*Model, error) {
	name = cmp.Or(name, s.config.ModelName)
	loaded := s.loaded.Load() // read before the search, since loading may finish during it
	var served []string
	for _, model := range s.Models() {
		if name == model.Name {
			return model, nil
		}
		served = append(served, strconv.Quote(model.Name))
	}
	if !loaded {
		return nil, errLoading
	}
	err := Refuse(http.StatusNotFound, "model_not_found", "the model %q is unloaded", name)
	if len(served) > 1 {
		err.Message = fmt.Sprintf("the model %.200q is not served here, but %s are", name, strings.Join(served, " and "))
	} else if name != s.config.ModelName {
		err.Message = fmt.Sprintf("the model %.200q is not served here, but %q is", name, s.config.ModelName)
	}
	err.Field = "model"
	return nil, err
}

// Use is ModelOrAdapter, and keeps the model open until the call ends.
func (c *Call) Use(name string) (*Model, error) {
	for {
		model, err := c.server.ModelOrAdapter(name)
		if err != nil {
			return nil, err
		}
		if model.use.TryRLock() { // fails if the model was just unloaded, and the retry finds any replacement
			context.AfterFunc(c.Request.Context(), model.use.RUnlock)
			return model, nil
		}
	}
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
