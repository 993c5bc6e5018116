// Package eval measures how well a model predicts a text, and how far its predictions lie from a
// reference model's.
package eval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/world"
)

// DefaultWindow is the number of tokens that run as one sequence, unless MaxSeqLen gives another.
const DefaultWindow = 512

// Evaluator holds a model, and perhaps its reference.
type Evaluator struct {
	model, reference *engine.Engine
	// blank holds the fields of a Report that do not depend on the text.
	blank Report
}

// Open loads a model, and a reference unless its name is empty. The reference takes the same options,
// except for those being evaluated: weight and KV cache quantization, and the parallel layout.
func Open(ctx context.Context, model, reference string, o engine.Options) (*Evaluator, error) {
	if reference != "" && world.Launched() {
		return nil, errors.New("an MPI launch runs one model, so it takes no --reference: compare perplexities instead")
	}
	o.MaxSeqLen = cmp.Or(o.MaxSeqLen, DefaultWindow)
	// One window runs at a time, and a larger KV cache would take memory that the other model needs.
	o.MaxBatchSize, o.KVCache.Tokens, o.KVCache.NoReuse = 1, o.MaxSeqLen, true

	e := new(Evaluator)
	var err error
	if e.model, err = engine.Open(ctx, model, o); err != nil {
		return nil, err
	}
	e.blank = Report{Model: describe(model, e.model), Window: o.MaxSeqLen}
	if reference == "" {
		return e, nil
	}

	o.Quantization, o.KVCacheDType, o.Layout = "", "", world.Layout{}
	if reference != model {
		o.Revision = ""
	}
	if e.reference, err = engine.Open(ctx, reference, o); err != nil {
		return nil, errors.Join(fmt.Errorf("the reference: %w", err), e.Close())
	}
	e.blank.Comparison = &Comparison{Reference: describe(reference, e.reference)}
	if ours, theirs := e.model.Info.Vocab, e.reference.Info.Vocab; ours != theirs {
		err = fmt.Errorf("the model has a vocabulary of %d tokens and the reference one of %d, so they cannot be compared", ours, theirs)
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

// Close frees the models.
func (e *Evaluator) Close() error {
	if e.reference == nil {
		return e.model.Close()
	}
	return errors.Join(e.model.Close(), e.reference.Close())
}

// Run scores a text, and tells progress how many of its tokens are done. It holds the logits of
// one window at a time, and none without a reference.
func (e *Evaluator) Run(ctx context.Context, text string, progress func(done, total int64)) (Report, error) {
	tokens, err := e.encode(text)
	if err != nil {
		return Report{}, err
	}
	opening := e.model.Tokenizer.Opening()
	if e.blank.Window < max(len(opening), 1)+1 {
		return Report{}, fmt.Errorf("--max-seq-len is %d, which leaves no token to predict", e.blank.Window)
	}

	var sum totals
	var done int64
	for chunk := range slices.Chunk(tokens, e.blank.Window-len(opening)) {
		progress(done, int64(len(tokens)))
		if err := e.score(ctx, slices.Concat(opening, chunk), &sum); err != nil {
			return Report{}, err
		}
		done += int64(len(chunk))
	}
	progress(done, done)
	if sum.tokens == 0 {
		return Report{}, errors.New("the text is too short: it has no token to predict")
	}
	return sum.report(e.blank), nil
}

func (e *Evaluator) encode(text string) ([]int32, error) {
	tokens, err := e.model.Encode(text, false)
	if err != nil || e.reference == nil {
		return tokens, err
	}
	theirs, err := e.reference.Encode(text, false)
	if err != nil {
		return nil, fmt.Errorf("the reference: %w", err)
	}
	if !slices.Equal(tokens, theirs) || !slices.Equal(e.model.Tokenizer.Opening(), e.reference.Tokenizer.Opening()) {
		return nil, errors.New("the model and the reference turn the text into different tokens, so they cannot be compared")
	}
	return tokens, nil
}

// score adds a window's tokens to the totals, except the first, which has no prediction.
func (e *Evaluator) score(ctx context.Context, window []int32, sum *totals) error {
	request := engine.Request{Prompt: window, NoText: true}
	request.ScoreOnly, request.PromptLogProbs, request.PromptLogits = true, true, e.reference != nil
	run := func(model *engine.Engine) (executor.Scores, error) {
		result, err := model.Complete(ctx, request)
		return result.Prompt, err
	}

	predicted, err := run(e.model)
	if err != nil {
		return err
	}
	sum.addModel(predicted)
	if e.reference == nil {
		return nil
	}
	expected, err := run(e.reference)
	if err != nil {
		return fmt.Errorf("the reference: %w", err)
	}
	sum.addReference(predicted, expected)
	return nil
}
