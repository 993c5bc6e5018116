package cuda

import (
	"errors"
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// plan is a program lowered for one GPU: where everything lies, and what to launch.
type plan struct {
	hardware
	config    op.Config
	constants constants // of every kernel
	kernels   map[kernelSpec]*cu.Function
	memory    arena
	buffers   *buffers

	matrices map[matrixKey]*matrix
	loads    []tensorLoad
	angles   map[*op.Rope]*ropeAngles
	moes     map[moeShape]*moeScratch

	slots     slots
	lists     stepLists
	caches    []*cache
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
	rows      [op.RowSets]int
	attention []attentionWork // by KV group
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
		angles:    map[*op.Rope]*ropeAngles{},
		moes:      map[moeShape]*moeScratch{},
	}
}

// lower plans a program whose memory starts at base. It needs no GPU, and its sizes do not depend
// on base.
func lower(program *op.Program, config op.Config, h hardware, base cu.Ptr) (*plan, error) {
	program = withGathers(program, config)
	if err := checkSupport(program, config, h); err != nil {
		return nil, err
	}
	p := newPlan(config, h, base)
	p.placement = program.Placement
	p.buffers = newBuffers(&p.memory, p.maxRows(), program.Ops)
	p.slots, p.lists, p.adapters = p.newSlots(), p.newStepLists(), p.newAdapters(program)
	for i, group := range program.Groups {
		p.caches = append(p.caches, p.newCache(group, config.Blocks[i]))
	}
	for _, o := range program.Ops {
		switch o := o.(type) {
		case *op.Embed:
			p.lowerEmbed(o)
		case *op.Norm:
			p.lowerNorm(o)
		case *op.Linear:
			p.lowerLinear(o)
		case *op.MoE:
			p.lowerMoE(o)
		case *op.Attention:
			p.lowerAttention(o)
		case *op.Pick:
			p.lowerPick(o)
		case *gather:
			p.lowerGather(o)
		case *op.Output:
			p.lowerOutput(o)
		case *op.Collective:
			p.lowerCollective(o)
		default:
			return nil, fmt.Errorf("the GPU back end has no %T", o)
		}
		p.buffers.done(o)
	}
	p.workspace.reserve(p)
	// Later ops fuse into a stage, so its kernels are known only now.
	for _, s := range p.stages {
		if s, ok := s.(interface{ needKernels() }); ok {
			s.needKernels()
		}
	}
	return p, nil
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

// maxSlots keeps the partitions of decode attention within the 65,535 rows of a grid.
const maxSlots = 1 << 15

func checkSupport(program *op.Program, config op.Config, h hardware) error {
	switch {
	case config.DType != op.BF16 && config.DType != op.F16:
		return fmt.Errorf("a GPU computes in bfloat16 or float16, not %v", config.DType)
	case config.KVDType != config.DType && config.KVDType != op.FP8:
		return fmt.Errorf("on a GPU the KV cache is %v like the activations, or fp8, not %v", config.DType, config.KVDType)
	case config.Slots > maxSlots:
		return fmt.Errorf("--max-batch-size is %d, and a GPU takes at most %d", config.Slots, maxSlots)
	case config.KVDType == op.FP8 && !h.hasFP8():
		return fmt.Errorf("an fp8 KV cache needs sm_89 or later, and this GPU is %s", h.architecture())
	}
	for _, group := range program.Groups {
		if group.HeadDim > maxHeadDim {
			return fmt.Errorf("the head size is %d, and a GPU takes at most %d", group.HeadDim, maxHeadDim)
		}
	}
	// A router's scores may have any width, since only routing reads them.
	isScores := map[*op.Value]bool{}
	for _, o := range slices.Backward(program.Ops) {
		if o, ok := o.(*op.MoE); ok {
			isScores[o.Scores] = true
		}
		for _, v := range o.Writes() {
			if v.Width%8 != 0 && !isScores[v] {
				return fmt.Errorf("the model has a width of %d, and a GPU needs multiples of 8", v.Width)
			}
		}
		if err := checkOp(o, program, h); err != nil {
			return err
		}
	}
	return checkAdapted(program, config)
}

func checkOp(o op.Op, program *op.Program, h hardware) error {
	if w := matmulWeight(o); w != nil {
		return checkWeight(w, h)
	}
	switch o := o.(type) {
	case *op.Embed:
		if o.Tokens.Quantization.Format != op.Unquantized {
			return errors.New("a GPU keeps embeddings in 16 bits")
		}
	case *op.MoE:
		return checkMoE(o, h)
	case *op.Attention:
		if group := o.Heads / program.Groups[o.Group].KVHeads; group > queriesInTile {
			return fmt.Errorf("%d query heads share a KV head, and a GPU takes at most %d", group, queriesInTile)
		}
	}
	return nil
}

func checkWeight(w *op.Weight, h hardware) error {
	if w.Quantization.Format == op.FormatFP8 && !h.hasFP8() {
		return fmt.Errorf("fp8 weights need sm_89 or later, and this GPU is %s: use int8 or int4 ones", h.architecture())
	}
	return nil
}

// matmulWeight returns the matrix that an op multiplies by, or nil.
func matmulWeight(o op.Op) *op.Weight {
	switch o := o.(type) {
	case *op.Linear:
		return o.Weight
	case *op.Output:
		return o.Weight
	}
	return nil
}
