// Package triton speaks KServe v2 over HTTP and gRPC as Triton does, with the models of its
// TensorRT-LLM backend.
package triton

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton/repository"
)

// version is the one version that a model has.
const version = "1"

// Service is the models of a repository, and what the protocol can ask of them.
type Service struct {
	maxMessageBytes int
	writeTimeout    time.Duration

	server *serve.Server
	source Source
	// changing lets one load or unload run at a time.
	changing sync.Mutex
	// models is copy-on-write: a stored map is never changed.
	models  atomic.Pointer[map[string]*model]
	running running
}

// Source says where the models come from.
type Source struct {
	// Read returns their present definitions.
	Read func() ([]repository.Model, error)
	// Open returns the Opener of a model's weights. If Open is nil, the server loads the weights and never unloads
	// them.
	Open func(repository.Model) serve.Opener
}

// model is an entry of the repository. It and its statistics survive unloading and reloading.
type model struct {
	name       string
	definition atomic.Pointer[repository.Model]
	loaded     atomic.Bool
	tally      tally
}

// Mount adds the routes and the metrics to a server. The models answer once their engines are loaded.
func Mount(server *serve.Server, source Source) (*Service, error) {
	s := &Service{server: server, source: source, maxMessageBytes: serve.MaxBodyBytes, writeTimeout: serve.WriteTimeout}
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

// pipeline is a loaded model with its steps and its weights.
type pipeline struct {
	*repository.Model
	weights *serve.Model
	// models has the model itself first.
	models []*model
}

// pipeline gets its weights from findWeights, which may keep them open.
func (s *Service) pipeline(name, wantedVersion string, findWeights func(name string) (*serve.Model, error)) (*pipeline, error) {
	m, err := s.find(name, wantedVersion)
	if err != nil {
		return nil, err
	}
	p := &pipeline{Model: m.definition.Load()}
	for _, name := range append([]string{name}, p.Steps...) {
		step := (*s.models.Load())[name]
		if step == nil || !step.loaded.Load() {
			return nil, notLoaded(name)
		}
		p.models = append(p.models, step)
	}
	if p.weights, err = findWeights(p.Engine); err != nil {
		return nil, notLoaded(p.Engine)
	}
	return p, nil
}

func notLoaded(name string) error {
	return serve.Refuse(http.StatusServiceUnavailable, "not_loaded", "the model %s is not loaded", name)
}

// ready returns why a model would not answer.
func (s *Service) ready(name, wantedVersion string) error {
	_, err := s.pipeline(name, wantedVersion, s.server.Model)
	return err
}

// inProtocol gives an error the status that Triton would.
func inProtocol(err error) *serve.Error {
	failure := *serve.AsError(err)
	if failure.Status == http.StatusTooManyRequests && failure.Code != serve.MemoryInUse { // which Triton does not have
		failure.Status = http.StatusServiceUnavailable
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return serve.AsError(context.Canceled) // the deadline is the client's own
	}
	return &failure
}
