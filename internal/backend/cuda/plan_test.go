package cuda

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

func mustLower(t testing.TB, model *op.Model, config op.Config, gpu string) *plan {
	t.Helper()
	p, err := lower(model, config, gpus[gpu], 1<<30)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestLayersFuse(t *testing.T) {
	p := mustLower(t, llama8B(t, op.FormatFP8, 3), serverConfig(op.BF16, op.FP8), "sm_90a")
	var residuals, norms int
	for _, s := range p.stages {
		switch s := s.(type) {
		case *matmul:
			residuals, norms = residuals+int(flag(s.residual)), norms+int(flag(s.norm.kind != noNorm))
		case *rowPass:
			if s.hasOutput() && s.gemvTokens == 0 {
				t.Errorf("a pass over %d numbers launches at batch 1", s.width)
			}
		}
	}
	if residuals != 6 || norms != 6 || p.output.norm.kind != rmsNorm {
		t.Errorf("matmuls took %d of 6 additions and %d of 6 norms, and the output has norm %d", residuals, norms, p.output.norm.kind)
	}
}

func TestNormsAfterBranchesFuseWithTheirAdds(t *testing.T) {
	model := recordShape(t, []byte(`{"model_type": "gemma2", "num_hidden_layers": 3, "vocab_size": 512}`), op.Unquantized)
	config, fused := serverConfig(op.BF16, op.BF16), 0
	config.Blocks = make([]int, len(model.Groups))
	for _, s := range mustLower(t, model, config, "sm_90a").stages {
		if r, ok := s.(*rowPass); ok && r.producer != nil && r.branchNorm.kind == rmsNorm && r.adds() && r.norm.kind == rmsNorm {
			fused++
		}
	}
	if fused != 6 {
		t.Errorf("%d of 6 branches end in one pass", fused)
	}
}

func TestScratchDoesNotGrowWithDepth(t *testing.T) {
	for _, family := range []string{"llama", "gpt_neox", "gemma2", "mixtral"} {
		scratch := func(layers int, gpu string) (bytes int) {
			model := recordShape(t, fmt.Appendf(nil, `{"model_type": %q, "num_hidden_layers": %d, "hidden_size": 512, "intermediate_size": 1024,
				"num_attention_heads": 8, "num_key_value_heads": 8, "head_dim": 64, "vocab_size": 512}`, family, layers), op.Unquantized)
			config := serverConfig(op.BF16, op.BF16)
			config.Blocks = make([]int, len(model.Groups))
			for _, region := range mustLower(t, model, config, gpu).memory.regions {
				bytes += region.bytes * int(flag(region.scratch))
			}
			return bytes
		}
		for gpu := range gpus {
			if shallow, deep := scratch(4, gpu), scratch(32, gpu); shallow != deep {
				t.Errorf("%s on %s: 4 layers take %d bytes of scratch, and 32 take %d", family, gpu, shallow, deep)
			}
		}
	}
}

func TestRefusalsNameTheirCause(t *testing.T) {
	for _, c := range []struct {
		gpu       string
		dtype, kv op.DType
		format    op.Format
		slots     int
		change    func(*op.Model)
		want      string
	}{
		{gpu: "sm_90a", dtype: op.F32, kv: op.F32, want: "not float32"},
		{gpu: "sm_90a", dtype: op.BF16, kv: op.F16, want: "not float16"},
		{gpu: "sm_80", dtype: op.BF16, kv: op.BF16, slots: 1 << 16, want: "Options.MaxBatchSize"},
		{gpu: "sm_80", dtype: op.BF16, kv: op.FP8, want: "KV cache needs sm_89"},
		{gpu: "sm_80", dtype: op.BF16, kv: op.BF16, format: op.FormatFP8, want: "use int8"},
		{gpu: "sm_89", dtype: op.F16, kv: op.F16, change: func(p *op.Model) { p.Groups[0].HeadDim = 520 }, want: "head size is 520"},
		{gpu: "sm_89", dtype: op.F16, kv: op.F16, change: func(p *op.Model) { p.Main[1].(*op.Norm).Gain.Cols = 4 }, want: "groups of 4 columns"},
		{gpu: "sm_89", dtype: op.F16, kv: op.F16, change: func(p *op.Model) { op.Writes(p.Main[0])[0].Width = 100 }, want: "width of 100"},
	} {
		model := llama8B(t, c.format, 1)
		if c.change != nil {
			c.change(model)
		}
		config := serverConfig(c.dtype, c.kv)
		config.Slots += c.slots
		if _, err := lower(model, config, gpus[c.gpu], 0); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want an error with %q", err, c.want)
		}
	}
}

