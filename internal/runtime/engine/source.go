package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/text/pyjson"
	"github.com/aloft/aloft/internal/weights/checkpoint"
	"github.com/aloft/aloft/internal/weights/enginefile"
	"github.com/aloft/aloft/internal/weights/hub"
)

// source is a model's files: a checkpoint, or an engine that was built from one.
type source struct {
	name string
	// files holds no tensors if the source is an engine. load sets files and architecture.
	files        *checkpoint.Checkpoint
	architecture *model.Config
	kept         bool

	// The remaining fields are for an engine. If images is nil, the ranks' files are in dir.
	built     *enginefile.Config
	dir       string
	images    [][]byte
	maxSeqLen int // or 0
	ranks     map[int]*enginefile.Rank
	open      []*os.File
}

// Image is an engine in memory: the text of its config.json, and the contents of its ranks' files. A
// process under an MPI launcher needs only its own rank's file.
type Image struct {
	Config []byte
	Ranks  [][]byte
	// Dir, unless empty, has the tokenizer, the chat template and generation_config.json.
	Dir string
}

func (i Image) source() (*source, error) {
	built, err := enginefile.ParseConfig(i.Config)
	if err == nil && built == nil {
		err = errors.New("it is not that of an engine from aloft build")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", enginefile.ConfigFile, err)
	}
	return &source{name: "the engine", built: built, dir: i.Dir, images: append([][]byte{}, i.Ranks...)}, nil
}

// Fetch returns the path of a model, and downloads it first if name is a repository on the hub. It reads the
// options Revision, Log and Progress.
func Fetch(ctx context.Context, name string, o Options) (path string, err error) {
	return fetch(ctx, name, o, false)
}

// Pull is Fetch that also hashes the files that are cached, and downloads the damaged ones again.
func Pull(ctx context.Context, name string, o Options) (path string, err error) {
	return fetch(ctx, name, o, true)
}

func fetch(ctx context.Context, name string, o Options, verify bool) (path string, err error) {
	return hub.Resolve(ctx, name, hub.Options{
		Revision: o.Revision,
		Verify:   verify,
		Log:      o.Log,
		Progress: func(p hub.Progress) { o.report(p.File, p.Done, p.Total) },
		Check: func(dir string) error {
			bare, err := checkpoint.Open(filepath.Join(dir, "config.json"))
			if err != nil {
				return err
			}
			config, err := model.Parse(bare.Config)
			if err != nil {
				return err
			}
			return config.CheckArchitecture()
		},
	})
}

func fetchSource(ctx context.Context, name string, o Options) (*source, error) {
	path, err := Fetch(ctx, name, o)
	if err != nil {
		return nil, err
	}
	// Merged models often keep the adapter's files too, so only the user can know whether it is still needed.
	if _, err := os.Stat(filepath.Join(path, "adapter_config.json")); err == nil && !o.LoRA.On() {
		o.Log.Warn(fmt.Sprintf("%s also holds an adapter, which is not applied: unless it is merged already, add --lora NAME=%[1]s", path))
	}
	return sourceAt(path)
}

// sourceAt tells an engine from a checkpoint.
func sourceAt(path string) (*source, error) {
	s, config := &source{name: path, dir: path}, filepath.Join(path, enginefile.ConfigFile)
	text, err := pyjson.ReadFile(config, new(struct{}))
	if err != nil {
		return s, nil //nolint:nilerr // a bare config, or a fault that checkpoint.Open explains
	}
	if s.built, err = enginefile.ParseConfig(text); err != nil {
		return nil, fmt.Errorf("%s: %w", config, err)
	}
	return s, nil
}

// load opens the files that the given ranks need.
func (s *source) load(ranks []world.Rank) (err error) {
	if s.built == nil {
		s.files, err = checkpoint.Open(s.dir)
	} else {
		err = s.loadRanks(ranks)
	}
	if err != nil {
		return err
	}
	if s.architecture, err = model.Parse(s.files.Config); err != nil {
		return fmt.Errorf("%s: %w", s.name, err)
	}
	return nil
}

func (s *source) loadRanks(ranks []world.Rank) (err error) {
	if s.images == nil { // with an Image, the caller chooses the tokenizer
		if err := s.built.Format.CheckTokenizer(s.dir); err != nil {
			return err
		}
	}
	s.ranks = map[int]*enginefile.Rank{}
	for _, rank := range ranks {
		name, data, err := s.rankData(rank.Index)
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: the file of rank %d is missing from this engine of %d ranks", name, rank.Index, rank.Size())
		} else if err != nil {
			return err
		}
		if s.ranks[rank.Index], err = s.built.OpenRank(rank.Index, name, data); err != nil {
			return err
		}
	}
	s.files, err = checkpoint.WithoutTensors(s.ranks[ranks[0].Index].Model, s.dir)
	return err
}

