package model_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
)

// $ALOFT_TEST_DATA/nvfp4 has a folder for each of some published repositories, with only its config.json and
// hf_quant_config.json. Their lists of modules must match the names that a bare config is given.
func TestPublishedNVFP4ConfigsKeepMostWeightsInFourBits(t *testing.T) {
	paths := must(filepath.Glob(filepath.Join(os.Getenv("ALOFT_TEST_DATA"), "nvfp4", "*", "config.json")))(t)
	if len(paths) == 0 {
		t.Skip("ALOFT_TEST_DATA has no published NVFP4 configs")
	}
	for _, path := range paths {
		t.Run(filepath.Base(filepath.Dir(path)), func(t *testing.T) {
			weights, all := map[op.Format]int{}, 0
			for _, w := range record(t, path, nil, model.Options{}).Weights() {
				weights[w.Quantization.Format] += w.Rows() * w.Cols()
				all += w.Rows() * w.Cols()
			}
			if t.Log(weights); 2*weights[op.FormatNVFP4] < all {
				t.Errorf("of %d weights, these are in each format: %v", all, weights)
			}
		})
	}
}
