package sched

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/datadriven"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/kv"
)

// TestScripts pins the policies as text. The files in testdata have these commands:
//
//	new [slots=8] [tokens=64] [blocks=1000] [host=0] [window=0] [adapters=0] [ridge=0] [batching=] [capacity=] [chunking=]
//	    [states=0] [hoststates=0] [noreuse]
//	run [steps=all] [blocks]
//	    NAME prompt=N [max=1] [n=1] [priority=0] [text=NAME] [salt=] [adapter=] [keep=PRIORITY] [for=SECONDS] [follows]
//	    [parts=(a8,_4)] [until=0] [opening=0] [guided]
//	draft name=NAME count=N accept=N
//	abandon
//	hold name=NAME
//	resume name=NAME
//	sleep seconds=N
//
// A block has 4 tokens. run queues one request for each of its lines, and prints one line for each step. Each
// step commits before the next is built.
//
//   - Requests with the same text share a prefix. keep and for are a retention priority and its duration.
//     until is where that range ends. parts replaces prompt with runs of tokens, where _ is the one that is generated.
//   - states adds a recurrent group of that many blocks, and then blocks=0 leaves out the other group.
//   - A request that follows is in the same list of prompts as the request on the line before.
//   - A row is printed as NAME[start:end], with a ' for each sequence index, and with a * for each token that
//     it samples.
//   - With the argument blocks, a row also shows its slot's new block table entries. Those of a recurrent
//     group are r for the block that is read and w for the one written.
//
// hold runs a step and rolls back the named request's rows, as for a late grammar mask. resume ends that.
// abandon builds a step and rolls back all its rows. draft runs a step in which a request has drafts.
func TestScripts(t *testing.T) {
	datadriven.Walk(t, "testdata", func(t *testing.T, path string) {
		var s script
		datadriven.RunTest(t, path, func(t *testing.T, d *datadriven.TestData) string {
			switch d.Cmd {
			case "new":
				s = newScript(t, d)
			case "sleep":
				s.now += time.Duration(arg(t, d, "seconds", 0)) * time.Second
			case "abandon":
				var batch Batch
				if s.Next(&batch, s.now); s.cache.HasRecurrent() && batch.Occupant == (Occupant{}) {
					return "cannot be abandoned: " + s.describe(&batch, true)
				}
				s.Abandon(&batch)
				return s.describe(&batch, d.HasArg("blocks"))
			case "draft":
				for _, r := range s.running {
					if r.Owner == arg(t, d, "name", "") {
						r.live[0].Drafts = make([]int32, arg(t, d, "count", 0))
					}
				}
				s.accepting = arg(t, d, "accept", 0)
				return s.run(1, d.HasArg("blocks"))
			case "hold":
				s.holding = arg(t, d, "name", "")
				return s.run(1, d.HasArg("blocks"))
			case "resume":
				for _, r := range s.running {
					for _, q := range r.live {
						if r.Owner == arg(t, d, "name", "") {
							q.Resume()
						}
					}
				}
			case "run":
				for line := range strings.Lines(d.Input) {
					s.add(t, strings.TrimSpace(line))
				}
				return s.run(arg(t, d, "steps", 100), d.HasArg("blocks"))
			default:
				t.Fatalf("unknown command %q", d.Cmd)
			}
			return ""
		})
	})
}

// A step looks at only so many waiting requests, so that its cost does not depend on the queue's length.
func TestAShortPromptPassesOnlySoManyLongOnes(t *testing.T) {
	for waiting, passes := range map[int]bool{lookahead - 1: true, lookahead: false} {
		s := newScript(t, &datadriven.TestData{})
		for i := range 1 + waiting {
			s.add(t, fmt.Sprintf("long prompt=100 salt=%d", i))
		}
		s.add(t, "short prompt=6")
		if step := s.run(1, false); strings.Contains(step, "short") != passes {
			t.Errorf("behind %d waiting requests: %s", waiting, step)
		}
	}
}

type script struct {
	*Scheduler
	t         *testing.T
	now       time.Duration
	last      *Request
	holding   string
	accepting int
}

func arg[T any](t *testing.T, d *datadriven.TestData, name string, value T) T {
	d.MaybeScanArgs(t, name, &value)
	return value
}

