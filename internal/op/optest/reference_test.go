package optest

import (
	"math"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/op"
)

// The model families compare the reference with transformers. These tests cover what they do not
// reach, with numbers small enough to follow by hand.
func TestReferenceOnKnownNumbers(t *testing.T) {
	linear := func(activation op.Activation) func(*trial, *op.Value) *op.Value {
		return func(tr *trial, x *op.Value) *op.Value {
			return tr.linear(op.Linear{In: x, Weight: weightOf(tr.tensor(op.F32, oneHot(2, 2)), unquantized), Activation: activation})
		}
	}
	attention := func(o op.Attention, g op.StateGroup) func(*trial, *op.Value) *op.Value {
		return func(tr *trial, qkv *op.Value) *op.Value {
			o.Heads, o.Scale, g.KVHeads, g.HeadDim = 1, 1, 1, 4
			o.Q, o.K, o.V = qkv.Columns(0, 4), qkv.Columns(4, 4), qkv.Columns(8, 4)
			return tr.attention(o, g)
		}
	}
	// Token 1 scores its own key at 0 and token 0's at s, so its output is (σ(s), σ(-s), ...).
	sigmoid := func(s float64) []float32 {
		return []float32{float32(1 / (1 + math.Exp(-s))), float32(1 / (1 + math.Exp(s))), 0, 0}
	}
	qkv := matrix{
		{0, 0, 0, 0 /* k */, 1, 2, 3, 4 /* v */, 1, 0, 0, 0},
		{1, 0, 0, 0 /* k */, 0, 0, 0, 0 /* v */, 0, 1, 0, 0},
		make([]float32, 12), make([]float32, 12),
	}
	quarterTurn := []float32{math.Pi / 2, 0}

	for _, c := range []struct {
		name   string
		table  matrix
		record func(*trial, *op.Value) *op.Value
		want   []float32 // after the tokens 0 and 1
	}{
		{"SiLU", matrix{{0, 0}, {1, -2}}, linear(op.SiLU), []float32{0.7310586, -0.2384058}},
		{"GELU", matrix{{0, 0}, {1, -2}}, linear(op.GELU), []float32{0.8413447, -0.0455003}},
		{"GELU by tanh", matrix{{0, 0}, {1, -2}}, linear(op.GELUTanh), []float32{0.8411920, -0.0454023}},
		{"ReLU", matrix{{0, 0}, {1, -2}}, linear(op.ReLU), []float32{1, 0}},
		{"FP8 rounds the input", matrix{{0, 0}, {56, 2.375}}, func(tr *trial, x *op.Value) *op.Value {
			return tr.linear(op.Linear{In: x, Weight: weightOf(tr.tensor(op.F32, oneHot(2, 2)), quantization(op.FormatFP8))})
		}, []float32{56, 2.5}},
		{"attention", qkv, attention(op.Attention{}, op.StateGroup{}), sigmoid(1)},
		{"window", qkv, attention(op.Attention{}, op.StateGroup{Window: 1}), []float32{0, 1, 0, 0}},
		{"soft cap", qkv, attention(op.Attention{SoftCap: 0.5}, op.StateGroup{}), sigmoid(0.5 * math.Tanh(2))},
		{"RoPE", qkv, attention(op.Attention{Rope: &op.Rope{Frequencies: quarterTurn, Gain: 1}}, op.StateGroup{}), sigmoid(3)},
		{"interleaved RoPE", qkv, attention(op.Attention{Rope: &op.Rope{Frequencies: quarterTurn, Interleaved: true, Gain: 1}}, op.StateGroup{}), sigmoid(2)},
		{"partial RoPE with a gain", qkv, attention(op.Attention{Rope: &op.Rope{Frequencies: quarterTurn[:1], Gain: 0.5}}, op.StateGroup{}), sigmoid(0.5)},
	} {
		tr := testCase{c.name, func(tr *trial) {
			tr.expose(c.record(tr, tr.lookUp(c.table)))
			tr.startWith([]int32{0, 1}, 2, reportLogits).runScoring(2, 1)
			tr.submit("prompt")
		}}.newTrial(op.F32)
		results, err := tr.play(t.Context(), Reference())
		if err == nil {
			_, err = compareRows(results[0][0].Logits, c.want, 1e-6)
		}
		if err != nil {
			t.Errorf("%s: %v", c.name, err)
		}
	}
}

