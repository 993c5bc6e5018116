// Package liveness is the compiler pass that both back ends share. It finds the lifetime of each value in
// a list of ops, and lets values whose lifetimes do not overlap share a buffer. Scratch memory therefore
// depends on a model's widths and not on its depth.
package liveness

import (
	"github.com/aloft/aloft/internal/op"
)

// InPlace is an op that may write a result over one of its operands, as a fused residual add does.
type InPlace interface {
	// InPlace returns the result and the operand, or nil twice. No later op may read the operand.
	InPlace() (result, operand *op.Value)
}

// Buffer is memory with room for the largest step. Each back end decides what that takes.
type Buffer struct {
	Width int
	DType op.DType
}

// LastReaders returns, for each value that is read, the index of the last op that reads it.
func LastReaders(ops []op.Op) map[*op.Value]int {
	last := map[*op.Value]int{}
	for i, o := range ops {
		for _, v := range op.Reads(o) {
			last[v] = i
		}
	}
	return last
}

// Assign returns the buffers that the ops need, and for each value that they write the index of its buffer.
// No two operands of an op share a buffer, unless the op is InPlace.
func Assign(ops []op.Op) (buffers []Buffer, bufferOf map[*op.Value]int) {
	lastReaders, bufferOf := LastReaders(ops), map[*op.Value]int{}
	var busyUntil []int // by buffer, the index of the last op that uses what it holds
	for i, o := range ops {
		var result, operand *op.Value
		if o, ok := o.(InPlace); ok {
			result, operand = o.InPlace()
		}
		for _, v := range op.Writes(o) {
			needed, chosen := Buffer{v.Width, v.DType}, bufferOf[operand]
			if v != result {
				for chosen = 0; chosen < len(buffers) && (buffers[chosen] != needed || busyUntil[chosen] >= i); {
					chosen++
				}
			}
			if chosen == len(buffers) {
				buffers, busyUntil = append(buffers, needed), append(busyUntil, 0)
			}
			bufferOf[v], busyUntil[chosen] = chosen, max(lastReaders[v], i)
		}
	}
	return buffers, bufferOf
}
