package cpu

import (
	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/op"
)

// latentAttention always attends to the latents themselves, with the up-projections absorbed into the queries and
// the output. Expanding them would be cheaper in a prefill, and would give other bits than decode does.
type latentAttention struct {
	*op.LatentAttention
	*latentScratch
	m     *machine
	cache *cache
	out   *value
	q, kv view
	rope  *ropeTable
	gain  *vector
	// absorb and project have a matmul for each head.
	absorb, project *matmulGroup
	starts          []int // of each head's rows

	tiles                              []latentTile
	prepareTask, attendTask, storeTask task
}

// latentScratch is the memory that the layers of one shape share. Each value has all tokens of the first head, then
// those of the second, and so on. absorbed holds the queries, and later their weighted sums of latents.
type latentScratch struct{ queries, absorbed, results value }

type latentScratchShape struct{ heads, keyDim, rank, valueDim int }

// latentTile is a range of one sequence's queries, which count through the heads of each of the pass's tokens.
type latentTile struct{ first, queries int }

func (m *machine) newLatentAttention(o *op.LatentAttention, rope *ropeTable) *latentAttention {
	a := &latentAttention{
		LatentAttention: o, m: m, cache: m.caches[o.Group], out: m.values[o.Out], q: m.view(o.Q), kv: m.view(o.KV),
		rope: rope, gain: m.vector(o.Gain), starts: make([]int, len(o.Heads)+1),
	}
	a.latentScratch = m.latentScratch(latentScratchShape{len(o.Heads), o.KeyDim(), a.cache.Latent.Rank, o.ValueDim()})
	var keys, values []*matmul
	for _, h := range o.Heads {
		keys = append(keys, m.newMatmul(m.weight(h.Key), false, copyEpilogue))
		values = append(values, m.newMatmul(m.weight(h.Value), false, copyEpilogue))
	}
	rows := m.pass.capacity * len(o.Heads)
	a.absorb, a.project = m.newMatmulGroup(keys, rows), m.newMatmulGroup(values, rows)
	a.prepareTask, a.attendTask, a.storeTask = a.prepare, a.attend, a.store
	m.workerFloats = max(m.workerFloats, a.flashFloats())
	return a
}

func (m *machine) latentScratch(shape latentScratchShape) *latentScratch {
	if m.latents[shape] == nil {
		s := &latentScratch{value{width: shape.keyDim}, value{width: shape.rank}, value{width: shape.valueDim}}
		for _, v := range []*value{&s.queries, &s.absorbed, &s.results} {
			reserve(&m.scratchMemory, &v.numbers, m.pass.capacity*shape.heads*v.width)
		}
		m.latents[shape] = s
	}
	return m.latents[shape]
}

// latentWidth is the length of a position's row in the cache: its latent, its rotated key, and zeros up to a whole line.
func latentWidth(shape op.LatentShape) int { return roundUp(shape.Width(), kernel.Line) }

// latent returns a position's row. A block is [layer][position].
func (c *cache) latent(table []int32, layer, position int) []byte {
	size := latentWidth(c.Latent) * c.dtype.Size()
	return c.device.memory[int(table[position/c.blockSize])*c.blockBytes+(layer*c.blockSize+position%c.blockSize)*size:][:size]
}

func (*latentAttention) name() string { return "latent attention" }

func (a *latentAttention) run() {
	tokens, pool := len(a.m.pass.tokens), a.m.pool
	for head := range a.starts {
		a.starts[head] = head * tokens
	}
	// Small tiles give every worker some of a single token's heads.
	const fewestQueries = 4
	size := min(max(ceilDiv(tokens*len(a.Heads), pool.threads), fewestQueries), tileQueries)
	a.tiles = a.tiles[:0]
	query := 0
	for _, row := range a.m.pass.rows {
		for end := query + int(row.Count)*len(a.Heads); query < end; query = min(query+size, end) {
			a.tiles = append(a.tiles, latentTile{query, min(size, end-query)})
		}
	}
	pool.run(a.prepareTask, tokens, atLeast(claimNumbers/a.q.width))
	a.absorb.run(&a.absorbed, &a.queries, a.starts)
	pool.run(a.attendTask, len(a.tiles), oneByOne)
	a.project.run(&a.results, &a.absorbed, a.starts)
	pool.run(a.storeTask, tokens, atLeast(claimNumbers/a.out.width))
}

func (a *latentAttention) cost() (bytes, flops int) {
	shape := a.cache.Latent
	for _, group := range []*matmulGroup{a.absorb, a.project} {
		b, f := group.cost()
		bytes, flops = bytes+b, flops+f
	}
	for _, row := range a.m.pass.rows {
		bytes += int(row.Start+row.Count) * shape.Width() * a.cache.dtype.Size()
	}
	for _, at := range a.m.pass.tokens {
		flops += int(at.position+1) * len(a.Heads) * 2 * (shape.Width() + shape.Rank)
	}
	return bytes, flops
}

// headOf returns one of a token's query heads.
func (a *latentAttention) headOf(token, head int) []float32 {
	dim := a.q.width / len(a.Heads)
	return a.q.row(token)[head*dim:][:dim]
}

// prepare writes tokens to the cache, and sorts their queries by head.
func (a *latentAttention) prepare(worker, from, to int) {
	c, row := a.cache, a.m.workers[worker].floats[:latentWidth(a.cache.Latent)]
	for token := from; token < to; token++ {
		clear(row[copy(row, a.kv.row(token)):])
		a.m.rmsNorm(row[:c.Latent.Rank], row[:c.Latent.Rank], a.gain.numbers, a.Epsilon)
		a.rope.rotate(row[c.Latent.Rank:], token)
		at := a.m.pass.tokens[token]
		a.m.Narrow[c.dtype](c.latent(a.m.slots[at.slot].tables[a.Group], a.Layer, int(at.position)), row)
		for head := range a.Heads {
			copy(a.queries.row(a.starts[head]+token), a.headOf(token, head))
		}
	}
}

// attend goes backwards through the tiles, since the later tokens of a row have the most to read.
func (a *latentAttention) attend(worker, from, to int) {
	for item := from; item < to; item++ {
		f := a.newFlash(&a.m.workers[worker], a.tiles[len(a.tiles)-1-item])
		f.run()
	}
}

func (a *latentAttention) store(_, from, to int) {
	for token := from; token < to; token++ {
		for head := range a.Heads {
			copy(a.out.row(token)[head*a.results.width:], a.results.row(a.starts[head]+token))
		}
	}
}
