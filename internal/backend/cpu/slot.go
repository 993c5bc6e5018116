package cpu

import (
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// slot is the state of one sequence.
type slot struct {
	tokens    []int32
	promptLen int32
	sampling  op.Sampling
	adapter   int32
	tables    [][]int32 // of blocks, for each KV group
}

func (m *machine) planSlots() {
	m.slots = make([]slot, m.config.Slots)
	for i := range m.slots {
		s := &m.slots[i]
		reserve(&m.slotMemory, &s.tokens, m.config.MaxSeqLen+1)
		s.tables = make([][]int32, len(m.caches))
		for group := range s.tables {
			reserve(&m.slotMemory, &s.tables[group], m.caches[group].TableLength(m.config))
		}
	}
}

// setUp copies all that it keeps, since the step's memory is the caller's again after Wait.
func (m *machine) setUp(setup *op.Setup) error {
	s := &m.slots[setup.Slot]
	if len(setup.Tokens) > len(s.tokens) {
		return fmt.Errorf("%d tokens do not fit a slot of %d", len(setup.Tokens), len(s.tokens))
	}
	for _, token := range setup.Tokens {
		if token < 0 || int(token) >= m.vocab {
			return fmt.Errorf("token %d is not in the vocabulary of %d", token, m.vocab)
		}
	}
	copy(s.tokens, setup.Tokens)
	s.adapter = setup.Adapter
	s.promptLen, s.sampling = setup.PromptLen, setup.Sampling
	s.sampling.Biases = slices.Clone(s.sampling.Biases)
	s.sampling.EndTokens = slices.Clone(s.sampling.EndTokens)
	s.sampling.BadWords = slices.Clone(s.sampling.BadWords)
	for i, word := range s.sampling.BadWords {
		s.sampling.BadWords[i] = slices.Clone(word)
	}
	return nil
}
