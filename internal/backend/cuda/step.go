package cuda

import (
	"slices"
	"unsafe"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

// stepLists are where kernels find the running step. They stay in place, as a graph needs.
type stepLists struct {
	tokens cu.Ptr // a token for each of op.AllTokens
	picked cu.Ptr // an index among those for each of op.ScoredTokens
	scored cu.Ptr // a scored for each of op.ScoredTokens
	// scoredTokens has a token for each of op.ScoredTokens, if attention runs on those.
	scoredTokens cu.Ptr
	scatter      kernel[scatterParams]
}

func (l stepLists) tokensOf(rows op.RowSet) cu.Ptr {
	if rows == op.ScoredTokens {
		return l.scoredTokens
	}
	return l.tokens
}

// token is the twin of Token in kernels/step.cuh. The zero value is padding.
type token struct{ slot, position, inPrefill, _ int32 }

// scored is the twin of Scored in kernels/sample.cu. The zero value is padding.
type scored struct {
	score, mask               cu.Ptr
	slot, position, maskWords int32
	choose, store             int16
}

const scoredBytes = int(unsafe.Sizeof(scored{}))

// scoreHeader is the twin of Score in kernels/sample.cu. The top candidates follow it.
type scoreHeader struct {
	chosen      op.Candidate
	topCount, _ int32
}

func scoreBytes(top int32) int {
	return int(unsafe.Sizeof(scoreHeader{})) + int(top)*int(unsafe.Sizeof(op.Candidate{}))
}

func (p *plan) newStepLists() stepLists {
	rows := p.maxRows()
	return stepLists{
		p.memory.state(rows * int(unsafe.Sizeof(token{}))), p.memory.state(4 * rows), p.memory.state(rows * scoredBytes),
		p.memory.state(rows * int(unsafe.Sizeof(token{}))),
		need[scatterParams](p, kernelSpec{file: "transfer.cu", entry: "scatter", twins: twin[segment]("Segment")}, nil),
	}
}

// encoder turns steps into uploads and passes. It keeps its memory from one to the next.
type encoder struct {
	plan    *plan
	reports []op.Report // by slot
	upload  upload
	written map[cu.Ptr]bool
	grouping

	tokens, scoredTokens []token
	scoredRows           []op.Row
	picked               []int32
	scored, padding      []scored
}

func newEncoder(p *plan) *encoder {
	return &encoder{
		plan: p, reports: make([]op.Report, p.config.Slots), written: map[cu.Ptr]bool{},
		grouping: grouping{loraSlots: make([]int32, p.config.Slots), last: map[int32]int{}},
	}
}

// encodeSlots starts the upload with a step's set-ups and mappings. Of two for the same place, only
// the later is sent.
func (e *encoder) encodeSlots(step *op.Step) {
	e.upload.reset()
	clear(e.written)
	isLast := func(place cu.Ptr) bool {
		later := e.written[place]
		e.written[place] = true
		return !later
	}
	for i := range slices.Backward(step.Setups) {
		if setup := &step.Setups[i]; isLast(e.plan.slots.settings.Add(int(setup.Slot))) {
			e.plan.slots.set(&e.upload, setup)
			e.reports[setup.Slot], e.loraSlots[setup.Slot] = setup.Sampling.Report, setup.Adapter
		}
	}
	for _, token := range step.Tokens {
		write(&e.upload, e.plan.slots.history.Add(4*(int(token.Slot)*e.plan.slots.historyStride+int(token.Position))), token.ID)
	}
	for _, mapping := range slices.Backward(step.Mappings) {
		if entry := e.plan.caches[mapping.Group].tableEntry(mapping); isLast(entry) {
			write(&e.upload, entry, mapping.Block)
		}
	}
}

// encodeRows adds the rows to the upload and sets ps up for them, padded to batch unless that is 0.
// It notes in f where the scores will be.
func (e *encoder) encodeRows(rows []op.Row, batch int, ps *pass, f *frame) {
	e.tokens, e.picked, e.scored = e.tokens[:0], e.picked[:0], e.scored[:0]
	f.offsets, f.logits = f.offsets[:0], f.logits[:0]
	offset := 0
	for _, row := range rows {
		end, report := row.Start+row.Count, e.reports[row.Slot]
		for position := row.Start; position < end; position++ {
			e.tokens = append(e.tokens, token{slot: row.Slot, position: position, inPrefill: flag(!e.plan.isDecode(row))})
			if position < end-row.Scored {
				continue
			}
			e.picked = append(e.picked, int32(len(e.tokens)-1))
			if e.plan.output == nil {
				continue
			}
			e.scored = append(e.scored, scored{
				score: f.results.Ptr().Add(offset), slot: row.Slot, position: position,
				choose: int16(flag(row.Chooses(position))), store: int16(flag(row.Sample && position == end-1)),
			})
			var logits []float32
			if report.Logits {
				logits = make([]float32, e.plan.output.outputs)
			}
			f.offsets, f.logits = append(f.offsets, offset), append(f.logits, logits)
			offset += scoreBytes(report.Top)
		}
	}
	e.tokens, e.picked, e.scored = padded(e.tokens, batch), padded(e.picked, batch), padded(e.scored, batch)
	ps.rows, ps.logits = [op.RowSets]int{len(e.tokens), len(e.picked), e.plan.placement.OwnTokens(len(e.tokens))}, f.logits

	lists := e.plan.lists
	write(&e.upload, lists.tokens, e.tokens...)
	write(&e.upload, lists.picked, e.picked...)
	if ps.masked {
		e.padding = padded(e.padding[:0], len(e.scored))
		write(&e.upload, lists.scored, e.padding...)
	} else {
		write(&e.upload, lists.scored, e.scored...)
	}
	for i, c := range e.plan.caches {
		if c.latent != nil {
			c.latent.encode(&e.upload, rows, batch)
		}
		if c.attention == nil {
			continue
		}
		c.attention.encode(&e.upload, &ps.attention[i], rows, batch)
	}
	e.encodeScoredAttention(rows, batch, ps)
	if lists := e.plan.recurrent; lists != nil {
		ps.recurrent.divide(e.plan, rows, batch)
		write(&e.upload, lists.chunks, ps.recurrent.chunks...)
		write(&e.upload, lists.firstChunks, ps.recurrent.firstChunks...)
	}
	e.encodeGroups(ps)
}

// encodeScoredAttention gives the attention that follows the pick a step of its own, whose rows are the scored ends
// of the real ones.
func (e *encoder) encodeScoredAttention(rows []op.Row, batch int, ps *pass) {
	if !slices.ContainsFunc(e.plan.caches, func(c *cache) bool { return c.scoredAttention != nil }) {
		return
	}
	e.scoredRows, e.scoredTokens = e.scoredRows[:0], e.scoredTokens[:0]
	for _, row := range rows {
		if row.Scored > 0 {
			e.scoredRows = append(e.scoredRows, op.Row{Slot: row.Slot, Start: row.Start + row.Count - row.Scored, Count: row.Scored})
		}
	}
	for _, index := range e.picked {
		e.scoredTokens = append(e.scoredTokens, e.tokens[index])
	}
	write(&e.upload, e.plan.lists.scoredTokens, e.scoredTokens...)
	for i, c := range e.plan.caches {
		if c.scoredAttention != nil {
			c.scoredAttention.encode(&e.upload, &ps.scoredAttention[i], e.scoredRows, batch)
		}
	}
}

func padded[T any](items []T, length int) []T {
	return append(items, make([]T, max(length-len(items), 0))...)
}

// frame is the host's side of one step in flight.
type frame struct {
	staging            staging
	results, expertUse cu.Pinned
	start, end         cu.Event
	profile            stepProfile
	// offsets in results, and logits, have an entry for each score.
	offsets []int
	logits  [][]float32
}

// decode appends the scores of a finished step. Their Top lists lie in the frame.
func (f *frame) decode(scores []op.Score) []op.Score {
	for i, offset := range f.offsets {
		header := (*scoreHeader)(unsafe.Pointer(&f.results[offset]))
		score := op.Score{Token: header.chosen.Token, LogProb: header.chosen.LogProb, Logits: f.logits[i]}
		if header.topCount > 0 {
			score.Top = unsafe.Slice((*op.Candidate)(unsafe.Pointer(&f.results[offset+scoreBytes(0)])), header.topCount)
		}
		scores = append(scores, score)
	}
	clear(f.logits) // so that an idle runner does not keep them
	return scores
}
