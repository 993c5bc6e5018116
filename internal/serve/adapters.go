package serve

import (
	"errors"
	"net/http"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/lora"
)

// Adapted returns each of a model's LoRA adapters as a Model, the oldest first.
func (model *Model) Adapted() (models []*Model) {
	for _, name := range model.Adapters.Names() {
		models = append(models, model.adapted(name))
	}
	return models
}

func (model *Model) adapted(name string) *Model {
	adapted := *model
	adapted.Name, adapted.Parent = name, model.Name
	return &adapted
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

// LoadAdapter loads a LoRA adapter for a model from a folder that a client has named.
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

// UnloadAdapter unregisters an adapter. Requests that already use it run to their end.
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

var errAdaptersFixed = Refuse(http.StatusForbidden, "unsupported", "adapters can be loaded and unloaded only on a server with %v", invalid.LoRARoot)
