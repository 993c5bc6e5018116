package optest

import (
	"cmp"
	"context"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/op"
)

// faulty is the reference with a mistake of the kind that back ends make.
type faulty struct {
	op.Backend
	fault
}

type fault struct {
	name, caughtBy, says string
	// Each hook may be nil. Those for programs and steps change a copy.
	op     func(op.Op)
	config func(*op.Config)
	group  func(*op.StateGroup)
	step   func(*op.Step)
	masks  func(*[]op.Mask)
	result func(*op.Result)
}

func (f faulty) Compile(ctx context.Context, p *op.Model, cfg op.Config) (op.Runner, error) {
	changed := op.Model{Groups: slices.Clone(p.Groups)}
	for _, o := range p.Main {
		clone := reflect.New(reflect.TypeOf(o).Elem())
		clone.Elem().Set(reflect.ValueOf(o).Elem())
		changed.Main = append(changed.Main, call(f.op, clone.Interface().(op.Op)))
	}
	for i := range changed.Groups {
		call(f.group, &changed.Groups[i])
	}
	runner, err := f.Backend.Compile(ctx, &changed, *call(f.config, &cfg))
	return faultyRunner{runner, f.fault}, err
}

type faultyRunner struct {
	op.Runner
	fault
}

func (r faultyRunner) Submit(step *op.Step) error {
	changed := op.Step{Moves: slices.Clone(step.Moves), Setups: slices.Clone(step.Setups), Tokens: step.Tokens, Mappings: step.Mappings, Rows: step.Rows, Masked: step.Masked}
	return r.Runner.Submit(call(r.step, &changed))
}

func (r faultyRunner) Mask(masks []op.Mask) error {
	changed := slices.Clone(masks)
	return r.Runner.Mask(*call(r.masks, &changed))
}

func (r faultyRunner) Wait() (*op.Result, error) {
	result, err := r.Runner.Wait()
	if err != nil {
		return nil, err
	}
	return call(r.result, result), nil
}

func call[T any](hook func(T), on T) T {
	if hook != nil {
		hook(on)
	}
	return on
}

func inOp[T op.Op](change func(T)) func(op.Op) {
	return func(o op.Op) {
		if o, ok := o.(T); ok {
			change(o)
		}
	}
}

func inSampling(change func(*op.Sampling)) func(*op.Step) {
	return func(step *op.Step) {
		for i := range step.Setups {
			change(&step.Setups[i].Sampling)
		}
	}
}

// inScore changes score i of the steps that have count scores.
func inScore(i, count int, change func(*op.Score)) func(*op.Result) {
	return func(result *op.Result) {
		if len(result.Scores) == count {
			change(&result.Scores[i])
		}
	}
}

func requantize(q op.Quantization) func(op.Op) {
	return inOp(func(o *op.Linear) { o.Weight = &op.Weight{Parts: o.Weight.Parts, Quantization: q} })
}

func withoutDownBiases(experts []op.Expert) (plain []op.Expert) {
	for _, e := range experts {
		plain = append(plain, op.Expert{Up: e.Up, Down: weightOf(e.Down.Parts[0].Matrix, e.Down.Quantization)})
	}
	return plain
}

// withoutDown zeroes the down projection of one expert.
func withoutDown(experts []op.Expert, index int) []op.Expert {
	zeros := *experts[index].Down.Parts[0].Matrix
	zeros.Source = nil
	return slices.Replace(slices.Clone(experts), index, index+1, op.Expert{Up: experts[index].Up, Down: weightOf(&zeros, unquantized)})
}

