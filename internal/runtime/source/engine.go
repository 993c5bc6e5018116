package source

import (
	"bytes"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/checkpoint"
	"github.com/aloft/aloft/internal/weights/enginefile"
)

// engineSource is what aloft build wrote. A rank's file is opened when that rank is first recorded.
type engineSource struct {
	about  About
	config *enginefile.Config
	tied   bool
	// read returns a rank's file, and the name that messages give it.
	read func(rank int) (name string, data *io.SectionReader, err error)

	mu    sync.Mutex
	ranks map[int]*enginefile.Rank
	files []*os.File
}

// Image is an engine in memory: the text of its config.json, and the contents of its ranks' files. A
// process under an MPI launcher needs only its own rank's file.
type Image struct {
	Config []byte
	Ranks  [][]byte
	// Dir, unless empty, has the tokenizer, the chat template and generation_config.json.
	Dir string
}

// Open is the package's Open for an engine in memory. The caller chose the tokenizer, so it need not be the one
// that the engine was built with.
func (i Image) Open(rank int) (Source, error) {
	config, err := enginefile.ParseConfig(i.Config)
	if err == nil && config == nil {
		err = errors.New("it is not that of an engine from aloft build")
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", enginefile.ConfigFile, err)
	}
	e := &engineSource{about: About{Name: "the engine", TextDir: i.Dir, Borrowed: true}, config: config}
	e.read = func(rank int) (string, *io.SectionReader, error) {
		if rank >= len(i.Ranks) || i.Ranks[rank] == nil {
			return enginefile.RankFile(rank), nil, fs.ErrNotExist
		}
		return enginefile.RankFile(rank), io.NewSectionReader(bytes.NewReader(i.Ranks[rank]), 0, int64(len(i.Ranks[rank]))), nil
	}
	return e.open(rank)
}

func openEngineFolder(dir string, config *enginefile.Config, rank int) (Source, error) {
	if err := config.Format.CheckTokenizer(dir); err != nil {
		return nil, err
	}
	e := &engineSource{about: About{Name: dir, TextDir: dir}, config: config}
	e.read = func(rank int) (string, *io.SectionReader, error) {
		name := filepath.Join(dir, enginefile.RankFile(rank))
		file, err := os.Open(name)
		if err != nil {
			return name, nil, err
		}
		e.files = append(e.files, file)
		info, err := file.Stat()
		if err != nil {
			return name, nil, err
		}
		return name, io.NewSectionReader(file, 0, info.Size()), nil
	}
	return e.open(rank)
}

// open completes the description from the header that every rank's file has.
func (e *engineSource) open(rank int) (Source, error) {
	mapping, limits := e.config.Model.Mapping, e.config.Limits
	e.ranks = map[int]*enginefile.Rank{}
	// A launcher may have started more processes than there are ranks, which world.New explains.
	file, err := e.rank(rank % mapping.Size())
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	text, err := checkpoint.WithoutTensors(file.Model, e.about.TextDir)
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	fixed := Fixed{
		Layout: mapping.Layout, GPUsPerNode: mapping.GPUsPerNode, DType: file.DType, Quantization: file.Quantization,
		MaxBatchSize: limits.MaxBatchSize, MaxNumTokens: limits.MaxNumTokens, MaxSeqLen: limits.MaxSeqLen,
		MaxBeamWidth: limits.MaxBeamWidth, TokensPerBlock: limits.TokensPerBlock,
	}
	if !limits.PagedContextFMHA {
		fixed.NoReuse = append(fixed.NoReuse, "without paged context attention")
	}
	if limits.GatherContextLogits {
		fixed.NoReuse = append(fixed.NoReuse, "to gather context logits")
	}
	e.tied, e.about.Config, e.about.Generation, e.about.Shards, e.about.Fixed = file.Tied, text.Config, text.Generation, mapping.Layout, fixed
	return e, nil
}

func (e *engineSource) rank(index int) (*enginefile.Rank, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if file := e.ranks[index]; file != nil {
		return file, nil
	}
	name, data, err := e.read(index)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%s: the file of rank %d is missing from this engine of %d ranks", name, index, e.config.Model.Mapping.Size())
	} else if err != nil {
		return nil, err
	}
	file, err := e.config.OpenRank(index, name, data)
	if err == nil {
		e.ranks[index] = file
	}
	return file, err
}

func (e *engineSource) About() *About { return &e.about }

func (e *engineSource) Record(config *model.Config, options model.Options) (*op.Model, error) {
	file, err := e.rank(options.Rank.Index)
	if err != nil {
		return nil, err
	}
	if options.Layers.GroupSize != file.GroupSize {
		return nil, fmt.Errorf("%s: %s in groups of %d is not supported", e.about.Name, file.Quantization, file.GroupSize)
	}
	program, err := model.RecordShape(config, file.Tied, options)
	if err != nil {
		return nil, err
	}
	return program, file.Bind(program)
}

func (e *engineSource) Tied(*model.Config) (bool, error) { return e.tied, nil }

func (e *engineSource) Fingerprint() (uint32, error) {
	return crc32.ChecksumIEEE(fmt.Append(nil, e.config.Format.Checksums)), nil
}

func (e *engineSource) Close() (err error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, file := range e.files {
		err = errors.Join(err, file.Close())
	}
	e.files = nil
	return err
}
