package cuda

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

const (
	// warpgroupDim is the most numbers of a head whose sums fit the registers of one warpgroup of prefill attention.
	warpgroupDim = 256
	// headsInPartition is the most query heads that one block of decode attention takes.
	headsInPartition = 8
	// partitionGranule is a whole tile of decode attention.
	partitionGranule = 32
	// shortestPartition is the fewest positions for which merging another partition's results pays.
	shortestPartition = 256
	// decodeSlots is how many tiles a warp has in flight.
	decodeSlots = 2
)

// queriesInTile is a query tile's tokens × the query heads of one KV head. Each of two warpgroups takes 64
// queries, or half of each query of a wider head.
func queriesInTile(headDim int) int { return 2 * 64 / ceilDiv(headDim, warpgroupDim) }

// queryTile is a run of a row's tokens, for prefill attention.
type queryTile struct{ token, slot, position, count int32 }

// partition is a split-KV partition: the part of a decoding row's cached positions that one block attends to.
type partition struct {
	token, slot, begin, end    int32
	index, count, firstPartial int32
	_                          int32
}

// attentionWork is a step cut into even shares for the attention kernels of one KV group. The host
// knows every length, so one long row among many short ones delays nobody.
type attentionWork struct {
	queryTiles []queryTile
	partitions []partition
	warps      int // for each partition

	prefill, decode workSize
}

// workSize counts tokens, the cached positions that their rows read, and the pairs of the two.
type workSize struct{ tokens, positions, pairs int }

// attentionShape is what the layers of a KV group have in common.
type attentionShape struct {
	plan  *plan
	cache *cache
	heads int

	queryTiles, partitions, partials, finished cu.Ptr
}

func (p *plan) newAttentionShape(c *cache, heads int) *attentionShape {
	s := &attentionShape{plan: p, cache: c, heads: heads}
	extra := s.extraPartitions(s.warpsFor(p.maxRows()))
	s.queryTiles = p.memory.state(p.maxRows() * int(unsafe.Sizeof(queryTile{})))
	s.partitions = p.memory.state((p.maxRows() + extra) * int(unsafe.Sizeof(partition{})))
	// A row that is split has at least one extra partition.
	s.partials = p.memory.scratch(2 * extra * s.blocksInPartition() * s.partialBytes())
	s.finished = p.memory.state(4 * 2 * extra * s.blocksInPartition())
	return s
}

func (s *attentionShape) groupSize() int { return s.heads / s.cache.KVHeads }

func (s *attentionShape) blocksInPartition() int {
	return s.cache.KVHeads * ceilDiv(s.groupSize(), headsInPartition)
}

// partialBytes is the size of one warp's or one block's unfinished results.
func (s *attentionShape) partialBytes() int {
	return min(s.groupSize(), headsInPartition) * (4*s.cache.dim + 16)
}

// tile is how many positions a warp of decode attention takes at a time.
func (s *attentionShape) tile() int {
	if s.rowBytes() > 256 {
		return 16
	}
	return partitionGranule
}

func (s *attentionShape) rowBytes() int { return s.cache.dim * s.plan.config.KVDType.Size() }

// ringBytes is one warp's shared memory, for tiles of keys and values.
func (s *attentionShape) ringBytes() int { return decodeSlots * 2 * s.tile() * s.rowBytes() }

// residentWarps of decode attention fit in the registers and the shared memory of a multiprocessor.
func (s *attentionShape) residentWarps() int {
	const blockOverheadBytes = 1500 // for each warp, at most
	byRegisters := 12
	if s.cache.dim > 128 {
		byRegisters = 8
	}
	return min(byRegisters, s.plan.sharedBytes/(s.ringBytes()+blockOverheadBytes))
}

// warpsFor spreads few rows over the GPU without splitting them among blocks, which costs more.
func (s *attentionShape) warpsFor(rows int) int {
	const fewest, most = 3, 6
	warps := s.residentWarps() * s.plan.multiprocessors / (rows * s.blocksInPartition())
	return min(max(warps, fewest), most, s.residentWarps())
}

