package tokenizer

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

func offsets(positions []Position) (all []int) {
	for _, position := range positions {
		all = append(all, position.Offset)
	}
	return all
}

func TestTokensStandAtTheirPositions(t *testing.T) {
	parts := rapid.SampledFrom([]string{
		" ", "  ", "\n", "the", "we sail", "12", "é", "e\u0301", "\u1112\u1161\u11ab", "🦩", "▁", "<s>", "<|im_end|>", "[INST]", "<left>", "<right>",
	})
	for _, family := range []string{"gpt2", "qwen", "pythia", "llama3", "llama2", "mistral", "gemma"} {
		tok := load(family)
		rapid.Check(t, func(t *rapid.T) {
			text := strings.Join(rapid.SliceOf(parts).Draw(t, "parts"), "")
			ids, chars := must(encode(tok, text, true)), []rune(text)
			positions := tok.Positions(text, ids, true)
			if !slices.IsSorted(offsets(positions)) {
				t.Fatalf("%s: the offsets are %v", family, offsets(positions))
			}
			for i := len(tok.Opening()); i < len(ids); i++ {
				own := string(tok.TokenBytes(ids[i]))
				if positions[i].Bare {
					own = string(tok.BareBytes(ids[i]))
				}
				rest := strings.ReplaceAll(string(chars[positions[i].Offset:]), spaceMark, " ")
				if isASCII := utf8.RuneCountInString(own) == len(own) && utf8.ValidString(own); isASCII && !strings.HasPrefix(rest, own) {
					t.Fatalf("%s: token %d, %q, is placed at %q", family, i, own, rest)
				}
			}
		})
	}
}

func TestPositionsPassOverWhatHasNoToken(t *testing.T) {
	tok := load("added_token_flags")
	for text, want := range map[string]string{
		"a   <left>":  "<left>",
		"<right>   a": "a",
		"龘龘龘a":        "a",
		"ｆｕｌｌ<left>":  "<left>",
	} {
		ids := must(encode(tok, text, true))
		positions := tok.Positions(text, ids, true)
		if got := string([]rune(text)[positions[len(ids)-2].Offset:]); got != want || positions[len(ids)-1].Offset != utf8.RuneCountInString(text) {
			t.Errorf("%q has the offsets %v, and its last token is placed at %q", text, offsets(positions), got)
		}
	}
}

func TestTokenAfterABrokenCharacterIsPositiondAfterIt(t *testing.T) {
	tok := load("gpt2")
	var got []Position
	stream := tok.NewStream(nil, true)
	for _, id := range spellOut(tok, "é\xf0\x9fab") {
		got = append(got, stream.PushPosition(id))
	}
	if want := []int{0, 0, 1, 1, 2, 3}; !slices.Equal(offsets(got), want) {
		t.Errorf("got %v; want %v", offsets(got), want)
	}
}
