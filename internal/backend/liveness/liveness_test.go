package liveness

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/op"
)

type residualAdd struct{ *op.Add }

func (r residualAdd) InPlace() (result, operand *op.Value) { return r.Out, r.A }

// Plays random programs on memory that remembers which value each buffer holds.
func TestAValueKeepsItsBufferUntilItsLastReader(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		live := []*op.Value{{Width: 8}}
		ops := []op.Op{&op.Embed{Out: live[0], In: op.TokenIDs.Value()}}
		for range rapid.IntRange(1, 40).Draw(t, "ops") {
			a, b := rapid.IntRange(0, len(live)-1).Draw(t, "a"), rapid.SampledFrom(live).Draw(t, "b")
			out := &op.Value{Width: rapid.SampledFrom([]int{8, 16}).Draw(t, "width"), DType: rapid.SampledFrom([]op.DType{0, op.FP8}).Draw(t, "dtype")}
			if rapid.Bool().Draw(t, "in place") {
				out = new(*live[a])
				ops, live[a] = append(ops, residualAdd{&op.Add{Out: out, A: live[a], B: b}}), out
			} else {
				ops, live = append(ops, &op.Mul{Out: out, In: live[a], Gate: b.Columns(1, 1)}), append(live, out)
			}
		}
		buffers, bufferOf := Assign(ops)
		holds := make([]*op.Value, len(buffers))
		for i, o := range ops {
			inPlace, isInPlace := o.(residualAdd)
			out := op.Writes(o)[0]
			for _, v := range op.Reads(o) {
				if holds[bufferOf[v]] != v || (bufferOf[v] == bufferOf[out]) != (isInPlace && v == inPlace.A) {
					t.Fatalf("op %d reads buffer %d and writes buffer %d", i, bufferOf[v], bufferOf[out])
				}
			}
			if holds[bufferOf[out]] = out; buffers[bufferOf[out]] != (Buffer{out.Width, out.DType}) {
				t.Fatalf("op %d writes %+v to %+v", i, out, buffers[bufferOf[out]])
			}
		}
	})
}

func TestAChainTakesTwoBuffers(t *testing.T) {
	x := &op.Value{Width: 8}
	ops := []op.Op{&op.Embed{Out: x, In: op.TokenIDs.Value()}}
	for range 10 {
		norm := &op.Norm{Out: new(*x), In: x}
		ops, x = append(ops, norm), norm.Out
	}
	if buffers, _ := Assign(ops); len(buffers) != 2 {
		t.Errorf("%d buffers", len(buffers))
	}
}
