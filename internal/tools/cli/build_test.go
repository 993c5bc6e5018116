package cli

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestBuildTakesATrtllmCommandLine(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "engine")
	o := invoke(t, "", strings.Fields("build --checkpoint_dir "+tinyLlama+" --output_dir "+dir+" --tp_size 2 --max_batch_size 4 --json "+
		"--gemm_plugin auto --weight_sparsity --use_paged_context_fmha disable --log_level info")...)
	if o.status != 0 || !strings.Contains(o.stdout, `"tp_size":2`) || !strings.Contains(o.stdout, "peak_memory_bytes") ||
		strings.Count(o.stderr, "\n") != 1 || !strings.Contains(o.stderr, "--gemm-plugin, --weight-sparsity") {
		t.Fatalf("got %+v", o)
	}
	want := invoke(t, "", "run", tinyLlama, "hello", "--device=cpu", "--max-tokens=8", "--tp-size=2")
	o = invoke(t, "", "run", dir, "hello", "--device=cpu", "--max-tokens=8")
	if o.status != 0 || o.stdout != want.stdout || !strings.Contains(o.stderr, "prefix reuse is off") || !strings.Contains(o.stderr, "Rank 1 is using the CPU") {
		t.Errorf("got %+v, want %q", o, want.stdout)
	}
	for args, want := range map[string]string{
		"":                         "give MODEL",
		dir:                        "an engine already",
		tinyLlama + " --tp-size 3": "do not divide",
	} {
		if o := invoke(t, "", strings.Fields("build --output-dir "+dir+"2 "+args)...); o.status != 1 || !strings.Contains(o.stderr, want) {
			t.Errorf("%s: got %+v, want %q", args, o, want)
		}
	}
}
