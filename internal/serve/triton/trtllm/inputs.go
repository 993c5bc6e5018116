package trtllm

import (
	"github.com/x448/float16"

	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/serve/triton/tensor"
)

// input is an entry of the table of inputs, which drives the metadata, the checks and the decoding.
type input struct {
	names names
	decoding
}

// decoding says what a tensor looks like, and where one row of it goes.
type decoding struct {
	typ      tensor.Type
	dims     []int64
	required bool
	set      func(*row, tensor.Tensor)
}

var inputs = []input{
	{names{"text_input", "", "QUERY"}, required(scalar(func(r *row, v string) { r.text = v }))},
	{names{"", "input_ids"}, required(list(func(r *row, v []int32) { r.Prompt = v }))},
	{names{"", "input_lengths"}, required(integer(func(r *row, v int) { r.promptLength = v }))},
	{names{"max_tokens", "request_output_len", "REQUEST_OUTPUT_LEN"}, required(integer(func(r *row, v int) { r.SetMaxTokens(v) }))},
	{names{"stream", "streaming"}, scalar(func(r *row, v bool) { r.stream = v })},
	{names{"", stopName}, scalar(func(*row, bool) {})}, // see IsStop
	{both("exclude_input_in_output"), scalar(func(r *row, v bool) { r.echo = !v })},

	{names{"end_id", "end_id", "END_ID"}, scalar(func(r *row, v int32) { r.endID = &v })},
	{names{"pad_id", "pad_id", "PAD_ID"}, scalar(func(r *row, v int32) { r.padID = &v })},
	{both("min_tokens"), integer(func(r *row, v int) { r.MinTokens = v })},
	{both("min_length"), integer(func(r *row, v int) { r.MinTokens = v })},
	{names{"stop_words", "", "STOP_WORDS_DICT"}, list(func(r *row, v []string) { r.stopWords = v })},
	{names{"bad_words", "", "BAD_WORDS_DICT"}, list(func(r *row, v []string) { r.badWords = v })},
	{names{"", "stop_words_list"}, wordList(func(r *row, v []int32) { r.stopList = v })},
	{names{"", "bad_words_list"}, wordList(func(r *row, v []int32) { r.badList = v })},
	{names{"embedding_bias_words", "", "EMBEDDING_BIAS_WORDS"}, list(func(r *row, v []string) { r.biasWords = v })},
	{names{"embedding_bias_weights", "", "EMBEDDING_BIAS_WEIGHTS"}, list(func(r *row, v []float32) { r.biasWeights = v })},
	{names{"", "embedding_bias"}, list(func(r *row, v []float32) { r.bias = v })},

	{both("temperature"), number(func(r *row, v float64) { r.Temperature = &v })},
	{names{"top_k", "runtime_top_k"}, integer(func(r *row, v int) { r.TopK = &v })},
	{names{"top_p", "runtime_top_p"}, number(func(r *row, v float64) { r.TopP = &v })},
	{names{"", "runtime_top_p_min"}, number(func(r *row, v float64) { r.TopPMin = v })},
	{names{"", "runtime_top_p_decay"}, number(func(r *row, v float64) { r.TopPDecay = v })},
	{names{"", "runtime_top_p_reset_ids"}, scalar(func(r *row, v int32) { r.TopPResetID = &v })},
	{both("repetition_penalty"), number(func(r *row, v float64) { r.RepetitionPenalty = &v })},
	{both("presence_penalty"), number(func(r *row, v float64) { r.PresencePenalty = v })},
	{both("frequency_penalty"), number(func(r *row, v float64) { r.FrequencyPenalty = v })},
	{both("seed"), scalar(func(r *row, v uint64) { r.Seed = &v })},
	{both("random_seed"), scalar(func(r *row, v uint64) { r.Seed = &v })},

	{both("num_return_sequences"), integer(func(r *row, v int) { r.N = v })},
	{both("beam_width"), integer(func(r *row, v int) { r.Width = v })},
	{names{"length_penalty", "len_penalty"}, number(func(r *row, v float64) { r.LengthPenalty = v })},
	{names{"", "beam_search_diversity_rate"}, number(func(r *row, v float64) { r.DiversityRate = v })},
	{names{"", "early_stopping"}, scalar(func(r *row, atOnce bool) {
		if !atOnce {
			r.EarlyStopping = generation.StopUnlikely
		}
	})},

	{both("guided_decoding_guide_type"), scalar(func(r *row, v string) { r.guideType = v })},
	{both("guided_decoding_guide"), scalar(func(r *row, v string) { r.guideText = v })},
	{names{"", "draft_input_ids"}, list(func(r *row, v []int32) { r.DraftIDs = v })},
	{names{"num_draft_tokens"}, integer(func(r *row, v int) { r.MaxDraftLen = v })},
	{names{"use_draft_logits"}, scalar(func(*row, bool) {})}, // acceptance is exact either way

	{both("return_log_probs"), scalar(func(r *row, v bool) { r.LogProbs = v })},
	{both("return_context_logits"), scalar(func(r *row, v bool) { r.PromptLogits = v })},
	{both("return_generation_logits"), scalar(func(r *row, v bool) { r.Logits = v })},
	{both("return_perf_metrics"), scalar(func(r *row, v bool) { r.measure = v })},
	{both("return_kv_cache_reuse_stats"), scalar(func(r *row, v bool) { r.measure = v })},
	{both("return_num_input_tokens"), scalar(func(r *row, v bool) { r.countInput = v })},
	{both("return_num_output_tokens"), scalar(func(r *row, v bool) { r.countOutput = v })},

	{names{"", "retention_token_range_starts"}, list(func(r *row, v []int32) { r.keep.starts = v })},
	{names{"", "retention_token_range_ends"}, list(func(r *row, v []int32) { r.keep.ends = v })},
	{names{"", "retention_token_range_priorities"}, list(func(r *row, v []int32) { r.keep.priorities = v })},
	{names{"", "retention_token_range_durations_ms"}, list(func(r *row, v []int32) { r.keep.durations = v })},
	{names{"", "retention_decode_priority"}, integer(func(r *row, v int) { r.keep.outputPriority = &v })},
	{names{"", "retention_decode_duration_ms"}, scalar(func(r *row, v int32) { r.keep.outputDuration = v })},

	{both("lora_task_id"), scalar(func(r *row, v uint64) { r.lora.id = &v })},
	{both("lora_weights"), table(-1, func(r *row, v []float16.Float16) { r.lora.weights = v })},
	{both("lora_config"), table(3, func(r *row, v []int32) { r.lora.config = v })},

	{names{3: "TOKENS_BATCH"}, decoding{tensor.Int32, []int64{-1, -1}, true, func(r *row, t tensor.Tensor) { r.beams = t }}},
	{names{3: "SEQUENCE_LENGTH"}, required(list(func(r *row, v []int32) { r.beamLengths = v }))},
}

