package op

import "math/rand/v2"

// A random tensor repeats slices of one small random sample, so that it is filled at the speed of a copy.
const (
	randomSample = 1 << 14
	randomRun    = 256
)

type randomSource struct {
	*Tensor
	sample []byte
}

// Numbers returns the tensor's Source or, for a random tensor, one that draws on the host.
func (t *Tensor) Numbers() Source {
	if t.Source != nil {
		return t.Source
	}
	random := rand.New(rand.NewPCG(t.Random.Seed, 0))
	numbers := make([]float32, min(t.Rows*t.Cols, randomSample)+randomRun)
	for i := range numbers {
		numbers[i] = t.Random.Mean + t.Random.Deviation*float32(random.NormFloat64())
	}
	s := &randomSource{t, make([]byte, len(numbers)*t.DType.Size())}
	t.DType.Encode(s.sample, numbers)
	return s
}

func (s *randomSource) ReadRows(dst []byte, first int) error {
	size := s.DType.Size()
	starts := uint64(len(s.sample)/size - randomRun)
	for i := range len(dst) / s.RowBytes() {
		var random rand.PCG
		random.Seed(s.Random.Seed, uint64(first+i))
		for row := dst[i*s.RowBytes():][:s.RowBytes()]; len(row) > 0; {
			row = row[copy(row, s.sample[int(random.Uint64()%starts)*size:][:randomRun*size]):]
		}
	}
	return nil
}
