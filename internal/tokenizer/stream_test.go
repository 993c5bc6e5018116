package tokenizer

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"
)

func chunks(s *Stream, ids []int32) (all []string) {
	for _, id := range ids {
		all = append(all, s.Push(id))
	}
	return append(all, s.Flush())
}

// spellOut returns one token for each byte of text.
func spellOut(tok *Tokenizer, text string) (ids []int32) {
	for i := range len(text) {
		ids = append(ids, int32(slices.IndexFunc(tok.tokens, func(t token) bool { return string(t.bytes) == text[i:i+1] })))
	}
	return ids
}

func TestStreamReleasesWholeCharactersAtOnce(t *testing.T) {
	for _, family := range []string{"gpt2", "llama2"} {
		tok := load(family)
		for text, want := range map[string][]string{
			"a🦩龘b":      {"a", "", "", "", "🦩", "", "", "龘", "b", ""},
			"a\xf0\x9f": {"a", "", "", "\ufffd"},
			"\xe9\xbeb": {"", "", "\ufffdb", ""},
			"\x80\x80é": {"\ufffd", "\ufffd", "", "é", ""},
			"\ufffd":    {"", "", "\ufffd", ""},
		} {
			if got := chunks(tok.NewStream(nil, true), spellOut(tok, text)); !slices.Equal(got, want) {
				t.Errorf("%s: %q streamed as %q; want %q", family, text, got, want)
			}
		}
	}
}

func TestStreamKeepsSpaces(t *testing.T) {
	for _, family := range []string{"llama2", "mistral"} {
		tok := load(family)
		ids := must(encode(tok, "we sail at dawn", false))
		for prompt, want := range map[string]string{"": "we sail at dawn", "Tomorrow": " we sail at dawn"} {
			stream := tok.NewStream(must(encode(tok, prompt, true)), true)
			if got := strings.Join(chunks(stream, ids), ""); got != want {
				t.Errorf("%s: after %q got %q; want %q", family, prompt, got, want)
			}
		}
	}
}

func TestStreamContinuesItsContext(t *testing.T) {
	for _, family := range []string{"llama3", "llama2", "gemma", "added_token_flags"} {
		tok := load(family)
		anyIDs := rapid.SliceOf(rapid.Int32Range(-1, int32(tok.Size())+1))
		rapid.Check(t, func(t *rapid.T) {
			context := must(encode(tok, rapid.String().Draw(t, "prompt"), true))
			ids, skip := anyIDs.Draw(t, "ids"), rapid.Bool().Draw(t, "skipSpecial")
			all := chunks(tok.NewStream(context, skip), ids)
			if slices.ContainsFunc(all, func(chunk string) bool { return !utf8.ValidString(chunk) }) {
				t.Fatalf("%s: a chunk of %q is not UTF-8", family, all)
			}
			got, want := tok.Decode(context, skip)+strings.Join(all, ""), tok.Decode(slices.Concat(context, ids), skip)
			if got != want {
				t.Fatalf("%s: got %q; want %q", family, got, want)
			}
		})
	}
}

func TestBrokenBytesDecodeAsTheyWouldAllAtOnce(t *testing.T) {
	tok := load("gpt2")
	rapid.Check(t, func(t *rapid.T) {
		data := string(rapid.SliceOf(rapid.SampledFrom([]byte("a\x80\x90\xa0\xbf\xc0\xc3\xe0\xed\xef\xf0\xf4\xff"))).Draw(t, "bytes"))
		if got, want := tok.Decode(spellOut(tok, data), true), must(unicode.UTF8.NewDecoder().String(data)); got != want {
			t.Fatalf("got %q; want %q", got, want)
		}
	})
}

// Hugging Face's tokenizers 0.23 lets such a token through, as it looks it up by
// its normalized text.
func TestSpecialTokenThatIsNormalizedIsSkipped(t *testing.T) {
	data := strings.Replace(string(source("llama2")), `"normalized":true,"special":false`, `"normalized":true,"special":true`, 1)
	tok := must(Parse([]byte(data)))
	if got := tok.Decode(must(encode(tok, "ahoy <|user|>", true)), true); got != "ahoy" {
		t.Errorf("got %q", got)
	}
}