var faults = []fault{
	{name: "one wrong number", caughtBy: "linear/aligned",
		says:   "129 tokens in a row.: scores 128 of 129 are wrong; the first is row 0 .* position 128: error .* columns .77. of 128",
		result: inScore(128, 129, func(s *op.Score) { s.Logits[77] += 0.5 })},
	{name: "one NaN", caughtBy: "norm/rms", says: "column 5 is NaN",
		result: inScore(0, 17, func(s *op.Score) { s.Logits[5] = float32(math.NaN()) })},
	{name: "a lost score", caughtBy: "output/odd_vocabulary_unquantized", says: "512 scores, want 600",
		result: func(r *op.Result) { r.Scores = r.Scores[:min(len(r.Scores), 512)] }},
	{name: "a last bit that depends on the batch", caughtBy: "deterministic/unquantized", says: "not the bits",
		result: inScore(0, 7, func(s *op.Score) { s.Logits[0] = math.Nextafter32(s.Logits[0], 99) })},
	{name: "no positions", caughtBy: "embed/scaled_with_positions", op: inOp(func(o *op.Embed) { o.In = op.TokenIDs.Value() })},
	{name: "another epsilon", caughtBy: "norm/rms", op: inOp(func(o *op.Norm) { o.Epsilon = 1e-5 })},
	{name: "no centering", caughtBy: "norm/centered_with_bias_and_add", op: inOp(func(o *op.Norm) { o.Centered = false })},
	{name: "GELU for SiLU", caughtBy: "linear/gated_silu", op: inOp(func(o *op.Linear) { o.Activation = op.GELU })},
	{name: "FP8 not rounded", caughtBy: "linear/fp8_parts_with_some_biases", op: requantize(unquantized)},
	{name: "another group size", caughtBy: "linear/int4_groups_of_32", op: requantize(quantization(op.FormatInt4))},
	{name: "an expert that gives nothing", caughtBy: "moe/shares_of_all_scores", op: inOp(func(o *op.Experts) { o.MLPs = withoutDown(o.MLPs, 3) })},
	{name: "routing weights not normalized", caughtBy: "moe/two_of_eight", op: inOp(func(o *op.Route) { o.Normalized = false })},
	{name: "softmax for sigmoid", caughtBy: "route/sigmoid", op: inOp(func(o *op.Route) { o.Sigmoid = false })},
	{name: "routing weights not scaled", caughtBy: "route/scaled_softmax", op: inOp(func(o *op.Route) { o.Scale = 0 })},
	{name: "no selection bias", caughtBy: "route/selection_bias", op: inOp(func(o *op.Route) { o.Bias = nil })},
	{name: "no groups of experts", caughtBy: "route/groups_by_their_best", op: inOp(func(o *op.Route) { o.Groups = 0 })},
	{name: "no expert biases", caughtBy: "moe/biases", op: inOp(func(o *op.Experts) { o.MLPs = withoutDownBiases(o.MLPs) })},
	{name: "SwiGLU not clamped", caughtBy: "moe/clamped_swiglu", op: inOp(func(o *op.Experts) { o.Activation = op.SiLU })},
	{name: "no cap on logits", caughtBy: "output/soft_cap_and_bias", op: inOp(func(o *op.Output) { o.SoftCap = 0 })},
	{name: "no cap on scores", caughtBy: "attention/soft_cap", op: inOp(func(o *op.Attention) { o.SoftCap = 0 })},
	{name: "no sinks", caughtBy: "attention/sinks_head64", op: inOp(func(o *op.Attention) { o.Sinks = nil })},
	{name: "k for v", caughtBy: "attention/q_k_and_v_apart", op: inOp(func(o *op.Attention) { o.V = o.K })},
	{name: "a gate without its sigmoid", caughtBy: "mul/by_a_view", op: inOp(func(o *op.Mul) { o.Activation = op.Identity })},
	{name: "no skip connection", caughtBy: "recurrent/mamba2", op: inOp(func(o *op.Recurrence) { o.Skip = nil })},
	{name: "beta for the step", caughtBy: "recurrent/delta_rule", op: inOp(func(o *op.Recurrence) { o.Step = o.Beta })},
	{name: "layers that share a state", caughtBy: "recurrent/delta_rule", op: inOp(func(o *op.Conv) { o.Layer = 0 })},
	{name: "the gate on the wrong side", caughtBy: "recurrent/mamba2", op: inOp(func(o *op.GatedNorm) { o.GateFirst = false })},
	{name: "a latent's other epsilon", caughtBy: "latent/small", op: inOp(func(o *op.LatentAttention) { o.Epsilon = 1e-6 })},
	{name: "layers that share latents", caughtBy: "latent/two_layers", op: inOp(func(o *op.LatentAttention) { o.Layer = 0 })},
	{name: "queries that grow a position late", caughtBy: "attention/growing_queries", op: inOp(func(o *op.Attention) { o.QueryGrowth.Period++ })},
	{name: "a joint norm of one shard", caughtBy: "joint_norm/72_and_24_in_2", op: inOp(func(o *op.JointNorm) { o.Shards = nil })},
	{name: "no head norm", caughtBy: "attention/head_norm", op: inOp(func(o *op.Attention) { o.HeadNorm = nil })},
	{name: "no norm of v", caughtBy: "attention/value_norm", op: inOp(func(o *op.Attention) {
		o.HeadNorm = &op.HeadNorm{QGain: o.HeadNorm.QGain, KGain: o.HeadNorm.KGain, Epsilon: o.HeadNorm.Epsilon}
	})},
	{name: "another layer's KV", caughtBy: "attention/shared_kv", op: inOp(func(o *op.Attention) {
		if !o.WritesKV() {
			o.Layer++
		}
	})},
	{name: "scores too sharp after the pick", caughtBy: "attention/shared_kv", op: inOp(func(o *op.Attention) {
		if o.Q.Rows == op.ScoredTokens {
			o.Scale *= 1.1
		}
	})},
	{name: "half of a wide head rotated", caughtBy: "attention/wide_head512", op: inOp(func(o *op.Attention) {
		o.Rope = &op.Rope{Frequencies: slices.Concat(o.Rope.Frequencies[:128], make([]float32, 128)), Gain: 1}
	})},
	{name: "a sum not scaled", caughtBy: "add/scaled", op: inOp(func(o *op.Add) { o.Scale = nil })},
	{name: "experts not scaled", caughtBy: "moe/scaled_experts", op: inOp(func(o *op.Experts) { o.Scales = nil })},
	{name: "one norm over all groups", caughtBy: "norm/groups_between_matmuls", op: inOp(func(o *op.Norm) {
		whole := *o.Gain
		whole.Cols, whole.Source = o.In.Width, source{whole.DType, matrix{slices.Repeat(o.Gain.Source.(source).rows[0], o.Groups())}}
		o.Gain = &whole
	})},
	{name: "scores 5% too sharp", caughtBy: "attention/no_rope", op: inOp(func(o *op.Attention) { o.Scale *= 1.05 })},
	{name: "no RoPE", caughtBy: "model/llama_fp8", op: inOp(func(o *op.Attention) { o.Rope = nil })},
	{name: "layers that share KV", caughtBy: "model/llama_unquantized", op: inOp(func(o *op.Attention) { o.Layer = 0 })},
	{name: "a window one short", caughtBy: "attention/window_100", group: func(g *op.StateGroup) { g.Window-- }},
	{name: "a window one long", caughtBy: "attention/window_8", group: func(g *op.StateGroup) { g.Window++ }},
	{name: "cache not rounded", caughtBy: "attention/fp8_cache_no_rope", config: func(c *op.Config) { c.KVDType = c.DType }},
	{name: "moves out of order", caughtBy: "steps/moves", says: "generation at batch 2", step: func(s *op.Step) { slices.Reverse(s.Moves) }},
	{name: "a narrow random weight", caughtBy: "random/table", says: "deviation", op: inOp(func(o *op.Embed) { o.Scale = 0.9 })},
	{name: "a biased draw", caughtBy: "sampling/frequencies", says: "chi-square", step: inSampling(func(s *op.Sampling) { s.Temperature *= 1.2 })},
	{name: "a token from NaN", caughtBy: "sampling/no_token", says: "want -1",
		result: inScore(0, 12, func(s *op.Score) { s.Token = 0 })},
	{name: "masks out of order", caughtBy: "choices/masks_61", says: "token", masks: func(m *[]op.Mask) { slices.Reverse(*m) }},
	{name: "masks lost after a tile", caughtBy: "choices/masks_of_many_scores", says: "token", masks: func(m *[]op.Mask) { clear((*m)[min(len(*m), 512):]) }},
	{name: "drafts not heard", caughtBy: "choices/drafts_in_the_cache", step: func(s *op.Step) {
		s.Tokens = slices.Clone(s.Tokens)
		for i := range s.Tokens {
			s.Tokens[i].ID = 1
		}
	}},
	{name: "ties in falling order", caughtBy: "sampling/vocabulary_61", says: "top candidate", result: func(r *op.Result) {
		for _, s := range r.Scores {
			slices.SortFunc(s.Top, func(a, b op.Candidate) int {
				return cmp.Or(cmp.Compare(b.LogProb, a.LogProb), cmp.Compare(b.Token, a.Token))
			})
		}
	}},
}

