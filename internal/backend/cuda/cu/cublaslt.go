package cu

import (
	"errors"
	"fmt"
	"math/bits"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/aloft/aloft/internal/hardware/native"
	"github.com/aloft/aloft/internal/op"
)

// BLASWorkspaceBytes is the device memory that a BLAS needs for itself.
const BLASWorkspaceBytes = 32 << 20

// CheckBLAS reports what to install if cuBLASLt is missing.
func (d *Device) CheckBLAS() error {
	_, err := d.openBLAS()
	return err
}

func (d *Device) openBLAS() (*library, error) {
	return openNewest(native.CuBLASLt, d.CUDAVersion, func(l *library) (int, error) {
		cudartVersion, err := l.symbol("cublasLtGetCudartVersion")
		if err != nil {
			return 0, err
		}
		built, _, _ := purego.SyscallN(cudartVersion)
		return int(built), d.checkBuild(l, int(built))
	})
}

// BLAS runs GEMMs through cuBLASLt on one stream, to which it reports its errors.
type BLAS struct {
	library    *library
	stream     *Stream
	workspace  Ptr
	handle     uintptr
	operation  uintptr
	algorithms map[Matmul]*algorithm
}

// Matmul is the shape of out[Tokens][Rows] = in[Tokens][Cols] × weights[Rows][Cols]ᵀ, with
// float32 results.
type Matmul struct {
	DType              op.DType
	Tokens, Rows, Cols int
	// The strides are in elements.
	WeightStride, InStride int
}

// algorithm is a cublasLtMatmulHeuristicResult_t, which starts with the algorithm itself.
type algorithm [12]uint64

// NewBLAS opens cuBLASLt.
func (d *Device) NewBLAS(stream *Stream, workspace Ptr) (*BLAS, error) {
	library, err := d.openBLAS()
	if err != nil {
		return nil, err
	}
	b := &BLAS{library: library, stream: stream, workspace: workspace, algorithms: map[Matmul]*algorithm{}}
	const computeFloat32, transposeA = 68, 3
	transposed := int32(1)
	capturing.Lock()
	defer capturing.Unlock()
	b.call("cublasLtCreate", &b.handle)
	b.call("cublasLtMatmulDescCreate", &b.operation, computeFloat32, blasType(op.F32))
	b.call("cublasLtMatmulDescSetAttribute", b.operation, transposeA, &transposed, unsafe.Sizeof(transposed))
	return b, stream.Err()
}

// Close follows the end of the stream's work.
func (b *BLAS) Close() error {
	capturing.Lock()
	defer capturing.Unlock()
	return errors.Join(b.library.call("cublasLtMatmulDescDestroy", b.operation), b.library.call("cublasLtDestroy", b.handle))
}

func (b *BLAS) call(name string, args ...any) {
	if b.stream.err == nil {
		b.stream.err = b.library.call(name, args...)
	}
}

func blasType(dtype op.DType) uintptr {
	return [...]uintptr{op.F32: 0, op.F16: 2, op.BF16: 14, op.FP8: 28}[dtype]
}

// withLayouts describes the matrices of p to use, as cuBLASLt's column-major ones.
func (b *BLAS) withLayouts(p Matmul, use func(weights, in, out uintptr)) {
	layout := func(dtype op.DType, rows, cols, stride int) (handle uintptr) {
		b.call("cublasLtMatrixLayoutCreate", &handle, blasType(dtype), rows, cols, stride)
		return handle
	}
	weights, in := layout(p.DType, p.Cols, p.Rows, p.WeightStride), layout(p.DType, p.Cols, p.Tokens, p.InStride)
	out := layout(op.F32, p.Rows, p.Tokens, p.Rows)
	use(weights, in, out)
	for _, handle := range []uintptr{weights, in, out} {
		b.call("cublasLtMatrixLayoutDestroy", handle)
	}
}

// choose asks for the best algorithm once for each shape and range of token counts.
func (b *BLAS) choose(p Matmul) *algorithm {
	granule := max(1<<bits.Len(uint(p.Tokens))/8, 1)
	p.Tokens = (p.Tokens + granule - 1) / granule * granule
	if chosen, ok := b.algorithms[p]; ok {
		return chosen
	}
	const maxWorkspace = 1
	var preference uintptr
	var found int32
	chosen, workspaceBytes := new(algorithm), uint64(BLASWorkspaceBytes)
	b.call("cublasLtMatmulPreferenceCreate", &preference)
	b.call("cublasLtMatmulPreferenceSetAttribute", preference, maxWorkspace, &workspaceBytes, unsafe.Sizeof(workspaceBytes))
	b.withLayouts(p, func(weights, in, out uintptr) {
		b.call("cublasLtMatmulAlgoGetHeuristic", b.handle, b.operation, weights, in, out, out, preference,
			1, chosen, &found)
	})
	b.call("cublasLtMatmulPreferenceDestroy", preference)
	if found == 0 {
		b.stream.Fail(fmt.Errorf("cuBLASLt has no algorithm for %+v", p))
	}
	b.algorithms[p] = chosen
	return chosen
}

// Multiply queues a matmul.
func (b *BLAS) Multiply(p Matmul, out, in, weights Ptr) {
	chosen := b.choose(p)
	one, zero := float32(1), float32(0)
	b.withLayouts(p, func(weightLayout, inLayout, outLayout uintptr) {
		b.call("cublasLtMatmul", b.handle, b.operation, &one, weights, weightLayout, in, inLayout,
			&zero, out, outLayout, out, outLayout,
			chosen, b.workspace, BLASWorkspaceBytes, b.stream.handle)
	})
}
