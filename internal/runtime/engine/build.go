package engine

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

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/text/pyjson"
	"github.com/aloft/aloft/internal/text/tokenizer"
	"github.com/aloft/aloft/internal/weights/enginefile"
)

// BuildOptions says what to build. Of the Options it reads Revision, Tokenizer, Layout, GPUsPerNode,
// DType, Quantization, the limits, KVCache.TokensPerBlock, Log and Progress.
type BuildOptions struct {
	Options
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
func Build(ctx context.Context, name, dir string, o BuildOptions) (Built, error) {
	if err := cmp.Or(o.normalize(), atMost("--max-beam-width", o.MaxBeamWidth, maxBatchSize)); err != nil {
		return Built{}, err
	}
	s, err := fetchSource(ctx, name, o.Options)
	if err != nil {
		return Built{}, err
	}
	defer s.close()
	if s.built != nil {
		return Built{}, fmt.Errorf("%s is an engine already: build from the model that it was built from", s.name)
	}
	if err := s.load(nil); err != nil {
		return Built{}, err
	}
	if err := s.settleQuantization(&o.Options); err != nil {
		return Built{}, err
	}
	b := &build{source: s, BuildOptions: o}
	if err := b.plan(); err != nil {
		return Built{}, err
	}
	err = enginefile.Publish(dir, slices.Concat(textFiles, slices.Concat(tokenizer.VocabularyChoices...)), func(partial string) error { return b.write(ctx, partial) })
	return Built{dir, b.Layout, b.config.Model.DType, s.quantization(&o.Options), b.bytes}, err
}

type build struct {
	*source
	BuildOptions
	config  enginefile.Config
	writers []*enginefile.Writer // by rank
	bytes   int64
}

// plan checks all that can be checked before anything is written.
func (b *build) plan() error {
	if b.files.Random() {
		b.Log.Warn(b.name + " is a bare config, so the engine gets random weights, which serve only for benchmarks")
	}
	stored := b.files.Mapping
	b.Layout = world.Layout{TP: cmp.Or(b.Layout.TP, stored.TP, 1), PP: cmp.Or(b.Layout.PP, stored.PP, 1), CP: cmp.Or(b.Layout.CP, stored.CP, 1)}
	text, textErr := loadText(b.files, b.Tokenizer)
	tied, tiedErr := model.Tied(b.architecture, b.files)
	if err := cmp.Or(b.Layout.Validate(), b.fitContext(&b.Options), textErr, tiedErr); err != nil {
		return err
	}
	if text.Tokenizer == nil {
		b.Log.Warn("the model has no tokenizer, so the engine takes only token ids: --tokenizer names a folder with one")
	}
	b.describe()
	b.config.TokenizerModel = text.model
	formats := devices["cuda"].weightFormats(&b.Options) // every device can load these formats
	header := enginefile.Header{Layout: b.Layout, Tied: tied, DType: b.config.Model.DType, Quantization: b.Quantization, GroupSize: formats.Layers.GroupSize}
	if err := pyjson.Decode(b.files.Config, &header.Model); err != nil {
		return err
	}
	for header.Rank = range b.Layout.Size() {
		program, err := b.record(world.Rank{Layout: b.Layout, Index: header.Rank}, formats)
		if err != nil {
			return err
		}
		w := enginefile.NewWriter(header, program, dtypes[b.DType])
		b.writers, b.bytes = append(b.writers, w), b.bytes+w.Bytes()
	}
	return nil
}

func (b *build) describe() {
	a, shape := b.architecture, b.architecture.Shape()
	b.config = enginefile.Config{
		Version: "aloft", Format: &enginefile.Format{Version: enginefile.Version},
		Model: enginefile.Pretrained{
			Architecture: a.Family, DType: cmp.Or(dtypes[b.DType], a.DType).String(), Vocab: a.Vocab, Positions: a.MaxSeqLen,
			Layers: shape.Layers, Heads: shape.Heads, KVHeads: shape.KVHeads, HeadDim: shape.HeadDim, Width: shape.Width, MLPWidth: shape.MLPWidth,
			Mapping: enginefile.Mapping{Layout: b.Layout, GPUsPerNode: b.GPUsPerNode},
		},
		Limits: enginefile.Limits{
			MaxBatchSize: b.MaxBatchSize, MaxSeqLen: b.MaxSeqLen, MaxNumTokens: b.MaxNumTokens, MaxBeamWidth: b.MaxBeamWidth,
			GatherContextLogits: b.GatherContextLogits,
			Plugins:             enginefile.Plugins{TokensPerBlock: b.KVCache.TokensPerBlock, PagedContextFMHA: !b.NoPagedContext},
		},
	}
	if algorithm, ok := enginefile.Algorithms[b.quantization(&b.Options)]; ok {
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
		sum, err := w.Write(ctx, file, func(done int64) { b.report("engine", before+done, b.bytes) })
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

// copyText takes the text files from --tokenizer or the checkpoint. The generation defaults belong to
// the model, so they come from --tokenizer only if the checkpoint has none.
func (b *build) copyText(dir string) error {
	var vocabulary []string
	if from := cmp.Or(b.Tokenizer, b.files.Dir); from != "" {
		vocabulary = tokenizer.VocabularyFiles(from)
	}
	for _, name := range slices.Concat(vocabulary, textFiles) {
		folders := []string{cmp.Or(b.Tokenizer, b.files.Dir)}
		if name == generationFile {
			folders = []string{b.files.Dir, b.Tokenizer}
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