// extraPartitions is how many fill the GPU. A step has at most so many more partitions than rows.
func (s *attentionShape) extraPartitions(warps int) int {
	return max(s.residentWarps()/warps*s.plan.multiprocessors/s.blocksInPartition(), 1)
}

// isDecode reports whether decode attention takes a row. Its sums are in an order that
// depends on the batch, so a deterministic runner gives every row to prefill attention.
func (p *plan) isDecode(row op.Row) bool { return row.Count == 1 && !p.config.Deterministic }

func (s *attentionShape) firstVisible(position int32) int32 {
	if s.cache.Window == 0 {
		return 0
	}
	return max(position-int32(s.cache.Window)+1, 0)
}

// pairsBefore counts the pairs of a token before position end and a position that it attends to.
func (s *attentionShape) pairsBefore(end int) int {
	growing := min(end, cmp.Or(s.cache.Window, end))
	return growing*(growing+1)/2 + (end-growing)*s.cache.Window
}

// encode divides a step's rows, and adds the work to the upload.
func (s *attentionShape) encode(u *upload, w *attentionWork, rows []op.Row, batch int) {
	s.divide(w, rows, batch)
	write(u, s.queryTiles, w.queryTiles...)
	write(u, s.partitions, w.partitions...)
}

// divide cuts a step's rows into work. A batch other than 0 pads it for that size of graph.
func (s *attentionShape) divide(w *attentionWork, rows []op.Row, batch int) {
	*w = attentionWork{queryTiles: w.queryTiles[:0], partitions: w.partitions[:0]}
	for _, row := range rows {
		size := &w.prefill
		if s.plan.isDecode(row) {
			size = &w.decode
		}
		positions := int(row.Start + row.Count - s.firstVisible(row.Start))
		size.tokens += int(row.Count)
		size.positions += positions
		size.pairs += s.pairsBefore(int(row.Start+row.Count)) - s.pairsBefore(int(row.Start))
	}
	w.warps = s.warpsFor(max(batch, w.decode.tokens, 1))
	extra := s.extraPartitions(w.warps)
	partitionLength := max(ceilDiv(w.decode.positions, extra), shortestPartition)

	var token, partials int32
	for _, row := range rows {
		if s.plan.isDecode(row) {
			partials += s.addPartitions(w, row, token, int32(partitionLength), partials)
		} else {
			s.addQueryTiles(w, row, token)
		}
		token += row.Count
	}
	cost := func(sp queryTile) int32 { return sp.position + sp.count - s.firstVisible(sp.position) }
	slices.SortFunc(w.queryTiles, func(a, b queryTile) int { return cmp.Or(cmp.Compare(cost(b), cost(a)), cmp.Compare(a.token, b.token)) })
	for batch > 0 && len(w.partitions) < batch+extra {
		w.partitions = append(w.partitions, partition{})
	}
}

func (s *attentionShape) addQueryTiles(w *attentionWork, row op.Row, token int32) {
	length := int32(queriesInTile(s.cache.dim) / s.groupSize())
	for done := int32(0); done < row.Count; done += length {
		w.queryTiles = append(w.queryTiles, queryTile{token + done, row.Slot, row.Start + done, min(length, row.Count-done)})
	}
}

// addPartitions cuts a row into partitions of about length positions, and returns how many partials they use.
func (s *attentionShape) addPartitions(w *attentionWork, row op.Row, token, length, firstPartial int32) int32 {
	first := s.firstVisible(row.Start)
	past := int64(row.Start - first)
	count := max((int32(past)+length/2)/length, 1)
	begin := first
	for index := range count {
		end := row.Start
		if index < count-1 {
			end = (first + int32(past*int64(index+1)/int64(count))) / partitionGranule * partitionGranule
		}
		w.partitions = append(w.partitions, partition{token, row.Slot, begin, end, index, count, firstPartial, 0})
		begin = end
	}
	if count == 1 {
		return 0
	}
	return count
}
