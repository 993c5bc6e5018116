package executor

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/sample"
)

// fakeModel returns the logits of the token after tokens. hash is hashOf(tokens).
type fakeModel func(tokens []int32, hash uint64) []float32

func mix(hash uint64, token int32) uint64 {
	hash = (hash + uint64(token) + 1) * 0x9e3779b97f4a7c15
	return hash ^ hash>>29
}

func hashOf(tokens []int32) (hash uint64) {
	for _, token := range tokens {
		hash = mix(hash, token)
	}
	return hash
}

// hashModel derives its logits from the hash of the whole prefix, so any wrong token changes all later ones.
// If nanRate is not 0, one prefix in nanRate gets a NaN logit.
func hashModel(vocab int, nanRate uint64) fakeModel {
	return func(_ []int32, hash uint64) []float32 {
		logits := make([]float32, vocab)
		for i := range logits {
			logits[i] = float32(mix(hash, int32(-2-i))>>40)*0x1p-22 - 2
		}
		if nanRate > 0 && hash%nanRate == 0 {
			logits[0] = float32(math.NaN())
		}
		return logits
	}
}

// fakeDevice is a runner that keeps, in each KV cache entry, the hash of the prefix that wrote it. It
// fails when a row reads any other value, or when a step breaks a rule of package op. A recurrent block holds
// one hash, which a row extends by its tokens and takes its logits from, so a stale state gives wrong tokens.
type fakeDevice struct {
	config Config
	model  fakeModel
	// failAt is the number of the step that fails with errFault, if not 0.
	failAt int
	// ahead is how long the next step has already run when Wait is called for it.
	ahead time.Duration

	device, host [][]uint64 // KV cache entries, by group
	slots        []fakeSlot
	inFlight     []submission
	steps        int
	masks        []op.Mask // of the running step
	// overlappedMasks counts the masked steps that were submitted behind another.
	overlappedMasks int
	lateMasks       int
	abandoning      atomic.Bool
	abandonedSteps  int
	sampler         sample.Sampler
	result          op.Result
}

type fakeSlot struct {
	op.Setup
	tables []map[int32]int32 // by group
}

type submission struct {
	step     *op.Step
	snapshot op.Step
	masks    []op.Mask
	unmasked bool
}

// stepTime is how long a step takes on the clock of a synctest bubble.
const stepTime = time.Millisecond

var errFault = errors.New("planted fault")

func newFakeDevice(config Config, model fakeModel) *fakeDevice {
	d := &fakeDevice{config: config, model: model, slots: make([]fakeSlot, config.Runner.Slots)}
	for g, blocks := range config.Runner.Blocks {
		d.device = append(d.device, make([]uint64, blocks*config.Runner.BlockSize))
		for i := range d.slots {
			d.slots[i].tables = append(d.slots[i].tables, map[int32]int32{})
		}
		if config.Runner.HostBlocks != nil {
			d.host = append(d.host, make([]uint64, config.Runner.HostBlocks[g]*config.Runner.BlockSize))
		}
	}
	return d
}

func (d *fakeDevice) Stats() op.Stats { return op.Stats{} }
func (d *fakeDevice) Close() error    { return nil }

func (d *fakeDevice) Abandon() { d.abandoning.Store(true) }

func (d *fakeDevice) Submit(step *op.Step) error {
	d.abandoning.Store(false)
	d.poisonResult()
	if len(d.inFlight) == op.MaxInFlight {
		return errors.New("too many steps in flight")
	}
	if len(d.inFlight) > 0 && d.inFlight[0].unmasked {
		return errors.New("a step follows one that lacks its masks")
	}
	snapshot := op.Step{
		Moves: slices.Clone(step.Moves), Setups: slices.Clone(step.Setups), Tokens: slices.Clone(step.Tokens),
		Mappings: slices.Clone(step.Mappings), Rows: slices.Clone(step.Rows),
	}
	for i := range snapshot.Setups {
		snapshot.Setups[i].Tokens = slices.Clone(snapshot.Setups[i].Tokens)
	}
	d.inFlight = append(d.inFlight, submission{step: step, snapshot: snapshot, unmasked: step.Masked})
	if step.Masked && len(d.inFlight) > 1 {
		d.overlappedMasks++
	}
	return nil
}

