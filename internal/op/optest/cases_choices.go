package optest

import (
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// choiceCases cover the ways in which the host steers sampling: token masks and draft tokens.
func choiceCases() []testCase {
	return []testCase{
		{"choices/masks_61", maskedSettings(61, 8)},
		{"choices/masks_1001", maskedSettings(1001, 8)},
		{"choices/masks_100003", maskedSettings(100_003, 1)},
		{"choices/masks_of_many_scores", manyMaskedScores},
		{"choices/drafts", draftedSettings},
		{"choices/drafts_in_the_cache", draftsInTheCache},
	}
}

// maskNext gives every position of the next step a mask of a random kind, or none.
func (s *script) maskNext() {
	random, words := s.rec.random, (s.rec.model.Vocab()+31)/32
	s.next.Masked, s.masks = true, make([]op.Mask, s.next.Scored())
	for i := range s.masks {
		mask := make(op.Mask, []int{0, words, words, words, words/2 + 1, words + 2}[random.IntN(6)])
		for word := range mask {
			mask[word] = []uint32{0, ^uint32(0), random.Uint32(), random.Uint32() & random.Uint32()}[random.IntN(4)]
		}
		if len(mask) > 0 && random.IntN(4) == 0 { // one token, which may lie past the vocabulary or be banned
			clear(mask)
			mask[random.IntN(len(mask))] = 1 << random.IntN(32)
		}
		s.masks[i] = mask
	}
}

// tell gives the slot tokens from the first position that it has not computed.
func (seq *sequence) tell(tokens ...int32) {
	step := &seq.script.next
	for i, token := range tokens {
		step.Tokens = append(step.Tokens, op.Token{Slot: seq.setup.Slot, Position: seq.computed + int32(i), ID: token})
	}
	seq.known = seq.computed + int32(len(tokens))
}

// verify adds a row that verifies a token's drafts, and accepts some of them.
func (seq *sequence) verify(tokens []int32, kept int) {
	seq.tell(tokens...)
	seq.run(len(tokens))
	row := &seq.script.next.Rows[len(seq.script.next.Rows)-1]
	row.Sample, row.Verify = false, true
	seq.computed = row.Start + 1 + int32(kept)
}

// startEverySetting runs a short prompt under each of the settings.
func (tr *trial) startEverySetting(vocab int) (favourites []int32, all []*sequence) {
	tr.exactLogits(oneHot(vocab, profiles), tr.variedLogits(vocab))
	tr.inFlight = op.MaxInFlight
	favourites = []int32{int32(vocab - 1), 3, int32(vocab/2 + 2)}
	for i, s := range settings(vocab, favourites) {
		s.Key = op.NewRandomKey(tr.random.Uint64(), 0)
		seq := tr.startWith(slices.Concat(favourites[:1], tr.randomTokens(2)), 3, s.Sampling)
		seq.runScoring(3, 1+i%3)
		all = append(all, seq)
	}
	return favourites, all
}

// maskedSettings mixes steps with masks and without, at several batch sizes.
func maskedSettings(vocab, steps int) func(*trial) {
	return func(tr *trial) {
		_, all := tr.startEverySetting(vocab)
		tr.maskNext()
		tr.submit("masked prompts")
		for step := range steps {
			batch := all[len(all)-[]int{len(all), 1, len(all), 5}[step%4]:]
			for _, seq := range batch {
				seq.run(1)
			}
			if step%3 < 2 {
				tr.maskNext()
			}
			tr.submit("generation at batch %d", len(batch))
		}
	}
}

// manyMaskedScores masks more positions than a back end keeps logits for, after a step without masks.
func manyMaskedScores(tr *trial) {
	const vocab, length = 61, 300
	tr.exactLogits(oneHot(vocab, profiles), tr.variedLogits(vocab))
	tr.inFlight = op.MaxInFlight
	batch := []*sequence{tr.start(length), tr.start(2), tr.start(length), tr.start(2)}
	batch[0].runScoring(1, 0)
	tr.maskNext()
	tr.submit("no scores")
	for _, seq := range batch {
		seq.run(int(seq.known - seq.computed))
	}
	tr.maskNext()
	tr.submit("prompts")
	for _, seq := range batch {
		seq.verify(tr.randomTokens(length/2), 0)
	}
	tr.maskNext()
	tr.submit("drafts")
}

// draftedSettings drafts the tokens that the penalties and bans apply to.
func draftedSettings(tr *trial) {
	favourites, all := tr.startEverySetting(61)
	tr.submit("prompts")
	for step := range 6 {
		for _, seq := range all {
			tokens := tr.randomTokens(1 + tr.random.IntN(6))
			for i := range tokens {
				tokens[i] = append(favourites, tokens[i])[tr.random.IntN(4)]
			}
			if len(tokens) > 1 {
				seq.verify(tokens, tr.random.IntN(len(tokens)))
			} else {
				seq.tell(tokens...)
				seq.run(1)
			}
		}
		if step%2 == 1 {
			tr.maskNext()
		}
		tr.submit("drafts")
	}
}

// draftsInTheCache writes over the keys and values of rejected drafts, also across blocks.
func draftsInTheCache(tr *trial) {
	model{vocab: 101, hidden: 64, mlp: 72, layers: []heads{llamaHeads, llamaHeads}}.record(tr)
	batch := []*sequence{tr.start(13), tr.start(2)}
	for _, seq := range batch {
		seq.run(int(seq.known))
	}
	tr.submit("prompts")
	for _, kept := range []int{0, 2, 7, 1} {
		for _, seq := range batch {
			seq.verify(tr.randomTokens(8), kept)
		}
		tr.submit("%d drafts kept", kept)
		for _, seq := range batch {
			seq.tell(tr.randomTokens(1)...)
		}
		tr.decode(2, batch...)
	}
}
