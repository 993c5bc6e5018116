package param

var (
	off  = Only{"false"}
	zero = Only{"0"}
	one  = Only{"1"}
	none = Only{"[]", "{}", `""`}
)

// Foreign returns the fields that change the answer in some API or server, each with the values that leave it off.
// A route that generates lays its own table over this one, so that it refuses those that it lacks, where it would
// ignore a field that nobody knows.
func Foreign() Fields {
	return Fields{
		// OpenAI's and aloft's own, which not every route has. Every route has all of generation.Sampling.
		"n": one, "best_of": one, "max_tokens": Only{}, "max_completion_tokens": Only{}, "max_output_tokens": Only{}, "min_tokens": zero,
		"stop": none, "stop_sequences": none, "stop_token_ids": none, "stop_word_ids": none, "ignore_eos": off,
		"include_stop": off, "include_stop_str_in_output": off, "keep_special_tokens": off, "skip_special_tokens": Only{"true"},
		"use_beam_search": off, "beam_width": one, "beam_search_diversity_rate": zero,
		"logprobs": off, "top_logprobs": zero, "prompt_logprobs": Only{}, "context_logits": off, "generation_logits": off,
		"response_format": Only{`{"type":"text"}`}, "structured_outputs": none,
		"guided_json": Only{}, "guided_regex": Only{}, "guided_choice": Only{}, "guided_grammar": Only{},
		"messages": none, "prompt": none, "input": none, "system": none, "instructions": none, "documents": none, "suffix": none, "echo": off,
		"tools": none, "functions": none, "chat_template": Only{}, "continue_final_message": off, "truncate_prompt_tokens": Only{},
		"adapter": none,

		// vLLM's.
		"allowed_token_ids": none, "logprob_token_ids": none, "logits_processors": none, "prompt_embeds": Only{},
		"truncation_side": Only{`"left"`}, "repetition_detection": none, "vllm_xargs": none, "kv_transfer_params": none,
		"include_reasoning": Only{"true"}, "return_token_ids": off, "return_tokens_as_token_ids": off, "return_token_offsets": off,
		"return_prompt_text": off, "return_assistant_tokens_mask": off,

		// SGLang's, transformers' and OpenRouter's.
		"regex": none, "ebnf": none, "stop_regex": none, "no_stop_trim": off, "lora_path": none, "custom_logit_processor": none,
		"max_new_tokens": Only{}, "min_new_tokens": zero, "do_sample": Only{"true"}, "num_beams": one, "num_return_sequences": one,
		"typical_p": one, "top_a": zero,

		// llama.cpp's and Ollama's.
		"grammar": none, "json_schema": Only{}, "n_predict": Only{"-1"}, "num_predict": Only{"-1"}, "repeat_penalty": one,
		"mirostat": zero, "tfs_z": one, "top_n_sigma": Only{"-1"}, "dynatemp_range": zero, "dry_multiplier": zero, "xtc_probability": zero,

		// Anthropic's, which changes no answer and is no misspelling of seed.
		"speed": Ignored{},
	}
}
