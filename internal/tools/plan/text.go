package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
)

func (p Precision) String() string {
	name := p.Quantization
	if name == "none" {
		name = "16-bit"
	}
	if p.KVCacheDType != "auto" {
		name += " + " + p.KVCacheDType + " KV"
	}
	return name
}

func (s Setup) shortLayout() string { return fmt.Sprintf("%dx%dx%d", s.TP, s.PP, s.CP) }

// beats reports whether f is at least as fast as another fit of its precision in every way.
func (f Fit) beats(other Fit) bool {
	return f.Precision == other.Precision && f.throughput() > other.throughput() &&
		f.Predicted.FirstTokenMS <= other.Predicted.FirstTokenMS && f.Predicted.TokenMS <= other.Predicted.TokenMS
}

// String formats the report for a person. The table omits any layout that another one beats.
func (r *Report) String() string {
	var s strings.Builder
	m := r.Machine
	fmt.Fprintf(&s, "%s on %d x %s, each with %s free; requests of %d tokens in and %d out\n", r.Model, m.Count, m.GPU, size(m.FreeBytes), r.InputLen, r.OutputLen)
	for _, why := range m.LeftOut {
		fmt.Fprintf(&s, "Left out: %s\n", why)
	}

	rows := table.NewWriter()
	rows.SetStyle(table.StyleLight)
	rows.Style().Format.Header = text.FormatDefault
	rows.AppendHeader(table.Row{"precision", "TPxPPxCP", "copies", "weights", "KV tokens", "first token", "a token", "batch", "tokens/s"})
	var slower, misfits layoutLists
	for _, f := range r.Fits {
		if slices.ContainsFunc(r.Fits, func(other Fit) bool { return other.beats(f) }) {
			slower.add(fmt.Sprintf("Also fit in %v, but slower", f.Precision), f.Setup)
			continue
		}
		rows.AppendRow(table.Row{
			f.Precision, f.shortLayout(), f.Copies, size(f.WeightBytes), f.KVTokens, fmt.Sprintf("%.1f ms", f.Predicted.FirstTokenMS),
			fmt.Sprintf("%.2f ms", f.Predicted.TokenMS), f.Predicted.Batch, int64(f.throughput()),
		})
	}
	for _, f := range r.Misfits {
		cause, _, _ := strings.Cut(f.Reason, ":")
		misfits.add(fmt.Sprintf("Not in %v, as %s", f.Precision, cause), f.Setup)
	}
	fmt.Fprintln(&s, rows.Render())
	fmt.Fprintf(&s, "Speeds are predictions, from the GPU's %s ceilings. Times are for a lone request, and tokens/s for all copies at the batch shown.\n", m.Ceilings)
	for _, line := range append(slower, misfits...) {
		fmt.Fprintln(&s, line)
	}

	fmt.Fprintf(&s, "\nThe greatest throughput in the most exact precision that fits:\n  %s\n", r.Best.Command)
	if r.Best.Copies > 1 {
		fmt.Fprintf(&s, "Run %d copies of it, each on GPUs of its own (--device-ids).\n", r.Best.Copies)
	}
	return s.String()
}

// layoutLists is lines of layouts, each after a heading.
type layoutLists []string

func (l *layoutLists) add(heading string, s Setup) {
	i := slices.IndexFunc(*l, func(line string) bool { return strings.HasPrefix(line, heading+":") })
	if i < 0 {
		i, *l = len(*l), append(*l, heading+":")
	}
	(*l)[i] += " " + s.shortLayout()
}

func size(bytes int64) string { return humanize.IBytes(uint64(bytes)) }
