package cuda

import (
	"errors"
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
)

// maxSlots keeps the partitions of decode attention within the 65,535 rows of a grid.
const maxSlots = 1 << 15

func checkSupport(program op.Program, groups []op.StateGroup, config op.Config, h hardware) error {
	switch {
	case config.DType != op.BF16 && config.DType != op.F16:
		return invalid.DType.Blame(fmt.Errorf("a GPU computes in bfloat16 or float16, not %v", config.DType))
	case config.KVDType != config.DType && config.KVDType != op.FP8:
		return fmt.Errorf("on a GPU the KV cache is %v like the activations, or fp8, not %v", config.DType, config.KVDType)
	case config.Slots > maxSlots:
		return invalid.MaxBatchSize.Errorf("is %d, and a GPU takes at most %d", config.Slots, maxSlots)
	case config.KVDType == op.FP8 && !h.hasFP8():
		return invalid.KVCacheDType.Blame(fmt.Errorf("an fp8 KV cache needs sm_89 or later, and this GPU is %s", h.architecture()))
	}
	for _, group := range groups {
		if group.HeadDim > maxHeadDim {
			return fmt.Errorf("the head size is %d, and a GPU takes at most %d", group.HeadDim, maxHeadDim)
		}
	}
	// Kernels load rows in whole 16 bytes, except for a router's scores, a gate of one column and a recurrence's steps.
	anyWidth := map[*op.Value]bool{}
	for _, o := range slices.Backward(program) {
		if route, ok := o.(*op.Route); ok {
			anyWidth[route.Scores] = true
			continue
		}
		if mul, ok := o.(*op.Mul); ok && mul.Gate.Width == 1 {
			anyWidth[mul.Gate] = true
		}
		if recurrence, ok := o.(*op.Recurrence); ok {
			anyWidth[recurrence.Step.Whole()] = true
		}
		if pick, ok := o.(*op.Pick); ok { // which copies the padding too
			anyWidth[pick.Out] = true
		}
		for _, v := range op.Writes(o) {
			if v.Width%8 != 0 && !anyWidth[v] {
				return fmt.Errorf("the model has a width of %d, and a GPU needs multiples of 8", v.Width)
			}
		}
		if err := checkOp(o, groups, h); err != nil {
			return err
		}
	}
	return checkAdapted(program, config)
}

func checkOp(o op.Op, groups []op.StateGroup, h hardware) error {
	switch o := o.(type) {
	case *op.Embed:
		if o.Table.Quantization.Format != op.Unquantized {
			return errors.New("a GPU keeps embeddings in 16 bits")
		}
	case *op.Linear:
		return checkWeight(o.Weight, h)
	case *op.Output:
		return checkWeight(o.Weight, h)
	case *op.Experts:
		return checkMoE(o, h)
	case *op.Norm:
		if o.Gain.Cols%8 != 0 {
			return fmt.Errorf("the model normalizes groups of %d columns, and a GPU needs multiples of 8", o.Gain.Cols)
		}
	case *op.JointNorm:
		return checkViews(o.In, o.In.Columns(o.QGain.Cols, o.KGain.Cols))
	case *op.LatentAttention:
		return checkLatent(o, groups[o.Group].Latent)
	case *op.Mul:
		if o.Gate.Width > 1 {
			return checkViews(o.Gate)
		}
	case *op.Conv:
		return checkViews(o.In)
	case *op.Recurrence:
		return checkRecurrence(o)
	case *op.GatedNorm:
		if o.GroupSize%8 != 0 {
			return fmt.Errorf("the model normalizes groups of %d, and a GPU needs multiples of 8", o.GroupSize)
		}
		return checkViews(o.Gate)
	case *op.Attention:
		group := groups[o.Group]
		if ratio, most := o.Heads/group.KVHeads, queriesInTile(group.HeadDim); ratio > most {
			return fmt.Errorf("%d query heads share a KV head, and a GPU takes at most %d", ratio, most)
		}
		if group.HeadDim%8 == 0 { // other heads are loaded a number at a time
			return checkViews(o.Q, o.K, o.V)
		}
	}
	return nil
}

func checkViews(views ...*op.Value) error {
	for _, v := range views {
		if v != nil && v.Col%8 != 0 {
			return fmt.Errorf("the model splits a value at column %d, and a GPU needs multiples of 8", v.Col)
		}
	}
	return nil
}

// checkWeight refuses to quantize to FP8 without its instructions. Codes that are stored already run weight-only.
func checkWeight(w *op.Weight, h hardware) error {
	if w.Quantization.Format == op.FormatFP8 && !h.hasFP8() && w.Parts[0].Stored == nil {
		return fmt.Errorf("fp8 weights need sm_89 or later, and this GPU is %s: use int8 or int4 ones", h.architecture())
	}
	return nil
}