func (d *fakeDevice) Mask(masks []op.Mask) error {
	last := &d.inFlight[len(d.inFlight)-1]
	if !last.unmasked || len(masks) != last.step.Scored() {
		return fmt.Errorf("no step waits for %d masks", len(masks))
	}
	if slices.ContainsFunc(masks, func(mask op.Mask) bool { return len(mask) > 0 && &mask[0] == &nothing[0] }) {
		d.lateMasks++
	}
	last.masks, last.unmasked = masks, false
	return nil
}

func (d *fakeDevice) Wait() (*op.Result, error) {
	d.poisonResult()
	time.Sleep(stepTime - d.ahead)
	if d.steps++; d.steps == d.failAt {
		return nil, errFault
	}
	step, was := d.inFlight[0].step, d.inFlight[0].snapshot
	if d.inFlight[0].unmasked {
		return nil, fmt.Errorf("step %d lacks its masks", d.steps)
	}
	d.masks, d.inFlight = d.inFlight[0].masks, d.inFlight[1:]
	sameSetup := func(a, b op.Setup) bool { return a.Slot == b.Slot && slices.Equal(a.Tokens, b.Tokens) }
	if !slices.Equal(step.Moves, was.Moves) || !slices.EqualFunc(step.Setups, was.Setups, sameSetup) ||
		!slices.Equal(step.Tokens, was.Tokens) || !slices.Equal(step.Mappings, was.Mappings) || !slices.Equal(step.Rows, was.Rows) {
		return nil, fmt.Errorf("step %d changed in flight", d.steps)
	}
	if err := d.execute(&was); err != nil {
		return nil, fmt.Errorf("step %d: %w", d.steps, err)
	}
	return &d.result, nil
}

// poisonResult clears the last result, which exposes a caller that reads it after the next Submit or Wait.
func (d *fakeDevice) poisonResult() {
	for _, score := range d.result.Scores {
		clear(score.Top)
	}
	clear(d.result.Scores)
	d.result.Scores = d.result.Scores[:0]
}

func (d *fakeDevice) execute(step *op.Step) error {
	size := d.config.Runner.BlockSize
	for _, move := range step.Moves {
		from, to := d.device, d.device
		switch move.Kind {
		case op.Offload:
			to = d.host
		case op.Onboard:
			from = d.host
		}
		copy(to[move.Group][int(move.To)*size:][:size], from[move.Group][int(move.From)*size:][:size])
	}
	for _, setup := range step.Setups {
		d.slots[setup.Slot].Setup = setup
	}
	for _, token := range step.Tokens {
		slot := &d.slots[token.Slot]
		if int(token.Position) > len(slot.Tokens) || slices.ContainsFunc(step.Setups, func(s op.Setup) bool { return s.Slot == token.Slot }) {
			return fmt.Errorf("token %+v leaves a gap, or its slot has a Setup", token)
		}
		slot.Tokens = append(slot.Tokens[:token.Position], token.ID)
	}
	for _, m := range step.Mappings {
		d.slots[m.Slot].tables[m.Group][m.Index] = m.Block
	}
	if err := d.checkRows(step.Rows); err != nil {
		return err
	}
	rows := step.Rows
	if d.result.Abandoned = d.abandoning.Load(); d.result.Abandoned {
		if len(d.inFlight) > 0 {
			return errors.New("it was abandoned with another in flight")
		}
		rows = rows[:d.steps%(len(rows)+1)]
		d.abandonedSteps++
		defer func() {
			for _, row := range step.Rows {
				d.slots[row.Slot].Tokens = nil
			}
		}()
	}
	for _, row := range rows {
		if err := d.run(row); err != nil {
			return fmt.Errorf("row %+v: %w", row, err)
		}
	}
	return nil
}

