package sched

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/cockroachdb/datadriven"
)

func scriptWith(t *testing.T, format string, args ...any) script {
	_, parsed, err := datadriven.ParseLine("new " + fmt.Sprintf(format, args...))
	if err != nil {
		t.Fatal(err)
	}
	return newScript(t, &datadriven.TestData{CmdArgs: parsed})
}

func TestLimitingHeavyClientsChangesNoStepOfEqualRequests(t *testing.T) {
	for seed := range uint64(200) {
		steps := func(ridge int) (text string) {
			random := rand.New(rand.NewPCG(seed, 0))
			s := scriptWith(t, "ridge=%d capacity=%s blocks=%d", ridge, []Capacity{NoEvict, MaxUtilization}[seed%2], 200+random.IntN(400))
			request := fmt.Sprintf("r prompt=%d max=%d n=%d", 1+random.IntN(300), 1+random.IntN(40), 1+random.IntN(8))
			for range 12 {
				s.add(t, fmt.Sprint(request, " salt=", random.IntN(6)))
				text += s.run(random.IntN(20), true)
			}
			return text + s.run(10000, true)
		}
		if with, without := steps(8), steps(0); with != without {
			t.Fatalf("seed %d, with limits on heavy clients:\n%s\nwithout:\n%s", seed, with, without)
		}
	}
}

func TestHeavyClientsNeitherDelayLightOnesNorStarve(t *testing.T) {
	const ridge, lightTokens = 8, 8
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := scriptWith(t, "ridge=%d slots=16 tokens=128", ridge)
		clients := 1 + random.IntN(3)
		var heavy []*Request
		for range clients {
			kind := random.IntN(4)
			for i := range []int{1, 1, 20, 12}[kind] {
				line := fmt.Sprint("heavy max=4 salt=", random.Uint64(), []string{" prompt=500", " prompt=9 n=16", " prompt=2", " prompt=32"}[kind])
				if i > 0 {
					line += " follows"
				}
				s.add(t, line)
				heavy = append(heavy, s.last)
			}
		}

		// One light request is always running. Every step must include it, and few tokens of heavy clients.
		var light *Request
		for steps := 0; len(heavy) > 0; steps++ {
			if light == nil || ended(light) {
				s.add(t, fmt.Sprintf("light prompt=%d max=4", 1+random.IntN(lightTokens)))
				light = s.last
			}
			var batch Batch
			s.Next(&batch, 0)
			tokens := map[any]int{}
			for i, q := range batch.Sequences {
				if tokens[q.Request.Owner] += int(batch.Step.Rows[i].Count); batch.Step.Rows[i].Sample {
					q.Commit()
					q.Append(0)
				}
			}
			for len(heavy) > 0 && ended(heavy[0]) {
				heavy = heavy[1:]
			}
			if steps > clients*504 {
				t.Fatalf("seed %d: after %d steps, %d heavy requests have not ended", seed, steps, len(heavy))
			}
			if !ended(light) && (tokens["light"] == 0 || tokens["heavy"] > max(clients, (ridge+tokens["light"])/heavyDivisor)) {
				t.Fatalf("seed %d, step %d: %s", seed, steps, s.describe(&batch, false))
			}
		}
	}
}

func TestALongPrefillSkipsStepsWhileALightClientRuns(t *testing.T) {
	s := scriptWith(t, "ridge=8 tokens=512 blocks=2000")
	s.add(t, "heavy prompt=5000")
	s.run(7, true) // to position 3,584
	s.add(t, "light prompt=4 max=40")
	shared := 0
	for range 24 {
		var batch Batch
		s.Next(&batch, 0)
		for i, q := range batch.Sequences {
			if q.Request.Owner == "heavy" {
				shared++
			} else if batch.Step.Rows[i].Sample {
				q.Commit()
				q.Append(0)
			}
		}
	}
	if shared != 6 {
		t.Errorf("the prefill ran in %d of 24 steps, want every fourth", shared)
	}
}
