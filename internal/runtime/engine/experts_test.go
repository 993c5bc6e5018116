package engine

import (
	"testing"

	"github.com/aloft/aloft/internal/runtime/build"
	"github.com/aloft/aloft/internal/runtime/world"
)

const (
	mixtral  = "../../../testdata/models/mixtral"
	qwen3MoE = "../../../testdata/models/qwen3-moe" // with a dense layer between two MoE layers
)

func TestQuantizedExpertsBuildAndShard(t *testing.T) {
	for _, quantization := range []string{"fp8", "int8", "int4"} {
		o := Options{Quantization: quantization, Layout: world.Layout{TP: 2, PP: 3}}
		answersOf(t, built(t, qwen3MoE, build.Options{Options: o}), Options{}).mustBeNear(t, o, answersOf(t, qwen3MoE, o), 0)
	}
}
