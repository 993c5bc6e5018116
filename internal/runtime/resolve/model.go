package resolve

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/source"
	"github.com/aloft/aloft/internal/runtime/world"
)

// Model is a model's files, with the options fitted to them.
type Model struct {
	Source source.Source
	// Options is a copy of the user's, with canonical names, a complete Layout, and what the files fix.
	Options Options
	// Architecture has RoPE scaled for MaxSeqLen.
	Architecture *model.Config
	// MaxSeqLen is the context length, unless the KV cache turns out to hold less.
	MaxSeqLen int
	// Remarks are for the log of whoever loads the model.
	Remarks []Remark
}

// Remark tells the user of a decision.
type Remark struct {
	Level slog.Level
	Text  string
}

func (m *Model) remark(level slog.Level, format string, args ...any) {
	m.Remarks = append(m.Remarks, Remark{level, fmt.Sprintf(format, args...)})
}

// LogRemarks writes the remarks to Options.Log.
func (m *Model) LogRemarks(ctx context.Context) {
	for _, remark := range m.Remarks {
		m.Options.Log.Log(ctx, remark.Level, remark.Text)
	}
}

// Settle fits the options to a model's files, and refuses what is wrong on any device. processes is the number
// that an MPI launcher has started, or 0.
func Settle(files source.Source, options Options, processes int) (*Model, error) {
	return settle(files, options, processes, 0)
}

// settle takes the context length for a model whose options and files name none. 0 means the model's own.
func settle(files source.Source, options Options, processes, defaultSeqLen int) (_ *Model, err error) {
	m, about := &Model{Source: files}, files.About()
	if m.Options, err = options.Normalized(); err != nil {
		return nil, err
	}
	if m.Architecture, err = model.Parse(about.Config); err != nil {
		return nil, fmt.Errorf("%s: %w", about.Name, err)
	}
	// Merged models often keep the adapter's files too, so only the user can know whether it is still needed.
	if about.HasAdapter && !m.Options.LoRA.On() {
		m.remark(slog.LevelWarn, "%s also holds an adapter, which is not applied: unless it is merged already, load that folder with %v", about.Name, invalid.LoRA)
	}
	if err := cmp.Or(m.settleLayout(about, processes), m.settleQuantization(about), m.repair(about.Fixed)); err != nil {
		return nil, err
	}
	if err := cmp.Or(m.settleContext(cmp.Or(about.Fixed.MaxSeqLen, defaultSeqLen)), m.Architecture.CheckLayout(m.Options.Layout)); err != nil {
		return nil, err
	}
	return m, nil
}

// settleLayout fills in the sizes that are not given. Under an MPI launcher, the tensor-parallel size defaults to
// the number of processes divided by the pipeline- and context-parallel sizes.
func (m *Model) settleLayout(about *source.About, processes int) error {
	asked := m.Options.Layout
	base := cmp.Or(about.Fixed.Layout, world.Layout{TP: max(processes/max(asked.PP, 1)/max(asked.CP, 1), 1), PP: 1, CP: 1})
	layout := world.Layout{TP: cmp.Or(asked.TP, base.TP), PP: cmp.Or(asked.PP, base.PP), CP: cmp.Or(asked.CP, base.CP)}
	m.Options.Layout = layout

	blamed := invalid.TPSize
	if layout.PP != base.PP {
		blamed = invalid.PPSize
	} else if layout.CP != base.CP {
		blamed = invalid.CPSize
	}
	if layout != cmp.Or(about.Fixed.Layout, layout) {
		return blamed.Blame(fmt.Errorf("%s was built for %v, and cannot run as %v: build it again", about.Name, base, layout))
	}
	if err := layout.Validate(); err != nil {
		return blamed.Blame(err)
	}
	return nil
}

// settleQuantization fits the options to a checkpoint that is quantized already. The option may name the
// checkpoint's own format, and then has no effect.
func (m *Model) settleQuantization(about *source.About) error {
	o, stored := &m.Options, m.Architecture.Quantized
	if stored.Format != op.Unquantized {
		if o.Quantization != "none" && o.Quantization != stored.Format.String() {
			return invalid.Quantization.Errorf("is %s, and the weights of %s are %v already", o.Quantization, about.Name, stored.Format)
		}
		o.Quantization = "none"
	}
	if _, ok := weightFormats[o.Quantization]; !ok {
		return invalid.Quantization.Errorf("is %s, which aloft reads but does not quantize to, and %s is not quantized", o.Quantization, about.Name)
	}
	for _, remark := range stored.Remarks {
		m.remark(slog.LevelInfo, "%s", remark)
	}
	return nil
}

// settleContext extends the model's context length to the one that was asked for, by scaling RoPE.
func (m *Model) settleContext(preset int) error {
	asked, usual, longest := cmp.Or(m.Options.MaxSeqLen, preset), m.Architecture.MaxSeqLen, m.Architecture.LongestSeqLen()
	if m.Options.MaxSeqLen > longest {
		return invalid.MaxSeqLen.Errorf("is %d, and the model's context is only %d", m.Options.MaxSeqLen, longest)
	}
	if asked == 0 && longest > usual {
		m.remark(slog.LevelInfo, "the context is %d tokens; %v takes up to %d, and then stretches RoPE for all sequences", usual, invalid.MaxSeqLen, longest)
	}
	m.Architecture.Stretch(asked)
	m.MaxSeqLen = min(cmp.Or(asked, maxCount), m.Architecture.MaxSeqLen)
	return nil
}

// Quantization names the format that the layers run in.
func (m *Model) Quantization() string {
	if format := m.Architecture.Quantized.Format; format != op.Unquantized {
		return format.String()
	}
	return m.Options.Quantization
}

// Formats says how a kind of device stores the weights.
func (m *Model) Formats(kind string) model.Options { return kinds[kind].weightFormats(m.Options) }

// Record returns a rank's program for a kind of device.
func (m *Model) Record(rank int, kind string) (*op.Model, error) {
	return m.record(world.Rank{Layout: m.Options.Layout, Index: rank}, kind)
}

func (m *Model) record(rank world.Rank, kind string) (*op.Model, error) {
	options := m.Formats(kind)
	options.Rank = rank
	return m.Source.Record(m.Architecture, options)
}
