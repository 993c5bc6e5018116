package world

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/op"
)

func TestRankArithmetic(t *testing.T) {
	r := Rank{Layout{TP: 2, PP: 2, CP: 3}, 9}
	got := slices.Concat([]int{r.Tensor(), r.Context(), r.Stage(), r.InStage(0), r.Sampler()}, r.TensorGroup(), r.ContextGroup())
	if want := []int{1, 1, 1, 3, 6, 8, 9, 7, 9, 11}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for stage, want := range [][2]int{{0, 3}, {3, 3}, {6, 2}, {8, 2}} {
		if first, count := (Layout{PP: 4}).Layers(stage, 10); [2]int{first, count} != want {
			t.Errorf("stage %d has %d layers from %d on, want %v", stage, count, first, want)
		}
	}
}

func TestSplitStepKeepsEveryPosition(t *testing.T) {
	type position struct {
		slot, at        int32
		scored, sampled bool
	}
	expand := func(rows []op.Row) (all []position) {
		for _, row := range rows {
			for i := range row.Count {
				all = append(all, position{row.Slot, row.Start + i, i >= row.Count-row.Scored, i >= row.Count-row.Scored && row.Chooses(row.Start+i)})
			}
		}
		return all
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		var step op.Step
		for slot := range random.Int32N(6) {
			row := op.Row{Slot: slot, Start: random.Int32N(9), Count: 1 + random.Int32N(7)}
			row.Scored = random.Int32N(row.Count + 1)
			row.Sample = row.Scored > 0 && random.IntN(2) == 0
			row.Verify = !row.Sample && random.IntN(2) == 0
			step.Rows = append(step.Rows, row)
		}
		n, want := 1+random.IntN(5), expand(step.Rows)
		var got []position
		for _, part := range splitStep(&step, n) {
			if got = append(got, expand(part.Rows)...); len(expand(part.Rows)) > (len(want)+n-1)/n {
				t.Fatalf("%+v in %d has the micro-batch %+v", step.Rows, n, part.Rows)
			}
		}
		if !slices.Equal(got, want) {
			t.Fatalf("%+v in %d: got %+v", step.Rows, n, got)
		}
	}
}

// stage is a fake back end for one pipeline stage. For each micro-batch it receives a byte from the stage
// before, calls work, in which a test can block or fail, and sends a byte to the next stage.
type stage struct {
	op.Backend
	rank, ranks int
	link        op.Link
	steps       []*op.Step
	work        func(rank int, step *op.Step) error
}

func (s *stage) Compile(_ context.Context, _ *op.Model, config op.Config) (op.Runner, error) {
	s.link = config.Link
	return s, nil
}

func (s *stage) Submit(step *op.Step) error { s.steps = append(s.steps, step); return nil }
func (s *stage) Mask([]op.Mask) error       { return nil }
func (s *stage) Stats() op.Stats            { return op.Stats{} }
func (s *stage) Close() error               { return nil }

func (s *stage) Wait() (*op.Result, error) {
	step := s.steps[0]
	s.steps = s.steps[1:]
	var err error
	if s.rank > 0 {
		err = s.link.Exchange(nil, []op.Message{{Rank: s.rank - 1, Data: []byte{0}}})
	}
	if err == nil {
		err = s.work(s.rank, step)
	}
	if err == nil && s.rank < s.ranks-1 {
		err = s.link.Exchange([]op.Message{{Rank: s.rank + 1, Data: []byte{0}}}, nil)
	}
	result := &op.Result{}
	for _, row := range step.Rows {
		result.Scores = append(result.Scores, op.Score{Token: 100*row.Slot + row.Start})
	}
	return result, err
}

func startPipeline(t *testing.T, stages int, work func(int, *op.Step) error) op.Runner {
	w, err := New(Layout{1, stages, 1}, nil)
	if err != nil {
		t.Fatal(err)
	}
	for rank := range stages {
		w.Assign(rank, nil, &stage{rank: rank, ranks: stages, work: work})
	}
	runner, err := w.Start(t.Context(), op.Config{Slots: 4})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { runner.Close() })
	return runner
}

func decodeStep(position int32) *op.Step {
	step := &op.Step{}
	for slot := range int32(4) {
		step.Rows = append(step.Rows, op.Row{Slot: slot, Start: position, Count: 1, Scored: 1, Sample: true})
	}
	return step
}

func TestFirstStageGetsTheSampledTokens(t *testing.T) {
	var mu sync.Mutex
	var received []op.Token
	runner := startPipeline(t, 4, func(rank int, step *op.Step) error {
		mu.Lock()
		defer mu.Unlock()
		if len(step.Rows) != 1 {
			t.Errorf("a micro-batch has %d rows", len(step.Rows))
		}
		if rank == 0 {
			received = append(received, step.Tokens...)
		}
		return nil
	})
	if err := errors.Join(runner.Submit(decodeStep(7)), runner.Submit(decodeStep(8))); err != nil {
		t.Fatal(err)
	}
	for _, last := range []int32{307, 308} {
		if result, err := runner.Wait(); err != nil || len(result.Scores) != 4 || result.Scores[3].Token != last {
			t.Fatalf("got %+v, %v", result, err)
		}
	}
	for slot := range int32(4) {
		if want := (op.Token{Slot: slot, Position: 8, ID: 100*slot + 7}); len(received) != 4 || received[slot] != want {
			t.Fatalf("the first stage received %v, want %v among them", received, want)
		}
	}
}

func TestAFailedRankFailsTheStepWithoutHangingTheOthers(t *testing.T) {
	runner := startPipeline(t, 3, func(rank int, _ *op.Step) error {
		return []error{nil, errors.New("on fire"), nil}[rank]
	})
	err := runner.Submit(decodeStep(0))
	if err == nil {
		_, err = runner.Wait()
	}
	if err == nil || !strings.Contains(err.Error(), "rank 1: on fire") {
		t.Errorf("got %v", err)
	}
}

func TestConsecutiveStepsOverlapInThePipeline(t *testing.T) {
	entered := make(chan struct{})
	runner := startPipeline(t, 4, func(rank int, step *op.Step) error {
		switch row := step.Rows[0]; {
		case rank == 0 && row.Start == 8 && row.Slot == 0:
			close(entered)
		case rank == 3 && row.Start == 7 && row.Slot == 3:
			select {
			case <-entered:
			case <-time.After(time.Minute): // only turns a hang into a failure
				return errors.New("the first stage stood idle")
			}
		}
		return nil
	})
	if err := errors.Join(runner.Submit(decodeStep(7)), runner.Submit(decodeStep(8))); err != nil {
		t.Fatal(err)
	}
	if _, err := runner.Wait(); err != nil {
		t.Error(err)
	}
}

func TestAStepWaitingForMasksBlocksNeitherThePreviousStepNorClose(t *testing.T) {
	for stages := 2; stages <= 4; stages++ {
		runner := startPipeline(t, stages, func(int, *op.Step) error { return nil })
		masked := decodeStep(8)
		masked.Masked = true
		if err := errors.Join(runner.Submit(decodeStep(7)), runner.Submit(masked)); err != nil {
			t.Fatal(err)
		}
		if result, err := runner.Wait(); err != nil || len(result.Scores) != 4 {
			t.Fatalf("got %+v, %v", result, err)
		}
	}
}
