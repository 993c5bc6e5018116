// Package trtllm is the five models of Triton's TensorRT-LLM backend: which tensors they take and
// give, and what those mean to an engine. It knows no transport.
package trtllm

import (
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton/tensor"
)

// Kind is one of the five models.
type Kind int

// The kinds. Ensemble and BLS take text, and Tokens, which is the model tensorrt_llm, takes ids.
const (
	Ensemble Kind = iota
	BLS
	Tokens
	Preprocessing
	Postprocessing
)

// Kinds lists them all.
var Kinds = []Kind{Ensemble, BLS, Tokens, Preprocessing, Postprocessing}

// String is the model's name in NVIDIA's repository.
func (k Kind) String() string {
	return [...]string{"ensemble", "tensorrt_llm_bls", "tensorrt_llm", "preprocessing", "postprocessing"}[k]
}

// Generates reports whether the model runs the engine, and not only its tokenizer.
func (k Kind) Generates() bool { return k <= Tokens }

// Model is a Kind with the parameters that change its answers. Their zeros are the backend's defaults.
type Model struct {
	Kind
	// MaxRows bounds the first dimension of a request. 0 is the engine's batch size.
	MaxRows int
	// ExcludeInput leaves the prompt out of an answer, unless the request says otherwise.
	ExcludeInput bool
	// Accumulate makes each streamed response hold all the text so far.
	Accumulate bool
	// BarePrompt adds no special tokens to a prompt, and KeepSpecial leaves them in decoded text.
	BarePrompt, KeepSpecial bool
}

// Spec describes a tensor of a model. Dims leaves out the rows, and has -1 for any length.
type Spec struct {
	Name     string
	Type     tensor.Type
	Dims     []int64
	Required bool
}

// Shape is Dims after the dimension of the rows.
func (s Spec) Shape() []int64 { return append([]int64{-1}, s.Dims...) }

// names has a tensor's name in the text models, tensorrt_llm, preprocessing and postprocessing.
type names [4]string

func (n names) in(k Kind) string { return n[max(k, BLS)-BLS] }

// both names a tensor that the text models and tensorrt_llm share.
func both(name string) names { return names{name, name} }

// Inputs lists the tensors that the model takes.
func (k Kind) Inputs() (specs []Spec) {
	for _, in := range inputs {
		if name := in.names.in(k); name != "" {
			specs = append(specs, Spec{name, in.typ, in.dims, in.required})
		}
	}
	return specs
}

// Outputs lists the tensors that the model can give.
func (k Kind) Outputs() (specs []Spec) {
	for _, out := range outputs {
		if name := out.names.in(k); name != "" {
			specs = append(specs, Spec{Name: name, Type: out.typ, Dims: out.dims})
		}
	}
	return specs
}

// Input returns the input of a name, or the error for a client that sends it.
func (k Kind) Input(name string) (Spec, error) {
	in, err := k.input(name)
	if err != nil {
		return Spec{}, err
	}
	return Spec{name, in.typ, in.dims, in.required}, nil
}

func (k Kind) input(name string) (*input, error) {
	if i := slices.IndexFunc(inputs, func(in input) bool { return in.names.in(k) == name }); i >= 0 && name != "" {
		return &inputs[i], nil
	}
	if feature := Lacking(name); feature != "" {
		return nil, serve.Invalid("unsupported", name, "is for %s, which aloft does not have", feature)
	}
	return nil, invalid(fmt.Sprintf("%.80q", name), "is not an input of %v", k)
}

// Lacking returns the absent feature that an input of the original backend is for, or "".
func Lacking(name string) string {
	for feature, names := range lacking {
		if slices.Contains(names, name) {
			return feature
		}
	}
	return ""
}

func invalid(name, problem string, args ...any) error {
	return serve.Invalid("invalid_value", name, problem, args...)
}
