package executor

import (
	"iter"
	"slices"
	"sync"
)

// Stream is a submitted request. Its output is buffered until it is read, so a slow reader delays no other
// request. Its methods may be called from any goroutine.
type Stream struct {
	// mu guards result against the loop, which only ever appends to its lists. A reader may
	// therefore keep what it has seen without copying it.
	mu     sync.Mutex
	result Result
	err    error
	// news holds a wake-up until Outputs takes it. Without such a reader it stays full and costs nothing.
	news chan struct{}
	done chan struct{}
	job  *job
}

// Outputs yields what is new in each sequence as it comes, often several tokens at once. Each
// sequence's last Output, and no other, has a Finish. If the request fails, the error follows
// them. Leaving the loop early cancels the request. Only one loop may run at a time.
func (s *Stream) Outputs() iter.Seq2[Output, error] {
	return func(yield func(Output, error) bool) {
		defer s.Cancel()
		var outputs, seen []Output
		for done := false; !done; {
			select {
			case <-s.news:
			case <-s.done:
			}
			s.mu.Lock()
			outputs, done = append(outputs[:0], s.result.Outputs...), s.result.Stats.Stage == Done
			s.mu.Unlock()

			if seen == nil {
				seen = make([]Output, len(outputs))
			}
			for i, output := range outputs {
				output.Scores = output.from(len(seen[i].Tokens))
				if (len(output.Tokens) > 0 || output.Finish != seen[i].Finish) && !yield(output, nil) {
					return
				}
			}
			outputs, seen = seen, outputs
		}
		if <-s.done; s.err != nil {
			yield(Output{}, s.err)
		}
	}
}

// Wait sleeps until the request has ended, without waking for tokens. The result is whole whatever
// Outputs has yielded, and with an error it holds what came before.
func (s *Stream) Wait() (Result, error) {
	<-s.done
	return s.Snapshot(), s.err
}

// Snapshot is the result so far. Its Prompt is complete once any sequence has a token.
func (s *Stream) Snapshot() Result {
	s.mu.Lock()
	defer s.mu.Unlock()
	result := s.result
	result.Outputs = slices.Clone(result.Outputs)
	for i := range result.Outputs {
		result.Outputs[i].Scores = result.Outputs[i].from(0)
	}
	result.Prompt = result.Prompt.from(0)
	return result
}

// Cancel ends the request with Cancelled and no error. A few more tokens may come first.
func (s *Stream) Cancel() { s.tell(message{finish: Cancelled, sequence: allSequences}) }

// Stop ends one sequence with StopWord, for a reader that has found a stop string in its text. A
// few more tokens may come first. A beam search ignores it.
func (s *Stream) Stop(index int) {
	if index >= 0 && index < len(s.job.request.Sequences) && s.job.search == nil {
		s.tell(message{finish: StopWord, sequence: index})
	}
}

func (s *Stream) tell(m message) {
	select {
	case <-s.done:
	default:
		m.job = s.job
		s.job.executor.send(m)
	}
}

// from drops the first n tokens. It also drops spare capacity, so that a reader's append cannot overwrite
// what the loop appends.
func (s Scores) from(n int) Scores {
	return Scores{tail(s.Tokens, n), tail(s.LogProbs, n), tail(s.Top, n), tail(s.Logits, n)}
}

func tail[T any](list []T, n int) []T { return slices.Clip(list[min(n, len(list)):]) }
