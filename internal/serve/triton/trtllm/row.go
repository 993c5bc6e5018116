package trtllm

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/serve/triton/tensor"
)

// strongestBias stands in for an infinite one, which the engine would refuse.
const strongestBias = 1e9

// row is one index of a request's batch dimension. The table of inputs fills it, and settle converts the raw inputs
// into the engine's Request.
type row struct {
	engine.Request
	batch *Batch
	index int

	text                           string
	promptLength                   int
	endID, padID                   *int32
	stopWords, badWords, biasWords []string
	stopList, badList              []int32
	biasWeights, bias              []float32
	keep                           retention
	guideType, guideText           string
	lora                           loraTask

	stream, echo, measure, countInput, countOutput bool

	// Postprocessing turns beams into texts.
	beams       tensor.Tensor
	beamLengths []int32
	texts       []string
}

type retention struct {
	starts, ends, priorities, durations []int32
	outputPriority                      *int
	outputDuration                      int32
}

// newRow has TensorRT-LLM's defaults, which take nothing from a checkpoint's generation_config.json.
func (b *Batch) newRow(index int) *row {
	r := &row{batch: b, index: index, echo: !b.model.ExcludeInput}
	r.Sampling = generation.Sampling{
		Temperature: new(1.0), TopK: new(0), TopP: new(0.0), MinP: new(0.0), RepetitionPenalty: new(1.0), NoRepeatNGramSize: new(0),
		LogitBias: map[int32]float64{},
	}
	r.Defaults, r.EarlyStopping = engine.NoDefaults, generation.StopAtOnce
	r.NoText, r.KeepSpecialTokens = b.model.Kind == Tokens, b.model.KeepSpecial
	return r
}

func (r *row) settle(ctx context.Context) error {
	switch r.batch.model.Kind {
	case Postprocessing:
		return r.decodeBeams(ctx)
	case Tokens:
		r.settleSampling()
		return cmp.Or(r.readGuide(), r.readTokens(), r.readRetention(), r.readAdapter())
	default:
		r.settleSampling()
		return cmp.Or(r.readGuide(), r.readText(ctx), r.readAdapter())
	}
}

func (r *row) settleSampling() {
	if *r.TopP <= 0 {
		*r.TopP = 1
		if *r.TopK == 0 { // with neither filter the choice is greedy, but a bad temperature stays bad
			*r.Temperature = min(*r.Temperature, 0)
		}
	}
	if r.Width > 1 {
		r.N = cmp.Or(r.N, r.Width)
	}
	r.echo = r.echo && !r.stream
	r.IgnoreEOS = r.endID != nil || r.batch.model.Kind == Tokens
	if r.endID != nil && *r.endID != -1 {
		r.StopTokenIDs = []int32{*r.endID}
	}
}

func (r *row) readTokens() (err error) {
	if r.batch.Len() > 1 { // only then is there padding
		if r.promptLength < 0 || r.promptLength > len(r.Prompt) {
			return invalid("input_lengths", "is %d for a row of %d ids", r.promptLength, len(r.Prompt))
		}
		r.Prompt = r.Prompt[:r.promptLength]
	}
	for token, weight := range r.bias {
		if r.addBias(int32(token), weight); len(r.LogitBias) > op.MaxBiases { // before the map outgrows its request
			return invalid("embedding_bias", "is other than 0 for more than the limit of %d tokens", op.MaxBiases)
		}
	}
	if r.StopWordIDs, err = splitWords(r.stopList); err != nil {
		return invalid("stop_words_list", "%v", err)
	}
	if r.BadWordIDs, err = splitWords(r.badList); err != nil {
		return invalid("bad_words_list", "%v", err)
	}
	return nil
}

func (r *row) readText(ctx context.Context) (err error) {
	model := r.batch.model
	if r.Prompt, err = r.batch.tokenize(ctx, "the prompt", r.text, !model.BarePrompt); err != nil {
		return err
	}
	if model.Kind == BLS && r.Width <= 1 { // which also finds a word that is spelled in other tokens
		r.Stop = slices.DeleteFunc(r.stopWords, func(word string) bool { return word == "" })
	} else if r.StopWordIDs, err = r.batch.encodeWords(ctx, "stop_words", r.stopWords, generation.MaxStopWordTokens); err != nil {
		return err
	}
	if r.BadWordIDs, err = r.batch.encodeWords(ctx, "bad_words", r.badWords, op.MaxBadWordTokens); err != nil {
		return err
	}
	if len(r.biasWords) != len(r.biasWeights) {
		return invalid("embedding_bias_weights", "has %d weights for %d words", len(r.biasWeights), len(r.biasWords))
	}
	for i, word := range r.biasWords {
		tokens, err := r.batch.tokenize(ctx, "embedding_bias_words", word, false)
		if err != nil {
			return err
		}
		for _, token := range tokens {
			r.addBias(token, r.biasWeights[i])
		}
	}
	return nil
}

func (r *row) addBias(token int32, weight float32) {
	if weight != 0 {
		r.LogitBias[token] = max(-strongestBias, min(r.LogitBias[token]+float64(weight), strongestBias))
	}
}

func (r *row) readRetention() error {
	k, ranges := &r.keep, len(r.keep.starts)
	if k.durations == nil {
		k.durations = make([]int32, ranges)
	}
	if len(k.ends) != ranges || len(k.priorities) != ranges || len(k.durations) != ranges {
		return invalid("retention_token_range_starts", "must be as long as the ends, the priorities and the durations")
	}
	lasting := func(ms int32) generation.Duration {
		return generation.Duration(time.Duration(max(ms, 0)) * time.Millisecond)
	}
	for i, start := range k.starts {
		r.Retention = append(r.Retention,
			generation.Retention{Start: int(start), End: max(int(k.ends[i]), 0), Priority: int(k.priorities[i]), Duration: lasting(k.durations[i])})
	}
	if k.outputPriority != nil {
		r.Retention = append(r.Retention, generation.Retention{Start: len(r.Prompt), Priority: *k.outputPriority, Duration: lasting(k.outputDuration)})
	}
	return nil
}

func (r *row) decodeBeams(ctx context.Context) error {
	e := r.batch.engine
	if r.beams.Shape[0] != int64(len(r.beamLengths)) {
		return invalid("SEQUENCE_LENGTH", "has %d lengths for %d beams", len(r.beamLengths), r.beams.Shape[0])
	}
	for i, length := range r.beamLengths {
		ids := r.beams.Row(i).Values.([]int32)
		if length < 0 || int(length) > len(ids) {
			return invalid("SEQUENCE_LENGTH", "is %d for a beam of %d ids", length, len(ids))
		}
		if at := slices.IndexFunc(ids[:length], func(id int32) bool { return id < 0 || int(id) >= e.Info.Vocab }); at >= 0 {
			return invalid("TOKENS_BATCH", "has token id %d, and the vocabulary runs from 0 to %d", ids[at], e.Info.Vocab-1)
		}
		if err := r.batch.chargeText(ctx, ids[:length]); err != nil {
			return err
		}
		text, err := e.Decode(ids[:length], !r.KeepSpecialTokens)
		if err != nil {
			return invalid("TOKENS_BATCH", "cannot be used: %v", err)
		}
		r.texts = append(r.texts, text)
	}
	return nil
}

// end is the request's end_id, or else the model's first end token, or else -1.
func (r *row) end() int32 {
	if r.endID != nil {
		return *r.endID
	}
	return append(r.batch.engine.EndTokens(), -1)[0]
}

func (r *row) pad() int32 { return *cmp.Or(r.padID, new(r.end())) }
