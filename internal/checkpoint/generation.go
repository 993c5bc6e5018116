package checkpoint

import (
	"encoding/json"
	"errors"
	"slices"
)

// Generation is how a checkpoint's authors want it sampled. A setting that the file leaves out is 0,
// which means off, as in op.Sampling. Ranges are checked where a request uses them.
type Generation struct {
	// Temperature is 0, for greedy, unless the file sets do_sample.
	Temperature       float32
	TopK              int
	TopP, MinP        float32
	RepetitionPenalty float32
	NoRepeatNGram     int
	// EndTokens joins those of config.json and generation_config.json, in rising order.
	EndTokens []int32
}

func (g *Generation) read(path string) error {
	file := struct {
		endTokens
		DoSample          bool    `json:"do_sample"`
		Temperature       float32 `json:"temperature"`
		TopK              int     `json:"top_k"`
		TopP              float32 `json:"top_p"`
		MinP              float32 `json:"min_p"`
		RepetitionPenalty float32 `json:"repetition_penalty"`
		NoRepeatNGram     int     `json:"no_repeat_ngram_size"`
	}{Temperature: 1}
	if _, err := ReadJSON(path, &file); err != nil {
		return err
	}
	if file.DoSample {
		g.Temperature = file.Temperature
	}
	g.TopK, g.TopP, g.MinP = max(file.TopK, 0), file.TopP, file.MinP // some files say off with a top_k of -1
	g.RepetitionPenalty, g.NoRepeatNGram = file.RepetitionPenalty, file.NoRepeatNGram
	g.addEndTokens(file.IDs)
	return nil
}

func (g *Generation) addEndTokens(ids []int32) {
	g.EndTokens = append(g.EndTokens, ids...)
	slices.Sort(g.EndTokens)
	g.EndTokens = slices.Compact(g.EndTokens)
}

type endTokens struct {
	IDs tokenIDs `json:"eos_token_id"`
}

// tokenIDs is one id or a list of them.
type tokenIDs []int32

func (t *tokenIDs) UnmarshalJSON(text []byte) error {
	var id int32
	switch {
	case json.Unmarshal(text, (*[]int32)(t)) == nil:
	case json.Unmarshal(text, &id) == nil:
		*t = tokenIDs{id}
	default:
		return errors.New("eos_token_id must be a token id or a list of them")
	}
	return nil
}
