package cuda

import (
	"cmp"
	"slices"
	"unsafe"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// These are the twins of the structs in kernels/latent_*.cu.
type (
	latentToken     struct{ slot, position int32 }
	latentContext   struct{ slot, end, firstTile, _ int32 }
	latentQueryTile struct{ token, firstTile, position, count int32 }
	latentPartition struct{ first, queries, slot, position, begin, end, partial, _ int32 }
	latentSplit     struct{ first, queries, firstPartial, count int32 }
)

const (
	// shortestLatentPartition is the fewest positions for which merging another partition's results pays.
	shortestLatentPartition = 128
	// contextsInBatch is the threads of a block that expands, each of which looks at one context.
	contextsInBatch = 2 * contextTile
)

// latentWork is the running step, cut into work for the layers of one latent group.
type latentWork struct {
	latentShape
	scratch, partials cu.Ptr
	tokens            workList[latentToken]

	batches    []latentBatch
	contexts   workList[latentContext]
	queryTiles workList[latentQueryTile]

	// absorbed has the index in the step of each token whose queries are absorbed.
	absorbed     workList[int32]
	partitions   workList[latentPartition]
	splits       workList[latentSplit]
	absorbedSize workSize
	unsplit      []latentPartition
}

// latentBatch is some rows whose contexts are expanded together. If it has several, all their heads fit at once.
type latentBatch struct {
	firstContext, contexts, firstQueryTile, queryTiles, contextTiles int
	workSize
}

func (p *plan) newLatentWork(o *op.LatentAttention, shape op.LatentShape) *latentWork {
	s, rows := latentShape{shape, p, len(o.Heads), o.KeyDim(), o.ValueDim()}, p.maxRows()
	return &latentWork{
		latentShape: s, scratch: p.memory.scratch(s.scratchBytes()),
		// Queries that are split have at least one extra partition.
		partials: p.memory.scratch(2 * s.extraPartitions() * s.queriesInBlock() * (4*s.paddedRank() + 16)),
		tokens:   newWorkList[latentToken](p, rows), absorbed: newWorkList[int32](p, rows),
		contexts: newWorkList[latentContext](p, rows/shortestExpanded), queryTiles: newWorkList[latentQueryTile](p, rows/shortestExpanded),
		partitions: newWorkList[latentPartition](p, s.blocksOf(rows)+s.extraPartitions()), splits: newWorkList[latentSplit](p, s.extraPartitions()),
	}
}

// encode cuts a step's rows into work, and adds the lists to the upload. A batch other than 0 pads them for that size of graph.
func (w *latentWork) encode(u *upload, rows []op.Row, batch int) {
	lists := [...]interface {
		reset()
		write(*upload)
	}{&w.tokens, &w.contexts, &w.queryTiles, &w.absorbed, &w.partitions, &w.splits}
	for _, list := range lists {
		list.reset()
	}
	w.batches, w.unsplit, w.absorbedSize = w.batches[:0], w.unsplit[:0], workSize{}
	for _, row := range rows {
		if token := int32(len(w.tokens.items)); w.expands(row) {
			w.addExpanded(row, token)
		} else {
			w.addAbsorbed(row, token)
		}
		for i := range row.Count {
			w.tokens.add(latentToken{row.Slot, row.Start + i})
		}
	}
	for _, b := range w.batches {
		slices.SortFunc(w.queryTiles.items[b.firstQueryTile:][:b.queryTiles], func(a, b latentQueryTile) int {
			return cmp.Or(cmp.Compare(b.position+b.count, a.position+a.count), cmp.Compare(a.token, b.token))
		})
	}
	w.split()
	if batch > 0 {
		w.pad(batch)
	}
	for _, list := range lists {
		list.write(u)
	}
}

func (s *workSize) addCausal(row op.Row) {
	end := int(row.Start + row.Count)
	s.tokens, s.positions, s.pairs = s.tokens+int(row.Count), s.positions+end, s.pairs+int(row.Count)*(2*end-int(row.Count)+1)/2
}

func (w *latentWork) addExpanded(row op.Row, token int32) {
	tiles, last := ceilDiv(int(row.Start+row.Count), contextTile), len(w.batches)-1
	if last < 0 || w.batches[last].contexts == contextsInBatch || w.headsThatFit(w.batches[last].contextTiles+tiles) < w.heads {
		w.batches = append(w.batches, latentBatch{firstContext: len(w.contexts.items), firstQueryTile: len(w.queryTiles.items)})
	}
	b := &w.batches[len(w.batches)-1]
	w.contexts.add(latentContext{slot: row.Slot, end: row.Start + row.Count, firstTile: int32(b.contextTiles)})
	for done := int32(0); done < row.Count; done += contextTile {
		w.queryTiles.add(latentQueryTile{token + done, int32(b.contextTiles), row.Start + done, min(contextTile, row.Count-done)})
		b.queryTiles++
	}
	b.contexts, b.contextTiles = b.contexts+1, b.contextTiles+tiles
	b.addCausal(row)
}

func (w *latentWork) addAbsorbed(row op.Row, token int32) {
	heads, size := int32(w.heads), int32(w.queriesInBlock())
	first := int32(len(w.absorbed.items)) * heads
	for done := int32(0); done < row.Count*heads; done += size {
		queries := min(size, row.Count*heads-done)
		w.unsplit = append(w.unsplit, latentPartition{
			first: first + done, queries: queries, slot: row.Slot, position: row.Start + done/heads, end: row.Start + (done+queries-1)/heads + 1, partial: -1,
		})
	}
	for i := range row.Count {
		w.absorbed.add(token + i)
	}
	w.absorbedSize.addCausal(row)
}

// split cuts the absorbed queries' contexts into partitions that share the GPU evenly, and puts the longest first.
func (w *latentWork) split() {
	total, partials := 0, int32(0)
	for _, whole := range w.unsplit {
		total += int(whole.end)
	}
	length := max(ceilDiv(total, w.extraPartitions()), shortestLatentPartition)
	for _, whole := range w.unsplit {
		count := int(whole.end) / length
		if count < 2 || w.plan.config.Deterministic {
			w.partitions.add(whole)
			continue
		}
		w.splits.add(latentSplit{whole.first, whole.queries, partials, int32(count)})
		start := func(index int) int32 { return min(int32(roundUp(int(whole.end)*index/count, latentTile)), whole.end) }
		for index := range count {
			part := whole
			part.begin, part.end, part.partial = start(index), start(index+1), partials
			w.partitions.add(part)
			partials++
		}
	}
	slices.SortFunc(w.partitions.items, func(a, b latentPartition) int {
		return cmp.Or(cmp.Compare(b.end-b.begin, a.end-a.begin), cmp.Compare(a.first, b.first), cmp.Compare(a.begin, b.begin))
	})
}

// pad gives every step of one graph the same grids.
func (w *latentWork) pad(batch int) {
	for token := len(w.tokens.items); token < batch; token++ {
		w.tokens.add(latentToken{slot: -1})
		w.absorbed.add(int32(token))
	}
	w.partitions.items = padded(w.partitions.items, w.blocksOf(batch)+w.extraPartitions())
	w.splits.items = padded(w.splits.items, min(w.blocksOf(batch), w.extraPartitions()))
}

// workList is a step's list of work, on the host and on the device.
type workList[T any] struct {
	items []T
	start cu.Ptr
}

func newWorkList[T any](p *plan, capacity int) workList[T] {
	return workList[T]{start: p.memory.state(capacity * int(unsafe.Sizeof(*new(T))))}
}

func (l *workList[T]) at(index int) cu.Ptr { return l.start.Add(index * int(unsafe.Sizeof(*new(T)))) }
func (l *workList[T]) add(item T)          { l.items = append(l.items, item) }
func (l *workList[T]) reset()              { l.items = l.items[:0] }
func (l *workList[T]) write(u *upload)     { write(u, l.start, l.items...) }
