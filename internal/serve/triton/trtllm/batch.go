package trtllm

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve/triton/tensor"
)

const stopName = "stop"

// Batch is a checked request. Its rows run as requests of their own.
type Batch struct {
	model  *Model
	engine *engine.Engine
	rows   []*row
	// wanted names the outputs to give, or is empty for all that the rows produce.
	wanted []string
}

// IsStop reports whether a request only cancels another. Its other inputs are then dummies.
func (k Kind) IsStop(given []tensor.Tensor) bool {
	return k == Tokens && slices.ContainsFunc(given, func(t tensor.Tensor) bool {
		values, _ := t.Values.([]bool)
		return t.Name == stopName && slices.Contains(values, true)
	})
}

// Read checks a request's tensors against the table, and decodes and tokenizes them.
func (m *Model) Read(ctx context.Context, e *engine.Engine, given []tensor.Tensor, wanted []string) (*Batch, error) {
	b := &Batch{model: m, engine: e, wanted: wanted}
	if err := b.checkNames(given); err != nil {
		return nil, err
	}
	for _, t := range given {
		if err := b.decode(t); err != nil {
			return nil, err
		}
	}
	for _, r := range b.rows {
		if err := r.settle(ctx); err != nil {
			return nil, err
		}
	}
	if err := b.checkSize(); err != nil {
		return nil, err
	}
	return b, nil
}

func (b *Batch) checkNames(given []tensor.Tensor) error {
	kind, seen := b.model.Kind, map[string]bool{}
	for _, t := range given {
		if _, err := kind.input(t.Name); err != nil {
			return err
		}
		if seen[t.Name] {
			return invalid(t.Name, "is given twice")
		}
		seen[t.Name] = true
	}
	for _, in := range inputs {
		if name := in.names.in(kind); name != "" && in.required && !seen[name] {
			return invalid(name, "is required")
		}
	}
	for _, name := range b.wanted {
		if name == "" || !slices.ContainsFunc(outputs, func(out output) bool { return out.names.in(kind) == name }) {
			return invalid(fmt.Sprintf("%.80q", name), "is not an output of %v", kind)
		}
	}
	return nil
}

// decode hands each row its part of a tensor. The first tensor says how many rows there are.
func (b *Batch) decode(t tensor.Tensor) error {
	in, err := b.model.input(t.Name)
	if err != nil {
		return err
	}
	count, err := tensor.Count(t.Shape)
	shape, maxRows := Spec{Dims: in.dims}.Shape(), cmp.Or(b.model.MaxRows, b.engine.Info.MaxBatchSize)
	switch {
	case t.Type != in.typ:
		return invalid(t.Name, "has the datatype %s, and must have %s", t.Type, in.typ)
	case err != nil:
		return invalid(t.Name, "%v", err)
	case !slices.EqualFunc(t.Shape, shape, func(got, want int64) bool { return want == -1 || got == want }):
		return invalid(t.Name, "has the shape %v, and must have %v", t.Shape, shape)
	case t.Len() != count:
		return invalid(t.Name, "has %d values, and its shape %v calls for %d", t.Len(), t.Shape, count)
	case t.Shape[0] == 0 || t.Shape[0] > int64(maxRows):
		return invalid(t.Name, "has %d rows, and must have from 1 to %d", t.Shape[0], maxRows)
	case b.rows != nil && t.Shape[0] != int64(len(b.rows)):
		return invalid(t.Name, "has %d rows, and the inputs before it have %d", t.Shape[0], len(b.rows))
	}
	for i := range int(t.Shape[0]) {
		if i == len(b.rows) {
			b.rows = append(b.rows, b.newRow(i))
		}
		in.set(b.rows[i], t.Row(i))
	}
	return nil
}

// tokenize fails once a text exceeds the context length, except in a model that only tokenizes.
func (b *Batch) tokenize(ctx context.Context, name, text string, addSpecial bool) ([]int32, error) {
	how := engine.Encoding{AddSpecial: addSpecial}
	if b.model.Generates() {
		how = b.engine.WithinContext(addSpecial)
	}
	return b.engine.Tokenize(ctx, name, text, how)
}

// Len is the number of rows.
func (b *Batch) Len() int { return len(b.rows) }

// Streams reports whether a row asks for its tokens as they come.
func (b *Batch) Streams() bool {
	return slices.ContainsFunc(b.rows, func(r *row) bool { return r.stream })
}

// Requests returns the engine's request for each row. It is only for a model that Generates.
func (b *Batch) Requests() (requests []engine.Request) {
	for _, r := range b.rows {
		requests = append(requests, r.Request)
	}
	return requests
}
