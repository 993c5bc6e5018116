package cuda

import (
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
	_, err := openCard(t, Options{}).Compile(t.Context(), llama8B(t, op.Unquantized, 1), config)
	if err == nil || !strings.Contains(err.Error(), "--kv-cache-fraction") || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v", err)
	}
}

func TestProfileCoversEveryProduct(t *testing.T) {
	config := serverConfig(op.BF16, op.BF16)
	config.Profile = true
	r, err := openCard(t, Options{}).Compile(t.Context(), llama8B(t, op.Unquantized, 2), config)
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
		t.Errorf("%d FLOPs besides the products", attention)
	}
}

func TestCeilingsAreMeasured(t *testing.T) {
	b := openCard(t, Options{})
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
		openCard(t, Options{})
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