func TestSplitKPartialsFitTheirBuffer(t *testing.T) {
	for gpu := range gpus {
		p := mustLower(t, llama8B(t, op.FormatInt4, 1), serverConfig(op.BF16, op.BF16), gpu)
		for _, s := range p.stages {
			mm, ok := s.(*matmul)
			for tokens := 1; ok && tokens <= p.maxRows(); tokens++ {
				v, splits := mm.chooseGemm(tokens)
				if bytes := splits * roundUp(tokens, v.tile) * mm.rows * p.partialBytes(); (splits > 1 || !p.hopper) && bytes > p.workspace.partialBytes {
					t.Fatalf("%s, %s, %d tokens: %d bytes of sums, with room for %d", gpu, mm.name, tokens, bytes, p.workspace.partialBytes)
				}
			}
		}
	}
}

// Every position must be read once, and the lists must fit the memory that was set aside for them.
func TestAttentionWorkCoversEveryRow(t *testing.T) {
	model, config := llama8B(t, op.Unquantized, 1), serverConfig(op.BF16, op.BF16)
	shape := mustLower(t, model, config, "sm_90a").caches[0].attention
	mostExtra := shape.extraPartitions(shape.warpsFor(config.MaxTokens))
	rapid.Check(t, func(t *rapid.T) {
		shape.cache.Window = rapid.SampledFrom([]int{0, 1, 100, 4096}).Draw(t, "window")
		rows := make([]op.Row, rapid.IntRange(1, 300).Draw(t, "rows"))
		for i := range rows {
			rows[i] = op.Row{Slot: int32(i), Start: rapid.Int32Range(0, 1<<17).Draw(t, "start"), Count: rapid.SampledFrom([]int32{1, 1, 1, 2, 77}).Draw(t, "count")}
		}
		var work attentionWork
		shape.divide(&work, rows, 0)

		reached := make([]int32, len(rows))
		for i, row := range rows {
			reached[i] = shape.firstVisible(row.Start)
		}
		var partials int32
		for _, p := range work.partitions {
			if p.begin != reached[p.slot] || p.end < p.begin || p.index > 0 && p.begin%partitionGranule != 0 {
				t.Fatalf("%+v follows position %d", p, reached[p.slot])
			}
			if reached[p.slot] = p.end; p.count > 1 {
				if p.firstPartial+p.index != partials {
					t.Fatalf("%+v follows %d partials", p, partials)
				}
				partials++
			}
		}
		pairs := 0
		for _, row := range rows {
			for position := row.Start; position < row.Start+row.Count; position++ {
				pairs += int(position + 1 - shape.firstVisible(position))
			}
		}
		if got := work.prefill.pairs + work.decode.pairs; got != pairs {
			t.Fatalf("the profile counts %d pairs of a query and a key, of %d", got, pairs)
		}
		tokens := make([]int32, len(rows))
		for _, s := range work.queryTiles {
			tokens[s.slot] += s.count
		}
		for i, row := range rows {
			if row.Count == 1 && reached[i] != row.Start || row.Count > 1 && tokens[i] != row.Count {
				t.Fatalf("%+v has partitions up to %d and queryTiles of %d tokens", row, reached[i], tokens[i])
			}
		}
		if extra := len(work.partitions) - work.decode.tokens; extra > mostExtra || int(partials) > 2*mostExtra {
			t.Fatalf("%d extra partitions and %d partials, with room for %d and twice that", extra, partials, mostExtra)
		}
	})
}

func TestAnUploadArrivesAsWritten(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var m upload
		var want []byte
		for range rapid.IntRange(0, 8).Draw(t, "writes") {
			want = append(want, make([]byte, 4*rapid.IntRange(0, 1).Draw(t, "gap"))...)
			words := slices.Repeat([]uint32{rapid.Uint32().Draw(t, "word"), 7}, rapid.IntRange(0, 400).Draw(t, "pairs"))
			write(&m, cu.Ptr(len(want)), words...)
			want = append(want, cu.Bytes(words)...)
		}
		got := make([]byte, len(want))
		for _, s := range m.segments {
			copy(got[s.to:], m.data[4*s.firstWord:][:4*min(s.words, scatterThreads)])
		}
		if !bytes.Equal(got, want) {
			t.Fatalf("segments %v", m.segments)
		}
	})
}

func TestEncodingAStepAllocatesNothing(t *testing.T) {
	p := mustLower(t, llama8B(t, op.Unquantized, 1), adaptedConfig(op.BF16, 8, 16), "sm_90a")
	step := &op.Step{Setups: []op.Setup{{Tokens: make([]int32, 500)}}, Rows: []op.Row{{Count: 500, Scored: 1, Sample: true}}}
	for slot := int32(1); slot < 2000; slot++ {
		step.Mappings = append(step.Mappings, op.Mapping{Slot: slot})
		step.Rows = append(step.Rows, op.Row{Slot: slot, Start: slot, Count: 1, Scored: 1, Sample: true})
	}
	e, ps, f := newEncoder(p), &pass{attention: make([]attentionWork, 1)}, &frame{}
	if allocations := testing.AllocsPerRun(5, func() {
		e.encodeSlots(step)
		e.encodeRows(step.Rows, 0, ps, f)
	}); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}
