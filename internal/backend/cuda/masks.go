package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// A masked step runs as any other up to its first tile of logits. It even replays the same graph,
// whose sampling finds nothing but padding in the step's list. Mask then samples from lists of its own.

// Mask implements op.Runner. The kernel reads the lists and the masks where they lie, in pinned memory.
func (r *runner) Mask(masks []op.Mask) error {
	f, ps, o := &r.frames[(r.submitted-1)%op.MaxInFlight], &r.pass, r.plan.output
	return r.device.Do(func() error {
		if len(r.encoder.scored) > 0 {
			o.score(ps, func(first, rows int) cu.Ptr {
				own := masks[min(first, len(masks)):min(first+rows, len(masks))] // a graph's padding has none
				list := stageMasks(&f.staging, ps.stream, r.encoder.scored[first:][:rows], own, o.maskWords())
				ps.stream.Fence()
				return list
			})
		}
		r.endStep(f)
		return r.fault()
	})
}

// stageMasks returns the address of a copy of list that points to copies of the masks.
func stageMasks(s *staging, stream *cu.Stream, list []scored, masks []op.Mask, mostWords int) cu.Ptr {
	offset := len(list) * scoredBytes
	bytes := offset
	for _, mask := range masks {
		bytes += 4 * min(len(mask), mostWords)
	}
	memory := s.take(stream, bytes)
	for i, mask := range masks {
		if mask = mask[:min(len(mask), mostWords)]; len(mask) > 0 {
			list[i].mask, list[i].maskWords = memory.Ptr().Add(offset), int32(len(mask))
			offset += copy(memory[offset:], cu.Bytes(mask))
		}
	}
	copy(memory, cu.Bytes(list))
	return memory.Ptr()
}
