package cuda

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/op"
)

func adaptedConfig(dtype op.DType, loraSlots, rank int) op.Config {
	config := serverConfig(dtype, dtype)
	config.Adapters, config.AdapterRank = loraSlots, rank
	return config
}

func isAdapterKernel(spec kernelSpec) bool { return spec.entry == "shrink" || spec.entry == "expand" }

func TestAdapterKernelsCompile(t *testing.T) {
	nvrtc := openNVRTC(t)
	for gpu, dtype := range map[string]op.DType{"sm_80": op.BF16, "sm_89": op.F16, "sm_90a": op.BF16} {
		options, compiled := newCompiler(nvrtc, gpus[gpu], Options{}).options, 0
		for spec := range mustLower(t, llama8B(t, op.Unquantized, 1), adaptedConfig(dtype, 8, 20), gpu).kernels {
			if !isAdapterKernel(spec) {
				continue
			}
			compiled++
			if _, log, err := nvrtc.Compile(spec.source(), kernelFiles(), options); err != nil || log != "" {
				t.Errorf("%s on %s: %v %s", spec.entry, gpu, err, log)
			}
		}
		if compiled != 8 {
			t.Errorf("%s has %d kernels for four matmuls", gpu, compiled)
		}
	}
}

func TestAdaptersThatAreOffCostNothing(t *testing.T) {
	p := mustLower(t, llama8B(t, op.Unquantized, 1), serverConfig(op.BF16, op.BF16), "sm_90a")
	for spec := range p.kernels {
		if isAdapterKernel(spec) {
			t.Error("the plan has", spec.entry)
		}
	}
	if a := p.adapters; a.low != 0 || a.parts != nil || a.groups != [op.RowSets]cu.Ptr{} {
		t.Errorf("the plan has memory for adapters: %+v", a)
	}
}

func TestAdaptedPartsMustBeWholeOctets(t *testing.T) {
	model := llama8B(t, op.Unquantized, 1)
	qkv := model.Main[2].(*op.Linear).Weight.Parts
	qkv[1].Matrix.Rows, qkv[2].Matrix.Rows = 1020, 1028
	if _, err := lower(model, adaptedConfig(op.BF16, 1, 8), gpus["sm_80"], 0); err == nil || !strings.Contains(err.Error(), "1020 outputs") {
		t.Errorf("got %v", err)
	}
}

// A graph launches blocks for mostGroups, so no mix of adapters may need more.
func TestEveryRowIsInOneGroupOfItsAdapter(t *testing.T) {
	model := llama8B(t, op.Unquantized, 2)
	rapid.Check(t, func(r *rapid.T) {
		loraSlots := rapid.IntRange(1, 9).Draw(r, "loraSlots")
		p := mustLower(t, model, adaptedConfig(op.BF16, loraSlots, 16), "sm_90a")
		p.placement.Share, p.placement.Shares = 1, 3
		step, want := &op.Step{}, [op.RowSets][]int32{}
		for slot := range rapid.Int32Range(1, 40).Draw(r, "rows") {
			loraSlot, count := rapid.Int32Range(0, int32(loraSlots)).Draw(r, "loraSlot"), rapid.SampledFrom([]int32{1, 1, 16, 17}).Draw(r, "count")
			step.Setups = append(step.Setups, op.Setup{Slot: slot, Adapter: loraSlot})
			step.Rows = append(step.Rows, op.Row{Slot: slot, Count: count, Scored: 1})
			want[op.AllTokens] = append(want[op.AllTokens], slices.Repeat([]int32{loraSlot}, int(count))...)
			want[op.ScoredTokens] = append(want[op.ScoredTokens], loraSlot)
		}
		tokens := len(want[op.AllTokens])
		want[op.OwnTokens] = want[op.AllTokens][tokens/3 : 2*tokens/3]

		e := newEncoder(p)
		e.encodeSlots(step)
		e.encodeRows(step.Rows, 0, &pass{attention: make([]attentionWork, 1)}, &frame{})
		for set, want := range want {
			groups, got := e.group(op.RowSet(set), len(want)), slices.Repeat([]int32{-1}, len(want))
			for _, group := range groups {
				for _, row := range group.rows[:group.count] {
					got[row] += 1 + group.loraSlot
				}
			}
			if !slices.Equal(got, want) || len(groups) != p.adapters.mostGroups(len(want)) {
				r.Fatalf("set %d has the groups %v for the loraSlots %v", set, groups, want)
			}
		}
	})
}

func TestARankIsRaisedWithZeros(t *testing.T) {
	zeros := func(numbers int) []byte { return make([]byte, 2*numbers) }
	got := inWholePanels(op.Term{Rank: 2, Scale: 3, A: []byte("a0a1a2b0b1b2"), B: []byte("c0c1d0d1")})
	if got.Rank != 16 || got.Scale != 3 || !bytes.Equal(got.A, slices.Concat([]byte("a0a1a2b0b1b2"), zeros(3*14))) ||
		!bytes.Equal(got.B, slices.Concat([]byte("c0c1"), zeros(14), []byte("d0d1"), zeros(14))) {
		t.Errorf("got %+v", got)
	}
}
