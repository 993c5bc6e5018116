// Package triton speaks KServe v2 over HTTP and gRPC as Triton does, with the models of its
// TensorRT-LLM backend.
package triton

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton/repository"
)

// version is the one version that a model has.
const version = "1"

// Service is the models of a repository, and what the protocol can ask of them.
type Service struct {
	maxMessageBytes int

	server *serve.Server
	source Source
	// changing lets one load or unload run at a time.
	changing sync.Mutex
	// models is replaced and never changed.
	models  atomic.Pointer[map[string]*model]
	running running
}

// Source says where the models come from.
type Source struct {
	// Read returns their present definitions.
	Read func() ([]repository.Model, error)
	// Open returns the way to load a model's weights. Without it they are the server's to load and keep.
	Open func(repository.Model) serve.Opener
}

// model outlives its loads, and so do its statistics.
type model struct {
	name       string
	definition atomic.Pointer[repository.Model]
	loaded     atomic.Bool
	// use is held for reading by each request of the model, so that an unload can wait for them.
	use   sync.RWMutex
	tally tally
}

// Mount adds the routes and the metrics to a server. The models answer once their engines are loaded.
func Mount(server *serve.Server, source Source) (*Service, error) {
	s := &Service{server: server, source: source, maxMessageBytes: serve.MaxBodyBytes}
	s.models.Store(&map[string]*model{})
	definitions, err := source.Read()
	if err != nil {
		return nil, err
	}
	for _, definition := range definitions {
		s.define(definition).loaded.Store(true)
		if definition.Options.LoRA.On() {
			s.maxMessageBytes = maxAdapterMessageBytes
		}
	}
	s.mountHTTP()
	server.Register(newCollector(s))
	return s, nil
}

// LoadAll loads the weights of every model that has its own.
func (s *Service) LoadAll(ctx context.Context) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	for _, m := range s.list() {
		if err := s.open(ctx, *m.definition.Load()); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) define(definition repository.Model) *model {
	models := maps.Clone(*s.models.Load())
	m := models[definition.Name]
	if m == nil {
		m = &model{name: definition.Name}
		models[m.name] = m
	}
	m.definition.Store(&definition)
	s.models.Store(&models)
	return m
}

func (s *Service) open(ctx context.Context, definition repository.Model) error {
	for _, note := range definition.Notes {
		s.server.Log().Warn(note, "model", definition.Name)
	}
	if s.source.Open == nil || definition.Engine != definition.Name {
		return nil
	}
	return s.server.Load(ctx, definition.Name, s.source.Open(definition))
}

// load reads a model's definition afresh, unless it is loaded, and does the same for the models that it needs.
func (s *Service) load(ctx context.Context, name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	definitions, err := s.source.Read()
	if err != nil {
		return serve.Refuse(http.StatusBadRequest, "load_failed", "%v", err)
	}
	i := slices.IndexFunc(definitions, func(d repository.Model) bool { return d.Name == name })
	if i < 0 {
		return unknownModel(name)
	}
	for _, definition := range definitions {
		known := (*s.models.Load())[definition.Name]
		if definition.Name != name && !slices.Contains(definitions[i].Steps, definition.Name) || known != nil && known.loaded.Load() {
			continue
		}
		if err := s.open(ctx, definition); err != nil {
			return serve.Refuse(http.StatusBadRequest, "load_failed", "%v", err)
		}
		s.define(definition).loaded.Store(true)
	}
	return nil
}

// unload turns new requests away, waits for the open ones, and frees the model's weights.
func (s *Service) unload(name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	m, err := s.find(name, "")
	if err != nil {
		return err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	m.loaded.Store(false)
	m.use.Lock()
	defer m.use.Unlock()
	if weights, err := s.server.Model(name); err == nil && s.source.Open != nil {
		return s.server.Unload(weights)
	}
	return nil
}

func checkName(name string) error {
	if !filepath.IsLocal(name) || filepath.Base(name) != name {
		return serve.Refuse(http.StatusBadRequest, "invalid_value", "the model name %.200q is not that of a folder in the repository", name)
	}
	return nil
}

func unknownModel(name string) error {
	return serve.Refuse(http.StatusNotFound, "model_not_found", "there is no model %.200q", name)
}

// list is in the order of the names.
func (s *Service) list() (list []*model) {
	models := *s.models.Load()
	for _, name := range slices.Sorted(maps.Keys(models)) {
		list = append(list, models[name])
	}
	return list
}

func (s *Service) find(name, wantedVersion string) (*model, error) {
	m := (*s.models.Load())[name]
	if m == nil {
		return nil, unknownModel(name)
	}
	if wantedVersion != "" && wantedVersion != version {
		return nil, serve.Refuse(http.StatusNotFound, "model_not_found", "%s has only version %s, and not %.20q", name, version, wantedVersion)
	}
	return m, nil
}

// lease keeps a model loaded, with those of its steps, until release.
type lease struct {
	*repository.Model
	weights *serve.Model
	// models has the model itself first.
	models []*model
}

func (s *Service) lease(name, wantedVersion string) (*lease, error) {
	m, err := s.find(name, wantedVersion)
	if err != nil {
		return nil, err
	}
	l := &lease{Model: m.definition.Load()}
	for _, name := range append([]string{name}, l.Steps...) {
		step := (*s.models.Load())[name]
		if step == nil || !step.loaded.Load() || !step.use.TryRLock() {
			l.release()
			return nil, notLoaded(name)
		}
		l.models = append(l.models, step)
	}
	if l.weights, err = s.server.Model(l.Engine); err != nil {
		l.release()
		return nil, notLoaded(l.Engine)
	}
	return l, nil
}

func (l *lease) release() {
	for _, m := range l.models {
		m.use.RUnlock()
	}
}

func notLoaded(name string) error {
	return serve.Refuse(http.StatusServiceUnavailable, "not_loaded", "the model %s is not loaded", name)
}

// ready returns why a model would not answer.
func (s *Service) ready(name, wantedVersion string) error {
	l, err := s.lease(name, wantedVersion)
	if err == nil {
		l.release()
	}
	return err
}

// inProtocol gives an error the status that Triton would.
func inProtocol(err error) *serve.Error {
	failure := *serve.AsError(err)
	if failure.Status == http.StatusTooManyRequests {
		failure.Status = http.StatusServiceUnavailable
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return serve.AsError(context.Canceled) // the deadline is the client's own
	}
	return &failure
}
