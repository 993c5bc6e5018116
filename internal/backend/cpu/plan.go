package cpu

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/backend/liveness"
	"github.com/aloft/aloft/internal/op"
)

// machine is a compiled model, with all its memory.
type machine struct {
	*kernel.Set
	pool   *pool
	config op.Config
	vocab  int

	nodes       []node
	embeds      []*embed // among the nodes
	weights     map[*op.Weight]*weight
	weightOrder []*weight // as the program first uses them
	vectors     map[*op.Tensor]*vector
	values      map[*op.Value]*value
	ropes       []*ropeTable
	routings    map[routingShape]*routing
	latents     map[latentScratchShape]*latentScratch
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

// view is the memory of an op.Value that may be some of another's columns.
type view struct {
	whole      *value
	col, width int
}

func (m *machine) view(v *op.Value) view { return view{m.values[v.Whole()], v.Col, v.Width} }

func (v view) row(i int) []float32 { return v.whole.row(i)[v.col:][:v.width] }

// plan compiles the ops and reserves their memory. It reads no weight and maps nothing.
func (b *Backend) plan(p *op.Model, cfg op.Config) (*machine, error) {
	if err := validate(p, cfg); err != nil {
		return nil, err
	}
	m := &machine{
		Set: b.kernels, pool: b.pool, config: cfg, vocab: p.Vocab(),
		weights: map[*op.Weight]*weight{}, vectors: map[*op.Tensor]*vector{}, routings: map[routingShape]*routing{},
		latents: map[latentScratchShape]*latentScratch{}, workers: make([]worker, b.pool.threads),
	}
	m.weightMemory.hugePages, m.scratchMemory.hugePages, m.cacheMemory.hugePages = true, true, true
	m.pass.capacity = min(cfg.MaxTokens, maxPassTokens)
	m.pass.placement, m.host = p.Placement, op.HostCollective{Link: cfg.Link, Placement: p.Placement, DType: op.F32}
	m.planCaches(p.Groups)
	m.planSlots()
	ops := fuse(p.Main)
	m.planValues(ops)

	for _, o := range ops {
		switch o := o.(type) {
		case *op.Embed:
			m.nodes = append(m.nodes, m.newEmbed(o))
		case *addNorm:
			m.nodes = append(m.nodes, m.newRowPass(o))
		case *op.Mul:
			m.nodes = append(m.nodes, m.newMul(o))
		case *op.Linear:
			m.nodes = append(m.nodes, m.linearNode(o))
		case *op.Route:
			m.nodes = append(m.nodes, m.newRoute(o))
		case *op.Experts:
			m.nodes = append(m.nodes, m.newMoE(o))
		case *op.Attention:
			rope := m.ropeTable(o.Rope) // adds a node for each new table
			m.nodes = append(m.nodes, m.newAttention(o, rope))
		case *op.Conv:
			m.nodes = append(m.nodes, m.newConv(o))
		case *op.Recurrence:
			if o.Selective() {
				m.nodes = append(m.nodes, m.newSelectiveScan(o))
			} else {
				m.nodes = append(m.nodes, m.newRecurrence(o))
			}
		case *op.GatedNorm:
			m.nodes = append(m.nodes, m.newGatedNorm(o))
		case *op.LatentAttention:
			rope := m.ropeTable(o.Rope)
			m.nodes = append(m.nodes, m.newLatentAttention(o, rope))
		case *op.ShardRMS:
			m.nodes = append(m.nodes, m.newShardRMS(o))
		case *op.JointNorm:
			m.nodes = append(m.nodes, m.newJointNorm(o))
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

// planValues gives each value its memory. Every data type takes four bytes here.
func (m *machine) planValues(ops []op.Op) {
	buffers, bufferOf := liveness.Assign(ops)
	memory := make([]value, len(buffers))
	for i, buffer := range buffers {
		memory[i].width = buffer.Width
		reserve(&m.scratchMemory, &memory[i].numbers, m.pass.capacity*buffer.Width)
	}
	m.values = map[*op.Value]*value{}
	for v, i := range bufferOf {
		m.values[v] = &memory[i]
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
