package source

import (
	"os"
	"path/filepath"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/checkpoint"
)

// checkpointSource is a Hugging Face folder, a TensorRT-LLM checkpoint or a bare config.
type checkpointSource struct {
	name       string
	files      *checkpoint.Checkpoint
	hasAdapter bool
}

func openCheckpoint(name, path string) (Source, error) {
	files, err := checkpoint.Open(path)
	if err != nil {
		return nil, err
	}
	_, err = os.Stat(filepath.Join(path, "adapter_config.json"))
	return &checkpointSource{name, files, err == nil}, nil
}

// OfConfig returns a model with random weights for the text of a config.json.
func OfConfig(config []byte) (Source, error) {
	files, err := checkpoint.WithoutTensors(config, "")
	if err != nil {
		return nil, err
	}
	return &checkpointSource{name: "the model", files: files}, nil
}

func (c *checkpointSource) About() *About {
	shards := c.files.Mapping
	return &About{
		Name: c.name, Config: c.files.Config, Generation: c.files.Generation, TextDir: c.files.Dir,
		Shards: world.Layout{TP: shards.TP, PP: shards.PP, CP: shards.CP}, Random: c.files.Random(), HasAdapter: c.hasAdapter,
	}
}

func (c *checkpointSource) Record(config *model.Config, options model.Options) (*op.Model, error) {
	return model.Record(config, c.files, options)
}

func (c *checkpointSource) Tied(config *model.Config) (bool, error) {
	return model.Tied(config, c.files)
}

func (c *checkpointSource) Fingerprint() (uint32, error) { return c.files.Fingerprint() }

func (c *checkpointSource) Close() error { return c.files.Close() }
