package trtllm

import (
	"slices"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/executor"
)

// responseRow is one row of a response: a whole sequence, a streamed delta of one, or all the beams of a search.
type responseRow struct {
	*row
	outputs      []engine.Output
	promptLogits [][]float32
	// stats is zero until the request has ended.
	stats executor.RequestStats
}

// newResponseRow keeps a stop word in the outputs and drops an end token, as TensorRT-LLM does.
func (r *row) newResponseRow(outputs ...engine.Output) *responseRow {
	for i := range outputs {
		o := &outputs[i]
		o.Text += o.Cut
		if n := len(o.Tokens) - 1; o.Finish == executor.EndToken && n >= 0 {
			o.Tokens, o.LogProbs, o.Logits = o.Tokens[:n], o.LogProbs[:min(n, len(o.LogProbs))], o.Logits[:min(n, len(o.Logits))]
		}
	}
	return &responseRow{row: r, outputs: outputs}
}

// sequences is the number of response rows that the row has if it is not streamed. All beams go in one.
func (r *row) sequences() int {
	if r.Width > 1 {
		return 1
	}
	return max(r.N, 1)
}

func (p *responseRow) tokensOf(o *engine.Output) []int32 {
	if p.echo {
		return slices.Concat(p.Prompt, o.Tokens)
	}
	return o.Tokens
}

func (p *responseRow) textOf(o *engine.Output) string {
	if p.echo {
		return p.batch.engine.Tokenizer.Decode(p.Prompt, !p.KeepSpecialTokens) + o.Text
	}
	return o.Text
}

// blocks is how many KV blocks the prompt and one sequence of average length span.
func (p *responseRow) blocks() int {
	size := p.batch.engine.Info.TokensPerBlock
	return (p.stats.PromptTokens + p.stats.GeneratedTokens/p.sequences() + size - 1) / size
}

func (p *responseRow) reusedBlocks() int {
	return p.stats.ReusedTokens / p.batch.engine.Info.TokensPerBlock
}

func (p *responseRow) paddedPrompt() []int32 {
	padded := slices.Repeat([]int32{p.pad()}, p.batch.longest(func(r *row) int { return len(r.Prompt) }))
	copy(padded, p.Prompt)
	return padded
}

// denseBias spans the vocabulary, unless no row has a bias.
func (p *responseRow) denseBias() []float32 {
	if p.batch.longest(func(r *row) int { return len(r.LogitBias) }) == 0 {
		return nil
	}
	bias := make([]float32, max(p.batch.engine.Info.Vocab, p.batch.engine.Tokenizer.Size()))
	for token, weight := range p.LogitBias {
		bias[token] = float32(weight)
	}
	return bias
}

func (b *Batch) longest(length func(*row) int) (most int) {
	for _, r := range b.rows {
		most = max(most, length(r))
	}
	return most
}
