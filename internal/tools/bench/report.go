package bench

import (
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"

	"github.com/aloft/aloft/internal/runtime/engine"
)

// Report is the outcome of one case in this process. Its JSON is a contract.
type Report struct {
	Model string `json:"model"`
	Case
	Adapters
	Measures
	// Step is the time between consecutive commits of decode-only steps with StepBatch rows. StepBatch is
	// the largest batch of any decode-only step.
	Step                Spread `json:"step_ms"`
	StepBatch           int    `json:"step_batch"`
	Preemptions         int64  `json:"pauses"`
	DraftTokens         int64  `json:"draft_tokens"`
	AcceptedDraftTokens int64  `json:"accepted_draft_tokens"`
	// ExpertsPerStep is how many distinct experts an MoE layer read in a step, on average over the run.
	ExpertsPerStep float64 `json:"experts_per_step,omitempty"`
	// DeviceBusy is the fraction of the run that the device spent on steps.
	DeviceBusy float64 `json:"device_busy"`
	// StartupS runs from the start of the process to its first token.
	StartupS float64 `json:"startup_s"`
	// The peaks are over the life of the process.
	PeakDeviceBytes   int64 `json:"peak_device_bytes"`
	PeakResidentBytes int64 `json:"peak_resident_bytes"`

	Hardware Hardware    `json:"hardware"`
	Engine   engine.Info `json:"engine"`
	Profile  *Profile    `json:"profile,omitempty"`
}

// Hardware describes the device.
type Hardware struct {
	Name        string `json:"name"`
	Detail      string `json:"detail"`
	MemoryBytes int64  `json:"memory_bytes"`
}

// String lays the report out for a person.
func (r Report) String() string {
	var s strings.Builder
	fmt.Fprintf(&s, "%s: %s%s\n", r.Model, r.Case, r.describe())
	fmt.Fprintf(&s, "%s; %s, quantization %s, KV cache %s\n", r.Hardware.Name, r.Engine.DType, r.Engine.Quantization, r.Engine.KVCacheDType)
	fmt.Fprintf(&s, "%.1f output tokens/s, %.1f input tokens/s over %.2f s; device busy %.1f%%; %d failed, %d preemptions\n",
		r.OutputTokensPerS, r.InputTokensPerS, r.DurationS, 100*r.DeviceBusy, r.Failed, r.Preemptions)
	if r.PrefixLen > 0 {
		fmt.Fprintf(&s, "%d of %d input tokens cached\n", r.CachedTokens, r.InputTokens)
	}
	if r.ExpertsPerStep > 0 {
		fmt.Fprintf(&s, "%.1f distinct experts a step in each MoE layer\n", r.ExpertsPerStep)
	}
	if r.DraftTokens > 0 {
		fmt.Fprintf(&s, "%d of %d drafts accepted\n", r.AcceptedDraftTokens, r.DraftTokens)
	}
	fmt.Fprintf(&s, "first token %.2f s after start; peak memory %s on the device, %s resident\n",
		r.StartupS, humanize.IBytes(uint64(r.PeakDeviceBytes)), humanize.IBytes(uint64(r.PeakResidentBytes)))

	s.WriteString(r.latencies(namedSpread{fmt.Sprintf("step at batch %d", r.StepBatch), r.Step}))
	if r.Profile != nil {
		s.WriteString(r.Profile.String())
	}
	return s.String()
}

type namedSpread struct {
	name string
	Spread
}

// latencies lays out the table of times, and the goodput if there were limits.
func (m Measures) latencies(more ...namedSpread) string {
	times := newTable("ms", "mean", "p50", "p99")
	rows := []namedSpread{{"first token", m.TTFT}, {"each later token", m.TPOT}, {"inter-token latency", m.ITL}, {"end to end", m.E2EL}}
	for _, row := range append(rows, more...) {
		if row.Count > 0 {
			times.AppendRow(table.Row{row.name, fixed(row.Mean, 3), fixed(row.P50, 3), fixed(row.P99, 3)})
		}
	}
	layout := times.Render() + "\n"
	if g := m.Goodput; g != nil {
		layout += fmt.Sprintf("goodput %.2f requests/s, %.1f output tokens/s: %d of %d requests kept the limits\n",
			g.RequestsPerS, g.OutputTokensPerS, g.Requests, m.Completed+m.Failed)
	}
	return layout
}

// String lays the profile out for a person.
func (p *Profile) String() string {
	ops := newTable("op", "calls", "ms", "share", "µs a call", "GB/s", "GFLOP/s")
	for _, o := range p.Ops {
		ops.AppendRow(table.Row{
			o.Name, o.Calls, fixed(o.TimeMS, 1), fixed(100*o.Share, 1) + "%", fixed(1e3*o.TimeMS/float64(o.Calls), 1),
			fixed(o.BytesPerS/1e9, 1), fixed(o.FLOPsPerS/1e9, 0),
		})
	}
	ops.AppendSeparator()
	ops.AppendRow(table.Row{"ceiling", "", "", "", "", fixed(p.CeilingBytesPerS/1e9, 1), fixed(p.CeilingFLOPsPerS/1e9, 0)})
	if p.CeilingQuantizedFLOPsPerS > 0 {
		ops.AppendRow(table.Row{"ceiling in 8 bits", "", "", "", "", "", fixed(p.CeilingQuantizedFLOPsPerS/1e9, 0)})
	}
	return ops.Render() + "\n"
}

// newTable returns a table of names and then numbers.
func newTable(header ...any) table.Writer {
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.Style().Format.Header = text.FormatDefault
	t.AppendHeader(header)
	var columns []table.ColumnConfig
	for number := 2; number <= len(header); number++ {
		columns = append(columns, table.ColumnConfig{Number: number, Align: text.AlignRight, AlignHeader: text.AlignRight})
	}
	t.SetColumnConfigs(columns)
	return t
}

func fixed(x float64, decimals int) string { return fmt.Sprintf("%.*f", decimals, x) }
