package cuda

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

const (
	// queriesInSpan is tokens × the query heads of one KV head.
	queriesInSpan = 128
	// headsInPiece is the most query heads that one block of generation attention takes.
	headsInPiece = 8
	// pieceGranule is a whole tile of generation attention.
	pieceGranule = 32
	// shortestPiece is the fewest positions for which merging another piece's results pays.
	shortestPiece = 256
	// generationSlots is how many tiles a warp has in flight.
	generationSlots = 2
)

// span is a run of a row's tokens, for context attention.
type span struct{ token, slot, position, count int32 }

// piece is a part of a one-token row's past, for generation attention.
type piece struct {
	token, slot, begin, end    int32
	index, count, firstPartial int32
	_                          int32
}

// attentionWork is a step cut into even shares for the attention kernels of one KV group. The host
// knows every length, so one long row among many short ones delays nobody.
type attentionWork struct {
	spans  []span
	pieces []piece
	warps  int // for each piece

	context, generation workSize
}

// workSize counts tokens, the cached positions that their rows read, and the pairs of the two.
type workSize struct{ tokens, positions, pairs int }

// attentionShape is what the layers of a KV group have in common.
type attentionShape struct {
	plan  *plan
	cache *cache
	heads int

	spans, pieces, partials, finished cu.Ptr
}

func (p *plan) newAttentionShape(c *cache, heads int) *attentionShape {
	s := &attentionShape{plan: p, cache: c, heads: heads}
	extra := s.extraPieces(s.warpsFor(p.maxRows()))
	s.spans = p.memory.state(p.maxRows() * int(unsafe.Sizeof(span{})))
	s.pieces = p.memory.state((p.maxRows() + extra) * int(unsafe.Sizeof(piece{})))
	// A row that is split has at least one extra piece.
	s.partials = p.memory.scratch(2 * extra * s.blocksInPiece() * s.partialBytes())
	s.finished = p.memory.state(4 * 2 * extra * s.blocksInPiece())
	return s
}

func (s *attentionShape) groupSize() int { return s.heads / s.cache.KVHeads }

func (s *attentionShape) blocksInPiece() int {
	return s.cache.KVHeads * ceilDiv(s.groupSize(), headsInPiece)
}

// partialBytes is the size of one warp's or one block's unfinished results.
func (s *attentionShape) partialBytes() int {
	return min(s.groupSize(), headsInPiece) * (4*s.cache.dim + 16)
}

// tile is how many positions a warp of generation attention takes at a time.
func (s *attentionShape) tile() int {
	if s.rowBytes() > 256 {
		return 16
	}
	return pieceGranule
}

func (s *attentionShape) rowBytes() int { return s.cache.dim * s.plan.config.KVDType.Size() }

// ringBytes is one warp's shared memory, for tiles of keys and values.
func (s *attentionShape) ringBytes() int { return generationSlots * 2 * s.tile() * s.rowBytes() }

// residentWarps of generation attention fit in the registers and the shared memory of a multiprocessor.
func (s *attentionShape) residentWarps() int {
	const blockOverheadBytes = 1500 // for each warp, at most
	byRegisters := 12
	if s.cache.dim > 128 {
		byRegisters = 8
	}
	return min(byRegisters, s.plan.sharedBytes/(s.ringBytes()+blockOverheadBytes))
}

// warpsFor spreads few rows over the card without splitting them among blocks, which costs more.
func (s *attentionShape) warpsFor(rows int) int {
	const fewest, most = 3, 6
	warps := s.residentWarps() * s.plan.multiprocessors / (rows * s.blocksInPiece())
	return min(max(warps, fewest), most, s.residentWarps())
}

// extraPieces is how many fill the card. A step has at most so many more pieces than rows.
func (s *attentionShape) extraPieces(warps int) int {
	return max(s.residentWarps()/warps*s.plan.multiprocessors/s.blocksInPiece(), 1)
}

// isGeneration reports whether generation attention takes a row. Its sums are in an order that
// depends on the batch, so a deterministic runner gives every row to context attention.
func (p *plan) isGeneration(row op.Row) bool { return row.Count == 1 && !p.config.Deterministic }

func (s *attentionShape) firstVisible(position int32) int32 {
	if s.cache.Window == 0 {
		return 0
	}
	return max(position-int32(s.cache.Window)+1, 0)
}

// divide cuts a step's rows into work. A batch other than 0 pads it for that size of graph.
func (s *attentionShape) divide(w *attentionWork, rows []op.Row, batch int) {
	*w = attentionWork{spans: w.spans[:0], pieces: w.pieces[:0]}
	for _, row := range rows {
		size := &w.context
		if s.plan.isGeneration(row) {
			size = &w.generation
		}
		positions := int(row.Start + row.Count - s.firstVisible(row.Start))
		size.tokens += int(row.Count)
		size.positions += positions
		size.pairs += int(row.Count) * (2*positions - int(row.Count) + 1) / 2
	}
	w.warps = s.warpsFor(max(batch, w.generation.tokens, 1))
	extra := s.extraPieces(w.warps)
	pieceLength := max(ceilDiv(w.generation.positions, extra), shortestPiece)

	var token, partials int32
	for _, row := range rows {
		if s.plan.isGeneration(row) {
			partials += s.addPieces(w, row, token, int32(pieceLength), partials)
		} else {
			s.addSpans(w, row, token)
		}
		token += row.Count
	}
	cost := func(sp span) int32 { return sp.position + sp.count - s.firstVisible(sp.position) }
	slices.SortFunc(w.spans, func(a, b span) int { return cmp.Or(cmp.Compare(cost(b), cost(a)), cmp.Compare(a.token, b.token)) })
	for batch > 0 && len(w.pieces) < batch+extra {
		w.pieces = append(w.pieces, piece{})
	}
}

func (s *attentionShape) addSpans(w *attentionWork, row op.Row, token int32) {
	length := int32(queriesInSpan / s.groupSize())
	for done := int32(0); done < row.Count; done += length {
		w.spans = append(w.spans, span{token + done, row.Slot, row.Start + done, min(length, row.Count-done)})
	}
}

// addPieces cuts a row into pieces of about length positions, and returns how many partials they use.
func (s *attentionShape) addPieces(w *attentionWork, row op.Row, token, length, firstPartial int32) int32 {
	first := s.firstVisible(row.Start)
	past := int64(row.Start - first)
	count := max((int32(past)+length/2)/length, 1)
	begin := first
	for index := range count {
		end := row.Start
		if index < count-1 {
			end = (first + int32(past*int64(index+1)/int64(count))) / pieceGranule * pieceGranule
		}
		w.pieces = append(w.pieces, piece{token, row.Slot, begin, end, index, count, firstPartial, 0})
		begin = end
	}
	if count == 1 {
		return 0
	}
	return count
}
