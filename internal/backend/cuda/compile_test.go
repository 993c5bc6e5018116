package cuda

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/weights/checkpoint"
)

var gpus = map[string]hardware{
	"sm_80":  {capability: 80, multiprocessors: 108, sharedBytes: 163 << 10},
	"sm_89":  {capability: 89, multiprocessors: 128, sharedBytes: 99 << 10},
	"sm_90a": {capability: 90, multiprocessors: 132, sharedBytes: 227 << 10, hopper: true},
}

// llama8B records the shape of Llama-3.1-8B with random weights.
func llama8B(t testing.TB, format op.Format, layers int) *op.Model {
	t.Helper()
	return recordShape(t, fmt.Appendf(nil, `{"model_type": "llama", "num_hidden_layers": %d, "hidden_size": 4096, "intermediate_size": 14336,
		"num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 128256, "max_position_embeddings": 131072}`, layers), format)
}

func recordShape(t testing.TB, configJSON []byte, format op.Format) *op.Model {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.json")
	if err := os.WriteFile(path, configJSON, 0o644); err != nil {
		t.Fatal(err)
	}
	config, err := model.Parse(configJSON)
	if err != nil {
		t.Fatal(err)
	}
	files, err := checkpoint.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	recorded, err := model.Record(config, files, model.Options{Layers: op.Quantization{Format: format, GroupSize: op.DefaultGroupSize}})
	if err != nil {
		t.Fatal(err)
	}
	return recorded
}

func serverConfig(dtype, kv op.DType) op.Config {
	return op.Config{DType: dtype, KVDType: kv, Slots: 2048, MaxTokens: 8192, MaxSeqLen: 4096, BlockSize: 32, Blocks: []int{10}}
}

func openNVRTC(t *testing.T) *cu.NVRTC {
	t.Helper()
	nvrtc, err := cu.OpenNVRTC(13000, 90)
	if err != nil && os.Getenv("ALOFT_REQUIRE_NVRTC") == "" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	return nvrtc
}

// Each GPU gets the precisions that reach code of its own.
func TestKernelsCompile(t *testing.T) {
	nvrtc := openNVRTC(t)
	for _, c := range []struct {
		gpu       string
		dtype, kv op.DType
		format    op.Format
	}{
		{"sm_80", op.BF16, op.BF16, op.FormatInt4},
		{"sm_89", op.F16, op.FP8, op.FormatFP8},
		{"sm_90a", op.BF16, op.FP8, op.FormatFP8},
		{"sm_90a", op.F16, op.F16, op.FormatInt8},
	} {
		t.Run(fmt.Sprint(c.gpu, "_", c.dtype, "_", c.format), func(t *testing.T) {
			t.Parallel()
			h := gpus[c.gpu]
			p, err := lower(llama8B(t, c.format, 2), serverConfig(c.dtype, c.kv), h, 0)
			if err != nil {
				t.Fatal(err)
			}
			needRead(p)
			for spec := range p.kernels {
				checkCompiles(t, nvrtc, h, spec)
			}
		})
	}
}

// Qwen2.5-7B's down projection has an input that 99 KiB cannot stage.
func TestGemvTakesAnyWidthOnTheSmallestGPU(t *testing.T) {
	nvrtc := openNVRTC(t)
	for _, format := range []op.Format{op.Unquantized, op.FormatFP8, op.FormatInt4} {
		recorded := recordShape(t, []byte(`{"model_type": "qwen2", "num_hidden_layers": 1, "hidden_size": 3584, "vocab_size": 1024,
			"intermediate_size": 18944, "num_attention_heads": 28, "num_key_value_heads": 4}`), format)
		unstaged := 0
		for spec := range mustLower(t, recorded, serverConfig(op.BF16, op.BF16), "sm_89").kernels {
			if spec.entry == "gemv" && strings.Contains(spec.prelude, "STAGED 0") && strings.Contains(spec.prelude, "COLS 18944") {
				checkCompiles(t, nvrtc, gpus["sm_89"], spec)
				unstaged++
			}
		}
		if unstaged != 1 {
			t.Errorf("%v: the down projection has %d gemv kernels that read their input from L2", format, unstaged)
		}
	}
}

