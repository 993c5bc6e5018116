package engine

import (
	"bytes"
	"encoding/json"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/runtime/build"
)

func generatingAs(t *testing.T, file string) string {
	t.Helper()
	return editedLlama(t, map[string]string{"generation_config.json": file})
}

func TestGenerationConfigIsObeyedAsInTransformers(t *testing.T) {
	var answers []struct {
		File           string
		Prompt, Tokens []int32
	}
	text, err := os.ReadFile("testdata/generation.json")
	if err != nil || json.Unmarshal(text, &answers) != nil || len(answers) == 0 {
		t.Fatalf("no answers: %v", err)
	}
	for _, a := range answers {
		folder, built := generatingAs(t, a.File), filepath.Join(t.TempDir(), "engine")
		if _, err := build.Build(t.Context(), folder, built, build.Options{}); err != nil {
			t.Fatal(err)
		}
		for kind, model := range map[string]string{"folder": folder, "engine": built} {
			e := open(t, model, Options{DType: "float32"})
			for _, r := range []Request{{Prompt: a.Prompt}, {Prompt: a.Prompt, NoText: true}, {Prompt: a.Prompt, Settings: Settings{DraftIDs: answers[0].Tokens}}} {
				if got := complete(t, e, r).Outputs[0].Tokens; !slices.Equal(got, a.Tokens) {
					t.Errorf("%.100s, as a %s:\ngot  %v\nwant %v", a.File, kind, got, a.Tokens)
				}
			}
			r := Request{Prompt: a.Prompt, Defaults: NoDefaults, Settings: exactly(16, nil).Settings}
			if got := complete(t, e, r).Outputs[0].Tokens; !slices.Equal(got, answers[0].Tokens) {
				t.Errorf("%.100s steers a request without defaults to %v", a.File, got)
			}
		}
	}
}

func TestAKeyThatIsNotObeyedIsLogged(t *testing.T) {
	var log bytes.Buffer
	open(t, generatingAs(t, `{"typical_p": 0.5, "top_k": 20.0, "num_beams": 1}`), Options{Log: slog.New(slog.NewTextHandler(&log, nil))})
	if !strings.Contains(log.String(), `not obeyed: typical_p"`) {
		t.Errorf("the log is %s", &log)
	}
}

func TestSuppressedTokensNarrowAGuide(t *testing.T) {
	plain := open(t, llama, Options{})
	a, b := encode(t, plain, "a")[0], encode(t, plain, "b")[0]
	e := open(t, generatingAs(t, `{"begin_suppress_tokens": [`+jsonText(t, a)+`]}`), Options{})
	r := exactly(3, []int32{0})
	r.Regex, r.LogitBias = "[ab]{3}", map[int32]float64{a: 100}
	if got := complete(t, e, r).Outputs[0].Tokens; !slices.Equal(got, []int32{b, a, a}) {
		t.Errorf("got %v, where a is %d and b is %d", got, a, b)
	}
	r.Regex, r.Width = "", 2
	wantError(t, e.Check(r), "beam_width", "generation_config.json")
}

func TestTheCheckpointsLengthsRefuseNoRequest(t *testing.T) {
	e := open(t, generatingAs(t, `{"min_new_tokens": 9, "max_new_tokens": 4000}`), Options{KVCache: KVCacheOptions{Tokens: 64}})
	for want, limit := range map[int]Settings{0: {ScoreOnly: true}, 2: {MaxTokens: 2}, 63: {}} {
		r := exactly(0, []int32{0})
		r.MaxTokens, r.ScoreOnly = limit.MaxTokens, limit.ScoreOnly
		if got := complete(t, e, r).Outputs[0].Tokens; len(got) != want {
			t.Errorf("got %d tokens, want %d", len(got), want)
		}
	}
}

func jsonText(t *testing.T, v any) string {
	t.Helper()
	text, err := json.Marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}
