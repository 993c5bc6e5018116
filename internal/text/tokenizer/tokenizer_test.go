package tokenizer

import (
	"bytes"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

// lossless lists the families whose decoding gives back exactly the text.
var lossless = []string{"gpt2", "smollm2", "llama3", "deepseek"}

// An answer is what transformers made of a text, or of ids alone; see
// scripts/tokenizer_answers.py.
type answer struct {
	Text                  *string `json:"text"`
	IDs                   []int32 `json:"ids"`
	Decoded               string  `json:"decoded"`
	DecodedWithoutSpecial string  `json:"decoded_without_special"`
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func encode(tok *Tokenizer, text string, addSpecial bool) ([]int32, error) {
	return tok.Encode(context.Background(), text, Options{AddSpecial: addSpecial})
}

func loadFolder(dir string) (*Tokenizer, error) {
	model, err := ModelIn(dir, nil)
	if err != nil {
		return nil, err
	}
	return Load(dir, model)
}

func load(family string) *Tokenizer { return must(loadFolder(filepath.Join("testdata", family))) }

// parse builds the tokenizer of a tokenizer.json that has no other files beside it.
func parse(data []byte) (*Tokenizer, error) {
	return build(File, [][]byte{data}, noSettings(), Model{})
}

func noSettings() *settings { return &settings{Added: map[int32]addedToken{}} }

func source(family string) []byte {
	return must(os.ReadFile(filepath.Join("testdata", family, "tokenizer.json")))
}

func answers(tb testing.TB, dir string) (all []answer) {
	if err := json.Unmarshal(must(os.ReadFile(filepath.Join(dir, "answers.json"))), &all); err != nil || len(all) == 0 {
		tb.Fatalf("no answers in %s: %v", dir, err)
	}
	return all
}

func checkAnswers(t *testing.T, tok *Tokenizer, all []answer) {
	for _, want := range all {
		if want.Text != nil {
			if got, err := encode(tok, *want.Text, true); err != nil || !slices.Equal(got, want.IDs) {
				t.Errorf("Encode(%q) = %v, %v; want %v", *want.Text, got, err, want.IDs)
			}
		}
		if got := tok.Decode(want.IDs, false); got != want.Decoded {
			t.Errorf("Decode(%v) = %q; want %q", want.IDs, got, want.Decoded)
		}
		if got := tok.Decode(want.IDs, true); got != want.DecodedWithoutSpecial {
			t.Errorf("Decode(%v) without special tokens = %q; want %q", want.IDs, got, want.DecodedWithoutSpecial)
		}
	}
}

func checkFolders(t *testing.T, parent string) {
	for _, entry := range must(os.ReadDir(parent)) {
		if dir := filepath.Join(parent, entry.Name()); entry.IsDir() && !slices.Contains([]string{"fuzz", "rapid", "other"}, entry.Name()) {
			t.Run(entry.Name(), func(t *testing.T) { checkAnswers(t, must(loadFolder(dir)), answers(t, dir)) })
		}
	}
}

func TestMatchesHuggingFace(t *testing.T) { checkFolders(t, "testdata") }

func TestMatchesHuggingFaceOnPublishedTokenizers(t *testing.T) {
	checkFolders(t, publishedTokenizers(t))
}

func publishedTokenizers(tb testing.TB) string {
	folder := filepath.Join(os.Getenv("ALOFT_TEST_DATA"), "tokenizers")
	if _, err := os.Stat(folder); err != nil {
		tb.Skip("ALOFT_TEST_DATA has no published tokenizers")
	}
	return folder
}

func TestOnlyAddSpecialAddsBOS(t *testing.T) {
	for family, bosText := range map[string]string{"llama2": "<s>", "mistral": "<s>", "llama3": "<|begin_of_text|>"} {
		tok := load(family)
		bos, _ := tok.ID(bosText)
		for _, ids := range [][]int32{must(encode(tok, "ping", true)), must(encode(tok, bosText+"ping", false))} {
			if ids[0] != bos || slices.Contains(ids[1:], bos) {
				t.Errorf("%s: %v should hold %d once, at its start", family, ids, bos)
			}
		}
	}
}

func TestLookUp(t *testing.T) {
	tok := load("llama2")
	for text, want := range map[string]struct {
		bytes   string
		special bool
	}{"</s>": {"</s>", true}, "<0xE2>": {"\xe2", false}, "▁": {" ", false}, "<|user|>": {" <|user|>", false}} {
		id, ok := tok.ID(text)
		if !ok || string(tok.TokenBytes(id)) != want.bytes || tok.IsSpecial(id) != want.special {
			t.Errorf("%q is %d (%t) with bytes %q; want %+v", text, id, ok, tok.TokenBytes(id), want)
		}
	}
	if id, ok := tok.ID("</s>x"); ok {
		t.Errorf("a text that only begins with a token has id %d", id)
	}
}

func TestIDsWithoutTokensDecodeToNothing(t *testing.T) {
	tok := load("qwen")
	size := int32(tok.Size())
	if got := tok.Decode([]int32{size, size - 1, -1, size + 500}, false); got != "<think>" {
		t.Errorf("got %q; want only the last token's text", got)
	}
}

func TestInvalidUTF8IsRefused(t *testing.T) {
	if _, err := encode(load("gpt2"), "caf\xe9", true); err == nil || !strings.Contains(err.Error(), "UTF-8") {
		t.Errorf("got error %v", err)
	}
}

func TestBadFilesAreRefusedByName(t *testing.T) {
	for _, c := range []struct{ family, old, replacement, want string }{
		{"qwen", `"NFC"`, `"BertNormalizer"`, `normalizer "BertNormalizer"`},
		{"qwen", `"NFC"`, `"Precompiled"`, "cut short"},
		{"qwen", `"Split"`, `"UnicodeScripts"`, `pre-tokenizer "UnicodeScripts"`},
		{"qwen", `"Isolated"`, `"Sideways"`, `behavior "Sideways"`},
		{"qwen", `(?i:`, `(((?i:`, "pre-tokenizer pattern"},
		{"qwen", `"BPE"`, `"Unigram"`, `model "Unigram"`},
		{"qwen", `"dropout":null`, `"dropout":0.1`, "dropout"},
		{"qwen", `"end_of_word_suffix":null`, `"end_of_word_suffix":"</w>"`, "end_of_word_suffix"},
		{"qwen", `"continuing_subword_prefix":null`, `"continuing_subword_prefix":"##"`, "continuing_subword_prefix"},
		{"qwen", `"merges":[`, `"merges":[["no","such"],`, `"such"`},
		{"qwen", `"merges":[`, `"merges":["a b c",`, "not a pair"},
		{"qwen", `"vocab":{`, `"vocab":{"huge":2000000000,`, "id 2000000000"},
		{"qwen", `"vocab":{`, `"vocab":{"negative":-2,`, "id -2"},
		{"qwen", `"model":`, `"other":`, `no "model"`},
		{"qwen", `"decoder":`, `"other":`, `no "decoder"`},
		{"llama2", `"TemplateProcessing"`, `"BertProcessing"`, `post-processor "BertProcessing"`},
		{"llama2", `"ids":[1]`, `"ids":[9999]`, "id 9999"},
		{"llama2", `"SpecialToken":{"id":"<s>"`, `"SpecialToken":{"id":"<x>"`, `"<x>"`},
		{"llama2", `{"type":"ByteFallback"}`, `{"type":"WordPiece"}`, `decoder "WordPiece"`},
		{"llama2", `{"type":"Fuse"}`, `{"type":"Fuse"},{"type":"ByteFallback"}`, `decoder "ByteFallback"`},
		{"llama2", `"stop":0`, `"stop":1`, `"Strip"`},
		{"llama2", `{"String":" "}`, `{"Regex":"[a-z&&[aeiou]]"}`, "intersection"},
	} {
		_, err := parse(bytes.Replace(source(c.family), []byte(c.old), []byte(c.replacement), 1))
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s with %s: got error %v; want one naming %s", c.family, c.replacement, err, c.want)
		}
	}
}

func TestFilesSavedOnWindows(t *testing.T) {
	var indented bytes.Buffer
	if err := json.Indent(&indented, source("llama2"), "\r", "  "); err != nil {
		t.Fatal(err)
	}
	for _, data := range [][]byte{
		must(unicode.UTF8BOM.NewEncoder().Bytes(indented.Bytes())),
		must(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(indented.Bytes())),
	} {
		checkAnswers(t, must(parse(data)), answers(t, "testdata/llama2"))
	}
}

func TestRoundTrip(t *testing.T) {
	for _, family := range lossless {
		tok := load(family)
		rapid.Check(t, func(t *rapid.T) {
			text := rapid.String().Draw(t, "text")
			if got := tok.Decode(must(encode(tok, text, false)), false); got != text {
				t.Fatalf("%s: got %q", family, got)
			}
		})
	}
}

// A quadratic step anywhere would take hours over these.
func TestLongRuns(t *testing.T) {
	for _, family := range []string{"llama3", "llama2"} {
		tok := load(family)
		for _, unit := range []string{"a", " ", "\n", " \n", "7", "龘"} {
			text := strings.Repeat(unit, 200_000) + "x"
			ids, err := encode(tok, text, false)
			if err != nil || tok.Decode(ids, false) != text {
				t.Errorf("%s: a run of %q did not come back: %v", family, unit, err)
			}
		}
	}
}

func TestConcurrentUseWhileTheCacheTurnsOver(t *testing.T) {
	tok, all := load("llama2"), answers(t, "testdata/llama2")
	var group sync.WaitGroup
	for range 4 {
		group.Go(func() { checkAnswers(t, tok, all) })
	}
	for i := range maxCachedWords + 1 {
		must(encode(tok, strconv.Itoa(i), false))
	}
	group.Wait()
	if n := len(tok.model.cache); n > maxCachedWords {
		t.Errorf("the cache holds %d words; want at most %d", n, maxCachedWords)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(`{"added_tokens":[{"id":5,"content":" ","lstrip":true,"rstrip":true,"normalized":true}],
		"normalizer":{"type":"Sequence","normalizers":[{"type":"Replace","pattern":{"String":"x"},"content":""}]},
		"pre_tokenizer":{"type":"Sequence","pretokenizers":[{"type":"Metaspace","replacement":"▁"},
			{"type":"Split","pattern":{"Regex":"a*|b"},"behavior":"Contiguous","invert":true}]},
		"post_processor":{"type":"TemplateProcessing","single":[{"SpecialToken":{"id":"s"}},{"Sequence":{}}],
			"special_tokens":{"s":{"ids":[3]}}},
		"decoder":{"type":"Sequence","decoders":[{"type":"ByteFallback"},{"type":"Metaspace","replacement":"▁"}]},
		"model":{"vocab":{"a":0,"b":1,"ab":2,"?":3,"<0xC3>":4},"merges":["a b"],"unk_token":"?","byte_fallback":true}}`),
		"ab  xé aab")
	f.Fuzz(func(t *testing.T, data []byte, text string) {
		tok, err := parse(data)
		if err != nil {
			return
		}
		ids, _ := encode(tok, text, true)
		if ids != nil && !slices.IsSorted(offsets(tok.Positions(text, ids, true))) {
			t.Errorf("the offsets of %v fall", ids)
		}
		if slices.ContainsFunc(ids, func(id int32) bool { return id < 0 || int(id) >= tok.Size() }) {
			t.Errorf("%v has an id outside the vocabulary of %d", ids, tok.Size())
		}
	})
}

func FuzzRoundTrip(f *testing.F) {
	var tokenizers []*Tokenizer
	for _, family := range lossless {
		tokenizers = append(tokenizers, load(family))
	}
	f.Add("it's 1234 a🦩龘b\r\n  <|eot_id|>")
	f.Fuzz(func(t *testing.T, text string) {
		for i, tok := range tokenizers {
			if ids, err := encode(tok, text, false); err == nil && tok.Decode(ids, false) != text {
				t.Errorf("%s: got %q", lossless[i], tok.Decode(ids, false))
			}
		}
	})
}

// The text is English prose, and after the first round its words are cached.
func BenchmarkEncode(b *testing.B) {
	text := string(must(os.ReadFile("../../../LICENSE")))
	parent := publishedTokenizers(b)
	for _, entry := range must(os.ReadDir(parent)) {
		if !entry.IsDir() {
			continue
		}
		b.Run(entry.Name(), func(b *testing.B) {
			tok := must(loadFolder(filepath.Join(parent, entry.Name())))
			b.SetBytes(int64(len(text)))
			b.ReportAllocs()
			for b.Loop() {
				must(encode(tok, text, true))
			}
		})
	}
}

func BenchmarkParse(b *testing.B) {
	data := must(os.ReadFile(filepath.Join(publishedTokenizers(b), "gpt2", "tokenizer.json")))
	for b.Loop() {
		must(parse(data))
	}
}

// BenchmarkRefuse gives 8 MiB of one character to a model with a context of 8,192 tokens.
func BenchmarkRefuse(b *testing.B) {
	tok := must(loadFolder(filepath.Join(publishedTokenizers(b), "SmolLM2-135M-Instruct")))
	for name, unit := range map[string]string{"digits": "7", "letters": "a", "spaces": " "} {
		text := strings.Repeat(unit, 8<<20)
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if _, err := tok.Encode(b.Context(), text, Options{MaxTokens: 8192}); err == nil {
					b.Fatal("the text was taken")
				}
			}
		})
	}
}