func newScript(t *testing.T, d *datadriven.TestData) script {
	config := op.Config{
		Slots: arg(t, d, "slots", 8), MaxTokens: arg(t, d, "tokens", 64), BlockSize: 4,
		Blocks: []int{arg(t, d, "blocks", 1000)}, HostBlocks: []int{arg(t, d, "host", 0)}, Adapters: arg(t, d, "adapters", 0),
	}
	groups := []op.StateGroup{{Window: arg(t, d, "window", 0)}}
	if states := arg(t, d, "states", 0); states > 0 {
		groups = append(groups, op.StateGroup{Recurrent: op.RecurrentShape{Matrices: 1}})
		config.Blocks, config.HostBlocks = append(config.Blocks, states), append(config.HostBlocks, arg(t, d, "hoststates", 0))
		if config.Blocks[0] == 0 {
			groups, config.Blocks, config.HostBlocks = groups[1:], config.Blocks[1:], config.HostBlocks[1:]
		}
	}
	policy := Policy{
		Batching: Batching(arg(t, d, "batching", "")), Capacity: Capacity(arg(t, d, "capacity", "")),
		Chunking: Chunking(arg(t, d, "chunking", "")), Ridge: arg(t, d, "ridge", 0),
	}
	if err := policy.Validate(); err != nil {
		t.Fatal(err)
	}
	return script{t: t, Scheduler: New(policy, config, kv.New(config, groups, !d.HasArg("noreuse")))}
}

func (s *script) add(t *testing.T, line string) {
	name, args, err := datadriven.ParseLine(line)
	if err != nil {
		t.Fatal(err)
	}
	d := &datadriven.TestData{CmdArgs: args}
	spec := Spec{
		Prompt:      slices.Repeat([]int32{int32(arg(t, d, "text", name)[0])}, arg(t, d, "prompt", 0)),
		OutputLimit: arg(t, d, "max", 1),
		Samplings:   make([]op.Sampling, arg(t, d, "n", 1)),
		Priority:    arg(t, d, "priority", 0),
		Guided:      d.HasArg("guided"),
		Opening:     arg(t, d, "opening", 0),
		Salt:        arg(t, d, "salt", ""),
		Retention:   []kv.Retention{{End: arg(t, d, "until", 0), Priority: arg(t, d, "keep", kv.DefaultPriority), Duration: time.Duration(arg(t, d, "for", 0)) * time.Second}},
	}
	for _, part := range arg[[]string](t, d, "parts", nil) {
		count, err := strconv.Atoi(part[1:])
		if err != nil {
			t.Fatal(err)
		}
		spec.Prompt = append(spec.Prompt, slices.Repeat([]int32{int32(part[0]) % '_'}, count)...)
	}
	if name := arg(t, d, "adapter", ""); name != "" {
		spec.Adapter = &op.Adapter{Key: op.AdapterKey{name[0]}}
	}
	if !s.Fits(len(spec.Prompt), spec.OutputLimit, len(spec.Samplings)) {
		t.Fatalf("%s can never fit", name)
	}
	r := s.NewRequest(spec)
	if r.Owner = name; d.HasArg("follows") {
		r.Follow(s.last)
	}
	s.last = r
	s.Add(r)
}

func (s *script) run(steps int, showBlocks bool) string {
	var text strings.Builder
	for range steps {
		var batch Batch
		s.Next(&batch, s.now)
		if err := s.Check(); err != nil {
			s.t.Fatal(err)
		}
		if len(batch.Sequences) == 0 {
			break
		}
		fmt.Fprintln(&text, s.describe(&batch, showBlocks))
		for i, q := range batch.Sequences {
			if q.Request.Owner == s.holding {
				s.Hold(q)
			} else if row := batch.Step.Rows[i]; row.Sample || row.Verify {
				q.Commit()
				q.Append(0)
				for range min(s.accepting, int(row.Scored)-1) {
					q.Accept()
					q.Append(0)
				}
			}
		}
	}
	s.holding, s.accepting = "", 0
	return text.String()
}

func (s *script) describe(batch *Batch, showBlocks bool) string {
	var words []string
	for _, r := range batch.Preempted {
		words = append(words, fmt.Sprintf("preempt(%s)", r.Owner))
	}
	for _, load := range batch.Step.Loads {
		words = append(words, fmt.Sprintf("load(%c>%d)", load.Adapter.Key[0], load.LoRASlot))
	}
	for _, move := range batch.Step.Moves {
		words = append(words, fmt.Sprintf("%s(%d>%d)", [...]string{"copy", "offload", "onboard"}[move.Kind], move.From, move.To))
	}
	for i, row := range batch.Step.Rows {
		q := batch.Sequences[i]
		word := fmt.Sprintf("%s%s[%d:%d]", q.Request.Owner, strings.Repeat("'", q.Index), row.Start, row.Start+row.Count)
		if row.Sample {
			word += "*"
		} else if row.Verify {
			word += strings.Repeat("*", int(row.Scored))
		}
		separator := "="
		for _, m := range batch.Step.Mappings {
			if showBlocks && m.Slot == row.Slot {
				if s.cache.IsRecurrent(int(m.Group)) {
					separator += [...]string{op.ReadEntry: "r", op.WriteEntry: "w"}[m.Index]
				}
				word, separator = word+fmt.Sprint(separator, m.Block), ","
			}
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}
