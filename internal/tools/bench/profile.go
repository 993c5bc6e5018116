package bench

import (
	"cmp"
	"slices"
	"time"

	"github.com/aloft/aloft/internal/op"
)

// Profile is the device's time by op, with the device's peak bandwidth and FLOP/s for comparison.
type Profile struct {
	CeilingBytesPerS          float64 `json:"ceiling_bytes_per_s"`
	CeilingFLOPsPerS          float64 `json:"ceiling_flops_per_s"`
	CeilingQuantizedFLOPsPerS float64 `json:"ceiling_quantized_flops_per_s"`
	// Ops is sorted by time, longest first.
	Ops []OpProfile `json:"ops"`
}

// OpProfile sums the runs of all ops with one name. Its rates count only the minimum bytes and FLOPs that they need.
type OpProfile struct {
	Name      string  `json:"name"`
	Calls     int64   `json:"calls"`
	TimeMS    float64 `json:"time_ms"`
	Share     float64 `json:"share"`
	BytesPerS float64 `json:"bytes_per_s"`
	FLOPsPerS float64 `json:"flops_per_s"`
}

// newProfile describes what ran between two readings. It is nil if the ops were not timed.
func newProfile(before, after []op.OpStats, ceilings op.Ceilings) *Profile {
	if len(after) == 0 {
		return nil
	}
	earlier := map[string]op.OpStats{}
	for _, o := range before {
		earlier[o.Name] = o
	}
	p := &Profile{
		CeilingBytesPerS: ceilings.BytesPerSecond, CeilingFLOPsPerS: ceilings.FLOPsPerSecond,
		CeilingQuantizedFLOPsPerS: ceilings.QuantizedFLOPsPerSecond,
	}
	var total time.Duration
	for _, o := range after {
		old := earlier[o.Name]
		if spent := o.Time - old.Time; spent > 0 {
			total += spent
			p.Ops = append(p.Ops, OpProfile{
				Name: o.Name, Calls: o.Calls - old.Calls, TimeMS: milliseconds(spent),
				BytesPerS: perSecond(float64(o.Bytes-old.Bytes), spent), FLOPsPerS: perSecond(float64(o.FLOPs-old.FLOPs), spent),
			})
		}
	}
	for i := range p.Ops {
		p.Ops[i].Share = p.Ops[i].TimeMS / milliseconds(total)
	}
	slices.SortStableFunc(p.Ops, func(a, b OpProfile) int { return cmp.Compare(b.TimeMS, a.TimeMS) })
	return p
}
