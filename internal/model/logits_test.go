package model_test

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/backend/cpu"
	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/op/optest"
	"github.com/aloft/aloft/internal/weights/checkpoint"
)

const modelsDir = "../../testdata/models"

// answer is a file written by scripts/tiny_models.py or scripts/quantized_models.py.
type answer struct {
	Checkpoint string
	Config     json.RawMessage
	Tokens     []int32
	// Logits holds the first few of each position, as float32.
	Logits []byte
	// Errors has, for each 16-bit type, the root mean square error of transformers' logits at each position.
	Errors map[string][]float64
}

func readAnswer(t testing.TB, path string) (a answer) {
	check(t, json.Unmarshal(must(os.ReadFile(path))(t), &a))
	return a
}

func (a answer) record(t *testing.T) *op.Model {
	config := must(model.Parse(a.Config))(t)
	config.Stretch(len(a.Tokens))
	return must(model.Record(config, open(t, filepath.Join(modelsDir, a.Checkpoint)), model.Options{}))(t)
}

func (a answer) logitsAt(position int) []float32 {
	rowBytes := len(a.Logits) / len(a.Tokens)
	row := make([]float32, rowBytes/op.F32.Size())
	op.F32.Decode(row, a.Logits[position*rowBytes:])
	return row
}

func readAnswers(t testing.TB) map[string]answer {
	paths, err := filepath.Glob("testdata/*.json")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no answers: %v", err)
	}
	answers := map[string]answer{}
	for _, path := range paths {
		answers[strings.TrimSuffix(filepath.Base(path), ".json")] = readAnswer(t, path)
	}
	return answers
}

func TestLogitsMatchTransformers(t *testing.T) {
	processor := must(cpu.New(cpu.Options{}))(t)
	defer func() { check(t, processor.Close()) }()
	backends := map[string]op.Backend{"reference": optest.Reference(), "cpu": processor}
	for name, a := range readAnswers(t) {
		for device, backend := range backends {
			t.Run(name+"/"+device, func(t *testing.T) {
				for position, logits := range score(t, backend, a.record(t), op.F32, a.Tokens) {
					for token, want := range a.logitsAt(position) {
						if got := logits[token]; !(math.Abs(float64(got-want)) <= 1e-4) {
							t.Fatalf("position %d, token %d: logit %v, transformers has %v", position, token, got, want)
						}
					}
				}
			})
		}
	}
}

func TestEveryFamilyIsCompared(t *testing.T) {
	compared := map[string]bool{}
	for _, a := range readAnswers(t) {
		compared[must(model.Parse(a.Config))(t).Family] = true
	}
	for _, family := range model.Families() {
		if !compared[family] {
			t.Errorf("%s has no checkpoint in scripts/tiny_models.py", family)
		}
	}
}

func configFor(dtype op.DType, tokens []int32) op.Config {
	return op.Config{DType: dtype, KVDType: dtype, Slots: 1, MaxTokens: 16, MaxSeqLen: len(tokens), BlockSize: 16}
}

// score returns the logits after every token. Its prefill chunks end on both sides of the windows of 8 and of
// the blocks of 16. They have one token, a few and many, since a GPU has different kernels for each.
func score(t *testing.T, backend op.Backend, program *op.Model, dtype op.DType, tokens []int32) [][]float32 {
	const blocks = 3
	config := configFor(dtype, tokens)
	step := &op.Step{Setups: []op.Setup{{
		Tokens: tokens, PromptLen: int32(len(tokens)), Sampling: op.Sampling{Report: op.Report{Logits: true}},
	}}}
	for group, state := range program.Groups {
		config.Blocks = append(config.Blocks, blocks)
		for index := range int32(state.TableLength(config)) {
			mapping := op.Mapping{Group: int32(group), Index: index, Block: index}
			if state.Kind() == op.Recurrent {
				mapping.Block = 0 // every row works in place
			}
			step.Mappings = append(step.Mappings, mapping)
		}
	}
	runner := must(backend.Compile(t.Context(), program, config))(t)
	defer func() { check(t, runner.Close()) }()

	var logits [][]float32
	for _, end := range []int{7, 8, 9, 22, 23, 24, 25, 26, 27, 30, len(tokens)} {
		start, count := int32(len(logits)), int32(end-len(logits))
		step.Rows = []op.Row{{Start: start, Count: count, Scored: count, Sample: end == len(tokens)}}
		check(t, runner.Submit(step))
		for _, s := range must(runner.Wait())(t).Scores {
			logits = append(logits, s.Logits)
		}
		step.Reset()
	}
	if len(logits) != len(tokens) {
		t.Fatalf("%d scores for %d tokens", len(logits), len(tokens))
	}
	return logits
}

// record records the checkpoint at path under another config, or under its own if that is nil.
func record(t *testing.T, path string, config []byte, options model.Options) *op.Model {
	t.Helper()
	files := open(t, path)
	if config == nil {
		config = files.Config
	}
	return must(model.Record(must(model.Parse(config))(t), files, options))(t)
}

func open(t testing.TB, path string) *checkpoint.Checkpoint {
	t.Helper()
	files := must(checkpoint.Open(path))(t)
	t.Cleanup(func() { check(t, files.Close()) })
	return files
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		check(t, err)
		return value
	}
}
