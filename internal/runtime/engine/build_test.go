package engine

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/runtime/build"
	"github.com/aloft/aloft/internal/runtime/world"
)

// firstFormat was built from the tiny Llama by the first release, with --tp-size 2 --quantization int4.
// It must never be built again.
const firstFormat = "../../../testdata/engines/v1"

func built(t *testing.T, model string, o build.Options) string {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "engine")
	if _, err := build.Build(t.Context(), model, dir, o); err != nil {
		t.Fatal(err)
	}
	return dir
}

func readFile(t *testing.T, dir, name string) []byte {
	data, err := os.ReadFile(filepath.Join(dir, name))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func firstFormatImage(t *testing.T) Image {
	return Image{Config: readFile(t, firstFormat, "config.json"), Ranks: [][]byte{readFile(t, firstFormat, "rank0.engine"), readFile(t, firstFormat, "rank1.engine")}}
}

func TestEveryFamilyBuilds(t *testing.T) {
	everyFamily(t, func(t *testing.T, model string) {
		answersOf(t, built(t, model, build.Options{}), Options{}).mustBeNear(t, "engine", answersOf(t, model, Options{}), 0)
	})
}

func TestAnEngineAnswersAsItsFolderDoes(t *testing.T) {
	model, _ := wideLlama(t)
	for _, quantization := range []string{"none", "fp8", "int8", "int4"} {
		for _, layout := range []world.Layout{world.Single, {TP: 2, PP: 2, CP: 2}} {
			o := Options{Quantization: quantization, Layout: layout}
			answersOf(t, built(t, model, build.Options{Options: o}), Options{}).mustBeNear(t, o, answersOf(t, model, o), 0)
		}
	}
}

func TestABareConfigBuildsItsRandomWeights(t *testing.T) {
	config := filepath.Join(llama, "config.json")
	answersOf(t, built(t, config, build.Options{}), Options{}).mustBeNear(t, "engine", answersOf(t, config, Options{}), 0)
}

func TestTheFirstFormatOpens(t *testing.T) {
	want := answersOf(t, llama, Options{Quantization: "int4", Layout: world.Layout{TP: 2}})
	answersOf(t, firstFormat, Options{}).mustBeNear(t, "folder", want, 1e-3)
	if e := open(t, firstFormat, Options{}); e.Tokenizer == nil || !e.HasChatTemplate() || len(e.endTokens) == 0 {
		t.Errorf("the text is incomplete: %+v", e.Text)
	}
	useReference(t)
	e, err := OpenImage(t.Context(), firstFormatImage(t), Options{Device: "cpu", DType: "float32", MaxSeqLen: 64})
	if err != nil {
		t.Fatal(err)
	}
	defer e.Close()
	answersFrom(t, e).mustBeNear(t, "image", want, 1e-3)
}

// A rank's file has only the tensors that its program read. The first release ran the last norm of a parallel MLP
// on the sampling rank alone, so the other rank's file lacks it.
func TestTheFirstFormatOpensWithAParallelMLPUnderContextParallelism(t *testing.T) {
	const engine = firstFormat + "-neox-cp2" // built by the first release, and never again
	answersOf(t, engine, Options{}).mustBeNear(t, "folder", answersOf(t, "../../../testdata/models/gpt-neox", Options{}), 1e-3)
}

func TestAFlippedByteIsFoundAnywhere(t *testing.T) {
	image := firstFormatImage(t)
	data := image.Ranks[1]
	for at := range data {
		if at < 16 || at >= len(data)-16 || at%101 == 0 {
			data[at] ^= 0x10
			_, err := OpenImage(t.Context(), image, Options{Device: "cpu", Threads: 1, MaxSeqLen: 16})
			wantError(t, err, "rank1.engine")
			data[at] ^= 0x10
		}
	}
}

func TestADamagedTokenizerIsFound(t *testing.T) {
	dir := built(t, llama, build.Options{})
	text := bytes.ReplaceAll(readFile(t, dir, "tokenizer.json"), []byte("\n"), []byte("\r\n"))
	writeFile(t, filepath.Join(dir, "tokenizer.json"), text)
	open(t, dir, Options{})
	writeFile(t, filepath.Join(dir, "tokenizer.json"), bytes.Replace(text, []byte("false"), []byte("true"), 1))
	_, err := Open(t.Context(), dir, Options{})
	wantError(t, err, "tokenizer.json fails its checksum")
}

func TestAnotherTokenizerLeavesTheModelItsEndTokens(t *testing.T) {
	o := Options{Tokenizer: editedLlama(t, map[string]string{"generation_config.json": `{"eos_token_id": 9}`})}
	want := open(t, llama, o).endTokens
	if got := open(t, built(t, llama, build.Options{Options: o}), Options{}).endTokens; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	bare := editedLlama(t, map[string]string{"generation_config.json": ""})
	if got := open(t, built(t, bare, build.Options{Options: o}), Options{}).endTokens; !slices.Contains(got, 9) {
		t.Errorf("a model with no defaults got %v", got)
	}
}

func TestBrokenEnginesNameTheCause(t *testing.T) {
	edit := func(from, to string) func(*Image) {
		return func(i *Image) { i.Config = bytes.Replace(i.Config, []byte(from), []byte(to), 1) }
	}
	other := readFile(t, built(t, llama, build.Options{Options: Options{Layout: world.Layout{TP: 2}}}), "rank1.engine")
	for want, spoil := range map[string]func(*Image){
		"file of rank 1 is missing":          func(i *Image) { i.Ranks = i.Ranks[:1] },
		"holds rank 1, not rank 0":           func(i *Image) { slices.Reverse(i.Ranks) },
		"another build":                      func(i *Image) { i.Ranks[1] = other },
		"cut short":                          func(i *Image) { i.Ranks[0] = i.Ranks[0][:999] },
		"format version 2":                   edit(`"format_version": 1`, `"format_version": 2`),
		"takes 4 ranks":                      edit(`"tp_size": 2`, `"tp_size": 4`),
		"config.json: tokens_per_block is 7": edit(`"use_paged`, `"tokens_per_block": 7, "use_paged`),
	} {
		image := firstFormatImage(t)
		spoil(&image)
		_, err := OpenImage(t.Context(), image, Options{Device: "cpu"})
		wantError(t, err, want)
	}
	_, err := Open(t.Context(), firstFormat, Options{Layout: world.Layout{PP: 2}})
	wantError(t, err, "built for TP 2 x PP 1 x CP 1")
}

func TestOptionsAreRepaired(t *testing.T) {
	dir := built(t, llama, build.Options{
		Options:      Options{MaxBatchSize: 4, MaxNumTokens: 32, MaxSeqLen: 100, DType: "float16", KVCache: KVCacheOptions{TokensPerBlock: 16}},
		MaxBeamWidth: 2, NoPagedContext: true, GatherContextLogits: true,
	})
	var log strings.Builder
	e := open(t, dir, Options{MaxNumTokens: 64, Quantization: "int8", KVCache: KVCacheOptions{TokensPerBlock: 64}, Log: slog.New(slog.NewTextHandler(&log, nil))})
	for _, want := range []string{"lowered from 64", "changed from 64", "changed from int8", "without paged context", "gather context logits", "Rank 0 is using the CPU"} {
		if !strings.Contains(log.String(), want) {
			t.Errorf("%q is not in the log:\n%s", want, &log)
		}
	}
	request := exactly(1, randomPrompt(1, 40))
	complete(t, e, request)
	if i := e.Info; i.MaxBatchSize != 4 || i.MaxNumTokens != 32 || i.MaxSeqLen != 100 || i.DType != "float16" || complete(t, e, request).Stats.ReusedTokens > 0 {
		t.Errorf("reused a prefix, or opened as %+v", i)
	}
	request.Width = 3
	wantError(t, e.Check(request), "beam_width", "at most 2")
	for _, o := range []Options{{MaxBatchSize: 5}, {MaxSeqLen: 101}} {
		_, err := Open(t.Context(), dir, o)
		wantError(t, err, "the engine was built for")
	}
}

func TestABuildDestroysNothing(t *testing.T) {
	dir := built(t, llama, build.Options{})
	before := readFile(t, dir, "rank0.engine")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := build.Build(ctx, gpt2, dir, build.Options{Options: Options{Progress: func(string, int64, int64) { cancel() }}})
	wantError(t, err, "canceled")
	if left, _ := filepath.Glob(dir + "*"); len(left) != 1 || !bytes.Equal(readFile(t, dir, "rank0.engine"), before) {
		t.Errorf("an interrupted build changed the engine, or left %v", left)
	}
	if _, err := build.Build(t.Context(), gpt2, dir, build.Options{}); err != nil || open(t, dir, Options{}).Info.Family != "gpt2" {
		t.Errorf("the engine was not replaced: %v", err)
	}
	writeFile(t, filepath.Join(dir, "notes.txt"), nil)
	for _, occupied := range []string{dir, editedLlama(t, nil)} {
		_, err = build.Build(t.Context(), llama, occupied, build.Options{})
		wantError(t, err, "no part of an aloft engine")
	}
}

func TestPlansAreExplained(t *testing.T) {
	for config, want := range map[string]string{
		`{"version": "0.19.0", "pretrained_config": {"dtype": "float16", "mapping": {"tp_size": 2}, "quantization": {"quant_algo": "W4A16_AWQ"}},
		"build_config": {"max_batch_size": 8, "plugin_config": {"tokens_per_block": 32, "use_paged_context_fmha": true}}}`: "--dtype=float16 --quantization=int4 --tp-size=2 --max-batch-size=8 --tokens-per-block=32",
		`{"builder_config": {"precision": "bfloat16", "tensor_parallel": 1, "pipeline_parallel": 4, "quant_mode": 384, "max_beam_width": 2},
		"plugin_config": {"tokens_per_block": 64}}`: "--dtype=bfloat16 --quantization=fp8 --pp-size=4 --max-beam-width=2 --tokens-per-block=64 --use-paged-context-fmha=disable",
	} {
		_, err := Open(t.Context(), editedLlama(t, map[string]string{"config.json": config}), Options{})
		wantError(t, err, "plans cannot be opened", "aloft build MODEL --output-dir DIR "+want)
	}
}

// trtllmCheckpoint shards wideLlama for TP 4 and PP 2, so with replicated KV heads, a padded vocabulary
// and uneven stages.
func trtllmCheckpoint(t *testing.T, tensors map[string]dense, moreConfig string) string {
	dir := t.TempDir()
	writeFile(t, filepath.Join(dir, "config.json"), []byte(`{"architecture": "LlamaForCausalLM", "dtype": "float32", "hidden_act": "silu",
		"rotary_scaling": null, "mapping": {"world_size": 8, "tp_size": 4, "pp_size": 2}, `+wideShape+moreConfig+`}`))
	for rank := range 8 {
		rows := func(m dense) dense { return m[rank%4*len(m)/4:][:len(m)/4] }
		cols := func(m dense) (part dense) {
			for _, row := range m {
				part = append(part, row[rank%4*len(row)/4:][:len(row)/4])
			}
			return part
		}
		shard, first, count := map[string]dense{"transformer.vocab_embedding": tensors["model.embed_tokens"]}, 0, 5
		if rank >= 4 {
			padded := append(slices.Clone(tensors["lm_head"]), make([]float32, 64))
			shard, first, count = map[string]dense{"transformer.ln_f": tensors["model.norm"], "lm_head": rows(padded)}, 5, 4
		}
		for i := range count {
			of := func(name string) dense { return tensors[fmt.Sprintf("model.layers.%d.%s", first+i, name)] }
			head := func(name string) dense { return of(name)[rank%4/2*8:][:8] }
			for name, m := range map[string]dense{
				"input_layernorm": of("input_layernorm"), "post_layernorm": of("post_attention_layernorm"),
				"attention.qkv":   slices.Concat(rows(of("self_attn.q_proj")), head("self_attn.k_proj"), head("self_attn.v_proj")),
				"attention.dense": cols(of("self_attn.o_proj")),
				"mlp.fc":          rows(of("mlp.gate_proj")), "mlp.gate": rows(of("mlp.up_proj")), "mlp.proj": cols(of("mlp.down_proj")),
			} {
				shard[fmt.Sprintf("transformer.layers.%d.%s", i, name)] = m
			}
		}
		if extra := tensors["extra"]; extra != nil && rank == 6 {
			shard["transformer.layers.0.attention.q_layernorm"] = extra
		}
		writeSafetensors(t, filepath.Join(dir, fmt.Sprintf("rank%d.safetensors", rank)), shard)
	}
	return dir
}

func TestTrtllmCheckpoints(t *testing.T) {
	model, tensors := wideLlama(t)
	checkpoint, want := trtllmCheckpoint(t, tensors, `, "quantization": {"quant_algo": null}`), answersOf(t, model, Options{})
	answersOf(t, checkpoint, Options{}).mustBeNear(t, "as it is", want, 0)
	dir := built(t, checkpoint, build.Options{})
	answersOf(t, dir, Options{Layout: world.Layout{TP: 4, PP: 2}}).mustBeNear(t, "built", want, 1e-3)

	for config, want := range map[string]string{
		`, "quantization": {"quant_algo": "FP8"}`: "quant_algo FP8", `, "architecture": "GPTForCausalLM"`: "GPTForCausalLM",
		`, "mapping": {"tp_size": 4, "pp_size": 3}`: "rank8.safetensors", `, "intermediate_size": 64`: "mlp.fc",
	} {
		_, err := Open(t.Context(), trtllmCheckpoint(t, tensors, config), Options{})
		wantError(t, err, want)
	}
	tensors["extra"] = tensors["model.norm"]
	_, err := Open(t.Context(), trtllmCheckpoint(t, tensors, ""), Options{})
	wantError(t, err, "unread", "q_layernorm")
}
