package checkpoint

import (
	"bytes"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/op"
)

const modelsDir = "../../../testdata/models"

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	if err == nil || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got %q, want one line with %q", err, parts)
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%q does not mention %q", err, part)
		}
	}
}

// copyModel copies a tiny checkpoint and replaces some of its files. An empty text removes one.
func copyModel(t *testing.T, name string, files map[string]string) string {
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(filepath.Join(modelsDir, name))))
	for file, text := range files {
		if text == "" {
			check(t, os.Remove(filepath.Join(dir, file)))
		} else {
			check(t, os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600))
		}
	}
	return dir
}

func open(t *testing.T, path string) *Checkpoint {
	t.Helper()
	c, err := Open(path)
	check(t, err)
	t.Cleanup(func() { check(t, c.Close()) })
	return c
}

func safetensors(header, data string) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + data
}

func TestTensor(t *testing.T) {
	dir := copyModel(t, "llama", map[string]string{weightsFile: safetensors(`{
		"__metadata__": {"format": "pt"},
		"mask": {"dtype": "BOOL", "shape": [2], "data_offsets": [0, 2]},
		"matrix": {"dtype": "F16", "shape": [3, 2], "data_offsets": [2, 14]}
	}`, "..aabbccddeeff")})
	c := open(t, dir)

	matrix, err := c.Tensor("matrix", 3, 2)
	check(t, err)
	rows := make([]byte, 2*matrix.RowBytes())
	check(t, matrix.Source.ReadRows(rows, 1))
	if matrix.DType != op.F16 || string(rows) != "ccddeeff" {
		t.Errorf("read %q as %v", rows, matrix.DType)
	}

	_, err = c.Tensor("matrix", 2, 3)
	wantError(t, err, "matrix", "[3 2]", "[2 3]")
	_, err = c.Tensor("mask", 2)
	wantError(t, err, "mask", "BOOL")
	_, err = c.Tensor("absent", 2)
	wantError(t, err, "absent is missing")

	check(t, os.Truncate(filepath.Join(dir, weightsFile), 100))
	wantError(t, matrix.Source.ReadRows(rows, 0), weightsFile, "EOF")
}

// Both are read as op.Byte, and a mix-up would shift half of the codes by 256.
func TestSignedAndUnsignedBytesAreToldApart(t *testing.T) {
	c := open(t, copyModel(t, "llama", map[string]string{weightsFile: safetensors(`{
		"signed": {"dtype": "I8", "shape": [2, 2], "data_offsets": [0, 4]},
		"unsigned": {"dtype": "U8", "shape": [2, 1, 2, 2], "data_offsets": [4, 12]},
		"flat": {"dtype": "U8", "shape": [2, 2], "data_offsets": [12, 16]}
	}`, "....aaaabbbb....")}))
	matrix, err := c.Bytes("unsigned", 2, 2, 1, 2, 2)
	check(t, err)
	row := make([]byte, matrix.RowBytes())
	if check(t, matrix.Source.ReadRows(row, 1)); string(row) != "bbbb" {
		t.Errorf("read %q", row)
	}
	_, err = c.Bytes("signed", 2, 2, 2)
	wantError(t, err, `signed is "I8"`)
	_, err = c.Matrix("flat", 2, 2, op.Byte)
	wantError(t, err, `flat is "U8"`)
}

func TestReaderKeepsTheFirstErrorAndListsUnreadTensors(t *testing.T) {
	c := open(t, filepath.Join(modelsDir, "llama"))
	r := NewReader(c, op.F32)
	r.Tensor("model.norm.weight", RandomMatrix, 32)
	check(t, r.Err())
	if unread := r.Unread(); len(unread) != len(c.Names())-1 || slices.Contains(unread, "model.norm.weight") {
		t.Errorf("unread: %v", unread)
	}
	stack := r.Tensor("first", RandomMatrix, 2, 3, 4)
	r.Matrix("second", 1, 1, op.Byte)
	r.Fail(os.ErrClosed)
	wantError(t, r.Err(), "first is missing")
	if stack.Rows != 6 || stack.Cols != 4 {
		t.Errorf("the placeholder of a stack is %d x %d, want 6 x 4", stack.Rows, stack.Cols)
	}
}

func TestCutOrMissingWeightsAreNamed(t *testing.T) {
	for name, pattern := range map[string]string{"llama": weightsFile, "llama-sharded": "model-00002-*"} {
		dir := copyModel(t, name, nil)
		paths, err := filepath.Glob(filepath.Join(dir, pattern))
		check(t, err)
		info, err := os.Stat(paths[0])
		check(t, err)
		for _, size := range []int64{info.Size() - 1, info.Size() / 2, 20, 4, 0} {
			check(t, os.Truncate(paths[0], size))
			_, err := Open(dir)
			wantError(t, err, paths[0], "cut short")
		}
		check(t, os.Remove(paths[0]))
		_, err = Open(dir)
		wantError(t, err, filepath.Base(paths[0]))
	}
}