func (s *source) rankData(rank int) (name string, data *io.SectionReader, err error) {
	name = enginefile.RankFile(rank)
	if s.images != nil {
		if rank >= len(s.images) || s.images[rank] == nil {
			return name, nil, fs.ErrNotExist
		}
		return name, io.NewSectionReader(bytes.NewReader(s.images[rank]), 0, int64(len(s.images[rank]))), nil
	}
	name = filepath.Join(s.dir, name)
	file, err := os.Open(name)
	if err != nil {
		return name, nil, err
	}
	s.open = append(s.open, file)
	info, err := file.Stat()
	if err != nil {
		return name, nil, err
	}
	return name, io.NewSectionReader(file, 0, info.Size()), nil
}

// fitContext extends the model's context length to the one that was asked for, by scaling RoPE.
func (s *source) fitContext(o *Options) error {
	asked, usual, longest := cmp.Or(o.MaxSeqLen, s.maxSeqLen), s.architecture.MaxSeqLen, s.architecture.LongestSeqLen()
	if o.MaxSeqLen > longest {
		return fmt.Errorf("--max-seq-len is %d, and the model's context is only %d", o.MaxSeqLen, longest)
	}
	if asked == 0 && longest > usual {
		o.Log.Info(fmt.Sprintf("the context is %d tokens; --max-seq-len takes up to %d, and then stretches RoPE for all sequences", usual, longest))
	}
	s.architecture.Stretch(asked)
	return nil
}

// record returns a rank's program, which reads from the source until it has been compiled.
func (s *source) record(rank world.Rank, formats model.Options) (*op.Program, error) {
	if formats.Rank = rank; s.built == nil {
		return model.Record(s.architecture, s.files, formats)
	}
	file := s.ranks[rank.Index]
	if formats.Layers.GroupSize != file.GroupSize {
		return nil, fmt.Errorf("%s: %s in groups of %d is not supported", s.name, file.Quantization, file.GroupSize)
	}
	program, err := model.RecordShape(s.architecture, file.Tied, formats)
	if err != nil {
		return nil, err
	}
	return program, file.Bind(program)
}

// embeddings finds the model's embedding and output matrix, against which an adapter's copies of them are
// checked. In an engine it sees only the ranks that this process has opened.
func (s *source) embeddings(o *Options) (found model.Embeddings, err error) {
	ranks := []world.Rank{{Layout: world.Single}}
	if s.built != nil {
		ranks = nil
		for index := range s.ranks {
			ranks = append(ranks, world.Rank{Layout: s.built.Model.Mapping.Layout, Index: index})
		}
	}
	for _, rank := range ranks {
		program, err := s.record(rank, devices[o.Device].weightFormats(o))
		if err != nil {
			return found, err
		}
		found.Find(program)
	}
	return found, nil
}

// keepOpen makes close do nothing, and returns a function that closes the files instead.
func (s *source) keepOpen() (release func()) {
	s.kept = true
	return s.closeFiles
}

func (s *source) close() {
	if !s.kept {
		s.closeFiles()
	}
}

func (s *source) closeFiles() {
	if s.files != nil {
		s.files.Close()
	}
	for _, file := range s.open {
		file.Close()
	}
}

// layout chooses the parallel layout. Under an MPI launcher, the tensor-parallel size defaults to the number
// of processes divided by the pipeline- and context-parallel sizes.
func (s *source) layout(o *Options, job *world.Job) (world.Layout, error) {
	base := world.Single
	if s.built != nil {
		base = s.built.Model.Mapping.Layout
	} else if job != nil {
		base.TP = max(job.Size/max(o.Layout.PP, 1)/max(o.Layout.CP, 1), 1)
	}
	layout := world.Layout{TP: cmp.Or(o.Layout.TP, base.TP), PP: cmp.Or(o.Layout.PP, base.PP), CP: cmp.Or(o.Layout.CP, base.CP)}
	if s.built != nil && layout != base {
		return layout, fmt.Errorf("%s was built for %v, and cannot run as %v: build it again", s.name, base, layout)
	}
	return layout, layout.Validate()
}
