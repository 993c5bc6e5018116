package engine

import (
	"bytes"
	"cmp"
	"context"
	"fmt"

	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/resolve"
	"github.com/aloft/aloft/internal/text/tokenizer"
)

// maxModelCost caps the draft model's estimated cost relative to the target's, so that even one that is too large
// to give a speed-up gets tried.
const maxModelCost = 0.375

// startDraftModel loads the draft model as a separate engine on rank 0's device.
func (e *Engine) startDraftModel(ctx context.Context, plan *resolve.Plan) error {
	draft := e.draftModel
	defer draft.closeFiles()
	if err := draft.openBeside(&e.devices, plan.Options); err != nil {
		return err
	}
	if err := draft.start(ctx, plan); err != nil {
		return err
	}
	return sameTokens(e.Tokenizer, draft.Tokenizer)
}

// sameTokens checks that the two vocabularies agree. Either may have extra tokens at its end, and a model may
// have no tokenizer.
func sameTokens(target, draft *tokenizer.Tokenizer) error {
	if target == nil || draft == nil {
		return nil
	}
	for id := range int32(min(target.Size(), draft.Size())) {
		theirs, ours := draft.TokenBytes(id), target.TokenBytes(id)
		if bothSpecial := draft.IsSpecial(id) && target.IsSpecial(id); !bothSpecial && !bytes.Equal(theirs, ours) {
			return fmt.Errorf("its token %d is %.40q and the model's is %.40q, and both need the same tokenizer", id, theirs, ours)
		}
	}
	return nil
}

// speculation gives the executor its sources of drafts and their costs. A step at a small batch size is
// memory bound, so a model's cost is in proportion to the size of its weights.
func (e *Engine) speculation(plan *resolve.Plan) executor.Speculation {
	o := plan.Options
	s := executor.Speculation{Lookup: o.Speculation.Lookup, MaxDraftLen: o.Speculation.MaxDraftLen, Ridge: plan.Ridge}
	if e.draftModel != nil {
		s.Model = e.draftModel.Executor
		s.ModelCost = min(float64(e.draftModel.Info.WeightBytes)/float64(cmp.Or(e.Info.WeightBytes, 1)), maxModelCost)
	}
	return s
}
