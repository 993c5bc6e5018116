package quant

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/checkpoint"
	"github.com/aloft/aloft/internal/weights/view"
)

// packing is the way in which a library lays out a quantized matrix.
type packing struct {
	// groupList is the name suffix of the tensor that maps each input channel to its group (g_idx), if any.
	groupList string
	// read returns the matrix with a scale and a zero point for each of the scheme's blocks.
	read func(*module) *op.Stored
	// readStack replaces read in a packing that is only for stacked experts.
	readStack func(m *module, experts int) *op.Stored
}

var (
	plainPacking = packing{groupList: ".weight_g_idx", read: (*module).readPlain}
	wordPacking  = packing{groupList: ".weight_g_idx", read: (*module).readWords}
	awqPacking   = packing{groupList: ".g_idx", read: (*module).readAWQ}
	gptqPacking  = packing{groupList: ".g_idx", read: func(m *module) *op.Stored { return m.readGPTQ(1) }}
	gptq2Packing = packing{groupList: ".g_idx", read: func(m *module) *op.Stored { return m.readGPTQ(0) }}
)

// module is a quantized matrix in the files.
type module struct {
	*checkpoint.Reader
	*scheme
	name            string
	outputs, inputs int
}

// readPlain reads FP8 or signed 8-bit codes, [outputs, inputs].
func (m *module) readPlain() *op.Stored {
	scales := ".weight_scale"
	if m.Has(m.name + ".weight_scale_inv") { // the inverse of what the weights were multiplied by
		scales += "_inv"
	}
	s := &op.Stored{Scales: m.numbers(scales, m.rowBlocks(), m.groups())}
	if !m.format.Integer() {
		s.Codes = m.matrix(".weight", m.outputs, m.inputs, op.FP8)
		return s
	}
	s.Codes, s.Zeros = unsigned(m.matrix(".weight", m.outputs, m.inputs, op.Byte)), m.middleZeros()
	if m.zeroPoints {
		s.Zeros = unsigned(m.matrix(".weight_zero_point", m.rowBlocks(), m.groups(), op.Byte))
	}
	return s
}

// readWords reads the pack-quantized format of compressed-tensors. An int32 word of codes packs consecutive
// input channels, and a word of zero points packs consecutive output channels.
func (m *module) readWords() *op.Stored {
	s := &op.Stored{
		Codes:  m.asBytes(m.matrix(".weight_packed", m.outputs, m.words(m.inputs), op.Int32)),
		Scales: m.numbers(".weight_scale", m.rowBlocks(), m.groups()),
		Zeros:  m.middleZeros(),
	}
	if m.zeroPoints {
		s.Zeros = m.unpack(m.matrix(".weight_zero_point", m.words(m.outputs), m.groups(), op.Int32), inOrder)
	}
	return s
}

// readAWQ reads tensors that are [inputs, outputs], with the outputs packed into int32 words.
func (m *module) readAWQ() *op.Stored {
	unpack := func(suffix string, rows int) *op.Tensor {
		return m.unpack(view.Transpose(m.matrix(suffix, rows, m.words(m.outputs), op.Int32)), evensFirst)
	}
	return &op.Stored{
		Codes:  pairNibbles(unpack(".qweight", m.inputs)),
		Scales: view.Transpose(m.numbers(".scales", m.groups(), m.outputs)),
		Zeros:  unpack(".qzeros", m.groups()),
	}
}

// readGPTQ reads tensors that are [inputs, outputs], with codes packed into int32 words along the inputs and
// zero points along the outputs. The first version of the format stores each zero point minus one.
func (m *module) readGPTQ(zeroOffset uint32) *op.Stored {
	zeros := m.matrix(".qzeros", m.groups(), m.words(m.outputs), op.Int32)
	// The ones were subtracted from a whole word at once, so a zero point of 0 has borrowed from its
	// neighbour.
	offsets := zeroOffset * ((1<<32 - 1) / (1<<m.format.Bits() - 1))
	zeros = view.MapRows(zeros, op.Int32, zeros.Cols, func(dst, src []byte) {
		for i := 0; i < len(src); i += 4 {
			binary.LittleEndian.PutUint32(dst[i:], binary.LittleEndian.Uint32(src[i:])+offsets)
		}
	})
	return &op.Stored{
		Codes:  m.asBytes(view.Transpose(m.matrix(".qweight", m.words(m.inputs), m.outputs, op.Int32))),
		Scales: view.Transpose(m.numbers(".scales", m.groups(), m.outputs)),
		Zeros:  m.unpack(view.Transpose(zeros), inOrder),
	}
}

