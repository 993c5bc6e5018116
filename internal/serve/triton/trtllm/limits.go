package trtllm

import "github.com/aloft/aloft/internal/executor"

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
	sequences, pieces := 0, 0
	for _, r := range b.rows {
		sequences += max(r.N, r.Width, 1)
		pieces += r.sequences()
	}
	if sequences > maxSequences {
		return invalid("the request", "asks for %d sequences in all, and the most is %d", sequences, maxSequences)
	}
	limit, width := maxAnswerBytes, (*row).generatedValues
	if b.model.Kind == Preprocessing {
		limit, width = maxPreprocessedBytes, (*row).preprocessedValues
	}
	if size := 4 * pieces * b.longest(width); size > limit {
		return invalid("the request", "could have an answer of %d MiB, which is over the limit of %d MiB: ask for fewer or shorter rows", size>>20, limit>>20)
	}
	return nil
}

// generatedValues is about the most that one of the row's pieces can hold.
func (r *row) generatedValues() int {
	info, beams := &r.batch.engine.Info, max(r.Width, 1)
	prompt := min(len(r.Prompt), info.MaxSeqLen) // the engine refuses a longer one, and says why
	output := max(min(*r.MaxTokens, info.MaxSeqLen-prompt), 0)
	values := beams * (prompt + output)
	if r.PromptLogits {
		values += prompt * info.Vocab
	}
	if r.Logits {
		values += beams * output * info.Vocab
	}
	return values
}

func (r *row) preprocessedValues() int {
	values := len(r.Prompt) + 2*(wordTokens(r.StopWordIDs)+wordTokens(r.BadWordIDs))
	if len(r.LogitBias) > 0 {
		values += r.batch.engine.Info.Vocab
	}
	return values
}
