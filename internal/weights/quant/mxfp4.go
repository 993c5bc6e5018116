package quant

import (
	"strings"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/checkpoint"
	"github.com/aloft/aloft/internal/weights/config"
)

// mxfp4Block is the number of inputs that share a scale in MXFP4.
const mxfp4Block = 32

// readMXFP4 reads the MXFP4 config of transformers. The method quantizes only stacked experts, whatever
// modules_to_not_convert leaves out.
func (q *Config) readMXFP4(s *config.Object, _ Model) {
	s.Disregard("dequantize")
	q.skip(s, "modules_to_not_convert", wildcard)
	q.assign(s, everyModule, &scheme{packing: mxfp4Packing, format: op.FormatMXFP4, blockRows: 1, blockCols: mxfp4Block})
}

var mxfp4Packing = packing{readStack: (*module).readMXFP4}

// readMXFP4 reads tensors that are [experts, outputs, blocks], with 16 bytes of codes or one scale for each
// block. Both already have the layout of op.Stored.
func (m *module) readMXFP4(experts int) *op.Stored {
	outputs, blocks := m.outputs/experts, m.inputs/mxfp4Block
	s := &op.Stored{
		Codes:  m.Bytes(m.name+"_blocks", m.outputs, experts, outputs, blocks, mxfp4Block/2),
		Scales: m.Bytes(m.name+"_scales", m.outputs, experts, outputs, blocks),
	}
	s.Scales.DType = op.E8M0
	return s
}

// FindStack is like Find, for one tensor that holds a matrix of each expert. name is the whole name that the
// tensor has when it is not quantized, such as "model.layers.0.mlp.experts.gate_up_proj". The result is one
// tall matrix of experts × outputs rows.
func (q *Config) FindStack(r *checkpoint.Reader, name string, experts, outputs, inputs int) (Part, bool) {
	sc := q.schemeOf(name[:max(strings.LastIndexByte(name, '.'), 0)], !r.Random())
	if sc == nil || sc.readStack == nil || r.HasNumbers(name) {
		return Part{}, false
	}
	m := &module{r, sc, name, experts * outputs, inputs}
	return m.part(func(op.Quantization) *op.Stored { return sc.readStack(m, experts) }), true
}