// readOrder sorts the input channels by their groups. It returns nil unless the scheme has act-order.
func (m *module) readOrder() op.Order {
	if !m.actOrder && (m.groupList == "" || !m.Has(m.name+m.groupList)) {
		return nil
	}
	t := m.matrix(m.groupList, 1, m.inputs, op.Int32)
	if m.Err() != nil {
		return nil
	}
	raw := make([]byte, t.RowBytes())
	m.Fail(t.Source.ReadRows(raw, 0))
	groupOf := func(input int32) int { return int(int32(binary.LittleEndian.Uint32(raw[4*input:]))) }
	order := op.Order(indices(m.inputs, func(i int) int { return i }))
	if m.actOrder {
		slices.SortStableFunc(order, func(a, b int32) int { return groupOf(a) - groupOf(b) })
	}
	for col, input := range order {
		if size := cmp.Or(m.blockCols, m.inputs); groupOf(input) != col/size && m.Err() == nil {
			m.Fail(fmt.Errorf("%s: tensor %s does not put the inputs in groups of %d, as config.json implies with act-order %v",
				m.Dir(), t.Name, size, m.actOrder))
		}
	}
	if !m.actOrder {
		return nil
	}
	return order
}

func (m *module) rowBlocks() int      { return ceilDiv(m.outputs, cmp.Or(m.blockRows, m.outputs)) }
func (m *module) groups() int         { return ceilDiv(m.inputs, cmp.Or(m.blockCols, m.inputs)) }
func (m *module) words(codes int) int { return ceilDiv(codes*m.format.Bits(), 32) }

func (m *module) numbers(suffix string, rows, cols int) *op.Tensor {
	return m.matrix(suffix, rows, cols, op.F32, op.F16, op.BF16)
}

// matrix finds one of the module's tensors, or after an error returns a placeholder.
func (m *module) matrix(suffix string, rows, cols int, allowed ...op.DType) *op.Tensor {
	return m.Matrix(m.name+suffix, rows, cols, allowed...)
}

// middleZeros returns the zero points of symmetric quantization: the middle of the codes' range.
func (m *module) middleZeros() *op.Tensor {
	zeros := &op.Tensor{Name: m.name, DType: op.Byte, Rows: m.rowBlocks(), Cols: m.groups()}
	middle := byte(1) << (m.format.Bits() - 1)
	zeros.Source = op.SourceFunc(func(dst []byte, _ int) error {
		for filled := copy(dst, []byte{middle}); filled < len(dst); {
			filled += copy(dst[filled:], dst[:filled])
		}
		return nil
	})
	return zeros
}

// asBytes reinterprets words that are packed along the inputs as the code bytes of op.Stored. The words are
// little-endian, so no repacking is needed.
func (m *module) asBytes(words *op.Tensor) *op.Tensor {
	bytes := view.New(words, words.Rows, words.RowBytes(), func(dst []byte, first int) error { return words.Source.ReadRows(dst, first) })
	bytes.DType = op.Byte
	return view.SliceCols(bytes, 0, ceilDiv(m.inputs*m.format.Bits(), 8))
}

// unpack turns each row of words into a row of bytes for each output that they hold.
func (m *module) unpack(words *op.Tensor, position func(int) int) *op.Tensor {
	bits := m.format.Bits()
	return view.Derive(words, op.Byte, m.outputs, words.Cols, 32/bits, func(dst, src []byte, output int) {
		bit := position(output) * bits
		for i := range dst {
			dst[i] = src[4*i+bit/8] >> (bit % 8) & (1<<bits - 1)
		}
	})
}

// inOrder and evensFirst give the position of an output channel within its packed word.
func inOrder(output int) int    { return output }
func evensFirst(output int) int { return output/2 + output%2*4 }

func unsigned(signed *op.Tensor) *op.Tensor {
	return view.MapRows(signed, op.Byte, signed.Cols, func(dst, src []byte) {
		for i, code := range src {
			dst[i] = code + 128
		}
	})
}

// pairNibbles packs 4-bit codes that have a byte each.
func pairNibbles(t *op.Tensor) *op.Tensor {
	return view.MapRows(t, op.Byte, ceilDiv(t.Cols, 2), func(dst, src []byte) {
		clear(dst)
		for i, code := range src {
			dst[i/2] |= code << (i % 2 * 4)
		}
	})
}
