package engine

import (
	"slices"

	"github.com/aloft/aloft/internal/invalid"
)

// infillMarkers has the fill-in-the-middle (FIM) tokens of each family. They come before the prefix, before the
// suffix and before the middle, which the model writes.
var infillMarkers = [][3]string{
	{"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"}, // Qwen, Granite 4, CodeGemma
	{"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},       // StarCoder, Granite 3
	{"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},       // DeepSeek
}

// infillEnds are the tokens that follow a middle in training data. A chat model's own end tokens may lack them.
var infillEnds = []string{
	"<|endoftext|>", "<|end_of_text|>", "<|fim_pad|>", "<fim_pad>", "<|file_sep|>", "<file_sep>", "<|file_separator|>", "<|repo_name|>",
}

// Infill is how a model is asked for the text between a prefix and a suffix.
type Infill struct {
	markers []int32
	// Ends are the tokens that end the middle, besides the model's own end tokens.
	Ends []int32
}

// Infill returns the model's way to fill in the middle, or an error about the field "suffix".
func (e *Engine) Infill() (Infill, error) {
	for _, texts := range infillMarkers {
		if markers := e.tokensSpelled(texts[:]); len(markers) == len(texts) {
			return Infill{markers, slices.Concat(markers, e.tokensSpelled(infillEnds))}, nil
		}
	}
	return Infill{}, invalid.Field("suffix", "needs fill-in-the-middle tokens such as %s, which this model lacks", infillMarkers[0][0])
}

// tokensSpelled returns the ids of those texts that are tokens of the model.
func (e *Engine) tokensSpelled(texts []string) (ids []int32) {
	for i := 0; i < len(texts) && e.Tokenizer != nil; i++ {
		if id, ok := e.Tokenizer.ID(texts[i]); ok && int(id) < e.Info.Vocab {
			ids = append(ids, id)
		}
	}
	return ids
}

// Prompt returns the prompt for the text between prefix and suffix. opening is any BOS.
func (f Infill) Prompt(opening, prefix, suffix []int32) []int32 {
	return slices.Concat(opening, f.markers[:1], prefix, f.markers[1:2], suffix, f.markers[2:])
}
