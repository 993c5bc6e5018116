package checkpoint

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/text/pyjson"
)

// Generation is how a checkpoint's authors want it sampled, under the keys of generation_config.json. A
// setting that they leave out is 0, which means off. Ranges are checked where a request uses them.
type Generation struct {
	Sample bool `json:"do_sample"`
	// Temperature is nil if the file leaves it out, since 0 means greedy.
	Temperature       *float64 `json:"temperature"`
	TopK              int      `json:"top_k"`
	TopP              float64  `json:"top_p"`
	MinP              float64  `json:"min_p"`
	RepetitionPenalty float64  `json:"repetition_penalty"`
	NoRepeatNGram     int      `json:"no_repeat_ngram_size"`

	// Suppressed tokens are banned everywhere, and SuppressedFirst as the first of the output.
	Suppressed      []int32   `json:"suppress_tokens"`
	SuppressedFirst []int32   `json:"begin_suppress_tokens"`
	BadWords        [][]int32 `json:"bad_words_ids"`
	// Biases has the single-token entries of sequence_bias. Entries with a bias of -Infinity go to BadWords.
	Biases map[int32]float64 `json:"-"`

	// MinLength includes the prompt. MinTokens takes precedence over it.
	MinLength int               `json:"min_length"`
	MinTokens int               `json:"min_new_tokens"`
	MaxTokens int               `json:"max_new_tokens"`
	Stop      oneOrList[string] `json:"stop_strings"`
	// EndTokens joins those of config.json and generation_config.json, in rising order.
	EndTokens oneOrList[int32] `json:"eos_token_id"`

	// Ignored names the keys that ask for something which the fields above cannot express.
	Ignored []string `json:"-"`
}

// settledKeys need no warning: they are the keys of Generation, and those that change no token.
var settledKeys = strings.Fields(`
	do_sample temperature top_k top_p min_p repetition_penalty no_repeat_ngram_size suppress_tokens begin_suppress_tokens
	bad_words_ids sequence_bias min_length min_new_tokens max_new_tokens stop_strings eos_token_id
	bos_token_id pad_token_id decoder_start_token_id transformers_version use_cache cache_implementation cache_config
	compile_config disable_compile low_memory prefill_chunk_size renormalize_logits remove_invalid_values
	attn_implementation trust_remote_code`)

// neutralValues has the keys that transformers obeys and aloft does not, with the value that turns each off.
var neutralValues = map[string]string{
	"max_length": "", "max_time": "", "num_return_sequences": "1",
	"num_beams": "1", "num_beam_groups": "1", "length_penalty": "1", "early_stopping": "", "diversity_penalty": "",
	"typical_p": "1", "top_h": "", "epsilon_cutoff": "", "eta_cutoff": "", "penalty_alpha": "", "dola_layers": "",
	"encoder_repetition_penalty": "1", "encoder_no_repeat_ngram_size": "", "exponential_decay_length_penalty": "",
	"forced_bos_token_id": "", "forced_eos_token_id": "", "force_words_ids": "", "constraints": "",
	"guidance_scale": "1", "token_healing": "", "watermarking_config": "",
}

// parseGeneration reads generation_config.json or, as transformers does for a model without one, config.json.
func parseGeneration(text []byte, file string) (g Generation, err error) {
	var keys map[string]json.RawMessage
	if err := pyjson.Decode(text, &keys); err != nil {
		return g, err
	}
	if err := pyjson.Decode(text, &g); err != nil {
		return g, err
	}
	g.TopK = max(g.TopK, 0) // some files turn it off with -1
	// transformers never takes an end token for a bad word.
	g.BadWords = slices.DeleteFunc(g.BadWords, func(word []int32) bool { return len(word) == 1 && slices.Contains(g.EndTokens, word[0]) })
	for _, key := range slices.Sorted(maps.Keys(keys)) {
		neutral, known := neutralValues[key]
		switch {
		case slices.Contains([]string{"null", "false", "0", "[]", "{}", neutral}, string(keys[key])):
		case key == "sequence_bias" && !g.addBiases(keys[key]), known, file == generationFile && !isSettled(key):
			g.Ignored = append(g.Ignored, key)
		}
	}
	return g, nil
}

func isSettled(key string) bool {
	return slices.Contains(settledKeys, key) || slices.ContainsFunc([]string{"_", "output_", "return_"}, func(prefix string) bool {
		return strings.HasPrefix(key, prefix)
	})
}

// addBiases adds the supported entries of a list of [tokens, bias], and reports whether all were supported.
func (g *Generation) addBiases(list json.RawMessage) (whole bool) {
	var pairs [][2]json.RawMessage
	whole = json.Unmarshal(list, &pairs) == nil
	for _, pair := range pairs {
		var tokens []int32
		var bias float64
		switch {
		case json.Unmarshal(pair[0], &tokens) != nil:
			whole = false
		case string(pair[1]) == `"-Infinity"`:
			g.BadWords = append(g.BadWords, tokens)
		case len(tokens) != 1 || json.Unmarshal(pair[1], &bias) != nil:
			whole = false
		case g.Biases == nil:
			g.Biases = map[int32]float64{tokens[0]: bias}
		default:
			g.Biases[tokens[0]] = bias
		}
	}
	return whole
}

// readGeneration takes the settings of the folder's generation_config.json, or else of the config.
func (c *Checkpoint) readGeneration() error {
	file, text := generationFile, []byte(nil)
	err := fs.ErrNotExist
	if c.Dir != "" {
		text, err = pyjson.ReadFile(filepath.Join(c.Dir, file), new(struct{}))
	}
	if errors.Is(err, fs.ErrNotExist) {
		file, text = configFile, c.Config
	} else if err != nil {
		return err
	}
	if c.Generation, err = parseGeneration(text, file); err != nil {
		return fmt.Errorf("%s: %w", filepath.Join(c.Dir, file), err)
	}
	var config struct {
		endTokens
		Text endTokens `json:"text_config"`
	}
	if err := pyjson.Decode(c.Config, &config); err != nil {
		return fmt.Errorf("%s: %w", filepath.Join(c.Dir, configFile), err)
	}
	all := slices.Concat(c.Generation.EndTokens, config.IDs, config.Text.IDs)
	slices.Sort(all)
	c.Generation.EndTokens = slices.Compact(all)
	return nil
}

type endTokens struct {
	IDs oneOrList[int32] `json:"eos_token_id"`
}

// oneOrList is a list that JSON may also give as a single item.
type oneOrList[T any] []T

func (l *oneOrList[T]) UnmarshalJSON(text []byte) error {
	if text[0] != '[' && string(text) != "null" {
		text = slices.Concat([]byte("["), text, []byte("]"))
	}
	return json.Unmarshal(text, (*[]T)(l))
}
