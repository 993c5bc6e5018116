package quant

import (
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/view"
)

// SliceInputs returns a row-parallel shard of a matrix: the codes of count input channels, starting at first.
// No code or scale changes. The shard's groups may be smaller than the matrix's.
func SliceInputs(whole *op.Stored, q op.Quantization, inputs, first, count int) (*op.Stored, op.Quantization) {
	switch {
	case whole == nil || count == inputs:
		return whole, q
	case whole.Order != nil:
		return sliceOrdered(whole, q, inputs, first, count)
	case q.GroupSize == 0:
		s := *whole
		s.Codes = sliceCodes(s.Codes, q.Format, first, first+count)
		return &s, q
	}

	s, size, from, to := *whole, q.GroupSize, first, first+count
	if q.GroupSize = min(size, largestGroup(q.Format, first), largestGroup(q.Format, count)); q.GroupSize == 0 {
		// The shard starts or ends inside a group of the kernels' smallest size. It takes that whole group,
		// and the columns that belong to a neighbouring rank get no input.
		q.GroupSize = q.Format.MinGroupSize
		from, to = from/q.GroupSize*q.GroupSize, ceilDiv(to, q.GroupSize)*q.GroupSize
		s.Order = indices(to-from, func(col int) int {
			if input := from + col - first; input >= 0 && input < count {
				return input
			}
			return op.NoInput
		})
	}
	s.Codes = sliceCodes(s.Codes, q.Format, from, to)
	pickGroups(&s, indices((to-from)/q.GroupSize, func(group int) int { return (from + group*q.GroupSize) / size }))
	return &s, q
}

// sliceCodes returns the codes of the columns in [from, to). Those past the end of the matrix are 0.
func sliceCodes(codes *op.Tensor, format op.Format, from, to int) *op.Tensor {
	return view.MapRows(codes, codes.DType, (to-from)*format.Bits()/8, func(dst, src []byte) {
		clear(dst[copy(dst, src[from*format.Bits()/8:]):])
	})
}

// sliceOrdered is SliceInputs for act-order, where the shard holds an uneven number of channels from each
// group. Each group's channels are padded to a multiple of the kernels' smallest group size.
func sliceOrdered(whole *op.Stored, q op.Quantization, inputs, first, count int) (*op.Stored, op.Quantization) {
	s, size := *whole, q.GroupSize
	q.GroupSize, s.Order = q.Format.MinGroupSize, nil
	var columns, groups []int32
	fill := func(group, cols int) {
		for len(columns) < cols {
			columns, s.Order = append(columns, 0), append(s.Order, op.NoInput)
		}
		for len(groups) < cols/q.GroupSize {
			groups = append(groups, int32(group))
		}
	}
	for col, input := range whole.Order {
		if input := int(input); input >= first && input < first+count {
			columns, s.Order = append(columns, int32(col)), append(s.Order, int32(input-first))
		}
		if (col+1)%size == 0 || col+1 == inputs {
			fill(col/size, ceilDiv(len(columns), q.GroupSize)*q.GroupSize)
		}
	}
	// Pad to the width that the worst act-order would need. The width then depends only on the config, and
	// all layers can use the same kernels.
	fill(0, min((count+(q.GroupSize-1)*whole.Scales.Cols)/q.GroupSize, ceilDiv(inputs, q.GroupSize))*q.GroupSize)
	s.Codes = pickCodes(s.Codes, q.Format, columns)
	pickGroups(&s, groups)
	return &s, q
}
