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
	for _, c := range []struct {
		family, text string
		want         []string
	}{
		{"gpt2", "a🦩龘b", []string{"a", "", "", "", "🦩", "", "", "龘", "b", ""}},
		{"gpt2", "a\xf0\x9f", []string{"a", "", "", "\ufffd"}},
		{"gpt2", "\xe9\xbeb", []string{"", "", "\ufffdb", ""}},
		{"gpt2", "\x80\x80é", []string{"\ufffd", "\ufffd", "", "é", ""}},
		{"gpt2", "\ufffd", []string{"", "", "\ufffd", ""}},
		{"llama2", "a🦩龘b", []string{"a", "", "", "", "🦩", "", "", "龘", "b", ""}},
		{"llama2", "a\xf0\x9f", []string{"a", "", "", "\ufffd\ufffd"}},
		{"llama2", "\xe9\xbeb", []string{"", "", "", "\ufffd\ufffd\ufffd"}},
	} {
		tok := load(c.family)
		if got := chunks(tok.NewStream(nil, true), spellOut(tok, c.text)); !slices.Equal(got, c.want) {
			t.Errorf("%s: %q streamed as %q; want %q", c.family, c.text, got, c.want)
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
		anyIDs := rapid.SliceOf(rapid.OneOf(rapid.Int32Range(-1, 130), rapid.Int32Range(-1, int32(tok.Size())+1)))
		rapid.Check(t, func(t *rapid.T) {
			context := must(encode(tok, rapid.String().Draw(t, "prompt"), true))
			ids, skip := anyIDs.Draw(t, "ids"), rapid.Bool().Draw(t, "skipSpecial")
			all := chunks(tok.NewStream(context, skip), ids)
			if slices.ContainsFunc(all, func(chunk string) bool { return !utf8.ValidString(chunk) }) {
				t.Fatalf("%s: a chunk of %q is not UTF-8", family, all)
			}
			got, want := tok.Decode(context, skip)+strings.Join(all, ""), tok.Decode(slices.Concat(context, ids), skip)
			if got != want && (!tok.decoder.byteFallback || !strings.Contains(got, "\ufffd")) {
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
