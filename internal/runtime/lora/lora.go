// Package lora loads LoRA adapters for a model, from PEFT's folders and TensorRT-LLM's tensors, and caches
// them in host memory. docs/lora.md describes both formats.
package lora

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/model/block"
	"github.com/aloft/aloft/internal/op"
)

// Target is the model that adapters must fit, as it has been compiled.
type Target struct {
	Model   *model.Config
	DType   op.DType
	MaxRank int
	// Embeddings are the model's embedding and output matrices. Any copies in an adapter must equal them.
	Embeddings model.Embeddings
}

// builder collects the terms of an adapter.
type builder struct {
	Target
	terms map[string]op.Term
}

func (t Target) newBuilder() builder { return builder{t, map[string]op.Term{}} }

func (t Target) checkRank(rank int) error {
	if rank < 1 || rank > t.MaxRank {
		return fmt.Errorf("the rank is %d, and must be from 1 to %d (%v)", rank, t.MaxRank, invalid.MaxLoRARank)
	}
	return nil
}

// add takes a module's factors, a of [rank, inputs] and b of [outputs, rank]. The parts of a fused
// module share a, and each gets its rows of b.
func (d builder) add(m block.Module, scale float32, a, b []float32) error {
	if slices.ContainsFunc(slices.Concat(a, b, []float32{scale}), d.overflows) {
		return fmt.Errorf("a number is not finite in %v", d.DType)
	}
	rank := len(a) / m.Inputs
	shared, first := d.encode(a), 0
	for _, part := range m.Parts {
		rows := b[first*rank:][:part.Rows*rank]
		if n := m.Groups; n > 0 {
			rows = nil
			for group := range slices.Chunk(b, len(b)/n) {
				rows = append(rows, group[first/n*rank:][:part.Rows/n*rank]...)
			}
		}
		if _, twice := d.terms[part.Origin]; twice {
			return fmt.Errorf("%s is given twice", m.Name)
		}
		d.terms[part.Origin] = op.Term{Rank: rank, Scale: scale, A: shared, B: d.encode(rows)}
		first += part.Rows
	}
	return nil
}

func (t Target) overflows(x float32) bool {
	return !(math.Abs(float64(t.DType.Round(x))) <= math.MaxFloat32)
}

func (t Target) encode(numbers []float32) []byte {
	encoded := make([]byte, len(numbers)*t.DType.Size())
	t.DType.Encode(encoded, numbers)
	return encoded
}

func (d builder) finish() *op.Adapter {
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(d.terms)) {
		term := d.terms[name]
		fmt.Fprintln(hash, name, term.Rank, term.Scale) // the name and rank determine the lengths of A and B
		hash.Write(term.A)
		hash.Write(term.B)
	}
	return &op.Adapter{Key: op.AdapterKey(hash.Sum(nil)), DType: d.DType, Terms: d.terms}
}

// Random returns an adapter of every module, for measuring speed. Its A and B matrices are all slices of one
// random buffer.
func (t Target) Random(rank int, seed uint64) (*op.Adapter, error) {
	if err := t.checkRank(rank); err != nil {
		return nil, err
	}
	const deviation, spare = 0.02, 1 << 10
	random, modules, longest := rand.New(rand.NewPCG(seed, 0)), t.Model.Modules(), 0
	for _, m := range modules {
		longest = max(longest, m.Inputs, m.Outputs())
	}
	numbers := make([]float32, rank*longest+spare)
	for i := range numbers {
		numbers[i] = float32(deviation * random.NormFloat64())
	}
	d, sample, size := t.newBuilder(), t.encode(numbers), t.DType.Size()
	run := func(width int) []byte { return sample[random.IntN(spare)*size:][:rank*width*size] }
	for _, m := range modules {
		for _, part := range m.Parts {
			d.terms[part.Origin] = op.Term{Rank: rank, Scale: 1, A: run(m.Inputs), B: run(part.Rows)}
		}
	}
	return d.finish(), nil
}
