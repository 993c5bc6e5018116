package optest

import (
	"errors"
	"fmt"
	"math/bits"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

func validateConfig(cfg op.Config) error {
	switch {
	case cfg.DType < op.F32 || cfg.DType > op.BF16 || cfg.KVDType < op.F32 || cfg.KVDType > op.FP8:
		return fmt.Errorf("cannot run activations in %v with a cache in %v", cfg.DType, cfg.KVDType)
	case cfg.Slots < 1 || cfg.MaxTokens < 1 || cfg.MaxSeqLen < 1:
		return errors.New("the limits on slots, tokens and sequence length must be positive")
	case cfg.BlockSize < op.MinBlockSize || cfg.BlockSize > op.MaxBlockSize || bits.OnesCount(uint(cfg.BlockSize)) != 1:
		return fmt.Errorf("block size %d is not a power of two from %d to %d", cfg.BlockSize, op.MinBlockSize, op.MaxBlockSize)
	}
	return nil
}

func validateProgram(p *op.Model) error {
	if len(p.Main) == 0 {
		return errors.New("the program is empty")
	}
	written := map[*op.Value]bool{}
	for i, o := range p.Main {
		_, embeds := o.(*op.Embed)
		_, outputs := o.(*op.Output)
		switch {
		case p.Placement.Ranks <= 1 && (i == 0 && !embeds || outputs != (i == len(p.Main)-1)):
			return errors.New("a program starts with an Embed and ends with its only Output")
		case slices.ContainsFunc(op.Reads(o), func(v *op.Value) bool { return !written[v] }):
			return fmt.Errorf("op %d (%s) reads a value before it is written", i, opName(o))
		case slices.ContainsFunc(op.Writes(o), func(v *op.Value) bool { return written[v] }):
			return fmt.Errorf("op %d (%s) writes a value that is already written", i, opName(o))
		case !shapesAgree(p, i):
			return fmt.Errorf("op %d (%s) has shapes that disagree", i, opName(o))
		}
		for _, v := range op.Writes(o) {
			written[v] = true
		}
	}
	for _, w := range p.Weights() {
		if err := validateWeight(w); err != nil {
			return fmt.Errorf("weight %s: %w", w.Parts[0].Matrix.Name, err)
		}
	}
	return nil
}

// shapesAgree checks op number i. A view equals none of the values that it is compared with, so it is refused
// wherever its op does not allow one.
func shapesAgree(p *op.Model, i int) bool {
	all := func(width int) op.Value { return op.Value{Width: width, Rows: op.AllTokens} }
	scored := func(width int) op.Value { return op.Value{Width: width, Rows: op.ScoredTokens} }
	switch o := p.Main[i].(type) {
	case *op.Embed:
		return *o.Out == all(o.Table.Cols()) && o.In.Input != 0
	case *op.Norm:
		return *o.Out == *o.In && isVector(o.Gain, o.In.Width/o.Groups()) && o.In.Width%o.Gain.Cols == 0 &&
			(o.Bias == nil || isVector(o.Bias, o.Gain.Cols))
	case *op.Add:
		return *o.Out == *o.A && *o.B == *o.A && (o.Scale == nil || isVector(o.Scale, 1))
	case *op.Mul:
		return *o.Out == *o.In && (isView(o.Gate, o.In.Width, o.In.Rows) || isView(o.Gate, 1, o.In.Rows))
	case *op.Linear:
		outputs, parts := o.Out.Width, o.Weight.Parts
		if o.Gated {
			outputs *= 2
		}
		return *o.In == op.Value{Width: o.Weight.Cols(), Rows: o.Out.Rows} && outputs == o.Weight.Rows() &&
			(!o.Gated || len(parts) == 2 && parts[0].Matrix.Rows == o.Out.Width) && (o.Gated || o.Activation != op.ClampedSwiGLU)
	case *op.Route:
		return routeShapesAgree(o)
	case *op.Experts:
		return expertShapesAgree(o, p.Main[i-1])
	case *op.Attention:
		if o.Group < 0 || o.Group >= len(p.Groups) {
			return false
		}
		g := p.Groups[o.Group]
		return o.Layer >= 0 && o.Layer < g.Layers && g.KVHeads > 0 && o.Heads%g.KVHeads == 0 &&
			(*o.Out == all(o.Heads*g.HeadDim) || *o.Out == scored(o.Heads*g.HeadDim) && !o.WritesKV()) && isView(o.Q, o.Out.Width, o.Out.Rows) &&
			(o.WritesKV() && isView(o.K, g.KVHeads*g.HeadDim, op.AllTokens) && isView(o.V, o.K.Width, op.AllTokens) ||
				o.K == nil && o.V == nil && followsWriter(o, p.Main[:i])) &&
			(o.Sinks == nil || isVector(o.Sinks, o.Heads)) &&
			(o.Rope == nil || 2*len(o.Rope.Frequencies) <= g.HeadDim) &&
			(o.HeadNorm == nil || isVector(o.HeadNorm.QGain, g.HeadDim) && isVector(o.HeadNorm.KGain, g.HeadDim) == o.WritesKV())
	case *op.Conv, *op.Recurrence, *op.GatedNorm:
		return recurrentShapesAgree(p, o)
	case *op.LatentAttention:
		return latentShapesAgree(p, o)
	case *op.ShardRMS, *op.JointNorm:
		return jointNormShapesAgree(o)
	case *op.Pick:
		return *o.In == all(o.In.Width) && *o.Out == scored(o.In.Width)
	case *op.Output:
		return *o.In == scored(o.Weight.Cols())
	case *op.Collective:
		return (o.Out == nil) == (o.Kind == op.Send) && (o.In == nil) == (o.Kind == op.Receive)
	}
	return false
}

// isView checks a value that may be some of another's columns.
func isView(v *op.Value, width int, rows op.RowSet) bool {
	whole := v.Whole()
	return v.Width == width && v.Rows == rows && v.Col+width <= whole.Width && *whole == op.Value{Width: whole.Width, Rows: rows}
}

func isVector(t *op.Tensor, length int) bool { return t != nil && t.Rows == 1 && t.Cols == length }

func validateWeight(w *op.Weight) error {
	for _, part := range w.Parts {
		if part.Matrix.Cols != w.Cols() || part.Bias != nil && !isVector(part.Bias, part.Matrix.Rows) {
			return errors.New("the shapes of its parts disagree")
		}
		if s := part.Stored; s != nil && (!slices.Equal(s.Order, w.Order()) || s.Order != nil && !s.Order.Covers(w.Cols())) {
			return errors.New("its parts do not share one order of all inputs")
		}
	}
	if q := w.Quantization; q.Format.Grouped() && !q.Valid() {
		return fmt.Errorf("%v does not take the group size %d", q.Format, q.GroupSize)
	}
	return nil
}

func (r *runner) validateSetup(setup *op.Setup) error {
	s := &setup.Sampling
	badTokens := slices.Concat(s.BadWords...)
	named := slices.Concat(setup.Tokens, s.EndTokens, badTokens)
	for _, bias := range s.Biases {
		named = append(named, bias.Token)
	}
	vocab := r.model.Vocab()
	switch {
	case !within(setup.Slot, len(r.slots)):
		return errors.New("no such slot")
	case setup.Adapter != 0 && r.adapters[setup.Adapter] == nil:
		return fmt.Errorf("LoRA slot %d has no adapter", setup.Adapter)
	case len(setup.Tokens) > r.config.MaxSeqLen+1 || !within(setup.PromptLen, len(setup.Tokens)+1):
		return fmt.Errorf("%d tokens with a prompt of %d do not fit", len(setup.Tokens), setup.PromptLen)
	case slices.ContainsFunc(named, func(token int32) bool { return !within(token, vocab) }):
		return fmt.Errorf("a token lies outside the vocabulary of %d", vocab)
	case slices.ContainsFunc(s.BadWords, func(word []int32) bool { return len(word) == 0 }):
		return errors.New("a bad word is empty")
	case len(s.Biases) > op.MaxBiases || len(badTokens) > op.MaxBadWordTokens || len(s.EndTokens) > op.MaxEndTokens ||
		!within(s.Report.Top, op.MaxTop+1):
		return errors.New("the sampling settings pass a limit")
	}
	return nil
}

func (r *runner) validateRows(rows []op.Row) error {
	tokens, used := 0, map[int32]bool{}
	for _, row := range rows {
		if err := r.validateRow(row); err != nil {
			return fmt.Errorf("row %+v: %w", row, err)
		}
		if used[row.Slot] {
			return fmt.Errorf("slot %d has two rows", row.Slot)
		}
		used[row.Slot] = true
		tokens += int(row.Count)
	}
	if tokens > r.config.MaxTokens {
		return fmt.Errorf("%d tokens in a step of at most %d", tokens, r.config.MaxTokens)
	}
	for group, c := range r.caches {
		if err := c.validateTables(rows); err != nil {
			return fmt.Errorf("KV group %d: %w", group, err)
		}
	}
	return nil
}

func (r *runner) validateRow(row op.Row) error {
	end := int(row.Start + row.Count)
	needed := end
	if row.Scored > 0 && !row.Sample && !row.Verify {
		needed++
	}
	switch {
	case !within(row.Slot, len(r.slots)):
		return errors.New("no such slot")
	case row.Start < 0 || row.Count < 1 || end > r.config.MaxSeqLen:
		return fmt.Errorf("it must run some of the first %d positions", r.config.MaxSeqLen)
	case row.Scored < 0 || row.Scored > row.Count:
		return errors.New("it scores positions that it does not run")
	case row.Sample && row.Scored == 0:
		return errors.New("it samples without scoring")
	case row.Sample && row.Verify:
		return errors.New("it both samples and verifies")
	case needed > len(r.slots[row.Slot].tokens):
		return fmt.Errorf("it needs %d tokens and the slot knows %d", needed, len(r.slots[row.Slot].tokens))
	}
	return nil
}
