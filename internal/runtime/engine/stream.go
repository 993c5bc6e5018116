package engine

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"iter"

	"github.com/aloft/aloft/internal/runtime/executor"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/text/reply"
	"github.com/aloft/aloft/internal/text/tokenizer"
)

// Output is one sequence with its text: the whole of it in a Result, and what is new in
// Stream.Outputs. Text can lag behind the tokens, by an unfinished character or a possible
// stop string or marker.
type Output struct {
	executor.Output
	reply.Reply
	// Stop is the stop string that ended the sequence, if one did. Cut is what that took off the
	// text, where its special tokens may be left out.
	Stop, Cut string
	// called is whether the sequence has called a tool, now or earlier, and left no call unfinished.
	called bool
}

// FinishReason is "stop", "tool_calls", "length", "timeout", "cancelled" or "error", and empty while
// the sequence runs.
func (o *Output) FinishReason() string {
	if o.called && (o.Finish == executor.EndToken || o.Finish == executor.StopWord) {
		return "tool_calls"
	}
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
	tokenizer *tokenizer.Tokenizer // or nil
	noText    bool
	context   []int32 // the tokens whose text the output continues
	prompt    []int32
	stopping  generation.Stopping
	plan      reply.Plan
	// callSalt gives a call the same id in Outputs and in Wait.
	callSalt string
	read     bool
}

// newStream returns a request's stream. The caller sets its tokens once the request is submitted.
func (t *Text) newStream(r *Request) *Stream {
	s := &Stream{tokenizer: t.Tokenizer, noText: r.NoText, prompt: r.Prompt, stopping: r.Stopping, plan: r.Reply}
	if !r.isChat { // a chat reply does not continue the prompt's text
		s.context = r.Prompt
	}
	return s
}

// Outputs yields what is new in each sequence as it comes. Each sequence's last Output, and no other,
// has a Finish. If the request fails, the error follows them. Leaving the loop early cancels the
// request. A stream can be iterated only once.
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
				q = s.newSequence(tokens.Index)
				sequences[tokens.Index] = q
			}
			if q.stopped {
				continue // the executor generated these before it learned of the stop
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

// Wait returns the whole result once the request has ended, whatever Outputs has yielded. After an error, the
// result holds what was generated before it.
func (s *Stream) Wait() (Result, error) {
	if (len(s.stopping.Stop) > 0 || s.plan.EndsEarly()) && !s.read {
		for range s.Outputs() { //nolint:revive // such an end is found only by detokenizing
		}
	}
	whole, err := s.tokens.Wait()
	result := Result{Outputs: make([]Output, len(whole.Outputs)), Prompt: whole.Prompt, Stats: whole.Stats}
	for i, tokens := range whole.Outputs {
		result.Outputs[i] = s.newSequence(tokens.Index).advance(tokens)
		result.Stats.GeneratedTokens -= len(tokens.Tokens) - len(result.Outputs[i].Tokens)
	}
	return result, err
}

// Prompt returns the request's prompt.
func (s *Stream) Prompt() []int32 { return s.prompt }

// PromptScores is Result.Prompt, which is complete once Outputs has yielded a token.
func (s *Stream) PromptScores() executor.Scores { return s.tokens.Snapshot().Prompt }

// Cancel ends the request with executor.Cancelled and no error.
func (s *Stream) Cancel() { s.tokens.Cancel() }

// sequence detokenizes one sequence incrementally. The text does not depend on how the tokens are grouped, so
// the streamed outputs concatenate to the final result.
type sequence struct {
	*generation.Stopping
	tokenizer  *tokenizer.Tokenizer
	decoder    *tokenizer.Stream
	finder     stopFinder
	parser     *reply.Parser
	length     int
	cumLogProb float64
	stopped    bool
}

// NewDecoder returns an incremental detokenizer that produces the text which the stream parses, or nil if
// there is no tokenizer.
func (s *Stream) NewDecoder() *tokenizer.Stream {
	if s.tokenizer == nil {
		return nil
	}
	decoder := s.tokenizer.NewStream(s.context, !s.stopping.KeepSpecialTokens)
	decoder.Show(s.plan.Markup()...)
	return decoder
}

func (s *Stream) newSequence(index int) *sequence {
	q := &sequence{Stopping: &s.stopping, tokenizer: s.tokenizer, finder: stopFinder{stops: s.stopping.Stop}}
	if s.tokenizer != nil && !s.noText {
		q.decoder = s.NewDecoder()
		s.callSalt = cmp.Or(s.callSalt, rand.Text()[:16])
		q.parser = s.plan.NewParser(fmt.Sprintf("call_%s_%d_", s.callSalt, index))
	}
	return q
}

// advance detokenizes the next tokens. It drops those that follow a completed stop string, or a completed
// tool call if only one is allowed.
func (q *sequence) advance(tokens executor.Output) Output {
	output := Output{Output: tokens}
	if q.decoder == nil {
		return output
	}
	for i, token := range tokens.Tokens {
		q.length++
		if len(tokens.LogProbs) > 0 {
			q.cumLogProb += float64(tokens.LogProbs[i])
		}
		if tokens.Finish == executor.EndToken && i == len(tokens.Tokens)-1 && !q.IncludeStop {
			break
		}
		text, found := q.decode(token)
		if q.IncludeStop {
			text, found.text = text+found.text, ""
		}
		output.Stop, output.Cut = found.stop, found.text
		q.parser.Push(text)
		if q.stopped = output.Stop != "" || q.parser.Done(); q.stopped {
			output.Scores = firstScores(tokens.Scores, i+1)
			output.CumLogProb, output.Finish = q.cumLogProb, executor.StopWord
			break
		}
	}
	if q.stopped {
		q.parser.End("", false)
	} else if tokens.Finish != executor.NotFinished {
		q.parser.End(q.finder.flush()+q.decoder.Flush(), tokens.Finish != executor.EndToken && tokens.Finish != executor.StopWord)
	}
	output.Reply, output.called = q.parser.Take(), q.parser.Called()
	return output
}

func (q *sequence) decode(token int32) (string, stopMatch) {
	mayStop := q.length >= q.MinTokens
	if q.decoder.Skips(token) {
		return q.finder.skip(string(q.tokenizer.TokenBytes(token)), mayStop)
	}
	return q.finder.push(q.decoder.Push(token), mayStop)
}

func firstScores(s executor.Scores, n int) executor.Scores {
	return executor.Scores{Tokens: first(s.Tokens, n), LogProbs: first(s.LogProbs, n), Top: first(s.Top, n), Logits: first(s.Logits, n)}
}

func first[T any](list []T, n int) []T { return list[:min(n, len(list))] }
