package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/runtime/generation"
)

// processStart is the earliest time that Go code can record, and stands for the start of the process.
var processStart = time.Now()

// warmUpTokens is enough output for a warm-up to run full decode steps.
const warmUpTokens = 4

// Local runs cases on an engine in this process.
type Local struct {
	model    string
	engine   *engine.Engine
	settings generation.Settings
	adapters Adapters
	steps    stepTimer
	// startup runs from the start of the process to its first token.
	startup time.Duration
	// runs salts the prefix cache, so that no run reuses what an earlier one computed.
	runs int
}

// Open loads a model. Requests are greedy unless settings say otherwise.
func Open(ctx context.Context, model string, options engine.Options, settings generation.Settings, adapters Adapters) (*Local, error) {
	l := &Local{model: model, settings: settings, adapters: adapters}
	if err := l.adapters.settle(&options.LoRA); err != nil {
		return nil, err
	}
	l.settings.IgnoreEOS = true
	options.NoSamplingDefaults, options.OnStep = true, l.steps.observe
	var err error
	if l.engine, err = engine.Open(ctx, model, options); err != nil {
		return nil, err
	}
	first, err := l.engine.Complete(ctx, l.request([]int32{0}, 1))
	if err = cmp.Or(err, l.addAdapters()); err != nil {
		return nil, errors.Join(err, l.Close())
	}
	l.startup = first.Stats.FirstToken.Sub(processStart)
	return l, nil
}

// Close frees the engine.
func (l *Local) Close() error { return l.engine.Close() }

// Check refuses cases whose lengths could not be exact. It tokenizes their datasets' text, so that
// the clock does not run meanwhile.
func (l *Local) Check(cases ...Case) error {
	for _, c := range cases {
		if c.Dataset != nil {
			if err := c.Dataset.encode(l.engine, c.Requests); err != nil {
				return err
			}
		}
		if prompt, output := c.longest(); prompt+output > l.engine.Info.MaxSeqLen {
			return fmt.Errorf("--input-len %d and --output-len %d make requests of up to %d tokens, which pass the context of %d tokens",
				c.InputLen, c.OutputLen, prompt+output, l.engine.Info.MaxSeqLen)
		}
	}
	return nil
}

// WriteWorkload writes the requests that Run sends for a checked case, as JSON Lines.
func (l *Local) WriteWorkload(w io.Writer, c Case) error { return c.writeWorkload(w, l.tasks(c)) }

func (l *Local) tasks(c Case) []Task { return c.tasks(l.engine.Info.Vocab, c.Seed) }

// Run warms up and measures one case. If requests fail, the report counts them and the error is the
// first one's.
func (l *Local) Run(ctx context.Context, c Case) (Report, error) {
	info := l.engine.Info
	// The warm-up uses the case's batch size, and about one step of prefill tokens.
	batch := min(c.open(), info.MaxBatchSize)
	first := l.tasks(c)[0]
	inputLen := min(len(first.IDs), (info.MaxNumTokens+batch-1)/batch)
	// Warm-up errors are ignored: the same failure recurs in the measured run, which counts it.
	_, _ = l.drive(ctx, Case{InputLen: inputLen, OutputLen: min(first.OutputLen, warmUpTokens), Requests: batch})
	l.steps.take()

	before, earlier := l.engine.DeviceStats(), l.engine.Stats()
	measures, err := l.drive(ctx, c)
	after, totals := l.engine.DeviceStats(), l.engine.Stats()
	report := Report{
		Model: l.model, Case: c, Adapters: l.adapters, Measures: measures, Engine: info,
		Preemptions:         totals.Preemptions - earlier.Preemptions,
		DraftTokens:         totals.DraftTokens - earlier.DraftTokens,
		AcceptedDraftTokens: totals.AcceptedDraftTokens - earlier.AcceptedDraftTokens,
		DeviceBusy:          (after.Busy - before.Busy).Seconds() / measures.DurationS,
		StartupS:            l.startup.Seconds(),
		PeakDeviceBytes:     after.PeakBytes,
		PeakResidentBytes:   PeakResidentBytes(),
		Hardware:            Hardware{Name: info.Hardware.Name, Detail: info.Hardware.Detail, MemoryBytes: info.Hardware.TotalBytes},
		Profile:             newProfile(before.Ops, after.Ops, info.Ceilings),
	}
	if layers := after.MoELayers - before.MoELayers; layers > 0 {
		report.ExpertsPerStep = float64(after.ExpertsRead-before.ExpertsRead) / float64(layers)
	}
	report.StepBatch, report.Step = l.steps.take()
	return report, err
}

func (l *Local) drive(ctx context.Context, c Case) (Measures, error) {
	l.runs++
	tasks, salt := l.tasks(c), strconv.Itoa(l.runs)
	return drive(c, func(i int, start time.Time) func() (Sample, error) {
		request := l.request(tasks[i].IDs, tasks[i].OutputLen)
		request.Adapter, request.CacheSalt = l.adapters.of(i), salt
		stream, err := l.engine.Submit(ctx, request)
		return func() (Sample, error) {
			if err != nil {
				return Sample{}, err
			}
			timer := newGapTimer()
			for output := range stream.Outputs() { // Wait repeats any error
				if len(output.Tokens) > 0 {
					timer.output(output.Index, time.Since(start))
				}
			}
			result, err := stream.Wait()
			s := result.Stats
			return Sample{
				Sent: s.Arrived.Sub(start), First: s.FirstToken.Sub(start), Last: s.LastToken.Sub(start), Gaps: timer.gaps,
				InputTokens: s.PromptTokens, CachedTokens: s.ReusedTokens, OutputTokens: s.GeneratedTokens, Sequences: l.sequences(),
			}, err
		}
	})
}

// sequences is how many tokens each decode step adds to a request's statistics.
func (l *Local) sequences() int {
	if l.settings.Width > 1 {
		return 1
	}
	return l.settings.N
}

func (l *Local) request(prompt []int32, outputLen int) engine.Request {
	r := engine.Request{Prompt: prompt, Settings: l.settings, NoText: true}
	r.SetMaxTokens(outputLen)
	return r
}
