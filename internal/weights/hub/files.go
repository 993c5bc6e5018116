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
// repository, and leaves its other copies of the weights where they are.
const (
	configFile  = "config.json"
	weightsFile = "model.safetensors"
	indexFile   = "model.safetensors.index.json"
)

var optionalFiles = []string{
	"generation_config.json",
	"hf_quant_config.json",
	"tokenizer_config.json",
	"special_tokens_map.json",
	"added_tokens.json",
	"chat_template.jinja",
	"chat_template.json",
	"additional_chat_templates/tool_use.jinja",
}

// vocabularyChoices has the sets of files that can hold a tokenizer's vocabulary. The first set
// whose first file exists is used.
var vocabularyChoices = [][]string{{"tokenizer.json"}, {"tekken.json"}, {"tokenizer.model"}, {"tiktoken.model"}, {"vocab.json", "merges.txt"}}

// weightsChoices names the files that may hold a snapshot's weights or their index. As in transformers,
// the first that exists is used: safetensors win over PyTorch's files, and a single file wins over an
// index, which may be left over from other shards.
func weightsChoices(s snapshot) []string {
	var config struct {
		Weights string `json:"transformers_weights"`
	}
	data, _ := os.ReadFile(s.path(configFile)) // whoever opens the model explains a bad config
	if json.Unmarshal(data, &config) == nil && isInside(config.Weights) {
		return []string{config.Weights}
	}
	return []string{weightsFile, indexFile, "pytorch_model.bin", "pytorch_model.bin.index.json"}
}

// weightFiles names a snapshot's weights: the shards in its index, if it has one.
func weightFiles(s snapshot) ([]string, error) {
	choices := weightsChoices(s)
	chosen := choices[max(slices.IndexFunc(choices, s.has), 0)]
	if !strings.HasSuffix(chosen, ".index.json") || !s.has(chosen) {
		return []string{chosen}, nil
	}
	data, err := os.ReadFile(s.path(chosen))
	if err != nil {
		return nil, err
	}
	var index struct {
		WeightMap map[string]string `json:"weight_map"`
	}
	if err := json.Unmarshal(data, &index); err != nil {
		return nil, fmt.Errorf("%s: %w", chosen, err)
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
	if len(shards) == 0 {
		return nil, fmt.Errorf("%s names no weights", chosen)
	}
	for _, name := range shards {
		if !isInside(name) {
			return nil, fmt.Errorf("%s names %q, which is not a file inside the model's folder", chosen, name)
		}
	}
	return shards, nil
}

// isInside reports whether name, joined to a folder, stays below it.
func isInside(name string) bool {
	return fs.ValidPath(name) && filepath.IsLocal(name) && name != "." && !strings.ContainsAny(name, "\\\x00")
}
