package cuda

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// plan is a model compiled for one GPU: where everything lies, and what to launch.
type plan struct {
	hardware
	config    op.Config
	constants constants // of every kernel
	kernels   map[kernelSpec]*cu.Function
	memory    arena
	buffers   map[*op.Value]buffer

	matrices map[matrixKey]*matrix
	loads    []tensorLoad
	angles   map[ropeUse]*ropeAngles
	moes     map[moeShape]*moeScratch

	slots     slots
	lists     stepLists
	caches    []*cache
	recurrent *chunkLists // nil without a recurrent layer
	adapters  *adapters
	workspace workspace
	expertUse cu.Ptr

	placement   op.Placement
	stages      []stage
	collectives []*collective // among the stages
	output      *output       // nil on the ranks that do not sample
}

// stage queues the kernels of one or several ops.
type stage interface{ launch(*pass) }

// pass is one run through the stages.
type pass struct {
	stream *cu.Stream
	device *cu.Device
	blas   *cu.BLAS
	peers  peers
	// rows is the number of rows of each op.RowSet, with a graph's padding.
	rows                       [op.RowSets]int
	attention, scoredAttention []attentionWork // by KV group
	recurrent                  recurrentWork
	// partials is what the last matmul left for the next stage to finish.
	partials partials
	// logits has the placement on the host for each scored position's logits, or nil.
	logits [][]float32
	// masked leaves the scores for later.
	masked bool
	// profile is nil unless launches are timed.
	profile *stepProfile
}

func (ps *pass) tensorMap(boxes cu.Boxes) cu.TensorMap {
	encoded, err := ps.device.TensorMap(boxes)
	ps.stream.Fail(err)
	return encoded
}

func newPlan(config op.Config, h hardware, base cu.Ptr) *plan {
	return &plan{
		hardware:  h,
		config:    config,
		constants: constants{"BF16": config.DType == op.BF16, "HOPPER": h.hopper},
		kernels:   map[kernelSpec]*cu.Function{},
		memory:    arena{base: base},
		matrices:  map[matrixKey]*matrix{},
		angles:    map[ropeUse]*ropeAngles{},
		moes:      map[moeShape]*moeScratch{},
	}
}

// lower compiles a model whose memory starts at base. It needs no GPU, and its sizes do not depend on base.
// There are three passes: fuse the ops, give their values buffers by liveness, and emit the stages.
func lower(model *op.Model, config op.Config, h hardware, base cu.Ptr) (*plan, error) {
	program := withGathers(model.Main, config)
	if err := cmp.Or(model.CheckCacheType(config.KVDType), checkSupport(program, model.Groups, config, h)); err != nil {
		return nil, err
	}
	p := newPlan(config, h, base)
	p.placement = model.Placement
	p.slots, p.lists, p.adapters = p.newSlots(), p.newStepLists(), p.newAdapters(program)
	for i, group := range model.Groups {
		p.caches = append(p.caches, p.newCache(group, config.Blocks[i]))
	}

	ops := fuse(program, config, h)
	p.buffers = p.memory.buffers(ops, p.maxRows())
	for _, o := range ops {
		if err := p.emit(o); err != nil {
			return nil, err
		}
	}
	p.workspace.reserve(p)
	return p, nil
}

// emit reserves a fused op's weights, asks for its kernels, and appends its stage.
func (p *plan) emit(o op.Op) error {
	switch o := o.(type) {
	case *op.Embed:
		p.emitEmbed(o)
	case *fusedRow:
		p.emitRowPass(o)
	case *fusedMatmul:
		p.emitMatmul(o)
	case *fusedShrink:
		p.emitShrink(o)
	case *fusedExpand:
		p.emitExpand(o)
	case *fusedMoE:
		p.emitMoE(o)
	case *op.Mul:
		p.emitMul(o)
	case *op.Attention:
		p.emitAttention(o)
	case *op.Conv:
		p.emitConv(o)
	case *op.Recurrence:
		p.emitRecurrence(o)
	case *op.GatedNorm:
		p.emitGatedNorm(o)
	case *op.LatentAttention:
		p.emitLatentAttention(o)
	case *op.ShardRMS:
		p.emitShardRMS(o)
	case *op.JointNorm:
		p.emitJointNorm(o)
	case *op.Pick:
		p.emitPick(o)
	case *gather:
		p.emitGather(o)
	case *op.Collective:
		p.emitCollective(o)
	default:
		return fmt.Errorf("the GPU back end has no %T", o)
	}
	return nil
}

// lastStage returns the latest stage of a type. It links a stage to the one whose work it completes.
func lastStage[S stage](p *plan) S {
	for _, s := range slices.Backward(p.stages) {
		if s, ok := s.(S); ok {
			return s
		}
	}
	panic("the fused ops are out of order")
}

// maxRows is the most rows of a value, with a graph's padding.
func (p *plan) maxRows() int {
	batches := p.graphBatches()
	return max(p.config.MaxTokens, batches[len(batches)-1])
}

// graphBatches are the sizes to which a decode step is padded so that it replays as a
// graph. Larger steps take long enough for the host to launch their kernels one by one.
func (p *plan) graphBatches() []int {
	batches := []int{1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256}
	for i, batch := range batches {
		if batch >= min(p.config.Slots, p.config.MaxTokens) {
			return batches[:i+1]
		}
	}
	return batches
}

func (p *plan) launch(ps *pass) {
	ps.stream.Fence() // kernels read the step's lists before they wait for each other
	for _, s := range p.stages {
		s.launch(ps)
	}
}
