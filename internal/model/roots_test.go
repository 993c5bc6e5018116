package model_test

import (
	"path/filepath"
	"testing"
)

// These heads are lists too, and lie under roots that the family tries before the text model's own.
func TestAnotherListOfModulesIsNotTakenForTheLayers(t *testing.T) {
	for _, head := range []string{"score.0.weight", "medusa_head.0.1.weight", "model.mm_projector.0.weight"} {
		t.Run(head, func(t *testing.T) {
			wantLogitsOf(t, "gemma3-vision", resaving{extra: []string{head}}.of(t, filepath.Join(modelsDir, "gemma3-vision")))
		})
	}
}
