package engine

import (
	"testing"

	"github.com/aloft/aloft/internal/runtime/build"
	"github.com/aloft/aloft/internal/runtime/world"
)

// sharedKV has six layers. The last three read the KV of layers 1 and 2, and all have per-layer embeddings.
const sharedKV = tinyModels + "gemma4"

// With six stages, k and v pass through stages that do not read them. The reference refuses a stage whose
// attention reads KV that the stage has not written, or expects other scales.
func TestSharedKVCrossesEveryPipelineCut(t *testing.T) {
	for _, cache := range []string{"auto", "fp8"} {
		t.Run(cache, func(t *testing.T) {
			useReference(t)
			want := answersOf(t, sharedKV, Options{KVCacheDType: cache})
			for _, layout := range []world.Layout{{PP: 2}, {PP: 3, CP: 2}, {PP: 4}, {PP: 6}} {
				answersOf(t, sharedKV, Options{KVCacheDType: cache, Layout: layout}).mustBeNear(t, layout, want, 1e-5)
			}
		})
	}
}

func TestQuantizedEnginesWithSharedKVAnswerAsTheirFoldersDo(t *testing.T) {
	for _, model := range []string{sharedKV, tinyModels + "gemma4-towers-outliers"} {
		for _, o := range []Options{
			{Quantization: "int4"},
			{Quantization: "fp8", KVCacheDType: "fp8", Layout: world.Layout{TP: 2, PP: 3, CP: 1}},
		} {
			answersOf(t, built(t, model, build.Options{Options: o}), Options{KVCacheDType: o.KVCacheDType}).mustBeNear(t, o, answersOf(t, model, o), 0)
		}
	}
}

// The layers that share KV run only for the tokens whose logits are wanted, and no bit depends on which those are.
func TestLogitsWithSharedKVDoNotDependOnWhatElseIsScored(t *testing.T) {
	e, prompt := open(t, sharedKV, Options{DType: "float32", MaxNumTokens: 24}), randomPrompt(1, 45)
	scored := exactly(1, prompt)
	scored.PromptLogProbs = true
	all := complete(t, e, scored).Outputs[0]
	last := complete(t, open(t, sharedKV, Options{DType: "float32"}), exactly(1, prompt)).Outputs[0]
	if len(all.LogProbs) != 1 || all.Tokens[0] != last.Tokens[0] || all.LogProbs[0] != last.LogProbs[0] {
		t.Errorf("with the prompt scored the output is %+v, and without %+v", all, last)
	}
}
