package optest

import (
	"math"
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

// matmul returns in × weightsᵀ.
func matmul(in, weights matrix) matrix {
	const tileCols = 32 // so that a single row is split among the cores too
	out, finite := newMatrix(len(in), len(weights)), make([]bool, len(in))
	for i, row := range in {
		finite[i] = isFinite(row)
	}
	parallel((len(weights)+tileCols-1)/tileCols, func(tile int) {
		for col := tile * tileCols; col < min((tile+1)*tileCols, len(weights)); col++ {
			// Zeros add nothing to a finite row, and skipping them makes identity matrices cheap.
			first, span := trimZeros(weights[col])
			for i, row := range in {
				if finite[i] {
					out[i][col] = float32(dot(span, row[first:]))
				} else {
					out[i][col] = float32(dot(weights[col], row))
				}
			}
		}
	})
	return out
}

func trimZeros(row []float32) (first int, span []float32) {
	end := len(row)
	for first < end && row[first] == 0 {
		first++
	}
	for first < end && row[end-1] == 0 {
		end--
	}
	return first, row[first:end]
}

func isFinite(row []float32) bool { return dot(row, row) < math.Inf(1) }

// dot multiplies a by the start of b.
func dot(a, b []float32) (sum float64) {
	b = b[:len(a)]
	// Four terms to an addition, since each addition waits for the one before.
	for ; len(a) >= 4 && len(b) >= 4; a, b = a[4:], b[4:] {
		sum += float64(a[0])*float64(b[0]) + float64(a[1])*float64(b[1]) + float64(a[2])*float64(b[2]) + float64(a[3])*float64(b[3])
	}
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
