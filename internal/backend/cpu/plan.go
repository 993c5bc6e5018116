package cpu

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/op"
)

// machine is a compiled program, with all its memory.
type machine struct {
	*kernel.Set
	pool   *pool
	config op.Config
	vocab  int

	nodes       []node
	embed       *embed // the first of them, on the ranks that have it
	weights     map[*op.Weight]*weight
	weightOrder []*weight // as the program first uses them
	vectors     map[*op.Tensor]*vector
	values      map[*op.Value]*value
	ropes       []*ropeTable
	routings    map[routingShape]*routing
	caches      []*cache
	slots       []slot
	adapters    adapters
	pass        pass
	masks       stepMasks
	abandoned   atomic.Bool // the step that is running
	expertUse   expertUse   // of the step that is running
	host        op.HostCollective
	linkErr     error // of the first collective that failed
	// operand is the activations of the running matmul, converted to its kernels' format.
	operand      []byte
	operandSize  int
	workers      []worker
	workerFloats int

	weightMemory, scratchMemory, slotMemory, cacheMemory arena
}

// node is a compiled op.
type node interface {
	name() string
	// run does the op for the machine's current pass.
	run()
	// cost returns the least bytes and FLOPs that run needs.
	cost() (bytes, flops int)
}

// worker is the scratch memory of one thread.
type worker struct {
	tile   kernel.Tile
	floats []float32
}

// value is the memory of an op.Value, with a row for each token of a pass.
type value struct {
	width   int
	numbers []float32
}

func (v *value) row(i int) []float32 { return v.numbers[i*v.width:][:v.width] }

// from returns the value that starts at a row.
func (v *value) from(row int) value { return value{v.width, v.numbers[row*v.width:]} }

// plan compiles the ops and reserves their memory. It reads no weight and maps nothing.
func (b *Backend) plan(p *op.Program, cfg op.Config) (*machine, error) {
	if err := validate(p, cfg); err != nil {
		return nil, err
	}
	m := &machine{
		Set: b.kernels, pool: b.pool, config: cfg, vocab: p.Vocab(),
		weights: map[*op.Weight]*weight{}, vectors: map[*op.Tensor]*vector{}, routings: map[routingShape]*routing{},
		workers: make([]worker, b.pool.threads),
	}
	m.weightMemory.hugePages, m.scratchMemory.hugePages, m.cacheMemory.hugePages = true, true, true
	m.pass.capacity = min(cfg.MaxTokens, maxPassTokens)
	m.pass.placement, m.host = p.Placement, op.HostCollective{Link: cfg.Link, Placement: p.Placement, DType: op.F32}
	m.planCaches(p.Groups)
	m.planSlots()
	m.planValues(p.Ops)

	for _, o := range p.Ops {
		switch o := o.(type) {
		case *op.Embed:
			m.embed = m.newEmbed(o)
			m.nodes = append(m.nodes, m.embed)
		case *op.Norm:
			m.nodes = append(m.nodes, m.newNorm(o))
		case *op.Linear:
			m.nodes = append(m.nodes, m.linearNode(o))
		case *op.MoE:
			m.nodes = append(m.nodes, m.newMoE(o))
		case *op.Attention:
			rope := m.ropeTable(o.Rope) // adds a node for each new table
			m.nodes = append(m.nodes, m.newAttention(o, rope))
		case *op.Pick:
			m.nodes = append(m.nodes, &pick{m, m.values[o.Out], m.values[o.In]})
		case *op.Output:
			m.nodes = append(m.nodes, m.newOutput(o))
		case *op.Collective:
			m.nodes = append(m.nodes, m.newCollective(o))
		default:
			return nil, fmt.Errorf("the CPU back end cannot run %T", o)
		}
	}
	m.planAdapters()
	reserve(&m.scratchMemory, &m.operand, m.operandSize)
	for i := range m.workers {
		reserve(&m.scratchMemory, &m.workers[i].floats, m.workerFloats)
	}
	return m, nil
}

// planValues assigns buffers by liveness: a value reuses the buffer of a dead value of the same width.
func (m *machine) planValues(ops []op.Op) {
	lastUse := map[*op.Value]int{}
	for i, o := range ops {
		for _, v := range slices.Concat(o.Reads(), o.Writes()) {
			lastUse[v] = i
		}
	}
	m.values = map[*op.Value]*value{}
	busyUntil := map[*value]int{}
	var all []*value
	for i, o := range ops {
		for _, v := range o.Writes() {
			free := slices.IndexFunc(all, func(old *value) bool { return old.width == v.Width && busyUntil[old] < i })
			if free < 0 {
				free, all = len(all), append(all, &value{width: v.Width})
				reserve(&m.scratchMemory, &all[free].numbers, m.pass.capacity*v.Width)
			}
			m.values[v], busyUntil[all[free]] = all[free], lastUse[v]
		}
	}
}

func (m *machine) arenas() []*arena {
	return []*arena{&m.weightMemory, &m.scratchMemory, &m.slotMemory, &m.cacheMemory}
}

// open maps the memory and loads the weights.
func (m *machine) open(ctx context.Context) error {
	for _, a := range m.arenas() {
		if err := a.open(); err != nil {
			return errors.Join(err, m.close())
		}
	}
	if err := m.load(ctx); err != nil {
		return errors.Join(err, m.close())
	}
	return nil
}

func (m *machine) close() (err error) {
	for _, a := range m.arenas() {
		err = errors.Join(err, a.close())
	}
	return err
}
