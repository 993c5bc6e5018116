package lora

import (
	"errors"
	"fmt"
	"slices"

	"github.com/x448/float16"

	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/op"
)

// packedModule is a LoRA module as TensorRT-LLM names it: some parts of one of a layer's fused matrices.
type packedModule struct {
	name         string
	role         block.Role
	first, parts int
}

// packedModules is indexed by TensorRT-LLM's module id. mlp_h_to_4h is the part that the activation applies
// to and mlp_gate is the other, so in Llama's terms they are gate_proj and up_proj.
var packedModules = []packedModule{
	{"attn_qkv", block.QKV, 0, 3}, {"attn_q", block.QKV, 0, 1}, {"attn_k", block.QKV, 1, 1}, {"attn_v", block.QKV, 2, 1},
	{"attn_dense", block.Out, 0, 1}, {"mlp_h_to_4h", block.Up, 0, 1}, {"mlp_4h_to_h", block.Down, 0, 1}, {"mlp_gate", block.Up, 1, 1},
}

// Unpack reads TensorRT-LLM's format. Each row of config is a module id, a layer and a rank. The matching
// row of weights is A, then B with the scale folded in, then padding.
func (t Target) Unpack(config []int32, weights []float16.Float16) (*op.Adapter, error) {
	rows := len(config) / 3
	if rows == 0 || len(weights)%rows != 0 {
		return nil, errors.New("it must have a row for each of lora_weights, and at least one")
	}
	d, modules, width := t.newBuilder(), t.Model.Modules(), len(weights)/rows
	numbers := make([]float32, width)
	for row := range rows {
		for i := range numbers {
			numbers[i] = weights[row*width+i].Float32()
		}
		if err := d.addPacked(modules, [3]int32(config[3*row:]), numbers); err != nil {
			return nil, fmt.Errorf("row %d: %w", row, err)
		}
	}
	return d.finish(), nil
}

func (d builder) addPacked(modules []block.Module, config [3]int32, numbers []float32) error {
	id, layer, rank := int(config[0]), int(config[1]), int(config[2])
	if id < 0 || id >= len(packedModules) {
		return fmt.Errorf("module %d is not supported: only 0 (attn_qkv) to %d (mlp_gate) are", id, len(packedModules)-1)
	}
	if err := d.checkRank(rank); err != nil {
		return err
	}
	packed := packedModules[id]
	m := block.Module{Name: fmt.Sprint(packed.name, " of layer ", layer)}
	for _, stored := range modules {
		if stored.Layer == layer && stored.Role == packed.role {
			m.Inputs, m.Parts = stored.Inputs, slices.Concat(m.Parts, stored.Parts)
		}
	}
	if len(m.Parts) < packed.first+packed.parts {
		return fmt.Errorf("the model has no %s", m.Name)
	}
	m.Parts = m.Parts[packed.first:][:packed.parts]
	a, end := rank*m.Inputs, rank*(m.Inputs+m.Outputs())
	if end > len(numbers) || slices.ContainsFunc(numbers[end:], func(x float32) bool { return x != 0 }) {
		return fmt.Errorf("%s at rank %d takes %d numbers and then only zeros, which its row of %d in lora_weights does not hold", m.Name, rank, end, len(numbers))
	}
	return d.add(m, 1, numbers[:a], numbers[a:end])
}
