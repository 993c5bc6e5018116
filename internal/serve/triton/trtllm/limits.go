package trtllm

import (
	"context"
	"errors"

	"github.com/aloft/aloft/internal/runtime/budget"
	"github.com/aloft/aloft/internal/runtime/executor"
)

// The engine's limits hold for each row, and these for all rows together. docs/triton.md lists them.
const (
	maxSequences   = 8192
	maxAnswerBytes = executor.MaxLogitGiB << 30
	// maxPreprocessedBytes is lower, since that answer costs its client no wait.
	maxPreprocessedBytes = 256 << 20
)

// checkSize refuses a small request for a huge answer, as when many rows are padded to one long one.
func (b *Batch) checkSize() error {
	if b.model.Kind == Postprocessing {
		return nil
	}
	sequences := 0
	for _, r := range b.rows {
		sequences += max(r.N, r.Width, 1)
	}
	if sequences > maxSequences {
		return invalid("the request", "asks for %d sequences in all, and the most is %d", sequences, maxSequences)
	}
	limit := maxAnswerBytes
	if b.model.Kind == Preprocessing {
		limit = maxPreprocessedBytes
	}
	if built, logits := b.answerBytes(); built+logits > limit {
		return invalid("the request", "could have an answer of %d MiB, which is over the limit of %d MiB: ask for fewer or shorter rows", (built+logits)>>20, limit>>20)
	}
	return nil
}

const (
	// builtCopies is how many copies of a tensor exist while it is built: in rows, stacked, and as text.
	builtCopies = 4
	// messageCopies is how many more exist in a transport that sends whole messages: as bytes, in the message, and
	// compressed.
	messageCopies = 3
)

// ChargeAnswer charges the account in ctx for the answer's tensors, beside the engine's results. Logits
// stay in the engine's rows, so they cost nothing more where the transport streams them out.
func (b *Batch) ChargeAnswer(ctx context.Context, streamsOut bool) error {
	built, logits := b.answerBytes()
	bytes := builtCopies * built
	if !streamsOut {
		bytes += messageCopies * (built + logits)
	}
	return charge(ctx, bytes)
}

// chargeText charges for the text of tokens that a client has sent, which can be many times their size.
func (b *Batch) chargeText(ctx context.Context, tokens []int32) error {
	bytes := 0
	for i := 0; i < len(tokens) && b.engine.Tokenizer != nil; i++ {
		bytes += len(b.engine.Tokenizer.TokenBytes(tokens[i]))
	}
	return charge(ctx, (builtCopies+messageCopies)*bytes)
}

func charge(ctx context.Context, bytes int) error {
	err := budget.Charge(ctx, int64(bytes))
	if tooLarge, ok := errors.AsType[*budget.TooLargeError](err); ok {
		return invalid("the answer", "cannot be held: %v; ask for fewer or shorter rows", tooLarge)
	}
	return err
}

// answerBytes is about the most that the answer's tensors can hold, with each row as long as the longest.
func (b *Batch) answerBytes() (built, logits int) {
	responseRows := 0
	for _, r := range b.rows {
		responseRows += r.sequences()
	}
	switch b.model.Kind {
	case Postprocessing:
		return 0, 0 // chargeText has covered it
	case Preprocessing:
		return 4 * responseRows * b.longest((*row).preprocessedValues), 0
	}
	tokens := b.longest(func(r *row) int { prompt, output := r.lengths(); return max(r.Width, 1) * (prompt + output) })
	return 4 * responseRows * tokens, 4 * responseRows * b.longest((*row).logitRows) * b.engine.Info.Vocab
}

func (r *row) lengths() (prompt, output int) {
	limit := r.batch.engine.Info.MaxSeqLen
	prompt = min(len(r.Prompt), limit) // the engine refuses a longer one, and says why
	return prompt, max(min(r.MaxTokens, limit-prompt), 0)
}

// logitRows is the number of logit vectors in one responseRow of r.
func (r *row) logitRows() (rows int) {
	prompt, output := r.lengths()
	if r.PromptLogits {
		rows += prompt
	}
	if r.Logits {
		rows += max(r.Width, 1) * output
	}
	return rows
}

func (r *row) preprocessedValues() int {
	values := len(r.Prompt) + 2*(wordTokens(r.StopWordIDs)+wordTokens(r.BadWordIDs))
	if len(r.LogitBias) > 0 {
		values += r.batch.engine.Info.Vocab
	}
	return values
}
