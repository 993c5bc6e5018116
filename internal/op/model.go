package op

// Model is a recorded model, or one rank's shard of it: programs, and the state that they keep for each
// sequence. Weights and state belong to the model. A back end loads a *Weight or a *Tensor once, however
// many ops use it, and allocates each state group once. Activations belong to the program that computes them.
type Model struct {
	// Main is the program that a step's Rows run, from token IDs to an Output.
	Main Program
	// Groups are the same on all ranks, except for their Layers, which may be 0.
	Groups    []StateGroup
	Placement Placement
}

// Program is a list of ops. Every Value is either an Input of the step, or is written by one op before any
// op reads it. A program's results leave through its last ops: scores through an Output, or activations
// for the next pipeline stage through a Send.
type Program []Op

// Vocab is the number of logits at one position.
func (m *Model) Vocab() int {
	if output, ok := m.Main[len(m.Main)-1].(*Output); ok {
		return output.Weight.Rows()
	}
	return m.Placement.Vocab
}

// Weights lists the model's weight matrices, each once, in the order of their first use.
func (m *Model) Weights() []*Weight {
	var weights []*Weight
	for _, o := range m.Main {
		weights = append(weights, o.Operands().Weights...)
	}
	return distinct(weights)
}

// Vectors lists the model's other parameters, each once: those of its ops, and then the weights' biases.
func (m *Model) Vectors() []*Tensor {
	var vectors []*Tensor
	for _, o := range m.Main {
		vectors = append(vectors, o.Operands().Vectors...)
	}
	for _, w := range m.Weights() {
		for _, part := range w.Parts {
			vectors = append(vectors, part.Bias)
		}
	}
	return distinct(vectors)
}

// distinct removes nil and repeated items from a list.
func distinct[T any](items []*T) (list []*T) {
	seen := map[*T]bool{nil: true}
	for _, item := range items {
		if !seen[item] {
			seen[item], list = true, append(list, item)
		}
	}
	return list
}
