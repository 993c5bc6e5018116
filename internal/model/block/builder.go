package block

import (
	"fmt"
	"iter"
	"slices"
	"strings"
	"unicode"

	"github.com/aloft/aloft/internal/model/pass"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/checkpoint"
	"github.com/aloft/aloft/internal/weights/quant"
)

// Block is a part of a model that maps activations to activations, like a torch.nn.Module.
type Block interface {
	// Apply records the block's ops. It finds its tensors under b's module.
	Apply(b *Builder, x *op.Value) *op.Value
}

// Options says which rank's shard of the model to record, and how the back end is to store its weights.
type Options struct {
	Rank world.Rank
	// Layers applies to the matrices of attention, MLPs and experts. It and Output must be zero for a
	// checkpoint that is quantized already.
	Layers op.Quantization
	// Output applies to the output matrix, and so to the token embedding of a tied model.
	Output op.Quantization
}

// Builder records the ops of one module of the checkpoint, such as "layers.3.self_attn". It shards the weights
// for its rank, and leaves collectives, row picking and the pipeline cut to package pass.
type Builder struct {
	*Recording
	// module ends in a dot, or is empty for the whole model.
	module string
	layer  int // or outsideLayers
}

const outsideLayers = -1

// Recording is what the builders of all modules share.
type Recording struct {
	pass.Trace
	// Modules lists the linear layers that a LoRA adapter may target.
	Modules []Module

	spec      *Spec
	files     *checkpoint.Reader
	quantized *quant.Config
	options   Options
	stored    []string // the sorted names of the checkpoint's tensors
	root      string   // the prefix of every module's name in the checkpoint
	tokens    *op.Weight
	lastKV    map[*Attention]op.State
	names     engineNames
}

// NewBuilder returns the builder of a whole model, which the files may hold under any of roots. A missing or
// misshapen tensor is the files' error, and the builder goes on with a placeholder.
func NewBuilder(spec *Spec, files *checkpoint.Reader, quantized *quant.Config, roots []string, options Options) *Builder {
	r := &Recording{
		Trace: pass.Trace{Partial: map[*op.Value]bool{}},
		spec:  spec, files: files, quantized: quantized, options: options, stored: files.Unread(),
		lastKV: map[*Attention]op.State{}, names: engineNames{taken: map[string]bool{}},
	}
	// One root may be a prefix of another, and a head may be a short list of modules. The right root is the one
	// that the most tensors of a list follow directly, or the first in a tie.
	r.root = slices.MaxFunc(roots, func(a, b string) int { return listedUnder(a, r.stored) - listedUnder(b, r.stored) })
	return &Builder{r, "", outsideLayers}
}

// listedUnder counts the names that have a module and a number right after root, as "layers.3." is.
func listedUnder(root string, names []string) (count int) {
	for _, name := range names {
		inside, ok := strings.CutPrefix(name, root)
		if _, rest, _ := strings.Cut(inside, "."); ok && rest != "" && unicode.IsDigit(rune(rest[0])) {
			count++
		}
	}
	return count
}

// firstOf returns the first choice that the checkpoint has. If it has none, the first names what is missing.
func firstOf[T any](choices []T, stored func(T) bool) T {
	return choices[max(slices.IndexFunc(choices, stored), 0)]
}

// At returns the builder of a submodule. If transformers has saved it under several names, the checkpoint decides.
func (b *Builder) At(names ...string) *Builder {
	name := firstOf(names, func(name string) bool {
		prefix := b.path(name + ".")
		i, _ := slices.BinarySearch(b.stored, prefix)
		return i < len(b.stored) && strings.HasPrefix(b.stored[i], prefix)
	})
	return &Builder{b.Recording, b.module + name + ".", b.layer}
}

// Layers yields the builder of each layer in a list of modules. A pipeline may be cut between any two.
func (b *Builder) Layers(names ...string) iter.Seq[*Builder] {
	return func(yield func(*Builder) bool) {
		for i := range b.spec.Layers {
			layer, first := b.At(names...).At(fmt.Sprint(i)), len(b.Main)
			layer.layer = i
			if !yield(layer) {
				return
			}
			b.LayerStarts = append(b.LayerStarts, b.Main[first])
			b.names.endLayer(i)
		}
	}
}

// Layer returns the number of the layer that the module is in.
func (b *Builder) Layer() int { return b.layer }

// Add returns x + y.
func (b *Builder) Add(x, y *op.Value) *op.Value {
	o := &op.Add{Out: &op.Value{Width: x.Width}, A: x, B: y}
	b.record(o)
	return o.Out
}

// AddAndScale returns (x + y) * s, where s is the module's tensor of that name and has one number.
func (b *Builder) AddAndScale(x, y *op.Value, name string) *op.Value {
	o := &op.Add{Out: &op.Value{Width: x.Width}, A: x, B: y, Scale: b.scales(name, 1)}
	b.record(o)
	return o.Out
}

// Gate returns activation(gate) * x. A gate of one column scales the whole row.
func (b *Builder) Gate(x *op.Value, activation op.Activation, gate *op.Value) *op.Value {
	o := &op.Mul{Out: &op.Value{Width: x.Width}, In: x, Gate: gate, Activation: activation}
	b.record(o)
	return o.Out
}

func (b *Builder) record(o op.Op) { b.Main = append(b.Main, o) }

// path returns the checkpoint's name for something in the module.
func (b *Builder) path(name string) string { return b.root + b.module + name }

// scales finds a vector of factors, which are 1 for a bare config.
func (b *Builder) scales(name string, count int) *op.Tensor {
	return renamed(b.files.Tensor(b.path(name), op.Distribution{Mean: 1}, count), b.engineName(name))
}

// skip accepts that nothing reads the tensors of some submodules.
func (b *Builder) skip(modules ...string) {
	for _, module := range modules {
		b.Modules = append(b.Modules, Module{Name: b.module + module, Unused: true})
		prefix := b.path(module + ".")
		for i, _ := slices.BinarySearch(b.stored, prefix); i < len(b.stored) && strings.HasPrefix(b.stored[i], prefix); i++ {
			b.files.Skip(b.stored[i])
		}
	}
}

func (b *Builder) tensor(name string, shape ...int) *op.Tensor {
	return b.files.Tensor(b.path(name), checkpoint.RandomMatrix, shape...)
}
