package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/text/pyjson"
)

const (
	weightsFile = "model.safetensors"
	indexFile   = "model.safetensors.index.json"
)

// weightsChoices are the files that may hold the weights or their index. As in transformers, the first that
// exists is used.
var weightsChoices = []string{weightsFile, indexFile, "pytorch_model.bin", "pytorch_model.bin.index.json"}

// variantFile matches the files of save_pretrained(variant="fp16"), but not their shards.
var variantFile = regexp.MustCompile(`^(model\.\w+\.safetensors|pytorch_model\.\w+\.bin|(model\.safetensors|pytorch_model\.bin)\.index\.\w+\.json)$`)

// chooseWeights names the file that holds a folder's weights or their index.
func chooseWeights(dir string, configText []byte) (string, error) {
	var config struct {
		Weights string `json:"transformers_weights"`
	}
	if err := pyjson.Decode(configText, &config); err != nil || config.Weights != "" {
		return config.Weights, err
	}
	for _, name := range weightsChoices {
		if _, err := os.Lstat(filepath.Join(dir, name)); err == nil {
			return name, nil
		}
	}
	files, err := os.ReadDir(dir)
	var variants []string
	for _, file := range files {
		if variantFile.MatchString(file.Name()) {
			variants = append(variants, file.Name())
		}
	}
	switch {
	case err != nil:
		return "", err
	case len(variants) == 0:
		return "", fmt.Errorf("%s has no weights: none of %s", dir, strings.Join(weightsChoices, ", "))
	case len(variants) > 1:
		return "", fmt.Errorf("%s has the variants %s: name one as transformers_weights in %s", dir, strings.Join(variants, ", "), configFile)
	}
	return variants[0], nil
}

// listShards names a folder's weight files.
func listShards(dir string, configText []byte) ([]string, error) {
	chosen, err := chooseWeights(dir, configText)
	switch {
	case err != nil:
		return nil, err
	case !filepath.IsLocal(chosen):
		return nil, fmt.Errorf("%s: transformers_weights %q lies outside the folder", dir, chosen)
	case filepath.Ext(chosen) != ".json":
		return []string{chosen}, nil
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	path := filepath.Join(dir, chosen)
	if _, err := pyjson.ReadFile(path, &index); err != nil {
		return nil, err
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	if len(shards) == 0 {
		return nil, fmt.Errorf("%s: weight_map names no shard", path)
	}
	for _, shard := range shards {
		if !filepath.IsLocal(shard) {
			return nil, fmt.Errorf("%s: shard %q lies outside the folder", path, shard)
		}
	}
	return shards, nil
}

func (c *Checkpoint) openHuggingFace() (tensorSet, error) {
	shards, err := listShards(c.Dir, c.Config)
	if err != nil {
		return nil, err
	}
	set := fileSet{}
	for _, shard := range shards {
		if err := c.openShard(filepath.Join(c.Dir, shard), set); err != nil {
			return nil, err
		}
	}
	return set, nil
}

// openShard adds a file's tensors to a set. The file stays open until the checkpoint is closed.
func (c *Checkpoint) openShard(path string, into fileSet) error {
	file, err := os.Open(filepath.Clean(path))
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s: the weights file is missing", path)
	}
	if err != nil {
		return err
	}
	c.files = append(c.files, file)
	if err := listTensors(file, into); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// wrappers are what torch.compile, DistributedDataParallel, FSDP and activation checkpointing add to names.
var wrappers = regexp.MustCompile(`^(_orig_mod\.)?module\.|\b_(orig_mod|fsdp_wrapped_module|checkpoint_wrapped_module)\.`)

// listTensors adds the tensors of a safetensors or torch.save file, with the wrappers removed from their
// names.
func listTensors(file *os.File, into fileSet) error {
	info, err := file.Stat()
	if err != nil {
		return err
	}
	read := readHeader
	if filepath.Ext(file.Name()) == ".bin" {
		read = readTorch
	}
	entries, err := read(file, info.Size())
	for name, e := range entries {
		name = wrappers.ReplaceAllString(name, "")
		if other, ok := into[name]; ok {
			return fmt.Errorf("tensor %q is also in %s", name, other.file.Name())
		}
		into[name] = storedTensor{e, file}
	}
	return err
}
