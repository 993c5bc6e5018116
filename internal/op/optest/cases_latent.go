package optest

import (
	"fmt"
	"math"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// latentHeads is the shape of a layer of multi-head latent attention.
type latentHeads struct {
	heads, keyDim, valueDim int
	op.LatentShape
	// apart pairs the numbers that RoPE rotates as Llama does.
	apart bool
}

var (
	smallLatent = latentHeads{heads: 3, keyDim: 24, valueDim: 40, LatentShape: op.LatentShape{Rank: 72, RopeDim: 16}}
	// wideLatent has the sizes of DeepSeek's heads.
	wideLatent = latentHeads{heads: 2, keyDim: 128, valueDim: 128, LatentShape: op.LatentShape{Rank: 512, RopeDim: 64}}
)

func (h latentHeads) times(heads int) latentHeads {
	h.heads = heads
	return h
}

func (h latentHeads) qWidth() int { return h.heads * (h.keyDim + h.RopeDim) }

// attendLatent records a layer whose scores are sharpness times the usual ones. x holds Q and then KV.
func (r *recorder) attendLatent(x *op.Value, h latentHeads, sharpness float64) *op.Value {
	return r.attendLatentWith(x, h, sharpness, func(rows, cols int) *op.Tensor {
		return r.tensor(op.BF16, r.normal(rows, cols, 0, 1/math.Sqrt(float64(h.Rank))))
	})
}

func (r *recorder) attendLatentWith(x *op.Value, h latentHeads, sharpness float64, draw func(rows, cols int) *op.Tensor) *op.Value {
	if len(r.model.Groups) == 0 {
		r.model.Groups = []op.StateGroup{{Latent: h.LatentShape}}
	}
	o := &op.LatentAttention{
		Out: &op.Value{Width: h.heads * h.valueDim}, Q: x.Columns(0, h.qWidth()), KV: x.Columns(h.qWidth(), h.Width()),
		State: op.State{Layer: r.model.Groups[0].Layers}, Gain: r.gain(op.BF16, h.Rank), Epsilon: 0.5,
		Scale: float32(sharpness / math.Sqrt(float64(h.keyDim+h.RopeDim))), Rope: &op.Rope{Interleaved: !h.apart, Gain: 1.1},
	}
	for i := 0; i < h.RopeDim; i += 2 {
		o.Rope.Frequencies = append(o.Rope.Frequencies, float32(math.Pow(1000, -float64(i)/float64(h.RopeDim))))
	}
	for range h.heads {
		o.Heads = append(o.Heads, op.LatentHead{Key: weightOf(draw(h.Rank, h.keyDim), unquantized), Value: weightOf(draw(h.valueDim, h.Rank), unquantized)})
	}
	r.model.Groups[0].Layers++
	r.record(o)
	return o.Out
}

type latentCase struct {
	name string
	latentHeads
	// These are as in attentionCase.
	blockSize, context, crowd int
}

func latentCases(options Options) []testCase {
	apart := latentHeads{heads: 19, keyDim: 8, valueDim: 8, LatentShape: op.LatentShape{Rank: 40, RopeDim: 24}, apart: true}
	specs := []latentCase{
		{"small", smallLatent, 16, 300, 70},
		{"rope_pairs_apart", apart, 32, 150, 9},
		{"wide", wideLatent, 64, 140, 9},
		{"long_context", smallLatent.times(1), 256, 1500, 5},
	}
	if options.Large {
		wider := wideLatent.times(20)
		wider.keyDim, wider.valueDim = 192, 256
		specs = append(specs,
			latentCase{"large_crowd", wideLatent.times(16), 32, 600, 300},
			latentCase{"large_context", wideLatent.times(8), 16, 3000, 5},
			latentCase{"large_values", wider, 64, 900, 9})
	}
	cases := []testCase{
		{"latent/scores_that_overflow_exp", latentOverflow}, {"latent/nan_in_recycled_blocks", latentRecycledNaN},
		{"latent/two_layers", latentLayers}, {"latent/deterministic", latentInChunks},
	}
	for _, c := range specs {
		cases = append(cases, testCase{fmt.Sprintf("latent/%s_heads%d_block%d", c.name, c.heads, c.blockSize), c.build})
	}
	return cases
}

// latentTable returns embeddings that hold Q and KV.
func (tr *trial) latentTable(h latentHeads) matrix {
	tr.slack = attentionSlack
	return tr.embeddings(h.heads*h.valueDim, h.qWidth()+h.Width())
}

func (c latentCase) build(tr *trial) {
	tr.config.BlockSize = c.blockSize
	tr.expose(tr.attendLatent(tr.lookUp(tr.latentTable(c.latentHeads)), c.latentHeads, 1.5))
	tr.litter(3, tr.randomTokens(c.blockSize))
	tr.everyPhase(c.context, c.crowd)
}

func latentOverflow(tr *trial) {
	const sharpness = 40
	tr.expose(tr.attendLatent(tr.lookUp(tr.latentTable(smallLatent)), smallLatent, sharpness))
	tr.slack = 2 * sharpness // the keys, or the absorbed queries, are rounded too
	tr.everyPhase(150, 5)
}

// latentRecycledNaN is recycledNaN for latents.
func latentRecycledNaN(tr *trial) {
	table := tr.latentTable(smallLatent)
	poison(table[0])
	tr.expose(tr.attendLatent(tr.lookUp(table), smallLatent, 1.5))
	tr.litter(24, make([]int32, tr.config.BlockSize))
	a, b := tr.start(200), tr.start(200) // the prompts outlast the script, so that token 0 is never sampled
	for _, counts := range [][2]int{{1, 21}, {1, 1}, {5, 50}, {1, 1}, {70, 90}, {1, 1}} {
		a.run(counts[0])
		b.run(counts[1])
		tr.submit("rows of %d tokens", counts)
	}
}

func (tr *trial) twoLatentLayers() {
	h := smallLatent
	first := tr.attendLatent(tr.lookUp(tr.latentTable(h)), h, 1.5)
	x := tr.linear(op.Linear{In: first, Weight: tr.weight(op.BF16, unquantized, false, first.Width, h.qWidth(), h.Width())})
	tr.expose(tr.add(first, tr.attendLatent(x, h, 1.5)))
	tr.slack *= 2
	tr.litter(2, tr.randomTokens(tr.config.BlockSize))
}

// latentLayers also copies a block that is partly filled.
func latentLayers(tr *trial) {
	tr.twoLatentLayers()
	parent := tr.start(90)
	parent.run(90)
	tr.submit("a prompt")
	a, b := parent.fork(37, 60), parent.fork(70, 2)
	a.run(60)
	b.run(2)
	tr.submit("two forks")
	tr.decode(2, a, parent, b)
}

// latentInChunks runs one prompt in several ways, which must give the same bits.
func latentInChunks(tr *trial) {
	const length = 290
	tr.twoLatentLayers()
	tr.config.Deterministic = true
	whole := tr.start(length)
	whole.run(length)
	tr.submit("the whole prompt")
	tr.decode(2, whole)
	chunked, others := tr.startWith(whole.setup.Tokens, length, reportLogits), []*sequence(nil)
	for _, count := range []int{1, 7, 130, 1, length - 140, 1} {
		others = append(others, tr.start(5))
		others[len(others)-1].run(5)
		chunked.run(count)
		tr.submit("chunk of %d after another prompt", count)
	}
	tr.decode(2, slices.Insert(others, 2, chunked)...)
}
