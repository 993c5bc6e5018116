package quant

import (
	"math"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/checkpoint"
)

// A bare config's codes and scales repeat slices of small random samples, so that they are filled at the
// speed of a copy.
const (
	codeSampleBytes, codeRunBytes = 32 << 10, 512
	scaleSample, scaleRun         = 128, 32 // elements
)

// All matrices share these samples. In the second, every byte is an FP8 number of magnitude below 2.
var (
	anyCodes = sync.OnceValue(func() []byte { return drawCodes(0xff) })
	fp8Codes = sync.OnceValue(func() []byte { return drawCodes(0xbf) })
)

func drawCodes(mask byte) []byte {
	random, codes := rand.NewPCG(0, 0), make([]byte, codeSampleBytes)
	for i := range codes {
		codes[i] = byte(random.Uint64()) & mask
	}
	return codes
}

// codeDeviations has the root mean square of each sample's codes, less their zero points.
var codeDeviations = map[op.Code]float32{op.INT4: 4.6, op.INT8: 74, op.E4M3: 0.6, op.E2M1: 2.9}

// random generates a quantized matrix for a bare config, with weights of about the usual magnitude.
func (m *module) random(part Part) *op.Stored {
	s, seed := part.Describe(part.Matrix), m.NextSeed()
	codes := anyCodes
	if m.format.Code == op.E4M3 {
		codes = fp8Codes
	}
	s.Codes.Source = slicesOf(codes(), codeRunBytes, s.Codes, seed)

	random, scales := rand.New(rand.NewPCG(seed, 0)), make([]float32, scaleSample)
	usual := checkpoint.RandomMatrix.Deviation / codeDeviations[m.format.Code]
	if s.Scales.DType == op.E8M0 {
		usual *= math.Sqrt2 // E8M0 rounds down to a power of two
	}
	if s.TensorScales != nil {
		const usualFP8 = 128
		s.TensorScales.Random.Mean, usual = usual/usualFP8, usualFP8
		s.TensorScales.Source = s.TensorScales.Numbers()
	}
	for i := range scales {
		scales[i] = usual * (0.6 + 0.8*random.Float32())
	}
	size := s.Scales.DType.Size()
	sample := make([]byte, scaleSample*size)
	s.Scales.DType.Encode(sample, scales)
	s.Scales.Source = slicesOf(sample, scaleRun*size, s.Scales, ^seed)

	if s.Zeros != nil {
		s.Zeros.Source = m.middleZeros().Source
	}
	if m.actOrder {
		s.Order = indices(m.inputs, func(i int) int { return m.inputs - 1 - i })
	}
	return s
}

// slicesOf returns a source for t that fills each row with runs from random places in sample. A row depends
// only on the seed and its number.
func slicesOf(sample []byte, runBytes int, t *op.Tensor, seed uint64) op.Source {
	size, rowBytes := t.DType.Size(), t.RowBytes()
	starts := uint64((len(sample) - runBytes) / size)
	return op.SourceFunc(func(dst []byte, row int) error {
		for rest := range slices.Chunk(dst, rowBytes) {
			var random rand.PCG
			random.Seed(seed, uint64(row))
			for len(rest) > 0 {
				rest = rest[copy(rest, sample[int(random.Uint64()%starts)*size:][:runBytes]):]
			}
			row++
		}
		return nil
	})
}
