package engine

import (
	"iter"
	"strings"

	"github.com/aloft/aloft/internal/executor"
	"github.com/aloft/aloft/internal/tokenizer"
)

// Output is one sequence with its text: the whole of it in a Result, and what is new in
// Stream.Outputs. Text can lag behind the tokens, by an unfinished character or a possible stop string.
type Output struct {
	executor.Output
	Text string
	// Stop is the stop string that ended the sequence, if one did.
	Stop string
}

// FinishReason is "stop", "length", "timeout", "cancelled" or "error", and empty while the sequence runs.
func (o *Output) FinishReason() string {
	return [...]string{
		executor.EndToken: "stop", executor.StopWord: "stop", executor.Length: "length",
		executor.TimedOut: "timeout", executor.Cancelled: "cancelled", executor.Failed: "error",
	}[o.Finish]
}

// Result is executor.Result with text.
type Result struct {
	Outputs []Output
	Prompt  executor.Scores
	Stats   executor.RequestStats
}

// Stream is a submitted request. It is for one goroutine, apart from Cancel.
type Stream struct {
	tokens    *executor.Stream
	tokenizer *tokenizer.Tokenizer // nil for no text
	prompt    []int32
	stopping  Stopping
	read      bool
}

// Outputs yields what is new in each sequence as it comes. Each sequence's last Output, and no other,
// has a Finish. If the request fails, the error follows them. Leaving the loop early cancels the
// request. There is one loop in a stream's life.
func (s *Stream) Outputs() iter.Seq2[Output, error] {
	return func(yield func(Output, error) bool) {
		s.read = true
		sequences := map[int]*sequence{}
		for tokens, err := range s.tokens.Outputs() {
			if err != nil {
				yield(Output{}, err)
				return
			}
			q := sequences[tokens.Index]
			if q == nil {
				q = s.newSequence()
				sequences[tokens.Index] = q
			}
			if q.stopped {
				continue // the loop ran on before it heard of the stop
			}
			output := q.advance(tokens)
			if q.stopped {
				s.tokens.Stop(output.Index)
			}
			if !yield(output, nil) {
				return
			}
		}
	}
}

// Wait returns the whole result once the request has ended, whatever Outputs has yielded. With an
// error it holds what came before.
func (s *Stream) Wait() (Result, error) {
	if len(s.stopping.Stop) > 0 && !s.read {
		for range s.Outputs() { //nolint:revive // only a reader can find a stop string
		}
	}
	whole, err := s.tokens.Wait()
	result := Result{Outputs: make([]Output, len(whole.Outputs)), Prompt: whole.Prompt, Stats: whole.Stats}
	for i, tokens := range whole.Outputs {
		result.Outputs[i] = s.newSequence().advance(tokens)
		result.Stats.GeneratedTokens -= len(tokens.Tokens) - len(result.Outputs[i].Tokens)
	}
	return result, err
}

// Prompt is the request's.
func (s *Stream) Prompt() []int32 { return s.prompt }

// PromptScores is Result.Prompt, which is complete once Outputs has yielded a token.
func (s *Stream) PromptScores() executor.Scores { return s.tokens.Snapshot().Prompt }

// Cancel ends the request with executor.Cancelled and no error.
func (s *Stream) Cancel() { s.tokens.Cancel() }

// sequence turns the tokens of one sequence into text. The outcome does not depend on how the
// tokens are grouped, so a stream joins to its result.
type sequence struct {
	*Stopping
	decoder    *tokenizer.Stream
	finder     stopFinder
	length     int
	cumLogProb float64
	stopped    bool
}

func (s *Stream) newSequence() *sequence {
	q := &sequence{Stopping: &s.stopping, finder: stopFinder{stops: s.stopping.Stop, keep: s.stopping.IncludeStop}}
	if s.tokenizer != nil {
		q.decoder = s.tokenizer.NewStream(s.prompt, !s.stopping.KeepSpecialTokens)
	}
	return q
}

// advance decodes the next tokens, and drops those after the one that completes a stop string.
func (q *sequence) advance(tokens executor.Output) Output {
	output := Output{Output: tokens}
	if q.decoder == nil {
		return output
	}
	var text strings.Builder
	for i, token := range tokens.Tokens {
		q.length++
		if len(tokens.LogProbs) > 0 {
			q.cumLogProb += float64(tokens.LogProbs[i])
		}
		if tokens.Finish == executor.EndToken && i == len(tokens.Tokens)-1 && !q.IncludeStop {
			break
		}
		piece := q.decoder.Push(token)
		if q.length >= q.MinTokens {
			piece, output.Stop = q.finder.push(piece)
		}
		text.WriteString(piece)
		if q.stopped = output.Stop != ""; q.stopped {
			output.Scores = firstScores(tokens.Scores, i+1)
			output.CumLogProb, output.Finish = q.cumLogProb, executor.StopWord
			break
		}
	}
	if tokens.Finish != executor.NotFinished && !q.stopped {
		text.WriteString(q.finder.flush() + q.decoder.Flush())
	}
	output.Text = text.String()
	return output
}

func firstScores(s executor.Scores, n int) executor.Scores {
	return executor.Scores{Tokens: first(s.Tokens, n), LogProbs: first(s.LogProbs, n), Top: first(s.Top, n), Logits: first(s.Logits, n)}
}

func first[T any](list []T, n int) []T { return list[:min(n, len(list))] }