func TestBlockScaledKernelsCompile(t *testing.T) {
	nvrtc := openNVRTC(t)
	recorded := recordShape(t, []byte(`{"model_type": "qwen3", "num_hidden_layers": 1, "hidden_size": 1024, "vocab_size": 1024,
		"intermediate_size": 1024, "num_attention_heads": 8, "num_key_value_heads": 8,
		"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}`), op.Unquantized)
	compiled := 0
	for spec := range mustLower(t, recorded, serverConfig(op.BF16, op.BF16), "sm_90a").kernels {
		if strings.Contains(spec.prelude, "HAS_BLOCK_SCALES 1") && !strings.Contains(spec.prelude, "GATED 1") {
			checkCompiles(t, nvrtc, gpus["sm_90a"], spec)
			compiled++
		}
	}
	if compiled == 0 {
		t.Error("no kernel multiplies the blocks as they are")
	}
}

// The head's size decides how prefill attention spends its registers and its slots.
func TestPrefillAttentionCompilesForOtherHeads(t *testing.T) {
	nvrtc := openNVRTC(t)
	for _, gpu := range []string{"sm_89", "sm_90a"} {
		for _, headDim := range []int{64, 256, 512} {
			t.Run(fmt.Sprint(gpu, "_", headDim), func(t *testing.T) {
				t.Parallel()
				recorded := recordShape(t, fmt.Appendf(nil, `{"model_type": "llama", "num_hidden_layers": 1, "hidden_size": 1024, "vocab_size": 1024,
					"intermediate_size": 1024, "num_attention_heads": 16, "num_key_value_heads": 8, "head_dim": %d}`, headDim), op.Unquantized)
				p, err := lower(recorded, serverConfig(op.BF16, op.FP8), gpus[gpu], 0)
				if err != nil {
					t.Fatal(err)
				}
				for spec := range p.kernels {
					if spec.entry == "prefill_attention" {
						checkCompiles(t, nvrtc, gpus[gpu], spec)
						return
					}
				}
				t.Fatal("the plan has no prefill attention")
			})
		}
	}
}

func checkCompiles(t *testing.T, nvrtc *cu.NVRTC, h hardware, spec kernelSpec) {
	if spec.sharedBytes > h.sharedBytes {
		t.Errorf("%s asks for %d bytes of shared memory, of %d", spec.entry, spec.sharedBytes, h.sharedBytes)
	}
	// The log is where the assembler says that it had to serialize wgmma.
	if _, log, err := nvrtc.Compile(spec.source(), kernelFiles(), newCompiler(nvrtc, h, Options{}).options); err != nil || log != "" {
		t.Errorf("%s with\n%.1000s: %v %s", spec.entry, spec.prelude, err, log)
	}
}

func smallKernel() kernelSpec {
	p := newPlan(op.Config{}, gpus["sm_80"], 0)
	needRead(p)
	for spec := range p.kernels {
		return spec
	}
	panic("no kernel")
}

func TestKernelCache(t *testing.T) {
	nvrtc, folder := openNVRTC(t), t.TempDir()
	t.Setenv("ALOFT_CACHE_DIR", folder)
	compiled, err := newCompiler(nvrtc, gpus["sm_80"], Options{}).cubin(smallKernel())
	kept, _ := filepath.Glob(filepath.Join(folder, "kernels", "*"))
	if err != nil || len(kept) != 1 {
		t.Fatalf("the cache holds %v after %v", kept, err)
	}
	for _, c := range []struct {
		name, gpu  string
		file, want []byte
	}{
		{"a whole file is used", "sm_80", withHash([]byte("kept")), []byte("kept")},
		{"a damaged file is not", "sm_80", withHash(compiled)[:100], compiled},
	} {
		if err := os.WriteFile(kept[0], c.file, 0o644); err != nil {
			t.Fatal(err)
		}
		if got, err := newCompiler(nvrtc, gpus[c.gpu], Options{}).cubin(smallKernel()); err != nil || !bytes.Equal(got, c.want) {
			t.Errorf("%s: got %d bytes and %v, want %d bytes", c.name, len(got), err, len(c.want))
		}
	}
	if other, err := newCompiler(nvrtc, gpus["sm_89"], Options{}).cubin(smallKernel()); err != nil || bytes.Equal(other, compiled) {
		t.Errorf("another GPU got the same code, or %v", err)
	}
}

func TestUnwritableKernelCacheWarnsOnce(t *testing.T) {
	var log strings.Builder
	c := newCompiler(openNVRTC(t), gpus["sm_80"], Options{CacheDir: os.DevNull, Log: slog.New(slog.NewTextHandler(&log, nil))})
	for range 2 {
		if _, err := c.cubin(smallKernel()); err != nil {
			t.Fatal(err)
		}
	}
	if strings.Count(log.String(), "ALOFT_CACHE_DIR") != 1 {
		t.Errorf("log is %q", log.String())
	}
}
