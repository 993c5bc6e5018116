package optest

import (
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// script writes the steps of a case, after its program. It hands out slots and blocks as a
// scheduler would, and sizes the Config to fit with nothing to spare.
type script struct {
	rec      *recorder
	config   op.Config
	inFlight int

	steps []namedStep
	next  op.Step
	masks []op.Mask // of next, if that is Masked

	freeSlots  []int32
	freeBlocks map[int32][]int32 // by group
	garbage    []int32           // for each group, a block that no sequence has a use for
}

type namedStep struct {
	op.Step
	masks []op.Mask
	name  string
}

// sequence is a script's view of a slot.
type sequence struct {
	script   *script
	setup    op.Setup
	known    int32     // tokens in the slot, the sampled ones included
	computed int32     // positions in the cache
	blocks   [][]int32 // by group
	snapshot *int32    // the recurrent block that its first row starts from, or nil
	passed   []int32   // by group, the number of table entries that point at garbage
}

var reportLogits = op.Sampling{Report: op.Report{Logits: true}}

func newScript(rec *recorder, dtype op.DType) script {
	return script{
		rec:        rec,
		config:     op.Config{DType: dtype, KVDType: dtype, BlockSize: op.MinBlockSize},
		inFlight:   1,
		freeBlocks: map[int32][]int32{},
	}
}

func (s *script) groups() int32 { return int32(len(s.rec.model.Groups)) }

// submit ends a step.
func (s *script) submit(format string, args ...any) {
	tokens := 0
	for _, row := range s.next.Rows {
		tokens += int(row.Count)
	}
	s.config.MaxTokens = max(s.config.MaxTokens, tokens, s.config.Slots)
	s.steps = append(s.steps, namedStep{s.next, s.masks, fmt.Sprintf(format, args...)})
	s.next, s.masks = op.Step{}, nil
}

func (s *script) stepName(i int) string { return fmt.Sprintf("step %d (%s)", i, s.steps[i].name) }

// randomTokens never draws token 0, which some cases poison.
func (s *script) randomTokens(n int) []int32 {
	tokens := make([]int32, n)
	for i := range tokens {
		tokens[i] = 1 + s.rec.random.Int32N(int32(s.rec.model.Vocab()-1))
	}
	return tokens
}

// start sets up a greedy sequence with a random prompt that reports its logits.
func (s *script) start(promptLen int) *sequence {
	return s.startWith(s.randomTokens(promptLen), promptLen, reportLogits)
}

func (s *script) startWith(tokens []int32, promptLen int, sampling op.Sampling) *sequence {
	seq := &sequence{script: s, blocks: make([][]int32, s.groups()), passed: make([]int32, s.groups())}
	seq.setup.Slot = s.take(&s.freeSlots, &s.config.Slots)
	seq.setUp(tokens, promptLen, sampling)
	return seq
}

// take returns a random one of free, or else a new number.
func (s *script) take(free *[]int32, count *int) int32 {
	if len(*free) == 0 {
		*count++
		return int32(*count - 1)
	}
	i := s.rec.random.IntN(len(*free))
	taken := (*free)[i]
	*free = slices.Delete(*free, i, i+1)
	return taken
}

func (s *script) takeBlock(group int32) int32 {
	if s.config.Blocks == nil {
		s.config.Blocks = make([]int, s.groups())
	}
	free := s.freeBlocks[group]
	block := s.take(&free, &s.config.Blocks[group])
	s.freeBlocks[group] = free
	return block
}

// litter fills blocks with the keys and values of tokens, so that later sequences find stale KV there.
func (s *script) litter(blocks int, tokens []int32) {
	var litterers []*sequence
	for range 1 + blocks {
		seq := s.startWith(tokens, len(tokens), op.Sampling{})
		seq.runScoring(len(tokens), 0)
		litterers = append(litterers, seq)
	}
	s.submit("garbage in %d blocks", len(litterers))
	s.garbage = slices.Concat(litterers[0].blocks...)
	release(litterers[1:]...)
}

// move records a Move whose device blocks are the script's own numbers.
func (s *script) move(kind op.MoveKind, group, from, to int32) {
	s.next.Moves = append(s.next.Moves, op.Move{Kind: kind, Group: group, From: from, To: to})
	if kind == op.Offload {
		if s.config.HostBlocks == nil {
			s.config.HostBlocks = make([]int, s.groups())
		}
		s.config.HostBlocks[group] = max(s.config.HostBlocks[group], int(to)+1)
	}
}

// shuffleBlocks renumbers the device blocks of a finished script, so that no table is in order.
func (s *script) shuffleBlocks() {
	var numbers [][]int
	for _, count := range s.config.Blocks {
		numbers = append(numbers, s.rec.random.Perm(count))
	}
	for _, step := range s.steps {
		for i, m := range step.Mappings {
			step.Mappings[i].Block = int32(numbers[m.Group][m.Block])
		}
		for i, m := range step.Moves {
			if m.Kind != op.Onboard {
				step.Moves[i].From = int32(numbers[m.Group][m.From])
			}
			if m.Kind != op.Offload {
				step.Moves[i].To = int32(numbers[m.Group][m.To])
			}
		}
	}
}

// decode runs decode steps, in which each sequence adds one token.
func (s *script) decode(steps int, batch ...*sequence) {
	for range steps {
		for _, seq := range batch {
			seq.run(1)
		}
		s.submit("generation at batch %d", len(batch))
	}
}

func (seq *sequence) setUp(tokens []int32, promptLen int, sampling op.Sampling) {
	s := seq.script
	seq.setup = op.Setup{Slot: seq.setup.Slot, Tokens: tokens, PromptLen: int32(promptLen), Sampling: sampling}
	seq.known = int32(len(tokens))
	s.next.Setups = append(s.next.Setups, seq.setup)
	s.config.MaxSeqLen = max(s.config.MaxSeqLen, len(tokens)-1)
}

// run adds a row of the next count tokens, and scores them all.
func (seq *sequence) run(count int) { seq.runScoring(count, count) }

// runScoring adds a row that samples if it scores the last known token.
func (seq *sequence) runScoring(count, scored int) {
	s := seq.script
	row := op.Row{Slot: seq.setup.Slot, Start: seq.computed, Count: int32(count), Scored: int32(scored)}
	seq.computed += row.Count
	if row.Sample = scored > 0 && seq.computed == seq.known; row.Sample {
		seq.known++
	}
	s.next.Rows = append(s.next.Rows, row)
	s.config.MaxSeqLen = max(s.config.MaxSeqLen, int(seq.computed))

	blockSize := int32(s.config.BlockSize)
	for group := range s.groups() {
		if s.rec.model.Groups[group].Kind() == op.Recurrent {
			seq.mapState(group)
			continue
		}
		for int32(len(seq.blocks[group]))*blockSize < seq.computed {
			seq.appendBlock(group, s.takeBlock(group))
		}
		window := int32(s.rec.model.Groups[group].Window)
		for ; window > 0 && (seq.passed[group]+1)*blockSize <= row.Start+1-window; seq.passed[group]++ {
			seq.mapBlock(group, seq.passed[group], s.garbage[group])
		}
	}
}

func (seq *sequence) appendBlock(group, block int32) {
	seq.mapBlock(group, int32(len(seq.blocks[group])), block)
	seq.blocks[group] = append(seq.blocks[group], block)
}

// mapBlock replaces any mapping of the same entry in this step.
func (seq *sequence) mapBlock(group, index, block int32) {
	step, slot := &seq.script.next, seq.setup.Slot
	step.Mappings = slices.DeleteFunc(step.Mappings, func(m op.Mapping) bool {
		return m.Slot == slot && m.Group == group && m.Index == index
	})
	step.Mappings = append(step.Mappings, op.Mapping{Slot: slot, Group: group, Index: index, Block: block})
}

// fork starts a sequence with the first shared positions of seq already computed, as prefix caching does,
// and then fresh tokens of its own. It shares the full blocks and copies the last.
func (seq *sequence) fork(shared, fresh int) *sequence {
	s := seq.script
	child := s.startWith(slices.Concat(seq.setup.Tokens[:shared], s.randomTokens(fresh)), shared+fresh, seq.setup.Sampling)
	child.computed = int32(shared)
	full := shared / s.config.BlockSize
	for group := range s.groups() {
		for _, block := range seq.blocks[group][:full] {
			child.appendBlock(group, block)
		}
		if shared%s.config.BlockSize > 0 {
			child.appendBlock(group, s.takeBlock(group))
			s.move(op.Copy, group, seq.blocks[group][full], child.blocks[group][full])
		}
	}
	return child
}

// release frees the slots and blocks of sequences that share none.
func release(sequences ...*sequence) {
	for _, seq := range sequences {
		s := seq.script
		s.freeSlots = append(s.freeSlots, seq.setup.Slot)
		for group := range s.groups() {
			s.freeBlocks[group] = append(s.freeBlocks[group], seq.blocks[group]...)
		}
	}
}
