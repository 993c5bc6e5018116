package executor

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/kv"
)

// verify compares a client's result with what the request would get alone.
func (s *simulation) verify(c *client, seen map[string]int64) error {
	var refusal *invalid.FieldError
	switch {
	case errors.Is(c.err, ErrQueueFull) && s.config.MaxQueue > 0:
		seen["queue full"]++
		return nil
	case errors.As(c.err, &refusal) && (refusal.Field == "prompt" || refusal.Field == "max_tokens"), errors.Is(c.err, errFault) && c.result.Outputs == nil:
		return nil
	case refusal != nil && (refusal.Field == "n" || refusal.Field == "beam_width") && s.lacksStates(&c.request):
		return nil
	case errors.Is(c.err, ErrNoToken), refusal != nil && slices.Contains([]string{"guide", "min_tokens"}, refusal.Field):
		seen["no token"]++
	case c.err != nil && !errors.Is(c.err, errFault) && (!errors.Is(c.err, context.Canceled) || c.interruption != cancelContext):
		return c.err
	}
	for _, output := range c.result.Outputs {
		seen[output.Finish.String()]++
	}
	if c.readDelay > 0 {
		if joined := join(c.streamed, len(c.result.Outputs)); !reflect.DeepEqual(joined, c.result.Outputs) {
			return fmt.Errorf("the streamed chunks add up to %v, and the result is %v", joined, c.result.Outputs)
		}
	}

	o := &oracle{model: s.model, request: c.request}
	prompt, finite := o.prompt()
	if err := checkScores(c.result.Prompt, prompt, c.err != nil || c.interruption != undisturbed); err != nil {
		return fmt.Errorf("prompt: %w", err)
	}
	if c.request.Width > 1 {
		seen["beam searches"]++
		return s.verifyBeams(c, o)
	}
	spec := s.executor.spec(&c.request)
	for i, got := range c.result.Outputs {
		want := o.generate(spec.Samplings[i], spec.OutputLimit)
		finite = finite && want.Finish != Failed
		cutShort := c.cutShort(got)
		if err := checkScores(got.Scores, want.Scores, cutShort); err != nil || !cutShort && got.Finish != want.Finish {
			return fmt.Errorf("sequence %d ended with %v, and alone with %v: %w", i, got.Finish, want.Finish, err)
		}
	}
	if (errors.Is(c.err, ErrNoToken) || refusal != nil) && finite {
		return fmt.Errorf("the logits are finite, but: %w", c.err)
	}
	return nil
}

// lacksStates reports whether some recurrent group is too small for a request.
func (s *simulation) lacksStates(r *Request) bool {
	need := r.Sequences()
	if r.Guide != nil {
		need *= 2
	}
	return slices.ContainsFunc(s.executor.Stats().KV, func(group kv.Stats) bool { return group.Recurrent && group.Capacity < need })
}

// cutShort reports whether an output ended early because of this client's interruption or error.
func (c *client) cutShort(output Output) bool {
	switch output.Finish {
	case Failed:
		return c.err != nil
	case Cancelled:
		return c.interruption == cancelStream || c.interruption == cancelContext
	case TimedOut:
		return c.interruption == missDeadline
	default:
		return output.Finish == StopWord && output.Index == 0 && c.interruption == stopFirstSequence
	}
}

func (s *simulation) verifyBeams(c *client, o *oracle) error {
	for _, got := range c.result.Outputs {
		want, _ := o.scoreFrom(slices.Concat(c.request.Prompt, got.Tokens), len(c.request.Prompt), c.request.Report)
		if err := checkScores(got.Scores, want, false); err != nil {
			return fmt.Errorf("hypothesis %d: %w", got.Index, err)
		}
	}
	if c.interruption != undisturbed && c.interruption != stopFirstSequence || errors.Is(c.err, errFault) {
		return nil
	}
	config := testConfig(s.config.Vocab)
	config.Depth, config.NoReuse, config.Runner.MaxSeqLen = 1, true, s.config.Runner.MaxSeqLen
	request := c.request
	request.SetMaxTokens(s.executor.outputRoom(&request))
	alone, err := submit(s.T, start(s.T, newFakeDevice(config, s.model), config), request).Wait()
	if !errors.Is(err, c.err) || !reflect.DeepEqual(c.result.Outputs, alone.Outputs) {
		return fmt.Errorf("got %v and error %v, and alone %v and error %v", c.result.Outputs, c.err, alone.Outputs, err) //nolint:errorlint // either may be nil
	}
	return nil
}

// join concatenates the streamed chunks of each sequence. It returns nil if any follows its sequence's Finish.
func join(streamed []Output, sequences int) []Output {
	joined := make([]Output, sequences)
	for _, next := range streamed {
		before := joined[next.Index]
		if before.Finish != NotFinished {
			return nil
		}
		next.Scores = Scores{
			slices.Concat(before.Tokens, next.Tokens), slices.Concat(before.LogProbs, next.LogProbs),
			slices.Concat(before.Top, next.Top), slices.Concat(before.Logits, next.Logits),
		}
		joined[next.Index] = next
	}
	return joined
}
