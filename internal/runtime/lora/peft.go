package lora

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/checkpoint"
)

const (
	configFile     = "adapter_config.json"
	weightsFile    = "adapter_model.safetensors"
	pickledFile    = "adapter_model.bin"
	maxConfigBytes = 1 << 20
)

var (
	factorName = regexp.MustCompile(`^(?:base_model\.model\.)?(.*)\.lora_([AB])(?:\.default)?\.weight$`)
)

// opener is os.OpenFile, or that of an os.Root.
type opener func(name string, flag int, perm fs.FileMode) (*os.File, error)

// regular opens a plain file, and does not wait on a pipe.
func (open opener) regular(path string) (*os.File, error) {
	file, err := open(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, errors.Join(fmt.Errorf("%s is not a plain file", path), file.Close())
	}
	return file, nil
}

// ReadPEFT reads a folder that PEFT has saved.
func (t Target) ReadPEFT(dir string) (*op.Adapter, error) { return t.readPEFT(os.OpenFile, dir) }

// ReadPEFTIn is ReadPEFT for an untrusted path. Neither dir nor a symbolic link can lead out of root.
func (t Target) ReadPEFTIn(root, dir string) (*op.Adapter, error) {
	if absolute, err := filepath.Abs(root); err == nil && filepath.IsAbs(dir) {
		dir, _ = filepath.Rel(absolute, dir) // which cannot fail for two absolute paths
	}
	if !filepath.IsLocal(dir) {
		return nil, fmt.Errorf("the folder must lie within %v", invalid.LoRARoot)
	}
	within, err := os.OpenRoot(root)
	if err != nil {
		return nil, err
	}
	defer within.Close()
	return t.readPEFT(within.OpenFile, dir)
}

func (t Target) readPEFT(open opener, dir string) (*op.Adapter, error) {
	config, err := readConfig(open, filepath.Join(dir, configFile))
	if err != nil {
		return nil, err
	}
	path := filepath.Join(dir, weightsFile)
	file, err := open.regular(path)
	if errors.Is(err, fs.ErrNotExist) {
		path = filepath.Join(dir, pickledFile)
		file, err = open.regular(path)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s has neither %s nor %s", dir, weightsFile, pickledFile)
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	adapter, err := t.readWeights(config, file)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return adapter, nil
}

func readConfig(open opener, path string) (*peftConfig, error) {
	file, err := open.regular(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxConfigBytes+1))
	if err != nil {
		return nil, err
	}
	if len(text) > maxConfigBytes {
		return nil, fmt.Errorf("%s is longer than the limit of %d MiB", path, maxConfigBytes>>20)
	}
	config, err := parseConfig(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return config, nil
}

// factors is a module's tensors, by "A" and "B".
type factors map[string]*op.Tensor

func (t Target) readWeights(config *peftConfig, file *os.File) (*op.Adapter, error) {
	tensors, err := checkpoint.Matrices(file)
	if err != nil {
		return nil, err
	}
	modules := map[string]block.Module{}
	for _, m := range t.Model.Modules() {
		for _, root := range t.Model.Roots() {
			modules[root+m.Name] = m
		}
	}
	found := map[string]factors{}
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		switch match := factorName.FindStringSubmatch(name); {
		case model.InTower(name), match != nil && modules[match[1]].Unused:
		case copyName.MatchString(name):
			if err := t.checkCopy(name, tensors[name]); err != nil {
				return nil, err
			}
		case match == nil || modules[match[1]].Parts == nil:
			return nil, fmt.Errorf("tensor %.200q is not supported: only lora_A and lora_B of this model's attention and dense MLP layers are (%s)",
				name, kindsOf(modules))
		case found[match[1]] == nil:
			found[match[1]] = factors{match[2]: tensors[name]}
		case found[match[1]][match[2]] != nil:
			return nil, fmt.Errorf("tensor %.200q is given twice", name)
		default:
			found[match[1]][match[2]] = tensors[name]
		}
	}
	if len(found) == 0 {
		return nil, errors.New("it has no tensor for the language model")
	}
	d := t.newBuilder()
	for _, name := range slices.Sorted(maps.Keys(found)) {
		if err := d.addFactors(config, name, modules[name], found[name]["A"], found[name]["B"]); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	return d.finish(), nil
}

func (d builder) addFactors(config *peftConfig, name string, m block.Module, a, b *op.Tensor) error {
	if a == nil || b == nil {
		return errors.New("lora_A and lora_B must both be matrices of F32, F16 or BF16")
	}
	if a.Cols != m.Inputs || b.Rows != m.Outputs() || b.Cols != a.Rows {
		return fmt.Errorf("lora_A is %d x %d and lora_B %d x %d, but the module has %d inputs and %d outputs: is the adapter for another model?",
			a.Rows, a.Cols, b.Rows, b.Cols, m.Inputs, m.Outputs())
	}
	scale, err := config.scale(name, a.Rows)
	if err = cmp.Or(d.checkRank(a.Rows), err); err != nil {
		return err
	}
	down, downErr := readNumbers(a, 0, a.Rows)
	up, upErr := readNumbers(b, 0, b.Rows)
	if err := cmp.Or(downErr, upErr); err != nil {
		return err
	}
	return d.add(m, scale, down, up)
}

func readNumbers(t *op.Tensor, first, rows int) ([]float32, error) {
	stored, numbers := make([]byte, rows*t.RowBytes()), make([]float32, rows*t.Cols)
	err := t.Source.ReadRows(stored, first)
	t.DType.Decode(numbers, stored)
	return numbers, err
}

// kindsOf lists the last parts of the names of the modules that an adapter may target.
func kindsOf(modules map[string]block.Module) string {
	kinds := map[string]bool{}
	for name, m := range modules {
		if m.Parts != nil {
			kinds[name[strings.LastIndex(name, ".")+1:]] = true
		}
	}
	return strings.Join(slices.Sorted(maps.Keys(kinds)), ", ")
}
