// Package build writes a checkpoint as an engine: sharded, quantized, and for any device.
package build

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/resolve"
	"github.com/aloft/aloft/internal/runtime/source"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/text/pyjson"
	"github.com/aloft/aloft/internal/text/tokenizer"
	"github.com/aloft/aloft/internal/weights/enginefile"
)

// Options says what to build. Of the model's options it reads Revision, Tokenizer, Layout, GPUsPerNode,
// DType, Quantization, the limits, KVCache.TokensPerBlock, Log and Progress.
type Options struct {
	resolve.Options
	MaxBeamWidth        int
	NoPagedContext      bool
	GatherContextLogits bool
}

// Built describes a new engine.
type Built struct {
	Dir string `json:"output_dir"`
	world.Layout
	DType        string `json:"dtype"`
	Quantization string `json:"quantization"`
	Bytes        int64  `json:"bytes"`
}

const generationFile = "generation_config.json"

// textFiles are copied unchanged from the checkpoint into the engine, as are the vocabulary files.
var textFiles = slices.Concat(tokenizer.SettingsFiles, []string{
	generationFile, "chat_template.jinja", "chat_template.json", "additional_chat_templates/tool_use.jinja",
})

// Build writes a checkpoint as an engine. A failed build leaves no partial engine in dir. If dir holds an
// earlier engine, that is replaced.
func Build(ctx context.Context, name, dir string, o Options) (_ Built, err error) {
	if o.Options, err = o.Normalized(); err != nil {
		return Built{}, err
	}
	if err := resolve.AtMost(invalid.MaxBeamWidth, o.MaxBeamWidth, resolve.MaxBatchSize); err != nil {
		return Built{}, err
	}
	files, err := source.Find(ctx, name, o.Hub(), 0)
	if err != nil {
		return Built{}, err
	}
	defer files.Close()
	b := &build{Options: o, about: files.About()}
	if err := b.plan(ctx, files); err != nil {
		return Built{}, err
	}
	err = enginefile.Publish(dir, slices.Concat(textFiles, slices.Concat(tokenizer.VocabularyChoices...)), func(partial string) error { return b.write(ctx, partial) })
	return Built{dir, b.Layout, b.config.Model.DType, b.model.Quantization(), b.bytes}, err
}

// portable is the kind of device whose weight formats every device can load.
const portable = resolve.CUDA

type build struct {
	Options
	about   *source.About
	model   *resolve.Model
	config  enginefile.Config
	writers []*enginefile.Writer // by rank
	bytes   int64
}

// plan checks all that can be checked before anything is written.
func (b *build) plan(ctx context.Context, files source.Source) (err error) {
	if b.about.IsEngine() {
		return fmt.Errorf("%s is an engine already: build from the model that it was built from", b.about.Name)
	}
	stored := b.about.Shards
	b.Layout = world.Layout{TP: cmp.Or(b.Layout.TP, stored.TP, 1), PP: cmp.Or(b.Layout.PP, stored.PP, 1), CP: cmp.Or(b.Layout.CP, stored.CP, 1)}
	if b.model, err = resolve.Settle(files, b.Options.Options, 0); err != nil {
		return err
	}
	b.model.LogRemarks(ctx)
	if b.about.Random {
		b.Log.Warn(b.about.Name + " is a bare config, so the engine gets random weights, which serve only for benchmarks")
	}
	vocabulary, madeFor, textErr := b.about.Tokenizer(b.Tokenizer)
	tied, tiedErr := files.Tied(b.model.Architecture)
	if err := cmp.Or(textErr, tiedErr); err != nil {
		return err
	}
	if vocabulary == nil {
		b.Log.Warn(fmt.Sprintf("the model has no tokenizer, so the engine takes only token ids: %v names a folder with one", invalid.Tokenizer))
	}
	b.describe()
	b.config.TokenizerModel = madeFor
	header := enginefile.Header{
		Layout: b.Layout, Tied: tied, DType: b.config.Model.DType,
		Quantization: b.model.Options.Quantization, GroupSize: b.model.Formats(portable).Layers.GroupSize,
	}
	if err := pyjson.Decode(b.about.Config, &header.Model); err != nil {
		return err
	}
	for header.Rank = range b.Layout.Size() {
		program, err := b.model.Record(header.Rank, portable)
		if err != nil {
			return err
		}
		w := enginefile.NewWriter(header, program, b.Precision())
		b.writers, b.bytes = append(b.writers, w), b.bytes+w.Bytes()
	}
	return nil
}

