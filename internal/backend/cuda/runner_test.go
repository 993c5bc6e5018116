package cuda

import (
	"cmp"
	"math"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/op"
)

func oneToken(block int32) *op.Step {
	return &op.Step{
		Setups:   []op.Setup{{Tokens: []int32{1}, PromptLen: 1}},
		Mappings: []op.Mapping{{Block: block}},
		Rows:     []op.Row{{Count: 1, Scored: 1, Sample: true}},
	}
}

func run(r op.Runner, step *op.Step) error {
	if err := r.Submit(step); err != nil {
		return err
	}
	_, err := r.Wait()
	return err
}

func TestRunningOutOfMemoryNamesTheFlag(t *testing.T) {
	config := serverConfig(op.BF16, op.BF16)
	config.Blocks = []int{1 << 24}
	_, err := openGPU(t, Options{}).Compile(t.Context(), llama8B(t, op.Unquantized, 1), config)
	if err == nil || !strings.Contains(err.Error(), "Options.KVCacheFraction") || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v", err)
	}
}

func TestProfileCoversEveryMatmul(t *testing.T) {
	config := serverConfig(op.BF16, op.BF16)
	config.Profile = true
	r, err := openGPU(t, Options{}).Compile(t.Context(), llama8B(t, op.Unquantized, 2), config)
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	if err := run(r, oneToken(0)); err != nil {
		t.Fatal(err)
	}
	const weights = 2*4096*(6144+4096+3*14336) + 4096*128256
	var flops int64
	for _, o := range r.Stats().Ops {
		if flops += o.FLOPs; o.Time <= 0 {
			t.Errorf("%+v took no time", o)
		}
	}
	if attention := flops - 2*weights; attention != 2*4*4096 {
		t.Errorf("%d FLOPs besides the matmuls", attention)
	}
}

func TestStatsCountTheExpertsRead(t *testing.T) {
	r, err := openGPU(t, Options{}).Compile(t.Context(), qwen30B(t, op.FormatFP8), serverConfig(op.BF16, op.BF16))
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	for range 3 {
		if err := run(r, oneToken(0)); err != nil {
			t.Fatal(err)
		}
	}
	if stats := r.Stats(); stats.MoELayers != 3*2 || stats.ExpertsRead != 3*2*8 {
		t.Errorf("%d experts in %d layers", stats.ExpertsRead, stats.MoELayers)
	}
}

// Pinning memory in mid-step can deadlock with another GPU's collective. This step's tokens, masks and
// scores each overflow what a usual one needs.
func TestTheLargestStepPinsNothing(t *testing.T) {
	const slots, length = 1200, 2000
	config := serverConfig(op.BF16, op.BF16)
	config.Blocks = []int{slots}
	compiled, err := openGPU(t, Options{}).Compile(t.Context(), llama8B(t, op.Unquantized, 1), config)
	if err != nil {
		t.Fatal(err)
	}
	defer compiled.Close()
	r := compiled.(*runner)
	step, masks, pinned := &op.Step{Masked: true}, make([]op.Mask, slots), len(r.pinned)
	for slot := range int32(slots) {
		// The bad word leaves one of the two allowed tokens, if the slot's tokens and settings have arrived.
		setup := op.Setup{Slot: slot, Tokens: make([]int32, length), Sampling: op.Sampling{
			BadWords: [][]int32{{slot, 5000}}, Report: op.Report{Top: op.MaxTop},
		}}
		setup.Tokens[0] = slot
		step.Setups, step.Mappings = append(step.Setups, setup), append(step.Mappings, op.Mapping{Slot: slot, Block: slot})
		step.Rows = append(step.Rows, op.Row{Slot: slot, Count: 1, Scored: 1, Sample: true})
		masks[slot] = make(op.Mask, r.plan.output.maskWords())
		for _, token := range []int32{5000, 6000 + slot} {
			masks[slot][token/32] |= 1 << (token % 32)
		}
	}
	if err := cmp.Or(r.Submit(step), r.Mask(masks)); err != nil {
		t.Fatal(err)
	}
	result, err := r.Wait()
	if err != nil || len(r.pinned) != pinned {
		t.Fatalf("%d buffers were pinned during the step, and its error is %v", len(r.pinned)-pinned, err)
	}
	for slot, score := range result.Scores {
		if int(score.Token) != 6000+slot || len(score.Top) == 0 {
			t.Fatalf("slot %d chose %d, with %d candidates", slot, score.Token, len(score.Top))
		}
	}
}

func TestCeilingsAreMeasured(t *testing.T) {
	b := openGPU(t, Options{})
	c, err := b.Ceilings(op.Config{DType: op.BF16})
	t.Logf("%+v", c)
	if err != nil || c.BytesPerSecond <= 0 || c.FLOPsPerSecond <= 0 || c.QuantizedFLOPsPerSecond > 0 != b.hardware.hasFP8() {
		t.Errorf("got %+v and %v", c, err)
	}
}

// A fault spoils the process's context for good, so it is provoked in a process of its own.
func TestFaultIsAnError(t *testing.T) {
	const child = "ALOFT_TEST_FAULT"
	if os.Getenv(child) == "" {
		openGPU(t, Options{})
		t.Setenv(child, "1")
		if out, err := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$").CombinedOutput(); err != nil {
			t.Errorf("%v: %s", err, out)
		}
		return
	}
	b, err := New(Options{})
	if err != nil {
		t.Fatal(err)
	}
	r, err := b.Compile(t.Context(), llama8B(t, op.Unquantized, 1), serverConfig(op.BF16, op.BF16))
	if err != nil {
		t.Fatal(err)
	}
	if err := run(r, oneToken(math.MaxInt32)); err == nil || !strings.Contains(err.Error(), "illegal") {
		t.Errorf("a write outside the cache gave %v", err)
	}
	if r.Close() == nil {
		t.Error("Close hid the fault")
	}
}
