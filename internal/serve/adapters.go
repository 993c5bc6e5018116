package serve

import (
	"errors"
	"net/http"

	"github.com/aloft/aloft/internal/runtime/lora"
)

// Adapted returns a model's adapters as models of their own, the oldest first.
func (model *Model) Adapted() (models []*Model) {
	for _, name := range model.Adapters.Names() {
		models = append(models, model.adapted(name))
	}
	return models
}

func (model *Model) adapted(name string) *Model {
	return &Model{Engine: model.Engine, Name: name, Parent: model.Name, Opened: model.Opened, Loaded: model.Loaded, use: model.use}
}

// ModelOrAdapter is Model for a protocol that chooses adapters by the model's name.
func (s *Server) ModelOrAdapter(name string) (*Model, error) {
	found, err := s.Model(name)
	if err == nil {
		return found, nil
	}
	for _, model := range s.Models() {
		if _, err := model.Adapters.Find(name); err == nil {
			return model.adapted(name), nil
		}
	}
	return nil, err
}

// LoadAdapter gives a model the adapter in a folder that a client has named.
func (s *Server) LoadAdapter(model *Model, name, dir string) error {
	if !model.Adapters.HasRoot() {
		return errAdaptersFixed
	}
	if _, err := s.ModelOrAdapter(name); err == nil {
		return Invalid("invalid_value", "lora_name", "is %.200q, which is served already", name)
	}
	if err := model.Adapters.LoadWithin(name, dir); err != nil {
		return Refuse(http.StatusBadRequest, "invalid_adapter", "the adapter cannot be loaded: %v", err)
	}
	return nil
}

// UnloadAdapter takes an adapter's name away. The requests that have it go on.
func (model *Model) UnloadAdapter(name string) error {
	if !model.Adapters.HasRoot() {
		return errAdaptersFixed
	}
	err := model.Adapters.Remove(name)
	if errors.Is(err, lora.ErrUnknown) {
		return Refuse(http.StatusNotFound, "model_not_found", "%v", err)
	}
	return err
}

var errAdaptersFixed = Refuse(http.StatusForbidden, "unsupported", "adapters can be loaded and unloaded only on a server with --lora-root")
