package cpu

import (
	"math/bits"
	"sync/atomic"

	"github.com/aloft/aloft/internal/backend/cpu/kernel"
	"github.com/aloft/aloft/internal/op"
)

// pagePositions is the number of positions in a page. One dimension of a page's keys is thus one kernel.Line.
const pagePositions = kernel.Line

// cache is the blocks of one state group. recurrent.go describes those of that kind. A KV block is [layer][head][page], and a page holds its keys as
// [dimension][position] and then its values as [dimension / 16][position][16]. Both are thus lines of 16
// numbers, which convert directly into a weight panel of the float32 GEMM.
type cache struct {
	op.StateGroup
	dtype     op.DType
	blockSize int
	dim       int // HeadDim, padded with zeros to whole lines
	// halfPage is the size of a page's keys, and of its values.
	halfPage, blockBytes int

	device, host blockPool
	touchedBytes atomic.Int64
}

// blockPool is memory that becomes resident as its blocks are first used.
type blockPool struct {
	memory  []byte
	touched []bool
}

func (m *machine) planCaches(groups []op.StateGroup) {
	for i, group := range groups {
		c := &cache{StateGroup: group, dtype: m.config.KVDType, blockSize: m.config.BlockSize, dim: roundUp(group.HeadDim, kernel.Line)}
		c.halfPage = pagePositions * c.dim * c.dtype.Size()
		c.blockBytes = group.Layers * group.KVHeads * c.blockSize / pagePositions * 2 * c.halfPage
		c.blockBytes += group.Layers * 4 * (group.Recurrent.Conv + group.Recurrent.Matrices)
		c.blockBytes += group.Layers * c.blockSize * latentWidth(group.Latent) * c.dtype.Size()
		plan := func(pool *blockPool, blocks int) {
			reserve(&m.cacheMemory, &pool.memory, blocks*c.blockBytes)
			pool.touched = make([]bool, blocks)
		}
		plan(&c.device, m.config.Blocks[i])
		if m.config.HostBlocks != nil {
			plan(&c.host, m.config.HostBlocks[i])
		}
		m.caches = append(m.caches, c)
	}
}

// touch returns a block, and counts it as resident.
func (c *cache) touch(pool *blockPool, block int32) []byte {
	if !pool.touched[block] {
		pool.touched[block] = true
		c.touchedBytes.Add(int64(c.blockBytes))
	}
	return pool.memory[int(block)*c.blockBytes:][:c.blockBytes]
}

func (c *cache) move(move op.Move) {
	from, to := &c.device, &c.device
	switch move.Kind {
	case op.Copy:
	case op.Offload:
		to = &c.host
	case op.Onboard:
		from = &c.host
	}
	copy(c.touch(to, move.To), c.touch(from, move.From))
}

// page returns the keys and the values of one head, in the page that holds a position.
func (c *cache) page(table []int32, layer, head, position int) (keys, values []byte) {
	block := table[position>>bits.TrailingZeros(uint(c.blockSize))]
	index := ((layer*c.KVHeads+head)*c.blockSize + position&(c.blockSize-1)) / pagePositions
	page := c.device.memory[int(block)*c.blockBytes+index*2*c.halfPage:]
	return page[:c.halfPage], page[c.halfPage:][:c.halfPage]
}

// store writes one position of one head, given in the cache's format.
func (c *cache) store(table []int32, layer, head, position int, key, value []byte) {
	keys, values := c.page(table, layer, head, position)
	lane, lineBytes := position%pagePositions, kernel.Line*c.dtype.Size()
	switch c.dtype.Size() {
	case 4:
		storeKey[uint32](keys, lane, key)
	case 2:
		storeKey[uint16](keys, lane, key)
	default:
		storeKey[uint8](keys, lane, key)
	}
	for line := range c.dim / kernel.Line {
		copy(values[(line*pagePositions+lane)*lineBytes:][:lineBytes], value[line*lineBytes:])
	}
}

func storeKey[T any](keys []byte, lane int, key []byte) {
	dst := kernel.View[T](keys)[lane:]
	for dimension, x := range kernel.View[T](key) {
		dst[dimension*pagePositions] = x
	}
}
