package cuda

import "github.com/aloft/aloft/internal/op"

const (
	// panelCols is how many 16-bit numbers a row of a swizzled tile holds.
	panelCols = 64
	// contextTile is the positions that are expanded together, and also the tokens of a query tile.
	contextTile = 128
	// latentTile is the positions that kernels/latent_decode.cu takes at a time.
	latentTile = 32
)

// latentShape has the sizes that follow from a layer of latent attention. kernels/latent.cuh describes the layouts.
type latentShape struct {
	op.LatentShape
	plan                    *plan
	heads, keyDim, valueDim int
}

// latentRowBytes is the size of one position in the cache.
func latentRowBytes(shape op.LatentShape) int {
	return 2 * (roundUp(shape.Rank, panelCols) + roundUp(shape.RopeDim, panelCols))
}

func (s latentShape) paddedRank() int { return roundUp(s.Rank, panelCols) }

// expandedBytes is the size of one head's key and value.
func (s latentShape) expandedBytes() int { return s.keyBytes() + s.valueBytes() }
func (s latentShape) keyBytes() int      { return 2 * (roundUp(s.keyDim, panelCols) + panelCols) }
func (s latentShape) valueBytes() int    { return 2 * roundUp(s.valueDim, panelCols) }

// prefillTile is the most positions whose scores fit in a thread's registers beside its sums, and of which two
// tiles fit in shared memory beside the queries.
func (s latentShape) prefillTile() (tile, sharedBytes int) {
	const barrierBytes = 64
	if tile = 64; s.valueDim > 128 {
		tile /= 2
	}
	if s.plan.hopper {
		tile *= 2
	}
	for ; ; tile /= 2 {
		if sharedBytes = contextTile*max(s.keyBytes(), s.valueBytes()) + 2*tile*s.expandedBytes() + barrierBytes; sharedBytes <= s.plan.sharedBytes {
			return tile, sharedBytes
		}
	}
}

// queriesInBlock is how many absorbed queries share the tiles that a block loads. The registers of a multiprocessor hold 32.
func (s latentShape) queriesInBlock() int { return min(roundUp(s.heads, 16), 32) }

// decodeOverheadBytes covers a block's static shared memory and the driver's.
const decodeOverheadBytes = 5 << 10

// residentBlocks of decode attention share a multiprocessor.
func (s latentShape) residentBlocks() int {
	if s.queriesInBlock() == 16 && 2*(2*s.tileBytes()+decodeOverheadBytes) <= s.plan.sharedBytes {
		return 2
	}
	return 1
}

func (s latentShape) tileBytes() int { return latentTile * latentRowBytes(s.LatentShape) }

func (s latentShape) decodeSlots() int {
	const most = 5
	return min((s.plan.sharedBytes/s.residentBlocks()-decodeOverheadBytes)/s.tileBytes(), most)
}

func (s latentShape) decodeSharedBytes() int { return s.decodeSlots() * s.tileBytes() }

// extraPartitions is how many fill the GPU. Splitting adds at most so many to a step.
func (s latentShape) extraPartitions() int { return s.residentBlocks() * s.plan.multiprocessors }

// blocksOf is the most blocks that the queries of so many tokens take, before splitting.
func (s latentShape) blocksOf(tokens int) int { return tokens * ceilDiv(s.heads, s.queriesInBlock()) }

// scratchBytes holds the absorbed queries of the largest step. It also holds enough heads of the longest
// context for the query tiles of a full step to fill the GPU.
func (s latentShape) scratchBytes() int {
	const fewestHeads = 4
	longest := roundUp(s.plan.config.MaxSeqLen, contextTile)
	return max(s.plan.maxRows()*s.heads*2*s.paddedRank(), min(s.heads, fewestHeads)*longest*s.expandedBytes())
}

// rounds is how many times the scratch memory must be filled, to expand so many context tiles for all heads.
func (s latentShape) rounds(contextTiles int) int {
	return ceilDiv(s.heads, max(s.headsThatFit(contextTiles), 1))
}

func (s latentShape) headsThatFit(contextTiles int) int {
	return s.scratchBytes() / (contextTiles * contextTile * s.expandedBytes())
}

// shortestExpanded is the fewest tokens of a row that is expanded.
const shortestExpanded = 32

// expands chooses a row's form. Expansion costs as much for one token as for many, so it pays if the row is most of
// its context, or has a query tile for each round. The two forms give different bits, so a deterministic runner has one.
func (s latentShape) expands(row op.Row) bool {
	rounds := s.rounds(ceilDiv(int(row.Start+row.Count), contextTile))
	return !s.plan.config.Deterministic && int(row.Count) >= max(min(int(row.Start), rounds*contextTile), shortestExpanded)
}
