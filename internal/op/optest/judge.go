package optest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/sample"
)

// judge plays the trial on backend and on the reference. It returns the largest error of any row
// of logits, and says where each step went wrong.
func (tr *trial) judge(ctx context.Context, backend op.Backend) (worst float64, err error) {
	results, err := tr.play(ctx, backend)
	if err != nil {
		return 0, err
	}
	if tr.verify != nil {
		return 0, tr.verify(slices.Concat(results...))
	}
	compiled, err := Reference().Compile(ctx, &tr.model, tr.config)
	if err != nil {
		return 0, fmt.Errorf("the case is invalid: %w", err)
	}
	j := judge{
		reference: compiled.(*runner),
		tolerance: tr.tolerance(),
		samplings: map[int32]*op.Sampling{},
		seen:      map[string]sighting{},
	}
	const mostShown = 24
	var faults []error
	var right []int
	for i, scores := range results {
		if err := j.step(i, &tr.steps[i], scores); err != nil {
			faults = append(faults, fmt.Errorf("%s: %w", tr.stepName(i), err))
		} else {
			right = append(right, i)
		}
	}
	if faults != nil {
		err = fmt.Errorf("%w\nsteps [%s] of %d are right", errors.Join(faults[:min(len(faults), mostShown)]...), ranges(right), len(results))
	}
	return j.worst, err
}

// judge follows a back end through a script. The reference is given the tokens that the back end
// chose, so that one near tie does not set the two apart for good.
type judge struct {
	reference *runner
	tolerance float64
	samplings map[int32]*op.Sampling // by slot, as the back end has them
	sampler   sample.Sampler
	seen      map[string]sighting // by history, under Config.Deterministic
	worst     float64
}

type sighting struct {
	step   int
	logits []float32
}

func (j *judge) step(index int, step *namedStep, got []op.Score) error {
	want, err := j.referenceScores(&step.Step)
	if err != nil {
		return fmt.Errorf("the case is invalid: %w", err)
	}
	if len(got) != len(want) {
		return fmt.Errorf("%d scores, want %d", len(got), len(want))
	}
	var firstFault error
	var wrong []int
	i, p := 0, newPass(step.Rows, step.masks)
	for rowIndex, row := range step.Rows {
		end := row.Start + row.Count
		for position := end - row.Scored; position < end; position++ {
			at := p.tokens[p.scored[i]]
			if err := j.score(index, at, &got[i], want[i].Logits); err != nil {
				if wrong = append(wrong, i); firstFault == nil {
					firstFault = fmt.Errorf("row %d %+v, position %d: %w", rowIndex, row, position, err)
				}
			}
			if at.stored && int(got[i].Token) < len(want[i].Logits) {
				j.reference.slots[row.Slot].store(end, got[i].Token)
			}
			i++
		}
	}
	if wrong != nil {
		return fmt.Errorf("scores %s of %d are wrong; the first is %w", ranges(wrong), len(got), firstFault)
	}
	return nil
}

// referenceScores runs step on the reference, asking for logits and nothing else.
func (j *judge) referenceScores(step *op.Step) ([]op.Score, error) {
	plain := *step
	plain.Setups, plain.Masked = slices.Clone(step.Setups), false
	for i := range plain.Setups {
		j.samplings[step.Setups[i].Slot] = &step.Setups[i].Sampling
		plain.Setups[i].Sampling = reportLogits
	}
	if err := j.reference.Submit(&plain); err != nil {
		return nil, err
	}
	result, err := j.reference.Wait()
	if err != nil {
		return nil, err
	}
	return result.Scores, nil
}

func (j *judge) score(step int, at tokenRef, got *op.Score, logits []float32) error {
	s := &j.reference.slots[at.slot]
	c := choice{&j.sampler, logits, s.tokens[:at.position+1], s.promptLen, j.samplings[at.slot], at.mask, op.NoToken}
	if !at.chosen {
		c.next = s.tokens[at.position+1]
	}
	switch {
	case !isFinite(logits):
	case c.sampling.Report.Logits:
		distance, err := compareRows(got.Logits, logits, j.tolerance)
		if j.worst = max(j.worst, distance); err != nil {
			return err
		}
		if err := j.sameBitsAsBefore(step, c.history, got.Logits); err != nil {
			return err
		}
		c.logits = got.Logits
	case j.tolerance > 0:
		return c.checkRoughly(got, j.tolerance)
	}
	return c.check(got)
}

func (j *judge) sameBitsAsBefore(step int, history []int32, logits []float32) error {
	if !j.reference.config.Deterministic {
		return nil
	}
	key := string(history) // the tokens as runes
	before, ok := j.seen[key]
	if !ok {
		j.seen[key] = sighting{step, logits}
		return nil
	}
	if _, err := compareRows(logits, before.logits, 0); err != nil {
		return fmt.Errorf("not the bits that step %d gave for the same tokens: %w", before.step, err)
	}
	return nil
}

// ranges writes rising numbers as "0-3,8,10-11", and leaves out the middle of a long list.
func ranges(numbers []int) string {
	var runs []string
	first := 0
	for i, n := range numbers {
		switch {
		case i+1 < len(numbers) && numbers[i+1] == n+1:
			continue
		case i == first:
			runs = append(runs, fmt.Sprint(n))
		default:
			runs = append(runs, fmt.Sprint(numbers[first], "-", n))
		}
		first = i + 1
	}
	const shown = 8
	if len(runs) > shown+1 {
		runs = slices.Replace(runs, shown, len(runs)-1, fmt.Sprintf("…(%d in all)…", len(numbers)))
	}
	return strings.Join(runs, ",")
}
