package enginefile

import (
	"encoding/json"
	"fmt"
	"hash/crc32"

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

// layerWeights returns the weights that an engine may store quantized. The embedding and the output matrix are
// quantized, if at all, by the device that loads them.
func layerWeights(m *op.Model) map[*op.Weight]bool {
	layers := map[*op.Weight]bool{}
	for _, o := range m.Main {
		switch o.(type) {
		case *op.Embed, *op.Output:
		default:
			for _, w := range o.Operands().Weights {
				layers[w] = true
			}
		}
	}
	return layers
}
