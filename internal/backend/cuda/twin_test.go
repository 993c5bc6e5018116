package cuda

import (
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
)

func TestATwinOfTheSameSizeButOtherFieldsDoesNotCompile(t *testing.T) {
	type swapped struct{ Result, Data cu.Ptr }
	type narrow struct {
		Data      cu.Ptr
		Result, _ int32
	}
	nvrtc, spec := openNVRTC(t), smallKernel()
	for _, spec.twins = range []string{twin[swapped]("::Params"), twin[narrow]("::Params")} {
		_, _, err := nvrtc.Compile(spec.source(), kernelFiles(), newCompiler(nvrtc, gpus["sm_80"], Options{}).options)
		if err == nil || !strings.Contains(err.Error(), `static assertion failed with "result"`) {
			t.Errorf("%sgave %v", spec.twins, err)
		}
	}
}
