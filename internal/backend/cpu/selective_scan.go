package cpu

import "github.com/aloft/aloft/internal/op"

// scanColumns is how many columns of a selective scan a worker takes at a time.
const scanColumns = 256

// selectiveScan is a Recurrence that has a rate for each key. It keeps the state of each range of columns together,
// as [key][column].
type selectiveScan struct{ *recurrence }

func (m *machine) newSelectiveScan(o *op.Recurrence) selectiveScan {
	s := selectiveScan{m.newRecurrence(o)}
	s.task, m.workerFloats = s.scan, max(m.workerFloats, 3*scanColumns)
	return s
}

func (selectiveScan) name() string { return "selective scan" }

func (s selectiveScan) ranges() int { return ceilDiv(s.V.Width, scanColumns) }

func (s selectiveScan) run() { s.m.pool.run(s.task, len(s.m.pass.rows)*s.ranges(), atLeast(1)) }

func (s selectiveScan) scan(worker, from, to int) {
	for item := from; item < to; item++ {
		row, first := s.m.pass.rows[item/s.ranges()], item%s.ranges()*scanColumns
		width := min(scanColumns, s.V.Width-first)
		state := s.m.recurrentState(s.State, row, s.m.caches[s.Group].Recurrent.Conv+first*s.KeyDim(), width*s.KeyDim())
		for token := row.token; token < row.token+int(row.Count); token++ {
			s.advance(value{width, state}, token, first, value{scanColumns, s.m.workers[worker].floats})
		}
	}
}

// advance takes the state of the columns from first on past one token.
func (s selectiveScan) advance(state value, token, first int, scratch value) {
	m, width := s.m, state.width
	delta, u, sigmoids := scratch.row(0)[:width], scratch.row(1)[:width], scratch.row(2)[:width]
	v, out := s.v.row(token)[first:][:width], s.out.row(token)[first:][:width]
	for i, step := range s.step.row(token)[first:][:width] {
		delta[i] = float32(softplus(float64(step + s.stepBias.numbers[first+i])))
	}
	m.Mul(u, delta, v)
	m.Mul(out, v, s.skip.numbers[first:])
	for key, k := range s.k.row(token) {
		// The kernels have no exponential, and exp(x) is the odds of sigmoid(x).
		m.Mul(sigmoids, delta, s.rate.numbers[key*s.V.Width+first:])
		m.Sigmoid(sigmoids, sigmoids, -1, 0)
		q, numbers := s.q.row(token)[key], state.row(key)[:width]
		for i, p := range sigmoids {
			numbers[i] = p/(1-p)*numbers[i] + k*u[i]
			out[i] += q * numbers[i]
		}
	}
}
