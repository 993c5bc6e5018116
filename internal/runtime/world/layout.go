// Package world runs the ranks of one model, as goroutines of this process or as MPI processes,
// behind one op.Runner. docs/parallelism.md describes the design.
package world

import (
	"fmt"
	"slices"
)

// MaxRanks is far above any real layout.
const MaxRanks = 1024

// Layout is the degrees of tensor, pipeline and context parallelism.
type Layout struct {
	TP int `json:"tp_size"`
	PP int `json:"pp_size"`
	CP int `json:"cp_size"`
}

// Single is the layout of one rank.
var Single = Layout{1, 1, 1}

// Size is the number of ranks.
func (l Layout) Size() int { return l.TP * l.PP * l.CP }

func (l Layout) String() string { return fmt.Sprintf("TP %d x PP %d x CP %d", l.TP, l.PP, l.CP) }

// Validate refuses a layout that no model could have.
func (l Layout) Validate() error {
	if min(l.TP, l.PP, l.CP) < 1 || max(l.TP, l.PP, l.CP, l.Size()) > MaxRanks {
		return fmt.Errorf("%v: each size must be at least 1, and their product at most %d", l, MaxRanks)
	}
	return nil
}

// Sampler is the rank that computes the logits: the first of the last stage.
func (l Layout) Sampler() int { return (l.PP - 1) * l.TP * l.CP }

// Layers returns the range of layers of a pipeline stage. The first stages take one more if PP does not
// divide them.
func (l Layout) Layers(stage, layers int) (first, count int) {
	count, extra := layers/l.PP, layers%l.PP
	if stage < extra {
		return stage * (count + 1), count + 1
	}
	return stage*count + extra, count
}

// Rank is one rank of a layout. In Index, the TP rank varies fastest, then the CP rank, then the pipeline
// stage.
type Rank struct {
	Layout
	Index int
}

// Tensor is the rank's index in its TensorGroup: its TP rank.
func (r Rank) Tensor() int { return r.Index % r.TP }

// Context is the rank's index in its ContextGroup: its CP rank.
func (r Rank) Context() int { return r.Index / r.TP % r.CP }

// Stage is the rank's pipeline stage.
func (r Rank) Stage() int { return r.Index / (r.TP * r.CP) }

// TensorGroup lists the ranks of this one's tensor-parallel group, which shard the same matrices.
func (r Rank) TensorGroup() []int { return progression(r.Index-r.Tensor(), 1, r.TP) }

// ContextGroup lists the ranks of this one's context-parallel group, which have the same weights and divide
// the tokens.
func (r Rank) ContextGroup() []int { return progression(r.Index-r.Context()*r.TP, r.TP, r.CP) }

// InStage returns the rank with the same TP and CP ranks in another pipeline stage.
func (r Rank) InStage(stage int) int { return r.Index + (stage-r.Stage())*r.TP*r.CP }

func progression(first, stride, count int) []int {
	ranks := slices.Repeat([]int{first}, count)
	for i := range ranks {
		ranks[i] += i * stride
	}
	return ranks
}
