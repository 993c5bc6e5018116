package cuda

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
)

// constants are the macros that a kernel is compiled with: integers, booleans, floats or C++ text.
type constants map[string]any

func (c constants) with(more constants) constants {
	merged := maps.Clone(c)
	maps.Copy(merged, more)
	return merged
}

func (c constants) String() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(c)) {
		fmt.Fprintf(&text, "#define %s %s\n", name, literal(c[name]))
	}
	return text.String()
}

func literal(value any) string {
	switch value := value.(type) {
	case string:
		return value
	case bool:
		return map[bool]string{false: "0", true: "1"}[value]
	case float32:
		return strconv.FormatFloat(float64(value), 'x', -1, 32) + "f"
	case []float32:
		items := make([]string, len(value))
		for i, item := range value {
			items[i] = literal(item)
		}
		return strings.Join(items, ",")
	}
	return fmt.Sprintf("%d", value)
}

// kernelSpec is all that decides a kernel's code on a given GPU.
type kernelSpec struct {
	file, entry string
	// prelude is source that stands before the file: its constants, and any wgmma functions.
	prelude string
	// twins stands after the file, and checks the structs that Go writes or reads.
	twins       string
	sharedBytes int // the most dynamic shared memory that a launch asks for
}

func (s kernelSpec) source() string {
	return fmt.Sprintf("%s#include %q\ntemplate <class P> P parameter_of(void (*)(P));\n%s", s.prelude, s.file, s.twins)
}

// kernel is a function that takes the twin of P. It can be launched once its plan is loaded.
type kernel[P any] struct{ function *cu.Function }

func (k kernel[P]) launch(stream *cu.Stream, grid cu.Grid, params P) {
	cu.Launch(stream, *k.function, grid, &params)
}

// need adds a kernel to those that the plan loads.
func need[P any](p *plan, spec kernelSpec, c constants) kernel[P] {
	spec.prelude = p.constants.with(c).String() + spec.prelude
	spec.twins += twin[P]("decltype(parameter_of(" + spec.entry + "))")
	if p.kernels[spec] == nil {
		p.kernels[spec] = new(cu.Function)
	}
	return kernel[P]{p.kernels[spec]}
}

// kernelSet holds the kernels loaded on a GPU, for all of its runners.
type kernelSet struct {
	device   *cu.Device
	compiler *compiler
	loads    sync.Map // of kernelSpec to func() (cu.Function, error), which loads once
}

// load compiles and loads kernels side by side. When ctx ends, it waits only for the compiles that have begun.
func (s *kernelSet) load(ctx context.Context, kernels map[kernelSpec]*cu.Function) error {
	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	for spec, function := range kernels {
		group.Go(func() (err error) {
			if err := context.Cause(ctx); err != nil {
				return err
			}
			load, _ := s.loads.LoadOrStore(spec, sync.OnceValues(func() (cu.Function, error) { return s.build(spec) }))
			*function, err = load.(func() (cu.Function, error))()
			return err
		})
	}
	return group.Wait()
}

func (s *kernelSet) build(spec kernelSpec) (function cu.Function, err error) {
	cubin, err := s.compiler.cubin(spec)
	if err == nil {
		err = s.device.Do(func() error {
			function, err = s.device.Load(cubin, spec.entry, spec.sharedBytes)
			return err
		})
	}
	if err != nil {
		return function, fmt.Errorf("kernel %s: %w", spec.entry, err)
	}
	return function, nil
}

func (s *kernelSet) unload() (err error) {
	for _, load := range s.loads.Range {
		if function, loadErr := load.(func() (cu.Function, error))(); loadErr == nil {
			err = cmp.Or(err, s.device.Unload(function))
		}
	}
	return err
}
