package cpu

import (
	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/op"
)

const (
	// tileQueries is the size of a query tile, whose queries read a head's keys and values once between them.
	tileQueries = 64
	// For sequences up to shortContext long, a worker claims several KV heads, and prefetches the next head
	// while it computes one. A longer sequence's heads must be spread over the workers.
	shortContext = 4 * kvTilePositions
)

// attention writes a pass's keys and values to the paged KV cache, and then runs flash attention for each
// query tile and KV head.
type attention struct {
	*op.Attention
	m            *machine
	cache        *cache
	out          *value
	q, k, v      view
	rope         *ropeTable // or nil
	qGain, kGain *vector    // or nil
	sinks        *vector    // or nil
	// The cache holds k and v divided by these. keyScale is folded into the queries, so keys are not rescaled.
	keyScale, valueScale float32

	// gqaRatio is the number of query heads per KV head, and tileTokens the number of tokens per query tile.
	gqaRatio, tileTokens  int
	tiles                 []queryTile
	writeTask, attendTask task
}

// queryTile is a range of consecutive tokens of one sequence. The first is token among the pass's, and has that
// row of q and of the output.
type queryTile struct{ token, row, tokens int }

func (m *machine) newAttention(o *op.Attention, rope *ropeTable) *attention {
	a := &attention{Attention: o, m: m, cache: m.caches[o.Group], out: m.values[o.Out], rope: rope, sinks: m.vector(o.Sinks)}
	if a.q = m.view(o.Q); o.WritesKV() {
		a.k, a.v = m.view(o.K), m.view(o.V)
	}
	if o.HeadNorm != nil {
		a.qGain, a.kGain = m.vector(o.HeadNorm.QGain), m.vector(o.HeadNorm.KGain)
	}
	a.keyScale, a.valueScale = o.CacheScales(a.cache.dtype)
	a.gqaRatio = o.Heads / a.cache.KVHeads
	a.tileTokens = max(tileQueries/a.gqaRatio, 1)
	a.writeTask, a.attendTask = a.write, a.attend
	m.workerFloats = max(m.workerFloats, a.flashFloats())
	return a
}

func (*attention) name() string { return "attention" }

func (a *attention) run() {
	if a.WritesKV() {
		a.m.pool.run(a.writeTask, len(a.m.pass.tokens), atLeast(pagePositions/2))
	}

	a.tiles = a.tiles[:0]
	tileRow, claims := 0, grain{1, uint16(a.cache.KVHeads)}
	for _, row := range a.m.pass.rows {
		if row.Start+row.Count > shortContext {
			claims = oneByOne
		}
		end := row.token + int(row.Count)
		for token := end - a.queriesOf(row); token < end; token += a.tileTokens {
			tokens := min(a.tileTokens, end-token)
			a.tiles, tileRow = append(a.tiles, queryTile{token, tileRow, tokens}), tileRow+tokens
		}
	}
	a.m.pool.run(a.attendTask, len(a.tiles)*a.cache.KVHeads, claims)
}

// queriesOf returns how many of a row's last tokens the op runs for.
func (a *attention) queriesOf(row passRow) int {
	if a.Q.Rows == op.ScoredTokens {
		return int(row.Scored)
	}
	return int(row.Count)
}

func (a *attention) cost() (bytes, flops int) {
	c := a.cache
	for _, row := range a.m.pass.rows {
		end := int(row.Start + row.Count)
		first := end - a.queriesOf(row)
		if first < end {
			bytes += (end - a.firstVisible(first)) * 2 * c.KVHeads * c.HeadDim * c.dtype.Size()
		}
		for position := first; position < end; position++ {
			flops += (position + 1 - a.firstVisible(position)) * 4 * a.out.width
		}
	}
	return bytes + 4*a.m.pass.count(a.Q.Rows)*(a.q.width+a.k.width+a.v.width+a.out.width), flops
}

func (a *attention) firstVisible(position int) int {
	if a.cache.Window == 0 {
		return 0
	}
	return max(position+1-a.cache.Window, 0)
}

// head copies one of a row's heads to dst, and pads it with zeros.
func (a *attention) head(dst, row []float32, index int) {
	clear(dst[copy(dst, row[index*a.cache.HeadDim:][:a.cache.HeadDim]):])
}

// positionedHead copies a query or key head as head does, and then applies any QK norm and RoPE.
func (a *attention) positionedHead(dst, row []float32, token, index int, gain *vector) {
	a.head(dst, row, index)
	if head := dst[:a.cache.HeadDim]; gain != nil {
		a.m.rmsNorm(head, head, gain.numbers, a.HeadNorm.Epsilon)
	}
	if a.rope != nil {
		a.rope.rotate(dst, token)
	}
}

func (a *attention) write(worker, from, to int) {
	c, floats := a.cache, a.m.workers[worker].floats
	pair, narrow := floats[:2*c.dim], kernel.View[byte](floats[2*c.dim:])
	size := c.dim * c.dtype.Size()
	for token := from; token < to; token++ {
		at := a.m.pass.tokens[token]
		for head := range c.KVHeads {
			a.positionedHead(pair[:c.dim], a.k.row(token), token, head, a.kGain)
			a.head(pair[c.dim:], a.v.row(token), head)
			if value := pair[c.dim:][:c.HeadDim]; a.HeadNorm != nil && a.HeadNorm.Values {
				a.m.normalize(value, value, a.HeadNorm.Epsilon)
			}
			if c.dtype == op.FP8 {
				a.m.Affine(pair[:c.dim], pair[:c.dim], 1/a.keyScale, 0)
				a.m.Affine(pair[c.dim:], pair[c.dim:], 1/a.valueScale, 0)
			}
			a.m.Narrow[c.dtype](narrow, pair)
			c.store(a.m.slots[at.slot].tables[a.Group], a.Layer, head, int(at.position), narrow[:size], narrow[size:][:size])
		}
	}
}

// attend goes backwards through the tiles, since the later tokens of a row have the most to read.
func (a *attention) attend(worker, from, to int) {
	for item := from; item < to; item++ {
		tile := a.tiles[len(a.tiles)-1-item/a.cache.KVHeads]
		f := a.newFlash(&a.m.workers[worker], tile, item%a.cache.KVHeads)
		f.run()
	}
}
