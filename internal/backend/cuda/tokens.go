package cuda

import (
	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// tokenStage launches a kernel that has a block for each token.
type tokenStage[P any] struct {
	name     string
	kernel   kernel[P]
	params   P
	rowSet   op.RowSet
	rowBytes int
}

// addTokenStage is for the kernels of kernels/tokens.cu.
func addTokenStage[P any](p *plan, entry string, params P, rowSet op.RowSet, rowBytes int) {
	k := need[P](p, kernelSpec{file: "tokens.cu", entry: entry}, layout{}.constants())
	p.stages = append(p.stages, &tokenStage[P]{entry, k, params, rowSet, rowBytes})
}

func (s *tokenStage[P]) threads() int { return min(roundUp(ceilDiv(s.rowBytes, 16), 32), 512) }

func (s *tokenStage[P]) launch(ps *pass) {
	if tokens := ps.rows[s.rowSet]; tokens > 0 {
		s.kernel.launch(ps.stream, cu.Grid{X: tokens, Threads: s.threads()}, s.params)
		ps.account(s.name, 2*tokens*s.rowBytes, 0)
	}
}

type embedParams struct {
	tokens, history, table, out       cu.Ptr
	historyStride, panelBytes, octets int32
	scale                             float32
}

func (p *plan) emitEmbed(o *op.Embed) {
	table, out := p.matrix(o.Table, false), p.buffers[o.Out]
	params := embedParams{
		tokens: p.lists.tokens, table: table.start, out: out.start,
		historyStride: int32(p.slots.historyStride), panelBytes: int32(table.panelBytes()),
		octets: int32(o.Out.Width / 8), scale: o.Scale,
	}
	if o.In.Input == op.TokenIDs {
		params.history = p.slots.history
	}
	addTokenStage(p, "embed", params, op.AllTokens, out.rowBytes)
}

type mulParams struct {
	in, gate, out      cu.Ptr
	octets, gateStride int32
}

func (p *plan) emitMul(o *op.Mul) {
	out, gate := p.buffers[o.Out], p.view(o.Gate)
	params := mulParams{p.buffers[o.In].start, gate.start, out.start, int32(o.Out.Width / 8), int32(gate.rowBytes / 2)}
	k := need[mulParams](p, kernelSpec{file: "mul.cu", entry: "mul"}, epilogue{activation: o.Activation}.constants().with(constants{"BROADCAST": o.Gate.Width == 1}))
	p.stages = append(p.stages, &tokenStage[mulParams]{"mul", k, params, o.In.Rows, out.rowBytes})
}

type pickParams struct {
	picked, in, out cu.Ptr
	octets          int32
}

func (p *plan) emitPick(o *op.Pick) {
	out := p.buffers[o.Out]
	params := pickParams{p.lists.picked, p.buffers[o.In].start, out.start, int32(out.rowBytes / octetBytes)}
	addTokenStage(p, "pick", params, op.ScoredTokens, out.rowBytes)
}

// ropeUse is a RoPE and the tokens that it rotates.
type ropeUse struct {
	*op.Rope
	rows op.RowSet
}

// ropeAngles are the step's sines and cosines for one ropeUse.
type ropeAngles struct{ frequencies, angles cu.Ptr }

type angleParams struct {
	tokens cu.Ptr
	ropeAngles
	pairs int32
	gain  float32
}

// anglesOf adds the stage that computes a rope's angles before their first use.
func (p *plan) anglesOf(r *op.Rope, rows op.RowSet) cu.Ptr {
	rope := ropeUse{r, rows}
	if p.angles[rope] == nil {
		pairs := len(rope.Frequencies)
		p.angles[rope] = &ropeAngles{p.memory.state(4 * pairs), p.memory.scratch(8 * pairs * p.maxRows())}
		addTokenStage(p, "rope_angles", angleParams{p.lists.tokensOf(rows), *p.angles[rope], int32(pairs), rope.Gain}, rows, 16*pairs)
	}
	return p.angles[rope].angles
}
