package cuda

import "math"

const maxSplits = 8

// spread returns the fewest blocks that take no more waves over the tiles than a full GPU would.
// The multiprocessors left over start on the next kernel.
func (mm *matmul) spread(v *gemmVariant, tokens, splits int) (blocks, waves int) {
	clusters := ceilDiv(mm.rows, tileRows*v.cluster) * ceilDiv(tokens, v.tile) * splits
	waves = ceilDiv(clusters, mm.plan.residentClusters(v))
	return v.cluster * ceilDiv(clusters, waves), waves
}

// estimate returns a matmul's time in microseconds, as fitted on an H100. Only the order of the
// estimates matters.
func (mm *matmul) estimate(v *gemmVariant, tokens, splits int) float64 {
	const (
		// A k-tile takes as long as its arithmetic, its loads from L2, or the unpacking of its integers.
		kTileTimePerToken = 0.0027
		blockLoadRate     = 60e3
		unpackTime        = 0.29
		unpackPerToken    = 0.0007

		// sharingCost is how much longer it takes when two blocks share a multiprocessor.
		sharingCost = 1.6

		tileEndTime = 1
		memoryRate  = 3.1e6
		sumRate     = 4e6
		// fewBlocksLoss is the share of memoryRate that would be lost with no block at work.
		fewBlocksLoss = 0.15
		// rereadCost is that of reading the weights again from L2, as a share of the first reading.
		rereadCost = 0.25
	)
	blocks, waves := mm.spread(v, tokens, splits)
	loaded := tileRows/panelRows*mm.kTileBytes() + v.tile*128/v.cluster
	kTile := max(kTileTimePerToken*float64(v.tile), float64(loaded)/blockLoadRate)
	if mm.hasGroups() {
		kTile = max(kTile, unpackTime+unpackPerToken*float64(v.tile))
	}
	if blocks > mm.plan.multiprocessors {
		kTile *= sharingCost
	}
	idle := max(1-float64(blocks)/float64(mm.plan.multiprocessors), 0)
	reading := float64(mm.bytes()) / (memoryRate * (1 - fewBlocksLoss*idle))
	reading *= 1 + rereadCost*float64(ceilDiv(tokens, v.tile)-1)
	time := max(float64(waves*ceilDiv(mm.kTiles(), splits))*kTile, reading) + float64(waves)*tileEndTime
	if splits == 1 {
		return time
	}
	// The norm after a residual matmul launches anyway, as does an expand. Any other needs a pass of its own.
	finishing := 2 + float64(tokens)/32
	if mm.residual || mm.adapted {
		finishing = 1.5
	}
	return time + finishing + float64(4*splits*tokens*mm.rows)/sumRate
}

// chooseGemm picks the tile, and among how many blocks to split K.
func (mm *matmul) chooseGemm(tokens int) (best *gemmVariant, bestSplits int) {
	mostSplits := min(maxSplits, mm.kTiles()/mm.kTilesAtOnce())
	if mm.logits && !mm.splitsLogits || !mm.mayLeavePartials() || mm.plan.config.Deterministic {
		mostSplits = 1
	}
	least := math.Inf(1)
	for i := range mm.gemms {
		v := &mm.gemms[i]
		splitBytes := roundUp(tokens, v.tile) * mm.rows * mm.plan.partialBytes()
		if mm.logits {
			splitBytes = roundUp(tokens, v.tile) * mm.out.rowBytes
		}
		for splits := 1; splits <= max(min(mostSplits, mm.plan.workspace.partialBytes/splitBytes), 1); splits++ {
			if time := mm.estimate(v, tokens, splits); time < least {
				best, bestSplits, least = v, splits, time
			}
		}
		if v.tile >= tokens {
			break
		}
	}
	return best, bestSplits
}
