// Package cpu is the back end that runs on the host's processor. docs/cpu.md describes its design.
package cpu

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"strings"

	"github.com/klauspost/cpuid/v2"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/budget"
)

// InstructionSetVariable names the environment variable that is read when Options.InstructionSet is empty.
const InstructionSetVariable = "ALOFT_CPU_ISA"

// Options configures a Backend. The zero value is ready for use.
type Options struct {
	// Threads is how many threads work on a step. 0 means GOMAXPROCS, which follows a container's quota.
	Threads int
	// InstructionSet is one of InstructionSets. Empty means the fastest.
	InstructionSet string
}

// Backend implements op.Backend. Its runners share one pool of workers.
type Backend struct {
	kernels *kernel.Set
	pool    *pool
}

// InstructionSets names the instruction sets that this processor runs, from slowest to fastest.
func InstructionSets() (names []string) {
	for _, set := range kernel.Sets() {
		names = append(names, set.Name)
	}
	return names
}

// New starts the workers, which sleep until there is work.
func New(options Options) (*Backend, error) {
	if options.Threads < 0 {
		return nil, fmt.Errorf("cannot run on %d threads", options.Threads)
	}
	names := InstructionSets()
	name := cmp.Or(options.InstructionSet, os.Getenv(InstructionSetVariable), names[len(names)-1])
	chosen := slices.Index(names, strings.ToLower(name))
	if chosen < 0 {
		return nil, fmt.Errorf("this processor has no instruction set %q: set %s to one of %s",
			name, InstructionSetVariable, strings.Join(names, ", "))
	}
	return &Backend{kernel.Sets()[chosen], newPool(cmp.Or(options.Threads, runtime.GOMAXPROCS(0)))}, nil
}

// Device describes the processor, and the memory that this process may use.
func (b *Backend) Device() op.Device {
	total, free := budget.HostMemory()
	threads := "threads"
	if b.pool.threads == 1 {
		threads = "thread"
	}
	return op.Device{
		Name:       cmp.Or(cpuid.CPU.BrandName, runtime.GOARCH+" processor"),
		Detail:     fmt.Sprintf("%d %s, %s", b.pool.threads, threads, b.kernels.Name),
		TotalBytes: total,
		FreeBytes:  free,
	}
}

// Footprint plans the program's memory without mapping it.
func (b *Backend) Footprint(p *op.Model, cfg op.Config) (op.Footprint, error) {
	cfg.Blocks, cfg.HostBlocks = make([]int, len(p.Groups)), nil
	m, err := b.plan(p, cfg)
	if err != nil {
		return op.Footprint{}, err
	}
	footprint := op.Footprint{
		WeightBytes:  int64(m.weightMemory.size),
		ScratchBytes: int64(m.scratchMemory.size + m.slotMemory.size),
	}
	for _, c := range m.caches {
		footprint.BlockBytes = append(footprint.BlockBytes, int64(c.blockBytes))
	}
	return footprint, nil
}

// Compile maps the program's memory and packs its weights.
func (b *Backend) Compile(ctx context.Context, p *op.Model, cfg op.Config) (op.Runner, error) {
	m, err := b.plan(p, cfg)
	if err != nil {
		return nil, err
	}
	if err := m.open(ctx); err != nil {
		return nil, err
	}
	return newRunner(m), nil
}

// Close stops the workers.
func (b *Backend) Close() error {
	b.pool.close()
	return nil
}
