package cpu

import (
	"math"
	"unsafe"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
)

// kvTilePositions is the size of a KV tile: the positions that are scored at a time. KV tiles start at
// multiples of it, so a query's result does not depend on the other queries in its query tile.
const (
	kvTilePositions = 128
	scoreStride     = kvTilePositions + kernel.Line
	softmaxFloats   = int(unsafe.Sizeof(kernel.Softmax{})) / 4
)

// flash is flash attention (online softmax) for one query tile and one KV head. Keys and values are
// converted to float32 panels once, and the float32 GEMM uses those for all the queries.
type flash struct {
	*attention
	queryTile
	tile   *kernel.Tile
	table  []int32
	kvHead int
	// start is the position of the first token. Together the tokens attend to the positions [first, end).
	start, first, end int

	// These have a row for each query, token by token. acc is the output before the softmax's division.
	queries, scores, acc value
	states               []kernel.Softmax
	panel                []float32
}

func (a *attention) accWidth() int { return roundUp(a.cache.dim, a.m.F32.Width) }

func (a *attention) panelFloats() int { return max(a.cache.dim, kvTilePositions) * a.m.F32.Width }

func (a *attention) flashFloats() int {
	return a.panelFloats() + a.tileTokens*a.gqaRatio*(a.cache.dim+scoreStride+a.accWidth()+softmaxFloats)
}

func (a *attention) newFlash(w *worker, tile queryTile, kvHead int) flash {
	at, queries, free := a.m.pass.tokens[tile.token], tile.tokens*a.gqaRatio, w.floats
	take := func(n int) (taken []float32) {
		taken, free = free[:n], free[n:]
		return taken
	}
	return flash{
		attention: a, queryTile: tile, tile: &w.tile,
		table: a.m.slots[at.slot].tables[a.Group], kvHead: kvHead,
		start: int(at.position), first: a.firstVisible(int(at.position)), end: int(at.position) + tile.tokens,

		panel:   take(a.panelFloats()),
		queries: value{a.cache.dim, take(queries * a.cache.dim)},
		scores:  value{scoreStride, take(queries * scoreStride)},
		acc:     value{a.accWidth(), take(queries * a.accWidth())},
		states:  kernel.View[kernel.Softmax](take(queries * softmaxFloats)),
	}
}

func (f *flash) run() {
	for query := range f.states {
		q := f.queries.row(query)
		f.positionedHead(q, f.q.row(f.row+query/f.gqaRatio), f.token+query/f.gqaRatio, f.kvHead*f.gqaRatio+query%f.gqaRatio, f.qGain)
		f.m.Affine(q, q, f.Scale*f.keyScale*f.QueryGrowth.At(f.start+query/f.gqaRatio), 0)
		f.states[query] = kernel.NewSoftmax()
	}
	clear(f.acc.numbers)

	for from := f.first / pagePositions * pagePositions; from < f.end; {
		to := min(roundUp(from+1, kvTilePositions), roundUp(f.end, pagePositions))
		f.score(from, to)
		f.weigh(from, to)
		f.accumulate(from, to)
		from = to
	}

	dim := f.cache.HeadDim
	for query := range f.states {
		head, total := f.kvHead*f.gqaRatio+query%f.gqaRatio, f.states[query].Total()
		if f.sinks != nil { // a weight that overflows makes the output 0, which is its limit
			total += float32(math.Exp(float64(f.sinks.numbers[head] - f.states[query].Highest)))
		}
		f.m.Affine(f.out.row(f.row + query/f.gqaRatio)[head*dim:][:dim], f.acc.row(query), f.valueScale/total, 0)
	}
}

// multiply adds in × panel to sums, starting at a column.
func (f *flash) multiply(sums value, column int, in value, depth int) {
	weights := kernel.View[byte](f.panel)
	*f.tile = kernel.Tile{
		In: kernel.View[byte](in.numbers), InStride: 4 * in.width,
		Weights: weights, Depth: depth,
		Sums: sums.numbers[column:], SumStride: sums.width,
		Prefetch: kernel.Address(weights),
	}
	f.m.F32.Multiply(f.tile, len(f.states))
}

// score multiplies the queries by the keys of whole pages, and prefetches their values.
func (f *flash) score(from, to int) {
	c, width := f.cache, f.m.F32.Width
	clear(f.scores.numbers)
	for position := from; position < to; position += width {
		for lane := 0; lane < width && position+lane < to; lane += pagePositions {
			keys, values := c.page(f.table, f.Layer, f.kvHead, position+lane)
			f.m.Widen[c.dtype](f.panel[lane:], width, keys, kernel.Address(values))
		}
		f.multiply(f.scores, position-from, f.queries, c.dim)
	}
}

// weigh turns scores into softmax weights. A masked position, whose score may be any bits, gets weight 0.
func (f *flash) weigh(from, to int) {
	masked := float32(math.Inf(-1))
	for query := range f.states {
		position, scores := f.start+query/f.gqaRatio, f.scores.row(query)[:to-from]
		f.m.softCap(scores, f.SoftCap)
		for i := range min(f.firstVisible(position), to) - from {
			scores[i] = masked
		}
		for i := max(position+1-from, 0); i < len(scores); i++ {
			scores[i] = masked
		}
		f.m.Softmax(&f.states[query], scores, f.acc.row(query)[:f.cache.dim])
	}
}

// accumulate multiplies the weights by the values, and prefetches the keys of the next KV tile or head.
func (f *flash) accumulate(from, to int) {
	c, width := f.cache, f.m.F32.Width
	var values [kvTilePositions / pagePositions][]byte
	var nextKeys [len(values)]uintptr
	pages := (to - from) / pagePositions
	for page := range pages {
		_, values[page] = c.page(f.table, f.Layer, f.kvHead, from+page*pagePositions)
		head, start := f.kvHead, to
		if to >= f.end {
			head, start = min(head+1, c.KVHeads-1), f.first
		}
		keys, _ := c.page(f.table, f.Layer, head, min(start+page*pagePositions, f.end-1))
		nextKeys[page] = kernel.Address(keys)
	}

	size := pagePositions * kernel.Line * c.dtype.Size()
	for dimension := 0; dimension < c.dim; dimension += width {
		for lane := 0; lane < width && dimension+lane < c.dim; lane += kernel.Line {
			offset := (dimension + lane) / kernel.Line * size
			for page := range pages {
				f.m.Widen[c.dtype](f.panel[page*pagePositions*width+lane:], width, values[page][offset:][:size], nextKeys[page]+uintptr(offset))
			}
		}
		// Unwritten positions may hold NaN, and 0 × NaN is NaN, so their values are zeroed.
		clear(f.panel[:max(f.first-from, 0)*width])
		clear(f.panel[(min(f.end, to)-from)*width : (to-from)*width])
		f.multiply(f.acc, dimension, f.scores, to-from)
	}
}
