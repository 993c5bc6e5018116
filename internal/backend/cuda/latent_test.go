package cuda

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/op"
)

// latentLayer records a dense layer with heads of the given sizes, over DeepSeek's latent.
func latentLayer(t testing.TB, heads, keyDim, valueDim int) *op.Model {
	return recordShape(t, fmt.Appendf(nil, `{"model_type": "deepseek_v3", "num_hidden_layers": 1, "hidden_size": 256, "vocab_size": 1024,
		"intermediate_size": 256, "q_lora_rank": null, "num_attention_heads": %d, "qk_nope_head_dim": %d, "v_head_dim": %d}`,
		heads, keyDim, valueDim), op.Unquantized)
}

func TestLatentKernelsCompile(t *testing.T) {
	nvrtc := openNVRTC(t)
	for _, c := range []struct {
		gpu                     string
		heads, keyDim, valueDim int
	}{{"sm_90a", 16, 128, 128}, {"sm_90a", 20, 192, 256}, {"sm_80", 16, 128, 128}, {"sm_89", 20, 192, 256}} {
		t.Run(fmt.Sprint(c.gpu, "_", c.heads), func(t *testing.T) {
			t.Parallel()
			compiled := 0
			for spec := range mustLower(t, latentLayer(t, c.heads, c.keyDim, c.valueDim), serverConfig(op.BF16, op.BF16), c.gpu).kernels {
				if strings.HasPrefix(spec.entry, "latent_") {
					checkCompiles(t, nvrtc, gpus[c.gpu], spec)
					compiled++
				}
			}
			if compiled == 0 {
				t.Error("the plan has no latent attention")
			}
		})
	}
}

func TestLatentRefusalsNameTheirCause(t *testing.T) {
	for want, c := range map[string]struct {
		keyDim, valueDim int
		kv               op.DType
	}{
		"fp8 is not supported for multi-head latent attention": {128, 128, op.FP8},
		"unrotated key of latent attention has 200 numbers":    {200, 128, op.BF16},
		"value of latent attention has 20 numbers":             {128, 20, op.BF16},
	} {
		_, err := lower(latentLayer(t, 2, c.keyDim, c.valueDim), serverConfig(op.BF16, c.kv), gpus["sm_90a"], 0)
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

func TestLatentWorkCoversEveryQueryAndFitsItsMemory(t *testing.T) {
	var plans []*plan
	for _, heads := range []int{3, 16, 40} {
		config := serverConfig(op.BF16, op.BF16)
		config.Slots, config.MaxTokens, config.MaxSeqLen = 64, 2048, 50_000
		plans = append(plans, mustLower(t, latentLayer(t, heads, 128, 128), config, "sm_90a"))
	}
	rapid.Check(t, func(t *rapid.T) {
		p := plans[rapid.IntRange(0, len(plans)-1).Draw(t, "plan")]
		batch, longest := 0, rapid.SampledFrom([]int{1, 5, 40, 700}).Draw(t, "longest")
		if longest == 1 {
			batch = p.config.Slots
		}
		var rows []op.Row
		var positions []int32 // by token
		for slot := range rapid.Int32Range(1, 64).Draw(t, "rows") {
			row := op.Row{Slot: slot, Start: rapid.Int32Range(0, 49_000).Draw(t, "start"), Count: rapid.Int32Range(1, int32(longest)).Draw(t, "count")}
			if len(positions)+int(row.Count) <= p.config.MaxTokens {
				rows = append(rows, row)
				for i := range row.Count {
					positions = append(positions, row.Start+i)
				}
			}
		}
		w, u := p.caches[0].latent, &upload{}
		w.encode(u, rows, batch)
		for _, s := range u.segments {
			if !slices.ContainsFunc(p.memory.regions, func(r region) bool { return s.to >= r.start && s.to.Add(4*int(s.words)) <= r.start.Add(r.bytes) }) {
				t.Fatalf("a list of work overruns its memory at %#x", s.to)
			}
		}
		if batch > 0 && (len(w.partitions.items) != w.blocksOf(batch)+w.extraPartitions() || len(w.splits.items) != min(w.blocksOf(batch), w.extraPartitions())) {
			t.Fatalf("%d partitions and %d splits are not the grids of the graph", len(w.partitions.items), len(w.splits.items))
		}
		for query, seen := range attended(t, w, len(positions)) {
			if position := positions[query/w.heads]; seen != position+1 {
				t.Fatalf("query %d at position %d attends to %d positions", query, position, seen)
			}
		}
	})
}

// attended counts the positions that the kernels would show to each head of each token.
func attended(t *rapid.T, w *latentWork, tokens int) []int32 {
	seen, heads := make([]int32, tokens*w.heads), int32(w.heads)
	for _, part := range w.partitions.items {
		if part.begin%latentTile != 0 || int(part.partial) >= 2*w.extraPartitions() {
			t.Fatalf("partition %+v", part)
		}
		for query := part.first; query < part.first+part.queries; query++ {
			position := part.position + query/heads - part.first/heads
			seen[w.absorbed.items[query/heads]*heads+query%heads] += max(min(part.end, position+1)-part.begin, 0)
		}
	}
	for _, b := range w.batches {
		if ceilDiv(w.heads, w.rounds(b.contextTiles))*b.contextTiles*contextTile*w.expandedBytes() > w.scratchBytes() {
			t.Fatalf("batch %+v does not fit the scratch memory", b)
		}
		for _, tile := range w.queryTiles.items[b.firstQueryTile:][:b.queryTiles] {
			for query := range tile.count * heads {
				seen[tile.token*heads+query] += tile.position + query/heads + 1
			}
		}
	}
	return seen
}
