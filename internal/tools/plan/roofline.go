package plan

import (
	"math"

	"github.com/aloft/aloft/internal/backend/cuda"
	"github.com/aloft/aloft/internal/op"
)

// Each kind of op has one constant, fitted to the shape of Llama-3.1-8B on an H100.
const (
	gemmEfficiency      = 0.87 // fraction of peak FLOP/s
	attentionEfficiency = 0.5  // fraction of peak FLOP/s
	unpackEfficiency    = 0.87 // fraction of peak bandwidth, for weights that are unpacked to 16 bits
	rowPassSeconds      = 3e-6 // fixed cost of a norm, an embedding or a row gather, added to its memory time
)

// collectiveSeconds is a collective's fixed latency, added to its transfer time. It is assumed, not fitted.
const collectiveSeconds = 15e-6

// step is the work of an average step.
type step struct {
	tokens, scored int
	// The tokens' positions are spread evenly over [from, to).
	from, to int
	// rowTokens of the tokens belong to one sequence, whose KV cache is read once for all of them.
	rowTokens int
}

// attended is the mean number of positions that a token attends to.
func (s step) attended(window int) float64 {
	// upTo sums the attended positions over the first n tokens.
	upTo := func(n int) float64 {
		growing := n
		if window > 0 {
			growing = min(n, window)
		}
		return float64(growing)*float64(growing+1)/2 + float64(n-growing)*float64(window)
	}
	return (upTo(s.to) - upTo(s.from)) / float64(s.to-s.from)
}

// roofline estimates the time of programs on one GPU model.
type roofline struct {
	op.Ceilings
	config op.Config
	wiring wiring
	gpu    cuda.GPU
}

// seconds is the time that a rank takes over a step.
func (r roofline) seconds(p *op.Model, s step) (total float64) {
	rows := [op.RowSets]int{op.AllTokens: s.tokens, op.ScoredTokens: s.scored, op.OwnTokens: ceilDiv(s.tokens, max(p.Placement.Shares, 1))}
	for _, o := range p.Main {
		var bytes float64 // of activations
		for _, v := range append(op.Reads(o), op.Writes(o)...) {
			bytes += float64(rows[v.Rows] * v.Width * r.config.DType.Size())
		}
		switch o := o.(type) {
		case *op.Linear:
			total += r.matmul(o.Weight, rows[o.In.Rows], bytes)
		case *op.Add: // fused into its neighbours, which hold one of the three values already
			total += 2 * bytes / 3 / r.BytesPerSecond
		case *op.Experts:
			total += r.experts(o, rows[o.In.Rows], bytes)
		case *op.Output:
			logitBytes := float64(rows[o.In.Rows] * o.Weight.Rows() * op.F32.Size())
			total += r.matmul(o.Weight, rows[o.In.Rows], bytes+logitBytes) + logitBytes/r.BytesPerSecond
		case *op.Attention:
			total += r.attention(o, p.Groups[o.Group], s, bytes)
		case *op.LatentAttention:
			total += r.latentAttention(o, p.Groups[o.Group].Latent, s, bytes)
		case *op.Collective:
			total += r.collective(o, p.Placement, rows) + bytes/r.BytesPerSecond
		default:
			total += rowPassSeconds + bytes/r.BytesPerSecond
		}
	}
	for _, g := range p.Groups { // each row reads its recurrent state and writes it again
		stateBytes := g.Layers * (g.Recurrent.Conv + g.Recurrent.Matrices) * op.F32.Size()
		total += 2 * float64(ceilDiv(s.tokens, s.rowTokens)*stateBytes) / r.BytesPerSecond
	}
	return total
}

// overlapped combines an op's memory time and compute time. Either one hides the other if that is much
// shorter, but no kernel reaches peak bandwidth and peak FLOP/s at once.
func overlapped(reading, arithmetic float64) float64 { return math.Hypot(reading, arithmetic) }

