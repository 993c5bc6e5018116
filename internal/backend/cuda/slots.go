package cuda

import (
	"unsafe"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// slots is the state of every sequence on the device, apart from its block tables.
type slots struct {
	history       cu.Ptr // [slot][historyStride] of tokens
	historyStride int
	settings      cu.Ptr // [slot][settingsStride] of bytes
}

// settings is the twin of Settings in kernels/sample.cu, which also describes the lists after it.
type settings struct {
	key                                                  op.RandomKey
	promptLen                                            int32
	repetitionPenalty, presencePenalty, frequencyPenalty float32
	minTokens, noRepeatNgram                             int32
	temperature                                          float32
	topK                                                 int32
	topP                                                 float32
	decay                                                op.TopPDecay
	minP                                                 float32
	adjusts, reportLogProb, reportTop, reportBeam        int32
	biasCount, endTokenCount, badWordCount               int32
}

const settingsStride = int32(unsafe.Sizeof(settings{})) + 4*(2*op.MaxBiases+op.MaxEndTokens+2*op.MaxBadWordTokens+2)

func (p *plan) newSlots() slots {
	stride := p.config.MaxSeqLen + 1
	return slots{p.memory.state(4 * p.config.Slots * stride), stride, p.memory.state(p.config.Slots * int(settingsStride))}
}

func flag(b bool) int32 {
	if b {
		return 1
	}
	return 0
}

// set sends a slot its tokens and settings.
func (s slots) set(m *upload, setup *op.Setup) {
	write(m, s.history.Add(4*int(setup.Slot)*s.historyStride), setup.Tokens...)

	o := &setup.Sampling
	to := s.settings.Add(int(setup.Slot) * int(settingsStride))
	to = write(m, to, settings{
		o.Key, setup.PromptLen, o.RepetitionPenalty, o.PresencePenalty, o.FrequencyPenalty, o.MinTokens, o.NoRepeatNGram,
		o.Temperature, o.TopK, o.TopP, o.Decay, o.MinP,
		flag(o.Adjusts()), flag(o.Report.LogProb), o.Report.Top, flag(o.Report.Beam),
		int32(len(o.Biases)), int32(len(o.EndTokens)), int32(len(o.BadWords)),
	})
	to = write(m, to, o.Biases...)
	to = write(m, to, o.EndTokens...)
	var start int32
	for _, word := range o.BadWords {
		to = write(m, to, start)
		start += int32(len(word))
	}
	to = write(m, to, start)
	for _, word := range o.BadWords {
		to = write(m, to, word...)
	}
}
