package optest

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/sample"
)

// runner does a step's work in Wait, the last moment that the contract allows, so that a caller
// who changes a step in flight gets a wrong answer.
type runner struct {
	model     *op.Model
	config    op.Config
	precision op.DType // of activations
	parameters
	caches   []*cache
	slots    []slot
	adapters map[int32]*op.Adapter // by LoRA slot
	sampler  sample.Sampler
	inFlight []flight

	mu    sync.Mutex
	stats op.Stats
}

type flight struct {
	*op.Step
	masks []op.Mask
	// unmasked says that the step still waits for its masks.
	unmasked bool
}

type slot struct {
	tokens    []int32
	promptLen int32
	sampling  op.Sampling
	adapter   int32
}

// tokenRef identifies a token of a step by its sequence's slot and its position.
type tokenRef struct {
	slot, position int32
	// The token after it is chosen in this step, and perhaps stored in the slot.
	chosen, stored bool
	mask           op.Mask
}

// pass is the state of one run through the program.
type pass struct {
	rows   []op.Row
	tokens []tokenRef
	scored []int // indexes tokens
	values map[*op.Value]matrix
	result op.Result
}

func (r *runner) Submit(step *op.Step) error {
	if len(r.inFlight) == op.MaxInFlight {
		return fmt.Errorf("more than %d steps in flight", op.MaxInFlight)
	}
	if len(r.inFlight) > 0 && r.inFlight[0].unmasked {
		return errors.New("a step follows one that lacks its masks")
	}
	r.inFlight = append(r.inFlight, flight{Step: step, unmasked: step.Masked})
	return nil
}

func (r *runner) Mask(masks []op.Mask) error {
	last := len(r.inFlight) - 1
	if last < 0 || !r.inFlight[last].unmasked || len(masks) != r.inFlight[last].Scored() {
		return fmt.Errorf("no step waits for %d masks", len(masks))
	}
	r.inFlight[last].masks, r.inFlight[last].unmasked = masks, false
	return nil
}

func (r *runner) Wait() (*op.Result, error) {
	if len(r.inFlight) == 0 {
		return nil, errors.New("no step in flight to wait for")
	}
	step := r.inFlight[0]
	r.inFlight = r.inFlight[1:]
	if step.unmasked {
		return nil, errors.New("the step lacks its masks")
	}
	if err := r.prepare(step.Step); err != nil {
		return nil, err
	}
	p := newPass(step.Rows, step.masks)
	for i, o := range r.model.Main {
		start := time.Now()
		if err := r.execute(o, p); err != nil {
			return nil, fmt.Errorf("op %d (%s): %w", i, opName(o), err)
		}
		r.record(o, time.Since(start))
	}
	return &p.result, nil
}

func (r *runner) Stats() op.Stats {
	r.mu.Lock()
	defer r.mu.Unlock()
	stats := r.stats
	stats.Ops = slices.Clone(stats.Ops)
	return stats
}

func (r *runner) Close() error {
	r.inFlight = nil
	return nil
}

func (r *runner) record(o op.Op, took time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stats.Busy += took
	if r.config.Profile {
		r.stats.Record(op.OpStats{Name: opName(o), Time: took})
	}
}

// prepare does all that comes before the rows.
func (r *runner) prepare(step *op.Step) error {
	if err := r.loadAdapters(step.Loads); err != nil {
		return err
	}
	for _, move := range step.Moves {
		if !within(move.Group, len(r.caches)) {
			return fmt.Errorf("move %+v: no such group", move)
		}
		if err := r.caches[move.Group].move(move); err != nil {
			return fmt.Errorf("move %+v: %w", move, err)
		}
	}
	for _, setup := range step.Setups {
		if err := r.validateSetup(&setup); err != nil {
			return fmt.Errorf("setup of slot %d: %w", setup.Slot, err)
		}
		r.slots[setup.Slot] = slot{slices.Clone(setup.Tokens), setup.PromptLen, cloneSampling(setup.Sampling), setup.Adapter}
	}
	for _, token := range step.Tokens {
		if !within(token.Slot, len(r.slots)) || !within(token.Position, len(r.slots[token.Slot].tokens)+1) {
			return fmt.Errorf("token %+v is out of range", token)
		}
		r.slots[token.Slot].store(token.Position, token.ID)
	}
	for _, m := range step.Mappings {
		if !within(m.Slot, len(r.slots)) || !within(m.Group, len(r.caches)) ||
			!within(m.Block, r.config.Blocks[m.Group]) || !within(m.Index, r.caches[m.Group].TableLength(r.config)) {
			return fmt.Errorf("mapping %+v is out of range", m)
		}
		r.caches[m.Group].tables[tableEntry{m.Slot, m.Index}] = m.Block
	}
	return r.validateRows(step.Rows)
}

func cloneSampling(s op.Sampling) op.Sampling {
	s.Biases, s.EndTokens, s.BadWords = slices.Clone(s.Biases), slices.Clone(s.EndTokens), slices.Clone(s.BadWords)
	for i, word := range s.BadWords {
		s.BadWords[i] = slices.Clone(word)
	}
	return s
}

func newPass(rows []op.Row, masks []op.Mask) *pass {
	p := &pass{rows: rows, values: map[*op.Value]matrix{}}
	for _, row := range rows {
		for i := range row.Count {
			at := tokenRef{slot: row.Slot, position: row.Start + i}
			if i >= row.Count-row.Scored {
				at.chosen, at.stored = row.Chooses(at.position), row.Sample && i == row.Count-1
				if masks != nil {
					at.mask = masks[len(p.scored)]
				}
				p.scored = append(p.scored, len(p.tokens))
			}
			p.tokens = append(p.tokens, at)
		}
	}
	return p
}

// score reports on one position, and stores the token if it samples one.
func (r *runner) score(at tokenRef, logits []float32) op.Score {
	s := &r.slots[at.slot]
	next := int32(op.NoToken)
	if !at.chosen {
		next = s.tokens[at.position+1]
	}
	var score op.Score
	r.sampler.Score(logits, s.tokens[:at.position+1], s.promptLen, &s.sampling, at.mask, next, &score)
	if at.stored {
		s.store(at.position+1, score.Token)
	}
	return score
}

func (s *slot) store(position, token int32) {
	if int(position) == len(s.tokens) {
		s.tokens = append(s.tokens, 0)
	}
	s.tokens[position] = max(token, 0)
}

func within(index int32, length int) bool { return index >= 0 && int(index) < length }