func TestOpenRefuses(t *testing.T) {
	oneTensor := safetensors(`{"w": {"dtype": "F32", "shape": [1], "data_offsets": [0, 4]}}`, "1234")
	for want, files := range map[string]map[string]string{
		"config.json: no such file":           {configFile: ""},
		"config.json: not valid JSON: line 2": {configFile: "{\n,}"},
		"expected a JSON object":              {configFile: "[]"},
		"eos_token_id cannot be":              {configFile: `{"eos_token_id": "</s>"}`},
		"top_k cannot be a JSON string":       {generationFile: `{"top_k": "5"}`},
		"top_p cannot be NaN":                 {generationFile: `{"top_p": NaN}`},
		"has no weights":                      {indexFile: ""},
		"names no shard":                      {indexFile: `{}`},
		"outside the folder":                  {indexFile: `{"weight_map": {"w": "../model.safetensors"}}`},
		"is also in":                          {indexFile: `{"weight_map": {"v": "a", "w": "b"}}`, "a": oneTensor, "b": oneTensor},
		"git lfs pull":                        {weightsFile: "version https://git-lfs.github.com/spec/v1\n"},
		"its tensors end after":               {weightsFile: oneTensor + "5"},
		"overlap or leave a gap":              {weightsFile: strings.Replace(oneTensor, "[0, 4]", "[1, 5]", 1) + "5"},
		"has the variants":                    {indexFile: "", "model.a.safetensors": oneTensor, "pytorch_model.b.bin": "b"},
		`"../w" lies outside`:                 {configFile: `{"transformers_weights": "../w"}`},
		"damaged safetensors header":          {weightsFile: safetensors("{", "")},
		"impossible data_offsets":             {weightsFile: strings.Replace(oneTensor, "[0, 4]", "[4, 0]", 1)},
		"does not take 4 bytes":               {weightsFile: strings.Replace(oneTensor, "[1]", "[2]", 1)},
	} {
		t.Run(strings.ReplaceAll(want, " ", "-"), func(t *testing.T) {
			_, err := Open(copyModel(t, "llama-sharded", files))
			wantError(t, err, want)
		})
	}
}

func TestWhichFileHoldsTheWeights(t *testing.T) {
	holding := func(name string) string {
		return safetensors(`{"`+name+`": {"dtype": "F32", "shape": [], "data_offsets": [0, 4]}}`, "1234")
	}
	const variantIndex = "model.safetensors.index.fp16.json"
	pickle, shard := string(readFile(t, "archive.bin")), "model.fp16-00001-of-00001.safetensors"
	for want, files := range map[string]map[string]string{
		"safe":    {weightsFile: holding("safe"), "pytorch_model.bin": pickle},
		"whole":   {weightsFile: "", "pytorch_model.bin": pickle, "model.fp16.safetensors": holding("variant")},
		"variant": {weightsFile: "", "model.fp16.safetensors": holding("variant")},
		"shard":   {weightsFile: "", variantIndex: `{"weight_map": {"shard": "` + shard + `"}}`, shard: holding("shard")},
		"named":   {configFile: `{"transformers_weights": "other.safetensors"}`, "other.safetensors": holding("named")},
	} {
		if c := open(t, copyModel(t, "llama", files)); !c.Has(want) {
			t.Errorf("got %v, want %s", c.Names(), want)
		}
	}
}

func TestBareConfig(t *testing.T) {
	c := open(t, filepath.Join(modelsDir, "llama", configFile))
	if !c.Random() || c.Has("lm_head.weight") || !slices.Equal(c.Generation.EndTokens, []int32{1}) {
		t.Errorf("it read the files beside the config: %+v", c)
	}
}

func FuzzReadHeader(f *testing.F) {
	f.Add([]byte(safetensors(`{"w": {"dtype": "BF16", "shape": [2, 1], "data_offsets": [0, 4]}}`, "1234")))
	f.Add([]byte(safetensors(`{"w": {"dtype": "F32", "shape": [4611686018427387904, 4], "data_offsets": [0, 0]}}`, "")))
	f.Fuzz(func(t *testing.T, file []byte) {
		entries, _ := readHeader(bytes.NewReader(file), int64(len(file)))
		for name, e := range entries {
			if e.Span[0] < lengthBytes || e.Span[0] > e.Span[1] || e.Span[1] > int64(len(file)) {
				t.Errorf("%q spans %v of %d bytes", name, e.Span, len(file))
			}
		}
	})
}

func TestABareConfigOfTensorRTLLMIsRefusedAsSuch(t *testing.T) {
	path := filepath.Join(t.TempDir(), configFile)
	if err := os.WriteFile(path, []byte(`{"architecture": "LlamaForCausalLM"}`), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, err := Open(path); err == nil || !strings.Contains(err.Error(), "TensorRT-LLM checkpoint") {
		t.Errorf("got error %v", err)
	}
}
