package optest

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// stepCases try the ways in which steps can follow one another.
func stepCases(options Options) []testCase {
	tinyLlama := model{vocab: 101, hidden: 64, mlp: 72, layers: []heads{llamaHeads, llamaHeads}}
	cases := []testCase{
		{"steps/moves", moves},
		{"steps/in_flight", stepsInFlight},
		{"steps/empty", emptySteps},
		{"steps/rewind", rewind},
		{"deterministic/two_kv_groups", deterministic(twoGroups, 90)},
	}
	for _, format := range options.everyFormat() {
		cases = append(cases, testCase{"deterministic/" + formatName(format), deterministic(tinyLlama.in(format), 90)})
		if options.Large {
			cases = append(cases, testCase{"deterministic/large_" + formatName(format), deterministic(largeLlama.in(format), 150)})
		}
	}
	if options.Large {
		cases = append(cases, testCase{"deterministic/large_context", deterministic(tinyLlama, 2500)})
	}
	for _, kv := range options.KVDTypes {
		cases = append(cases,
			testCase{"steps/moves_" + kv.String() + "_cache", withCache(kv, moves)},
			testCase{"deterministic/" + kv.String() + "_cache", withCache(kv, deterministic(tinyLlama, 90))})
	}
	return cases
}

func moves(tr *trial) {
	twoGroups.record(tr)
	tr.inFlight = op.MaxInFlight
	tr.litter(4, tr.randomTokens(tr.config.BlockSize))
	a := tr.start(60)
	a.run(23)
	tr.submit("prompt")
	b := a.fork(21, 20)
	a.run(2)
	b.run(3)
	tr.submit("copy of a block that is written before and after")

	for group := range tr.groups() {
		for i, block := range a.blocks[group] {
			tr.move(op.Offload, group, block, int32(2-i))
		}
	}
	usurper := tr.start(32)
	for group := range tr.groups() {
		for _, block := range a.blocks[group] {
			usurper.appendBlock(group, block)
		}
	}
	usurper.runScoring(32, 2)
	tr.submit("offload of blocks that the same step overwrites")

	for group := range tr.groups() {
		for i := range a.blocks[group] {
			a.replaceBlock(group, i, tr.takeBlock(group))
			tr.move(op.Onboard, group, int32(2-i), a.blocks[group][i])
		}
	}
	a.run(2)
	tr.submit("onboard")

	for group := range tr.groups() {
		first, second, spare := a.blocks[group][0], a.blocks[group][1], tr.takeBlock(group)
		tr.move(op.Offload, group, first, 0)
		tr.move(op.Copy, group, second, spare)
		tr.move(op.Copy, group, spare, first)
		tr.move(op.Onboard, group, 0, second)
		a.replaceBlock(group, 0, second)
		a.replaceBlock(group, 1, first)
	}
	tr.submit("moves that swap two blocks if they run in order")
	tr.decode(2, a, usurper)
}

func (seq *sequence) replaceBlock(group int32, index int, block int32) {
	seq.blocks[group][index] = block
	seq.mapBlock(group, int32(index), block)
}

// stepsInFlight never tells the back end a sampled token, and reuses slots while they are busy.
func stepsInFlight(tr *trial) {
	smallLlama.record(tr)
	tr.inFlight = op.MaxInFlight
	var batch []*sequence
	for step := range 24 {
		if step%5 == 4 {
			release(batch[0])
			batch = batch[1:]
		}
		for _, seq := range batch {
			seq.run(1)
		}
		if step%5 == 4 || step < 3 {
			sampling := op.Sampling{
				Temperature: 1, FrequencyPenalty: 0.5, Key: op.NewRandomKey(1, step),
				Report: op.Report{Logits: true, LogProb: true, Top: int32(step % 3)},
			}
			seq := tr.startWith(tr.randomTokens(3+step), 3+step, sampling)
			seq.runScoring(3+step, 2)
			batch = append(batch, seq)
		}
		tr.submit("%d rows", len(batch))
	}
}

func emptySteps(tr *trial) {
	smallLlama.record(tr)
	tr.submit("nothing")
	a, b := tr.start(40), tr.start(3)
	tr.submit("setups alone")
	a.appendBlock(0, tr.takeBlock(0))
	tr.submit("a mapping alone")
	a.runScoring(20, 0)
	tr.submit("a chunk that scores nothing")
	a.runScoring(1, 0)
	b.runScoring(1, 0)
	tr.submit("single tokens that score nothing")
	a.runScoring(1, 0)
	b.run(1)
	tr.submit("single tokens, one of them scored")
	a.runScoring(18, 1)
	b.run(1)
	tr.submit("the ends of the prompts")
	tr.submit("nothing")
	tr.decode(2, a, b)
}

// rewind shortens a sequence as a rejected draft does: a new Setup over the same block table.
func rewind(tr *trial) {
	smallLlama.record(tr)
	seq := tr.start(37)
	seq.run(37)
	tr.submit("prompt")
	for _, kept := range []int{34, 30, 16} {
		seq.setUp(slices.Concat(seq.setup.Tokens[:kept], tr.randomTokens(2)), 10, reportLogits)
		seq.computed = int32(kept)
		seq.run(2)
		tr.submit("other tokens from position %d", kept)
		tr.decode(1, seq)
	}
}

// deterministic runs one prompt in several ways. The judge compares the bits of all scores that
// have the same history.
func deterministic(m model, length int) func(*trial) {
	return func(tr *trial) {
		m.record(tr)
		tr.config.Deterministic = true
		// A narrow model is noisier, and here it is the bits that matter.
		tr.slack, tr.fp8Noise = 1.5*tr.slack, 1.5*tr.fp8Noise
		tr.litter(0, tr.randomTokens(tr.config.BlockSize))
		whole := tr.start(length)
		again := func() *sequence { return tr.startWith(whole.setup.Tokens, length, reportLogits) }
		whole.run(length)
		tr.submit("the whole prompt")
		tr.decode(3, whole)

		chunked := again()
		for _, count := range []int{1, 1, 7, 24, 1, length - 37, 1, 2} {
			chunked.run(count)
			tr.submit("chunk of %d from position %d", count, int(chunked.computed)-count)
		}

		crowd := make([]*sequence, 40)
		for i := range crowd {
			crowd[i] = tr.start(1 + i%4)
			crowd[i].runScoring(1+i%4, 1)
		}
		among := again()
		among.runScoring(length-1, 3)
		chunked.run(1)
		tr.submit("the prompt and generation among other prompts")
		tr.decode(2, slices.Concat(crowd[:13], []*sequence{chunked}, crowd[13:], []*sequence{among})...)
		tr.decode(2, crowd[0], among, crowd[1])
	}
}