// samplingFaults each forget a setting, or get it slightly wrong.
var samplingFaults = map[string]func(*op.Sampling){
	"biases":             func(s *op.Sampling) { s.Biases = s.Biases[:min(len(s.Biases), 32)] },
	"repetition penalty": func(s *op.Sampling) { s.RepetitionPenalty = 0 },
	"presence penalty":   func(s *op.Sampling) { s.PresencePenalty = 0 },
	"frequency penalty":  func(s *op.Sampling) { s.FrequencyPenalty = 0 },
	"minimum tokens":     func(s *op.Sampling) { s.MinTokens-- },
	"bad words":          func(s *op.Sampling) { s.BadWords = s.BadWords[:min(len(s.BadWords), 2)] },
	"no repeated triple": func(s *op.Sampling) { s.NoRepeatNGram %= 3 },
	"temperature":        func(s *op.Sampling) { s.Key++ },
	"top-k 7":            func(s *op.Sampling) { s.TopK -= min(s.TopK, 1) },
	"top-p 0.8":          func(s *op.Sampling) { s.TopP *= 0.95 },
	"top-p decay":        func(s *op.Sampling) { s.Decay.ResetToken = 0 },
	"min-p":              func(s *op.Sampling) { s.MinP /= 2 },
	"log-probability":    func(s *op.Sampling) { s.Report.LogProb = false },
	"beam":               func(s *op.Sampling) { s.Report.Beam = false },
}

// The faults are judged in bfloat16, where the tolerances are widest.
func TestPlantedFaultsAreCaught(t *testing.T) {
	all := slices.Clone(faults)
	for setting, change := range samplingFaults {
		all = append(all, fault{name: setting, caughtBy: "sampling/vocabulary_61", says: `\(` + setting + `\)`, step: inSampling(change)})
	}
	cases := table(everything, op.BF16)
	for _, f := range all {
		t.Run(f.name, func(t *testing.T) {
			t.Parallel()
			c := cases[slices.IndexFunc(cases, func(c testCase) bool { return strings.HasPrefix(c.name, f.caughtBy) })]
			says := regexp.MustCompile(cmp.Or(f.says, "position .*: error"))
			if _, err := c.newTrial(op.BF16).judge(t.Context(), faulty{Reference(), f}); err == nil || !says.MatchString(err.Error()) {
				t.Errorf("%s gave %v, want an error that says %q", c.name, err, says)
			}
		})
	}
}
