package trtllm

import (
	"math"
	"slices"
	"time"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve/triton/tensor"
)

// output is a line of the table of outputs.
type output struct {
	names names
	// when says whether a response row produces the output. Nil is always.
	when func(*responseRow) bool
	encoding
}

// encoding says what a tensor looks like, and gives one row of it.
type encoding struct {
	typ  tensor.Type
	dims []int64
	of   func(*responseRow) tensor.Tensor
}

var outputs = []output{
	{names{"text_output"}, nil, perBeam((*responseRow).textOf)},
	{names{"", "output_ids"}, nil, perToken((*responseRow).tokensOf)},
	{names{"", "sequence_length"}, nil, perBeam(func(p *responseRow, o *engine.Output) int32 { return int32(len(p.tokensOf(o))) })},
	{both("cum_log_probs"), scored, perBeam(func(_ *responseRow, o *engine.Output) float32 { return float32(max(o.CumLogProb, -math.MaxFloat32)) })},
	{both("output_log_probs"), scored, perToken(func(_ *responseRow, o *engine.Output) []float32 { return o.LogProbs })},
	{both("context_logits"), func(p *responseRow) bool { return p.promptLogits != nil }, encoding{tensor.FP32, []int64{-1, -1},
		func(p *responseRow) tensor.Tensor { return tensor.SharedMatrix(p.promptLogits) }}},
	{both("generation_logits"), func(p *responseRow) bool { return p.Logits }, encoding{tensor.FP32, []int64{-1, -1, -1}, func(p *responseRow) tensor.Tensor {
		return tensor.Stack(each(p, func(_ *responseRow, o *engine.Output) tensor.Tensor { return tensor.SharedMatrix(o.Logits) })...)
	}}},
	{both("batch_index"), func(p *responseRow) bool { return p.batch.Len() > 1 || slices.Contains(p.batch.wanted, "batch_index") },
		count(func(p *responseRow) int { return p.index })},
	{both("sequence_index"), func(p *responseRow) bool {
		return p.sequences() > 1 || slices.Contains(p.batch.wanted, "sequence_index")
	},
		count(func(p *responseRow) int { return p.outputs[0].Index })},
	{both("num_input_tokens"), func(p *responseRow) bool { return p.countInput }, count(func(p *responseRow) int { return len(p.Prompt) })},
	{both("num_output_tokens"), func(p *responseRow) bool { return p.countOutput }, count(func(p *responseRow) int { return len(p.outputs[0].Tokens) })},

	{both("kv_cache_alloc_new_blocks"), measured, count(func(p *responseRow) int { return p.blocks() - p.reusedBlocks() })},
	{both("kv_cache_reused_blocks"), measured, count((*responseRow).reusedBlocks)},
	{both("kv_cache_alloc_total_blocks"), measured, count((*responseRow).blocks)},
	{both("arrival_time_ns"), measured, moment(func(p *responseRow) time.Time { return p.stats.Arrived })},
	{both("first_scheduled_time_ns"), measured, moment(func(p *responseRow) time.Time { return p.stats.Started })},
	{both("first_token_time_ns"), measured, moment(func(p *responseRow) time.Time { return p.stats.FirstToken })},
	{both("last_token_time_ns"), measured, moment(func(p *responseRow) time.Time { return p.stats.LastToken })},
	{both("total_draft_tokens"), measured, count(func(p *responseRow) int { return p.stats.DraftTokens })},
	{both("total_accepted_draft_tokens"), measured, count(func(p *responseRow) int { return p.stats.AcceptedDraftTokens })},
	{both("acceptance_rate"), measured, single(func(p *responseRow) float32 {
		return float32(p.stats.AcceptedDraftTokens) / float32(max(p.stats.DraftTokens, 1))
	})},

	{names{2: "INPUT_ID"}, nil, vector((*responseRow).paddedPrompt)},
	{names{2: "REQUEST_INPUT_LEN"}, nil, count(func(p *responseRow) int { return len(p.Prompt) })},
	{names{2: "REQUEST_OUTPUT_LEN"}, nil, count(func(p *responseRow) int { return p.MaxTokens })},
	{names{2: "STOP_WORDS_IDS"}, nil, words(func(r *row) [][]int32 { return r.StopWordIDs })},
	{names{2: "BAD_WORDS_IDS"}, nil, words(func(r *row) [][]int32 { return r.BadWordIDs })},
	{names{2: "EMBEDDING_BIAS"}, nil, vector((*responseRow).denseBias)},
	{names{2: "OUT_END_ID"}, nil, single((*responseRow).end)},
	{names{2: "OUT_PAD_ID"}, nil, single((*responseRow).pad)},
	{names{3: "OUTPUT"}, nil, vector(func(p *responseRow) []string { return p.texts })},
}

func scored(p *responseRow) bool   { return p.LogProbs }
func measured(p *responseRow) bool { return p.measure && p.stats.ID != 0 }

func vector[T tensor.Element](of func(*responseRow) []T) encoding {
	return encoding{tensor.TypeOf[T](), []int64{-1}, func(p *responseRow) tensor.Tensor { return tensor.Vector(of(p)...) }}
}

func single[T tensor.Element](of func(*responseRow) T) encoding {
	return encoding{tensor.TypeOf[T](), []int64{1}, func(p *responseRow) tensor.Tensor { return tensor.Vector(of(p)) }}
}

func count(of func(*responseRow) int) encoding {
	return single(func(p *responseRow) int32 { return int32(of(p)) })
}

// moment is 0 for a time that never came.
func moment(of func(*responseRow) time.Time) encoding {
	return single(func(p *responseRow) int64 {
		if of(p).IsZero() {
			return 0
		}
		return of(p).UnixNano()
	})
}

func perBeam[T tensor.Element](of func(*responseRow, *engine.Output) T) encoding {
	return vector(func(p *responseRow) []T { return each(p, of) })
}

func perToken[T tensor.Element](of func(*responseRow, *engine.Output) []T) encoding {
	return encoding{tensor.TypeOf[T](), []int64{-1, -1}, func(p *responseRow) tensor.Tensor {
		return tensor.Stack(each(p, func(p *responseRow, o *engine.Output) tensor.Tensor { return tensor.Vector(of(p, o)...) })...)
	}}
}

func words(of func(*row) [][]int32) encoding {
	return encoding{tensor.Int32, []int64{2, -1}, func(p *responseRow) tensor.Tensor {
		return joinWords(of(p.row), p.batch.longest(func(r *row) int { return wordTokens(of(r)) }))
	}}
}

func each[T any](p *responseRow, of func(*responseRow, *engine.Output) T) []T {
	values := make([]T, len(p.outputs))
	for i := range values {
		values[i] = of(p, &p.outputs[i])
	}
	return values
}