func (r roofline) matmul(w *op.Weight, tokens int, bytes float64) float64 {
	weights, rate := float64(w.Rows()*w.Cols()), r.FLOPsPerSecond
	switch q := r.gpu.RunsAs(w.Quantization); {
	case q.Format == op.Unquantized:
		bytes += weights * float64(r.config.DType.Size())
	case q.Format.FP8Activations:
		bytes, rate = bytes+weights*weightBytes(q), r.QuantizedFLOPsPerSecond
	default:
		bytes += weights * weightBytes(q) / unpackEfficiency
	}
	return overlapped(bytes/r.BytesPerSecond, 2*float64(tokens)*weights/(rate*gemmEfficiency))
}

// weightBytes is the size of a quantized weight on a GPU, with its share of its group's scale and zero point.
func weightBytes(q op.Quantization) float64 {
	codeBytes := float64(q.Format.Bits()) / 8
	switch {
	case !q.Format.Grouped():
		return codeBytes
	case q.Format.Scale.Size() == 1:
		return codeBytes + 1/float64(q.GroupSize)
	}
	return codeBytes + 4/float64(q.GroupSize)
}

// experts estimates an MoE layer. It assumes uniform, independent routing, which reads the most expert weights.
func (r roofline) experts(o *op.Experts, tokens int, bytes float64) float64 {
	if tokens == 0 {
		return 0
	}
	active := o.ExpectedActive(tokens)
	each, e := int(math.Round(float64(tokens*o.TopK())/active)), o.MLPs[0]
	matmul := func(w *op.Weight) float64 {
		return r.matmul(&op.Weight{Parts: w.Parts, Quantization: cuda.HeldAs(w)}, each, 0)
	}
	return active*(matmul(e.Up)+matmul(e.Down)) + rowPassSeconds + float64(o.TopK())*bytes/r.BytesPerSecond
}

func (r roofline) attention(o *op.Attention, group op.StateGroup, s step, bytes float64) float64 {
	if o.Q.Rows == op.ScoredTokens { // the last token of each row
		s.tokens, s.rowTokens = s.scored, 1
	}
	pairs := float64(s.tokens) * s.attended(group.Window)
	bytes += pairs / float64(s.rowTokens) * float64(2*group.KVHeads*group.HeadDim*r.config.KVDType.Size())
	flops := pairs * float64(4*o.Heads*group.HeadDim)
	return overlapped(bytes/r.BytesPerSecond, flops/(r.FLOPsPerSecond*attentionEfficiency))
}

// latentAttention takes the cheaper of the two forms: with absorbed queries, or with the context expanded.
func (r roofline) latentAttention(o *op.LatentAttention, shape op.LatentShape, s step, bytes float64) float64 {
	pairs := float64(s.tokens) * s.attended(0)
	positions, weights := pairs/float64(s.rowTokens), float64(shape.Rank*(o.KeyDim()+o.ValueDim()))
	absorbed := pairs*float64(shape.Width()+shape.Rank) + float64(s.tokens)*weights
	expanded := pairs*float64(o.KeyDim()+shape.RopeDim+o.ValueDim()) + max(positions, float64(s.tokens))*weights
	heads := float64(len(o.Heads))
	bytes += (positions*float64(shape.Width()) + heads*weights) * float64(r.config.DType.Size())
	return overlapped(bytes/r.BytesPerSecond, 2*heads*min(absorbed, expanded)/(r.FLOPsPerSecond*attentionEfficiency))
}

// collective estimates a collective as the time to send all of the rank's data over its slowest link.
func (r roofline) collective(o *op.Collective, at op.Placement, rows [op.RowSets]int) float64 {
	var numbers float64
	rate := math.Inf(1)
	for peer, rank := range o.Ranks {
		if sent, _ := o.Regions(at, peer, rows); rank != at.Rank && sent.Size() > 0 {
			numbers, rate = numbers+float64(sent.Size()), min(rate, r.wiring(at.Rank, rank))
		}
	}
	if numbers == 0 {
		return 0
	}
	if o.Kind == op.AllReduce { // a ring all-reduce is a reduce-scatter and an all-gather, each of one shard per peer
		numbers *= 2 / float64(len(o.Ranks))
	}
	return collectiveSeconds + numbers*float64(r.config.DType.Size())/rate
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
