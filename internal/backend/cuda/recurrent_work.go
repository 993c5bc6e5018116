package cuda

import (
	"unsafe"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

const (
	// chunkTokens is CHUNK in kernels/recurrent.cuh.
	chunkTokens = 32
	// longestShortRow bounds the rows that go token by token, which spares them the chunked kernels' scratch memory.
	longestShortRow = 16
)

// rowChunk is the twin of Chunk in kernels/recurrent.cuh. The zero value is padding.
type rowChunk struct {
	token, count, rowCount, slot, entry int32
	_                                   [3]int32
}

// recurrentWork is a step cut up for the kernels of all recurrent layers.
type recurrentWork struct {
	// chunks has first one for each short row, and then those of the long rows.
	chunks    []rowChunk
	shortRows int
	// firstChunks has each long row's first, counted from the first of the long rows.
	firstChunks []int32
	longTokens  int
}

// chunkLists is where the kernels find the running step's recurrentWork.
type chunkLists struct{ chunks, firstChunks cu.Ptr }

// chunkLists reserves the lists when the first recurrent layer asks for them.
func (p *plan) chunkLists() *chunkLists {
	if p.recurrent == nil {
		p.recurrent = &chunkLists{p.memory.state(p.maxRows() * int(unsafe.Sizeof(rowChunk{}))), p.memory.state(4 * p.mostLongChunks())}
	}
	return p.recurrent
}

// mostLongChunks bounds the chunks of a step's long rows, each of which may end in one that is not full.
func (p *plan) mostLongChunks() int {
	return p.config.MaxTokens/chunkTokens + min(p.config.MaxTokens/(longestShortRow+1), p.config.Slots)
}

// isShort reports whether a row goes token by token. The chunked kernels round by where a chunk starts, so a
// deterministic runner does without them.
func (p *plan) isShort(row op.Row) bool {
	return row.Count <= longestShortRow || p.config.Deterministic
}

// divide cuts a step's rows into chunks. A batch other than 0 pads them for that size of graph.
func (w *recurrentWork) divide(p *plan, rows []op.Row, batch int) {
	*w = recurrentWork{chunks: w.chunks[:0], firstChunks: w.firstChunks[:0]}
	for _, short := range []bool{true, false} {
		var token int32
		for _, row := range rows {
			if p.isShort(row) == short {
				w.add(row, token, short)
			}
			token += row.Count
		}
		if short {
			w.chunks = padded(w.chunks, batch)
			w.shortRows = len(w.chunks)
		}
	}
}

func (w *recurrentWork) add(row op.Row, token int32, short bool) {
	first := rowChunk{token: token, count: row.Count, rowCount: row.Count, slot: row.Slot, entry: row.StateEntry()}
	if row.Start == 0 {
		first.entry = -1
	}
	if short {
		w.chunks = append(w.chunks, first)
		return
	}
	first.count = min(row.Count, chunkTokens)
	w.firstChunks, w.longTokens = append(w.firstChunks, int32(len(w.chunks)-w.shortRows)), w.longTokens+int(row.Count)
	w.chunks = append(w.chunks, first)
	for done := int32(chunkTokens); done < row.Count; done += chunkTokens {
		w.chunks = append(w.chunks, rowChunk{token: token + done, count: min(row.Count-done, chunkTokens), slot: row.Slot})
	}
}
