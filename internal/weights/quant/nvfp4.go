package quant

import (
	"fmt"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/config"
	"github.com/aloft/aloft/internal/weights/view"
)

// nvfp4Group is the number of inputs that share an E4M3 scale in NVFP4.
const nvfp4Group = 16

// The two libraries pack NVFP4 alike, but compressed-tensors stores the reciprocal of the tensor's scale.
var (
	modelOptNVFP4 = packing{read: func(m *module) *op.Stored {
		return m.readNVFP4(".weight", ".weight_scale_2", func(scale float32) float32 { return scale })
	}}
	compressedNVFP4 = packing{read: func(m *module) *op.Stored {
		return m.readNVFP4(".weight_packed", ".weight_global_scale", reciprocal)
	}}
)

func reciprocal(x float32) float32 { return 1 / x }

// nvfp4Scheme reads the group_size in s.
func (q *Config) nvfp4Scheme(s *config.Object, p packing, quantizesActivations bool) *scheme {
	s.OneOf("group_size", fmt.Sprint(nvfp4Group))
	if quantizesActivations {
		q.remark("NVFP4 is applied to the weights only, and their inputs keep more precision than the checkpoint asks for")
	}
	return &scheme{packing: p, format: op.FormatNVFP4, blockRows: 1, blockCols: nvfp4Group}
}

// readNVFP4 reads codes and scales that already have the layout of op.Stored. toScale turns the number that the
// files store for the whole tensor into its scale.
func (m *module) readNVFP4(codesSuffix, tensorSuffix string, toScale func(float32) float32) *op.Stored {
	return &op.Stored{
		Codes:        m.Bytes(m.name+codesSuffix, m.outputs, m.outputs, m.inputs/2),
		Scales:       unsignedScales(m.matrix(".weight_scale", m.outputs, m.groups(), op.FP8)),
		TensorScales: tensorScales(m.numbers(tensorSuffix, 1, 1), m.outputs, toScale),
	}
}

// unsignedScales returns E4M3 scales that fail to read if one is negative or NaN. The format has no such scales,
// and the kernels would take them for large positive ones.
func unsignedScales(scales *op.Tensor) *op.Tensor {
	const largestByte = 0x7e
	return view.New(scales, scales.Rows, scales.Cols, func(dst []byte, first int) error {
		if err := scales.Source.ReadRows(dst, first); err != nil {
			return err
		}
		if slices.Max(dst) > largestByte {
			return fmt.Errorf("tensor %s has a scale that is negative or NaN", scales.Name)
		}
		return nil
	})
}

// tensorScales repeats a tensor's one scale for each of its rows.
func tensorScales(stored *op.Tensor, rows int, toScale func(float32) float32) *op.Tensor {
	t := view.New(stored, rows, 1, func(dst []byte, _ int) error {
		var number [1]float32
		if err := stored.Source.ReadRows(dst[:stored.RowBytes()], 0); err != nil {
			return err
		}
		stored.DType.Decode(number[:], dst)
		scale := toScale(number[0])
		if math.IsNaN(float64(scale)) || math.IsInf(float64(scale), 0) {
			return fmt.Errorf("tensor %s is %v, which gives no finite scale", stored.Name, number[0])
		}
		for row := range slices.Chunk(dst, op.F32.Size()) {
			op.F32.Encode(row, []float32{scale})
		}
		return nil
	})
	t.DType = op.F32
	return t
}
