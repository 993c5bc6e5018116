package checkpoint

import (
	"reflect"
	"testing"
)

func TestGeneration(t *testing.T) {
	for text, want := range map[string]Generation{
		`{"eos_token_id": [9, 2]}`:                            {EndTokens: []int32{2, 9}},
		`{"eos_token_id": 9.0, "temperature": 0.7}`:           {EndTokens: []int32{2, 9}, Temperature: new(0.7)},
		`{"eos_token_id": null, "do_sample": true}`:           {Sample: true},
		"\ufeff{\r\n\"top_k\": -1, \"min_p\": 0.25\r\n}\r\n":  {MinP: 0.25},
		`{"top_k": 20.0, "top_p": 1.0e-1, "min_p": 0.05}`:     {TopK: 20, TopP: 0.1, MinP: 0.05},
		`{"stop_strings": "NaN \" 2.0"}`:                      {Stop: []string{`NaN " 2.0`}},
		`{"eos_token_id": 2, "bad_words_ids": [[2], [2, 3]]}`: {BadWords: [][]int32{{2, 3}}},
		`{"sequence_bias": [[[5], -2.5], [[6, 7], -Infinity], [[8], 1.0]]}`: {
			Biases: map[int32]float64{5: -2.5, 8: 1}, BadWords: [][]int32{{6, 7}},
		},
		`{"sequence_bias": [[[6, 7], 1.5]], "typical_p": 0.9, "max_time": Infinity, "chat_format": "chatml"}`: {
			Ignored: []string{"chat_format", "max_time", "sequence_bias", "typical_p"},
		},
		`{"typical_p": 1.0, "num_beams": 1, "eta_cutoff": 0.0, "max_time": null, "pad_token_id": 3, "_from_model_config": true}`: {},
	} {
		if want.EndTokens == nil {
			want.EndTokens = []int32{2} // the config's
		}
		got := open(t, copyModel(t, "llama-tied", map[string]string{generationFile: text})).Generation
		if !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, want %+v", text, got, want)
		}
	}
}

func TestTheConfigStandsInForAMissingGenerationConfig(t *testing.T) {
	files := map[string]string{configFile: `{"model_type": "llama", "do_sample": true, "suppress_tokens": [7], "num_beams": 4}`}
	want := Generation{Sample: true, Suppressed: []int32{7}, Ignored: []string{"num_beams"}}
	if got := open(t, copyModel(t, "llama-tied", files)).Generation; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	files[generationFile] = "{}"
	if got := open(t, copyModel(t, "llama-tied", files)).Generation; !reflect.DeepEqual(got, Generation{}) {
		t.Errorf("beside an empty generation_config.json, got %+v", got)
	}
}
