package optest

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/aloft/aloft/internal/op"
)

// matrix is a list of rows.
type matrix [][]float32

func newMatrix(rows, cols int) matrix {
	m := make(matrix, rows)
	for i := range m {
		m[i] = make([]float32, cols)
	}
	return m
}

func (m matrix) clone() matrix {
	clone := make(matrix, len(m))
	for i, row := range m {
		clone[i] = slices.Clone(row)
	}
	return clone
}

func (m matrix) round(dtype op.DType) {
	if dtype == op.F32 {
		return
	}
	for _, row := range m {
		for i, x := range row {
			row[i] = dtype.Round(x)
		}
	}
}

// product returns in × weightsᵀ.
func product(in, weights matrix) matrix {
	const tileCols = 32 // so that a single row is shared out too
	out := newMatrix(len(in), len(weights))
	parallel((len(weights)+tileCols-1)/tileCols, func(tile int) {
		for i, row := range in {
			for col := tile * tileCols; col < min((tile+1)*tileCols, len(weights)); col++ {
				out[i][col] = float32(dot(row, weights[col]))
			}
		}
	})
	return out
}

// dot multiplies a by the start of b.
func dot(a, b []float32) (sum float64) {
	b = b[:len(a)]
	for i, x := range a {
		sum += float64(x) * float64(b[i])
	}
	return sum
}

// add adds addend, which may be nil, to row.
func add(row, addend []float32) {
	for i, x := range addend {
		row[i] += x
	}
}

// parallel calls work for each index below n, on all cores.
func parallel(n int, work func(i int)) {
	var claimed atomic.Int64
	var workers sync.WaitGroup
	for range min(n, runtime.GOMAXPROCS(0)) {
		workers.Go(func() {
			for i := int(claimed.Add(1)); i <= n; i = int(claimed.Add(1)) {
				work(i - 1)
			}
		})
	}
	workers.Wait()
}
