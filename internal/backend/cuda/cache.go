package cuda

import (
	"math/bits"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

const maxHeadDim = 512

// cache is a state group on the device. Each layer has a pool of its own, which keeps the pages that
// one attention kernel touches close together. kernels/kv.cuh and kernels/recurrent.cuh describe a block.
type cache struct {
	op.StateGroup
	dim        int // HeadDim, padded
	blockBytes int // in one layer
	device     pool
	host       pool
	// tables is [slot][tableStride] of block numbers.
	tables      cu.Ptr
	tableStride int
	move        kernel[moveParams]

	// These are set by the group's first layer that runs on all tokens, and on the scored ones.
	attention, scoredAttention *attentionShape
	latent                     *latentWork
}

type pool struct {
	start  cu.Ptr
	blocks int
}

type moveParams struct {
	from, to             cu.Ptr
	fromStride, toStride uint64
	chunks               int32
}

func (p *plan) newCache(group op.StateGroup, blocks int) *cache {
	c := &cache{StateGroup: group, tableStride: group.TableLength(p.config)}
	switch {
	case group.Kind() == op.Recurrent:
		c.blockBytes = 4 * (group.Recurrent.Conv + group.Recurrent.Matrices)
	case group.Latent != op.LatentShape{}:
		c.blockBytes = p.config.BlockSize * latentRowBytes(group.Latent)
	default:
		c.dim = max(1<<bits.Len(uint(group.HeadDim-1)), 64)
		c.blockBytes = group.KVHeads * 2 * p.config.BlockSize * c.dim * p.config.KVDType.Size()
	}
	c.device = pool{p.memory.scratch(c.poolBytes(blocks)), blocks}
	c.tables = p.memory.state(4 * p.config.Slots * c.tableStride)
	c.move = need[moveParams](p, kernelSpec{file: "transfer.cu", entry: "move_block"}, nil)
	return c
}

func (c *cache) poolBytes(blocks int) int { return c.Layers * blocks * c.blockBytes }

func (c *cache) layer(index int) cu.Ptr {
	return c.device.start.Add(index * c.device.blocks * c.blockBytes)
}

func (c *cache) tableEntry(m op.Mapping) cu.Ptr {
	return c.tables.Add(4 * (int(m.Slot)*c.tableStride + int(m.Index)))
}

func (c *cache) launchMove(stream *cu.Stream, move op.Move) {
	if c.Layers == 0 {
		return
	}
	from, to := c.device, c.device
	switch move.Kind {
	case op.Offload:
		to = c.host
	case op.Onboard:
		from = c.host
	}
	const threads = 256
	chunks := c.blockBytes / 16
	stream.Fence()
	c.move.launch(stream, cu.Grid{X: ceilDiv(chunks, threads), Y: c.Layers, Threads: threads}, moveParams{
		from.start.Add(int(move.From) * c.blockBytes), to.start.Add(int(move.To) * c.blockBytes),
		uint64(from.blocks * chunks), uint64(to.blocks * chunks), int32(chunks),
	})
}
