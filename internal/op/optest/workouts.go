package optest

// This file has the sequences of steps that many cases use.

// tokenCounts lie on both sides of the sizes at which back ends change kernel or tile.
var tokenCounts = []int{1, 2, 3, 7, 8, 9, 16, 17, 33, 64, 65, 128, 129, 257, 600}

// everyTokenCount runs each count as one row, and the smaller ones as that many rows too.
func (s *script) everyTokenCount() {
	for _, count := range tokenCounts {
		seq := s.start(count)
		seq.run(count)
		s.submit("%d tokens in a row", count)
		release(seq)
		if count == 1 || count > 65 {
			continue
		}
		batch := make([]*sequence, count)
		for i := range batch {
			batch[i] = s.start(1)
			batch[i].run(1)
		}
		s.submit("%d rows of a token", count)
		release(batch...)
	}
}

// raggedRows scores some of the tokens of rows that start anywhere below position 100.
func (s *script) raggedRows() {
	a, b, c, d := s.start(100), s.start(9), s.start(30), s.start(1)
	a.run(1)
	s.submit("one token")
	a.runScoring(40, 3)
	b.runScoring(9, 1)
	c.runScoring(17, 0)
	d.run(1)
	s.submit("partly scored rows")
	d.run(1)
	c.run(13)
	a.run(59)
	s.submit("rows that go on")
	s.decode(2, b, c, d)
}

// everyPhase runs whole prefills, chunked prefills, decode steps and mixed batches.
func (s *script) everyPhase(context, crowd int) {
	blockSize := s.config.BlockSize
	long := s.start(context)
	for left := context; left > 0; {
		count := min(left, 700)
		long.run(count)
		s.submit("%d tokens from position %d", count, context-left)
		left -= count
	}
	s.decode(2, long)

	chunked := s.start(68)
	for _, count := range []int{1, 6, 18, 2, 37} {
		chunked.run(count)
		s.submit("chunk of %d from position %d", count, int(chunked.computed)-count)
	}
	edge, single, late := s.start(blockSize-2), s.start(1), s.start(21)
	edge.runScoring(blockSize-2, 1)
	long.run(1)
	chunked.run(4)
	single.run(1)
	late.runScoring(21, 5)
	s.submit("prompts, a chunk and generation together")
	s.decode(4, single, long, edge, late, chunked)

	// Sharing a prompt's blocks gives a large batch long contexts at little cost to the reference.
	batch := make([]*sequence, crowd)
	for i := range batch {
		fresh := 1 + i%3
		batch[i] = long.fork(blockSize*s.rec.random.IntN(context/blockSize+1), fresh)
		batch[i].runScoring(fresh, 1)
	}
	s.submit("%d short rows after shared prefixes", crowd)
	s.decode(1, batch...)
	s.decode(1, batch[crowd/2])
}
