package cpu

import (
	"math"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
)

// transposedRows is how many rows kernel.Vector.Transpose takes.
const transposedRows = 8

// latentFlash is flash for a tile of absorbed queries, whose keys and values are the same rows of the cache.
type latentFlash struct {
	*latentAttention
	latentTile
	tile  *kernel.Tile
	table []int32
	end   int // of the positions that the queries attend to

	// These have a row for each query.
	in, scores, acc value
	states          []kernel.Softmax
	// keys is a few positions on their way into panel.
	keys  value
	panel []float32
}

func (a *latentAttention) flashSizes() (width, accWidth, panelFloats int) {
	width = latentWidth(a.cache.Latent)
	return width, roundUp(a.cache.Latent.Rank, a.m.F32.Width), max(width, kvTilePositions) * a.m.F32.Width
}

func (a *latentAttention) flashFloats() int {
	width, accWidth, panelFloats := a.flashSizes()
	return panelFloats + transposedRows*width + tileQueries*(width+scoreStride+accWidth+softmaxFloats)
}

func (a *latentAttention) newFlash(w *worker, tile latentTile) latentFlash {
	last, free := a.m.pass.tokens[(tile.first+tile.queries-1)/len(a.Heads)], w.floats
	take := func(n int) (taken []float32) {
		taken, free = free[:n], free[n:]
		return taken
	}
	width, accWidth, panelFloats := a.flashSizes()
	return latentFlash{
		latentAttention: a, latentTile: tile, tile: &w.tile, table: a.m.slots[last.slot].tables[a.Group], end: int(last.position) + 1,

		panel:  take(panelFloats),
		keys:   value{width, take(transposedRows * width)},
		in:     value{width, take(tile.queries * width)},
		scores: value{scoreStride, take(tile.queries * scoreStride)},
		acc:    value{accWidth, take(tile.queries * accWidth)},
		states: kernel.View[kernel.Softmax](take(tile.queries * softmaxFloats)),
	}
}

// locate returns one of the tile's queries as a token of the pass and a head, and its row of absorbed.
func (f *latentFlash) locate(query int) (token, head int, absorbed []float32) {
	token, head = (f.first+query)/len(f.Heads), (f.first+query)%len(f.Heads)
	return token, head, f.absorbed.row(f.starts[head] + token)
}

func (f *latentFlash) run() {
	for query := range f.states {
		token, head, absorbed := f.locate(query)
		q := f.in.row(query)
		rotated := q[copy(q, absorbed):]
		clear(rotated[copy(rotated, f.headOf(token, head)[f.KeyDim():]):])
		f.rope.rotate(rotated, token)
		f.m.Affine(q, q, f.Scale, 0)
		f.states[query] = kernel.NewSoftmax()
	}
	clear(f.acc.numbers)
	for from := 0; from < f.end; from += kvTilePositions {
		to := min(from+kvTilePositions, roundUp(f.end, pagePositions))
		f.score(from, to)
		f.weigh(from, to)
		f.accumulate(from, to)
	}
	for query := range f.states {
		_, _, absorbed := f.locate(query)
		f.m.Affine(absorbed, f.acc.row(query), 1/f.states[query].Total(), 0)
	}
}

// multiply adds in × panel to sums, starting at a column.
func (f *latentFlash) multiply(sums value, column int, in value, depth int) {
	weights := kernel.View[byte](f.panel)
	*f.tile = kernel.Tile{
		In: kernel.View[byte](in.numbers), InStride: 4 * in.width, Weights: weights, Depth: depth,
		Sums: sums.numbers[column:], SumStride: sums.width, Prefetch: kernel.Address(weights),
	}
	f.m.F32.Multiply(f.tile, len(f.states))
}

// row returns a position's row of the cache. One past the end may hold NaN, and 0 × NaN is NaN, so the last stands in for it.
func (f *latentFlash) row(position int) []byte {
	return f.cache.latent(f.table, f.Layer, min(position, f.end-1))
}

func (f *latentFlash) score(from, to int) {
	width := f.m.F32.Width
	clear(f.scores.numbers)
	for position := from; position < to; position += width {
		for lane := 0; lane < width && position+lane < to; lane += transposedRows {
			for i := range transposedRows {
				at := position + lane + i
				f.m.Widen[f.cache.dtype](f.keys.row(i), kernel.Line, f.row(at), kernel.Address(f.row(at+width)))
			}
			f.m.Transpose(kernel.View[byte](f.panel[lane:]), 4*width, kernel.View[byte](f.keys.numbers))
		}
		f.multiply(f.scores, position-from, f.in, f.in.width)
	}
}

func (f *latentFlash) weigh(from, to int) {
	for query := range f.states {
		token, _, _ := f.locate(query)
		scores := f.scores.row(query)[:to-from]
		for i := max(int(f.m.pass.tokens[token].position)+1-from, 0); i < len(scores); i++ {
			scores[i] = float32(math.Inf(-1))
		}
		f.m.Softmax(&f.states[query], scores, f.acc.row(query))
	}
}

func (f *latentFlash) accumulate(from, to int) {
	width, size := f.m.F32.Width, f.cache.dtype.Size()
	var rows [kvTilePositions][]byte
	for i := range to - from {
		rows[i] = f.row(from + i)
	}
	for dimension := 0; dimension < f.cache.Latent.Rank; dimension += width {
		for i, row := range rows[:to-from] {
			run := row[dimension*size : min((dimension+width)*size, len(row))]
			f.m.Widen[f.cache.dtype](f.panel[i*width:], kernel.Line, run, kernel.Address(run))
		}
		f.multiply(f.acc, dimension, f.scores, to-from)
	}
}
