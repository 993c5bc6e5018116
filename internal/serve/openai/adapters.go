package openai

import "github.com/aloft/aloft/internal/serve"

// These two routes are vLLM's, which gateways and operators already call.

func (a api) loadAdapter(c *serve.Call) error {
	var dir string
	model, name, err := a.readAdapter(c, fields{"lora_path": &dir})
	switch {
	case err != nil:
		return err
	case dir == "":
		return missing("lora_path")
	}
	if err := a.server.LoadAdapter(model, name, dir); err != nil {
		return err
	}
	return a.show(c, name)
}

func (a api) unloadAdapter(c *serve.Call) error {
	model, name, err := a.readAdapter(c, fields{})
	if err != nil {
		return err
	}
	if err := model.UnloadAdapter(name); err != nil {
		return err
	}
	return c.JSON(map[string]any{"id": name, "object": "model", "deleted": true})
}

func (a api) readAdapter(c *serve.Call, f fields) (model *serve.Model, name string, err error) {
	if model, err = a.read(c, f.With(fields{"lora_name": &name})); err == nil && name == "" {
		err = missing("lora_name")
	}
	return model, name, err
}
