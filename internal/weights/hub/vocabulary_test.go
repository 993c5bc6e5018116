package hub

import (
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/text/tokenizer"
)

func TestDownloadsWhatTheTokenizerReads(t *testing.T) {
	for i, wanted := range tokenizer.VocabularyChoices {
		model := files{configFile: "{}", weightsFile: weights}
		for _, name := range slices.Concat(tokenizer.SettingsFiles, slices.Concat(tokenizer.VocabularyChoices[i:]...)) {
			model[name] = name
		}
		h := newFakeHub(t, model)
		h.wantModel(t, Options{}, weights)
		h.wantDownloads(t, slices.Concat([]string{configFile, weightsFile}, tokenizer.SettingsFiles, wanted)...)
	}
}
