package engine

import (
	"cmp"
	"context"

	"github.com/aloft/aloft/internal/runtime/executor"
)

// Check returns the *invalid.FieldError that Submit would for a request's fields, without running anything.
func (e *Engine) Check(r Request) error {
	request, err := e.translate(context.Background(), &r, new(lastTranslated))
	if err != nil {
		return err
	}
	return r.reword(e.Executor.Check(request))
}

// Submit queues a request, and returns the errors of executor.Submit. It blocks only if ctx has no memory
// account and the process's budget is full. The request's slices must stay unchanged while the stream is in
// use.
func (e *Engine) Submit(ctx context.Context, r Request) (*Stream, error) {
	streams, err := e.SubmitAll(ctx, []Request{r})
	if err != nil {
		return nil, err
	}
	return streams[0], nil
}

// SubmitAll is Submit for a list, as in executor.SubmitAll.
func (e *Engine) SubmitAll(ctx context.Context, requests []Request) ([]*Stream, error) {
	ctx, release := WithAccount(ctx)
	defer release() // the executor holds the account until the requests end
	translated, streams, guides := make([]executor.Request, len(requests)), make([]*Stream, len(requests)), guideStates{}
	var last lastTranslated
	for i, r := range requests {
		var err error
		if translated[i], err = e.translate(ctx, &r, &last); err != nil {
			return nil, err
		}
		if err := cmp.Or(r.reword(e.Executor.Check(translated[i])), context.Cause(ctx)); err != nil {
			return nil, err
		}
		if err := e.chargeGuide(ctx, &translated[i], guides); err != nil {
			return nil, err
		}
		streams[i] = e.newStream(&r)
	}
	tokens, err := e.Executor.SubmitAll(ctx, translated)
	if err != nil {
		return nil, err
	}
	for i := range streams {
		streams[i].tokens = tokens[i]
	}
	return streams, nil
}

// Complete submits a request and waits for its result.
func (e *Engine) Complete(ctx context.Context, r Request) (Result, error) {
	stream, err := e.Submit(ctx, r)
	if err != nil {
		return Result{}, err
	}
	return stream.Wait()
}