// twoPrompts is a valid trial whose only step has two rows of two blocks each.
func twoPrompts() *trial {
	return testCase{"two prompts", func(tr *trial) {
		smallLlama.record(tr)
		tr.start(20).runScoring(20, 1)
		tr.start(20).runScoring(20, 1)
		tr.submit("prompts")
	}}.newTrial(op.F32)
}

func TestReferenceRefusesWhatTheContractForbids(t *testing.T) {
	for says, breakRule := range map[string]func(*trial, *op.Step){
		"not a power of two":      func(tr *trial, _ *op.Step) { tr.config.BlockSize = 48 },
		"for 1 KV groups":         func(tr *trial, _ *op.Step) { tr.config.Blocks = nil },
		"ends with its only":      func(tr *trial, _ *op.Step) { tr.model.Main = tr.model.Main[:3] },
		"before it is written":    func(tr *trial, _ *op.Step) { tr.model.Main[1] = tr.model.Main[2] },
		"already written":         func(tr *trial, _ *op.Step) { tr.model.Main[2] = tr.model.Main[1] },
		"shapes that disagree":    func(tr *trial, _ *op.Step) { tr.model.Groups[0].HeadDim = 16 },
		"group size 0":            func(tr *trial, _ *op.Step) { tr.model.Weights()[1].Quantization.Format = op.FormatInt4 },
		"40 tokens in a step":     func(tr *trial, _ *op.Step) { tr.config.MaxTokens-- },
		"first 19 positions":      func(tr *trial, _ *op.Step) { tr.config.MaxSeqLen-- },
		"outside the vocabulary":  func(_ *trial, s *op.Step) { s.Setups[0].Tokens[3] = 251 },
		"a bad word is empty":     func(_ *trial, s *op.Step) { s.Setups[0].Sampling.BadWords = [][]int32{{}} },
		"pass a limit":            func(_ *trial, s *op.Step) { s.Setups[0].Sampling.Report.Top = op.MaxTop + 1 },
		"no such block":           func(_ *trial, s *op.Step) { s.Moves = []op.Move{{Kind: op.Offload}} },
		"out of range":            func(_ *trial, s *op.Step) { s.Mappings[0].Block = 4 },
		"has no block at index 0": func(_ *trial, s *op.Step) { s.Mappings = s.Mappings[1:] },
		"is written while":        func(_ *trial, s *op.Step) { s.Mappings[2].Block = s.Mappings[0].Block },
		"has two rows":            func(_ *trial, s *op.Step) { s.Rows[1].Slot = 0 },
		"samples without scoring": func(_ *trial, s *op.Step) { s.Rows[0].Scored = 0 },
		"needs 21 tokens":         func(_ *trial, s *op.Step) { s.Rows[0].Sample = false },
		"position 0 was never":    func(_ *trial, s *op.Step) { s.Rows[0].Start, s.Rows[0].Count = 1, 19 },
		"steps in flight":         func(tr *trial, _ *op.Step) { tr.steps, tr.inFlight = make([]namedStep, 3), 3 },
	} {
		tr := twoPrompts()
		breakRule(tr, &tr.steps[0].Step)
		if _, err := tr.play(t.Context(), Reference()); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want an error that says %q", err, says)
		}
	}
}

func TestReferenceReportsProgress(t *testing.T) {
	tr := twoPrompts()
	var done, total int64
	tr.config.Progress = func(nowDone, nowTotal int64) {
		if nowDone <= done {
			t.Errorf("progress went from %d to %d", done, nowDone)
		}
		done, total = nowDone, nowTotal
	}
	if _, err := tr.play(t.Context(), Reference()); err != nil || done == 0 || done != total {
		t.Errorf("loaded %d of %d bytes, with the error %v", done, total, err)
	}
}
