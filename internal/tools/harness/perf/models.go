package perf

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/goccy/go-yaml"

	"github.com/aloft/aloft/internal/runtime/source"
	"github.com/aloft/aloft/internal/tools/harness/input"
)

//go:embed models.yml
var modelsFile []byte

type modelTable struct {
	// Families has the keys of a config.json that a family's shapes share.
	Families map[string]map[string]any
	Shapes   []struct {
		Names  string
		Config map[string]any
	}
	Folders map[string]string
	Absent  map[string]string
}

var models = sync.OnceValue(func() (table modelTable) {
	if err := yaml.UnmarshalWithOptions(modelsFile, &table, yaml.Strict()); err != nil {
		panic(err)
	}
	return table
})

// variants maps the name suffixes that do not change a model's shape to the quant label that each implies.
var variants = map[string]string{
	"_hf": "", "_instruct": "", "_chat": "", "_it": "", "_long_context": "", "_long_generation": "",
	"_fp8": "fp8_gemm", "_fp4": "nvfp4", "_nvfp4": "nvfp4", "_sq_per_tensor": "int8_sq_per_tensor",
	"_sq_per_token_channel": "int8_sq_per_token_channel", "_awq": "int4_awq", "_gptq": "int4_weight_only_gptq",
}

// ErrUnknown is wrapped by the error for a model that nothing is known of.
var ErrUnknown = errors.New("unknown model")

// model is where a case's weights come from.
type model struct {
	// dir is a checkpoint. Without one, config is a shape for random weights.
	dir    string
	config []byte
	// file is where config was read from, and is empty for a shape of models.yml.
	file string
	// quantization is the quant label that makes random weights like the named ones.
	quantization string
}

// files has the model's config, and no weights.
func (m model) files() (source.Source, error) {
	if m.dir != "" {
		return source.FindConfig(context.Background(), m.dir, "")
	}
	return source.OfConfig(m.config)
}

// findModel looks under LLM_MODELS_ROOT for weights and then for NAME.json, and then among the shapes.
func findModel(name string) (model, error) {
	if root := os.Getenv("LLM_MODELS_ROOT"); root != "" {
		root = input.Locate(root)
		for _, folder := range []string{name, models().Folders[name]} {
			dir := filepath.Join(root, folder)
			if files, _ := os.ReadDir(dir); folder != "" && slices.ContainsFunc(files, isWeights) {
				return model{dir: dir}, nil
			}
		}
		if path := filepath.Join(root, name+".json"); input.Exists(path) {
			config, err := input.Read(path)
			return model{config: []byte(config.Text), file: path}, err
		}
	}
	return findShape(strings.ToLower(name))
}

func isWeights(file os.DirEntry) bool {
	isPickle, _ := filepath.Match("pytorch_model*.bin", file.Name())
	return isPickle || filepath.Ext(file.Name()) == ".safetensors"
}

func findShape(name string) (model, error) {
	base, quantization := baseName(name)
	var known []string
	for _, shape := range models().Shapes {
		names := strings.Fields(shape.Names)
		if known = append(known, names...); slices.Contains(names, base) {
			config := maps.Clone(models().Families[fmt.Sprint(shape.Config["model_type"])])
			maps.Copy(config, shape.Config)
			text, err := json.Marshal(config)
			return model{config: text, quantization: quantization}, err
		}
	}
	for starts, kind := range models().Absent {
		if slices.ContainsFunc(strings.Fields(starts), func(start string) bool { return strings.HasPrefix(base, start) }) {
			return model{}, fmt.Errorf("aloft does not run %s, which is %s", name, kind)
		}
	}
	return model{}, fmt.Errorf("%w %s, of which LLM_MODELS_ROOT has no weights; %s", ErrUnknown, name, input.Nearest(base, known))
}

func baseName(name string) (base, quantization string) {
	for ending, implied := range variants {
		if rest, has := strings.CutSuffix(name, ending); has {
			base, quantization = baseName(rest)
			return base, max(quantization, implied)
		}
	}
	return name, ""
}
