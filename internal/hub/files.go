package hub

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// The files that aloft reads. Asking for these by name needs no listing of the
// repository, and leaves its ONNX, PyTorch and GGUF copies where they are.
const (
	configFile  = "config.json"
	weightsFile = "model.safetensors"
	indexFile   = "model.safetensors.index.json"
)

var optionalFiles = []string{
	"generation_config.json",
	"hf_quant_config.json",
	"tokenizer.json",
	"tokenizer_config.json",
	"special_tokens_map.json",
	"chat_template.jinja",
	"additional_chat_templates/tool_use.jinja",
	indexFile,
}

// weightFiles names a snapshot's weights: the shards in its index, if it has one.
func weightFiles(s snapshot) ([]string, error) {
	if s.has(weightsFile) || !s.has(indexFile) {
		return []string{weightsFile}, nil
	}
	data, err := os.ReadFile(s.path(indexFile))
	if err != nil {
		return nil, err
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(data, &index); err != nil {
		return nil, fmt.Errorf("%s: %w", indexFile, err)
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
	if len(shards) == 0 {
		return nil, fmt.Errorf("%s names no weights", indexFile)
	}
	for _, name := range shards {
		if !isInside(name) {
			return nil, fmt.Errorf("%s names %q, which is not a file inside the model's folder", indexFile, name)
		}
	}
	return shards, nil
}

// isInside reports whether name, joined to a folder, stays below it.
func isInside(name string) bool {
	return fs.ValidPath(name) && filepath.IsLocal(name) && name != "." && !strings.ContainsAny(name, "\\\x00")
}
