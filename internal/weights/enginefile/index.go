package enginefile

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
)

// A rank's file is a head (magic and version), the tensors, the index, and a tail (the index's length
// and checksum). A tensor is its rows and then a checksum of each.
const (
	magic         = "ALOFTENG"
	headBytes     = 12
	tailBytes     = 12
	checksumBytes = 4
	maxIndexBytes = 64 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func checksum(data []byte) uint32 { return crc32.Checksum(data, castagnoli) }

// RankFile is the name of a rank's file.
func RankFile(rank int) string { return fmt.Sprintf("rank%d.engine", rank) }

// Header is all that is needed to record a rank's program again.
type Header struct {
	Rank   int          `json:"rank"`
	Layout world.Layout `json:"mapping"`
	// Model is the Hugging Face config.json.
	Model        json.RawMessage `json:"model"`
	Tied         bool            `json:"tied"`
	DType        string          `json:"dtype"`
	Quantization string          `json:"quantization"`
	GroupSize    int             `json:"group_size"`
}

type index struct {
	Header
	Tensors map[string]entry `json:"tensors"`
	// Formats is empty unless the checkpoint was quantized already.
	Formats map[string]matrixFormat `json:"formats,omitempty"`
}

type entry struct {
	DType  string `json:"dtype"`
	Rows   int    `json:"rows"`
	Cols   int    `json:"cols"`
	Offset int64  `json:"offset"`
	// Checksum is that of the rows' checksums.
	Checksum uint32 `json:"checksum"`
}

// contents lists what a program loads, each once.
type contents struct {
	vectors []*op.Tensor
	weights []*op.Weight
	// layers are the weights that an engine may store quantized. The others are quantized, if at
	// all, by the device that loads them.
	layers map[*op.Weight]bool
}

func contentsOf(p *op.Program) contents {
	c := contents{layers: map[*op.Weight]bool{}}
	for _, o := range p.Ops {
		switch o := o.(type) {
		case *op.Embed:
			c.weights = appendNew(c.weights, o.Tokens, o.Positions)
		case *op.Norm:
			c.vectors = appendNew(c.vectors, o.Gain, o.Bias)
		case *op.Linear:
			c.weights, c.layers[o.Weight] = appendNew(c.weights, o.Weight), true
		case *op.MoE:
			for _, w := range o.Weights() {
				c.weights, c.layers[w] = append(c.weights, w), true
			}
		case *op.Attention:
			if o.HeadNorm != nil {
				c.vectors = appendNew(c.vectors, o.HeadNorm.QGain, o.HeadNorm.KGain)
			}
		case *op.Output:
			c.weights = appendNew(c.weights, o.Weight)
		}
	}
	for _, w := range c.weights {
		for _, part := range w.Parts {
			c.vectors = appendNew(c.vectors, part.Bias)
		}
	}
	return c
}

func (c contents) storesCodes(w *op.Weight) bool {
	return c.layers[w] && w.Quantization.Format != op.Unquantized
}

func appendNew[T any](list []*T, items ...*T) []*T {
	for _, item := range items {
		if item != nil && !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
