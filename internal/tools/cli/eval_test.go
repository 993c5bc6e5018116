package cli

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const evalText = "The harbour was quiet that morning.\nTwo ferries lay at the pier\nwith their engines off.\n"

func evalLine(flags string) []string {
	return strings.Fields(strings.ReplaceAll("eval M --device cpu --log-level error "+flags, "M", tinyLlama))
}

func TestEvalReportsAsJSON(t *testing.T) {
	for flags, want := range map[string]string{
		"":              "model perplexity tokens window",
		"--reference M": "kl_divergence model perplexity reference reference_perplexity tokens top1_agreement window",
	} {
		report := objects(t, succeed(t, evalText, evalLine("--text - --json --quantization int8 "+flags)...))[0]
		if got := strings.Join(slices.Sorted(maps.Keys(report)), " "); got != want {
			t.Errorf("%q: fields %s, want %s", flags, got, want)
		}
		if report["window"] != 512.0 || report["model"].(object)["quantization"] != "int8" {
			t.Errorf("%q: got %v", flags, report)
		}
	}
}

func TestEvalIgnoresHowAFileWasSaved(t *testing.T) {
	want := succeed(t, evalText, evalLine("--text -")...)
	path := filepath.Join(t.TempDir(), "text.txt")
	for _, lineEnd := range []string{"\n", "\r\n", "\r"} {
		if err := os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(evalText, "\n", lineEnd)), 0o666); err != nil {
			t.Fatal(err)
		}
		if got := succeed(t, "", append(evalLine("--text"), path)...); got != want {
			t.Errorf("%q: got %s\nwant %s", lineEnd, got, want)
		}
	}
}

func TestEvalThresholdsSetTheStatus(t *testing.T) {
	const line = "--text - --quantization int4 --reference M "
	want := succeed(t, evalText, evalLine(line+"--max-perplexity 1e6 --max-kl 10 --min-top1 0.1")...)
	for _, missed := range []string{"--max-perplexity 2", "--max-kl 0", "--min-top1 1"} {
		o := invoke(t, evalText, evalLine(line+missed)...)
		if o.status != 1 || o.stdout != want || !strings.Contains(o.stderr, missed) {
			t.Errorf("%s: got %+v", missed, o)
		}
	}
}

func TestEvalMistakesGetOneLine(t *testing.T) {
	for flags, want := range map[string]string{
		"":                                     "--text FILE",
		"--text absent.txt":                    "absent.txt",
		"--text - --max-kl 0.1":                "need a --reference",
		"--text - --max-perplexity nan":        "--max-perplexity is NaN",
		"--text - --reference M --max-kl -1":   "--max-kl is -1",
		"--text - --reference M --min-top1 95": "from 0 to 1",
	} {
		o := invoke(t, evalText, evalLine(flags)...)
		if o.status != 1 || o.stdout != "" || !strings.Contains(o.stderr, want) || strings.Count(o.stderr, "\n") != 1 {
			t.Errorf("%q: got %+v, want %q", flags, o, want)
		}
	}
}
