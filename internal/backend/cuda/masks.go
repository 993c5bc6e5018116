package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// A masked step runs as any other up to its first tile of logits. It even replays the same graph,
// whose sampling finds nothing but padding in the step's list. Mask then samples from a list of its own.

// Mask implements op.Runner. The kernel reads the list and the masks where they lie, in pinned memory.
func (r *runner) Mask(masks []op.Mask) error {
	f, ps := &r.frames[(r.submitted-1)%op.MaxInFlight], &r.pass
	return r.device.Do(func() error {
		list := r.encoder.scored
		bytes := len(list) * scoredBytes
		for _, mask := range masks {
			bytes += 4 * len(mask)
		}
		if r.makeRoom(&f.masks, bytes); ps.stream.Err() != nil {
			return r.fault()
		}
		offset := len(list) * scoredBytes
		for i, mask := range masks {
			if len(mask) > 0 {
				list[i].mask, list[i].maskWords = f.masks.Ptr().Add(offset), int32(len(mask))
				offset += copy(f.masks[offset:], cu.Bytes(mask))
			}
		}
		if len(list) > 0 {
			copy(f.masks, cu.Bytes(list))
			ps.stream.Fence()
			r.plan.output.score(ps, f.masks.Ptr())
		}
		ps.stream.Record(f.end)
		return r.fault()
	})
}