func (d *fakeDevice) checkRows(rows []op.Row) error {
	size, tokens := int32(d.config.Runner.BlockSize), 0
	type use struct {
		slot    int32
		written bool
	}
	uses := map[[2]int32]use{}
	for i, row := range rows {
		tokens += int(row.Count)
		slot, end := &d.slots[row.Slot], row.Start+row.Count
		switch {
		case row.Count < 1 || row.Scored > row.Count || row.Sample && row.Scored < 1:
			return fmt.Errorf("row %+v is malformed", row)
		case int(end) > min(len(slot.Tokens), d.config.Runner.MaxSeqLen), row.Scored > 0 && choices(row) == 0 && int(end) == len(slot.Tokens):
			return fmt.Errorf("row %+v runs past the slot's %d tokens", row, len(slot.Tokens))
		case slices.ContainsFunc(rows[:i], func(other op.Row) bool { return other.Slot == row.Slot }):
			return fmt.Errorf("slot %d has two rows", row.Slot)
		case tokens > d.config.Runner.MaxTokens:
			return errors.New("too many tokens")
		}
		for g, table := range slot.tables {
			first, firstWritten, last := d.firstRead(g, row.Start)/size, row.Start/size, (end-1)/size
			if d.isRecurrent(g) {
				if first, firstWritten, last = op.ReadEntry, op.WriteEntry, op.WriteEntry; row.Start == 0 || table[first] == table[last] {
					first = op.WriteEntry
				}
			}
			for index := first; index <= last; index++ {
				block, mapped := table[index]
				written := index >= firstWritten
				other, used := uses[[2]int32{int32(g), block}]
				if !mapped {
					return fmt.Errorf("row %+v has no block %d in group %d", row, index, g)
				} else if used && (written || other.written) {
					return fmt.Errorf("slots %d and %d share block %d of group %d, and one writes it", row.Slot, other.slot, block, g)
				}
				uses[[2]int32{int32(g), block}] = use{row.Slot, written}
			}
		}
	}
	return nil
}

func (d *fakeDevice) isRecurrent(group int) bool {
	return d.config.Groups[group].Kind() == op.Recurrent
}

// state returns the hash in the block that an entry of a slot's recurrent block table names.
func (d *fakeDevice) state(slot int32, group int, entry int32) *uint64 {
	return &d.device[group][int(d.slots[slot].tables[group][entry])*d.config.Runner.BlockSize]
}

// recur runs one position of a row through the recurrent groups, and returns the hash that the logits come
// from. That is hash, the prefix's own, unless a group has another.
func (d *fakeDevice) recur(row op.Row, position int32, hash uint64) uint64 {
	result := hash
	for g := range d.config.Groups {
		if !d.isRecurrent(g) {
			continue
		}
		var before uint64
		if position > row.Start {
			before = *d.state(row.Slot, g, op.WriteEntry)
		} else if position > 0 {
			before = *d.state(row.Slot, g, op.ReadEntry)
		}
		after := mix(before, d.slots[row.Slot].Tokens[position])
		if *d.state(row.Slot, g, op.WriteEntry) = after; after != hash {
			result = after
		}
	}
	return result
}

func (d *fakeDevice) firstRead(group int, start int32) int32 {
	if window := int32(d.config.Groups[group].Window); window > 0 {
		return max(0, start-window+1)
	}
	return 0
}

func (d *fakeDevice) run(row op.Row) error {
	slot, size, end := &d.slots[row.Slot], int32(d.config.Runner.BlockSize), row.Start+row.Count
	var hash uint64
	for position := range end {
		hash = mix(hash, slot.Tokens[position])
		for g, table := range slot.tables {
			if d.isRecurrent(g) || position < d.firstRead(g, row.Start) {
				continue
			}
			if entry := &d.device[g][table[position/size]*size+position%size]; position >= row.Start {
				*entry = hash
			} else if *entry != hash {
				return fmt.Errorf("position %d of group %d is stale", position, g)
			}
		}
		if position < row.Start {
			continue
		}
		state := d.recur(row, position, hash)
		if position < end-row.Scored {
			continue
		}
		history, next := slot.Tokens[:position+1], int32(op.NoToken)
		if !row.Chooses(position) {
			next = slot.Tokens[position+1]
		}
		var score op.Score
		var mask op.Mask
		if d.masks != nil {
			mask = d.masks[len(d.result.Scores)]
		}
		d.sampler.Score(d.model(history, state), history, slot.PromptLen, &slot.Sampling, mask, next, &score)
		d.result.Scores = append(d.result.Scores, score)
		if next == op.NoToken && row.Sample {
			slot.Tokens = append(slot.Tokens[:end], max(score.Token, 0))
		}
	}
	return nil
}