func (b *build) describe() {
	a, shape := b.model.Architecture, b.model.Architecture.Shape
	b.config = enginefile.Config{
		Version: "aloft", Format: &enginefile.Format{Version: enginefile.Version},
		Model: enginefile.Pretrained{
			Architecture: a.Family, DType: cmp.Or(b.Precision(), a.DType).String(), Vocab: a.Vocab, Positions: a.MaxSeqLen,
			Layers: shape.Layers, Heads: shape.Heads, KVHeads: shape.KVHeads, HeadDim: shape.HeadDim, Width: shape.Width, MLPWidth: shape.MLPWidth,
			Mapping: enginefile.Mapping{Layout: b.Layout, GPUsPerNode: b.GPUsPerNode},
		},
		Limits: enginefile.Limits{
			MaxBatchSize: b.MaxBatchSize, MaxSeqLen: b.MaxSeqLen, MaxNumTokens: b.MaxNumTokens, MaxBeamWidth: b.MaxBeamWidth,
			GatherContextLogits: b.GatherContextLogits,
			Plugins:             enginefile.Plugins{TokensPerBlock: b.KVCache.TokensPerBlock, PagedContextFMHA: !b.NoPagedContext},
		},
	}
	if algorithm, ok := enginefile.Algorithms[b.model.Quantization()]; ok {
		b.config.Model.Quantization.Algorithm = &algorithm
	}
}

// write fills a folder. The config comes last, since it is what makes the folder an engine.
func (b *build) write(ctx context.Context, dir string) error {
	var before int64
	for rank, w := range b.writers {
		file, err := os.Create(filepath.Join(dir, enginefile.RankFile(rank)))
		if err != nil {
			return err
		}
		sum, err := w.Write(ctx, file, func(done int64) { b.Report("engine", before+done, b.bytes) })
		if err = errors.Join(err, file.Close()); err != nil {
			return err
		}
		b.config.Format.Checksums, before = append(b.config.Format.Checksums, sum), before+w.Bytes()
	}
	if err := b.copyText(dir); err != nil {
		return err
	}
	config, err := json.MarshalIndent(b.config, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, enginefile.ConfigFile), append(config, '\n'), 0o666)
}

// copyText takes the text files from Options.Tokenizer or the checkpoint. The generation defaults belong to
// the model, so they come from Options.Tokenizer only if the checkpoint has none.
func (b *build) copyText(dir string) error {
	var vocabulary []string
	if from := cmp.Or(b.Tokenizer, b.about.TextDir); from != "" {
		vocabulary = tokenizer.VocabularyFiles(from)
	}
	for _, name := range slices.Concat(vocabulary, textFiles) {
		folders := []string{cmp.Or(b.Tokenizer, b.about.TextDir)}
		if name == generationFile {
			folders = []string{b.about.TextDir, b.Tokenizer}
		}
		data, err := readFirst(folders, name)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return err
		}
		to := filepath.Join(dir, name)
		if err := cmp.Or(os.MkdirAll(filepath.Dir(to), 0o777), os.WriteFile(to, data, 0o666)); err != nil {
			return err
		}
		if slices.Contains(vocabulary, name) {
			b.config.Format.SetVocabulary(name, data)
		}
	}
	return nil
}

// readFirst reads a file from the first of the folders that has it. Empty folder names are skipped.
func readFirst(folders []string, name string) ([]byte, error) {
	for _, folder := range folders {
		if folder == "" {
			continue
		}
		if data, err := os.ReadFile(filepath.Join(folder, name)); !errors.Is(err, fs.ErrNotExist) {
			return data, err
		}
	}
	return nil, fs.ErrNotExist
}