// lacking lists the inputs of NVIDIA's backend that aloft does not support, by feature.
var lacking = map[string][]string{
	"prompt tuning":                         {"prompt_embedding_table", "prompt_vocab_size", "prompt_table_extra_id", "prompt_table_extra_ids", "PROMPT_TABLE_EXTRA_ID"},
	"accepting drafts by their probability": {"draft_logits", "draft_acceptance_threshold"},
	"lookahead decoding":                    {"lookahead_window_size", "lookahead_ngram_size", "lookahead_verification_set_size"},
	"encoder-decoder models": {
		"decoder_text_input", "decoder_input_ids", "decoder_input_lengths", "DECODER_QUERY",
		"encoder_input_features", "encoder_output_lengths", "cross_attention_mask", "skip_cross_attn_blocks",
	},
	"images and video": {
		"image_input", "image_bytes_input", "video_bytes_input", "image_url_input", "IMAGE_URL", "IMAGE_BYTES", "VIDEO_BYTES",
		"mrope_rotary_cos_sin", "mrope_position_deltas",
	},
	"disaggregated serving": {"context_phase_params"},
}

func scalar[T tensor.Element](set func(*row, T)) decoding {
	d := list(func(r *row, v []T) { set(r, v[0]) })
	d.dims = []int64{1}
	return d
}

func list[T tensor.Element](set func(*row, []T)) decoding {
	return decoding{typ: tensor.TypeOf[T](), dims: []int64{-1}, set: func(r *row, t tensor.Tensor) { set(r, t.Values.([]T)) }}
}

func integer(set func(*row, int)) decoding { return scalar(func(r *row, v int32) { set(r, int(v)) }) }

func number(set func(*row, float64)) decoding {
	return scalar(func(r *row, v float32) { set(r, float64(v)) })
}

func wordList(set func(*row, []int32)) decoding {
	d := list(set)
	d.dims = []int64{2, -1}
	return d
}

func table[T tensor.Element](columns int64, set func(*row, []T)) decoding {
	d := list(set)
	d.dims = []int64{-1, columns}
	return d
}

func required(d decoding) decoding {
	d.required = true
	return d
}
