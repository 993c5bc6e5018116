package tokenizer

import (
	"cmp"
	"encoding/base64"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// The byte-level vocabularies that come without a tokenizer.json: GPT-2's pair of files, and
// tiktoken's ranks, alone or inside Mistral's tekken.json.

const (
	// tiktokenWords is cl100k's pattern, which transformers assumes since the ranks come without one.
	tiktokenWords = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	// kimiWords is the pattern of the class that Moonshot's checkpoints bring as code.
	kimiWords = `[\p{Han}]+` +
		`|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?` +
		`|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+[\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?` +
		`|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	// maxReserved bounds the placeholders that a file can ask for. Tekken has 1,000.
	maxReserved = 1 << 16
)

func readVocabAndMerges(vocab, merges []byte) (*file, error) {
	model := new(modelSpec)
	merges, err := decodeText(merges)
	if err = cmp.Or(err, decodeJSON(vocab, &model.Vocab)); err != nil {
		return nil, err
	}
	for line := range strings.FieldsFuncSeq(string(merges), func(r rune) bool { return r == '\n' || r == '\r' }) {
		if line = strings.Trim(line, " \t"); line != "" && !strings.HasPrefix(line, "#version") {
			model.Merges = append(model.Merges, strings.Split(line, " "))
		}
	}
	if model.Merges == nil {
		return nil, fmt.Errorf("its %s is empty", mergesFile)
	}
	return &file{Model: model}, nil
}

// readTiktoken reads lines of a token in base64 and its rank.
func readTiktoken(data []byte, s *settings, model Model) (*file, error) {
	data, err := decodeText(data)
	if err != nil {
		return nil, err
	}
	vocab, number := map[string]int32{}, 0
	for line := range strings.Lines(string(data)) {
		number++
		fields := append(strings.Fields(line), "")
		if len(fields) == 1 {
			continue
		}
		token, tokenErr := base64.StdEncoding.DecodeString(fields[0])
		rank, rankErr := strconv.ParseInt(fields[1], 10, 32)
		if len(fields) != 3 || tokenErr != nil || rankErr != nil {
			return nil, fmt.Errorf("this is no SentencePiece model, and line %d is not tiktoken's token in base64 and its rank", number)
		}
		vocab[toByteLevel(string(token))] = int32(rank)
	}

	words := tiktokenWords
	if name := s.className(model); name == "TikTokenTokenizer" && s.hasRemoteCode() {
		words = kimiWords
	} else if s.hasRemoteCode() && !isBuiltIn(name) {
		return nil, fmt.Errorf("the class %q splits words in its own Python code: save a tokenizer.json with it", name)
	}
	f, err := fromRanks(vocab, words)
	if err != nil {
		return nil, err
	}
	last := slices.Max(append(slices.Collect(maps.Keys(s.Added)), 0))
	if int(last)-len(vocab) > maxReserved {
		return nil, fmt.Errorf("%s has a token with id %d, far beyond these %d", settingsFile, last, len(vocab))
	}
	for id := int32(len(vocab)); id <= last; id++ {
		f.AddedTokens = append(f.AddedTokens, specialToken(cmp.Or(s.Added[id].Content, fmt.Sprintf("<|reserved_token_%d|>", id))))
	}
	for _, token := range s.extra {
		f.AddedTokens = append(f.AddedTokens, specialToken(token.Content))
	}
	return f, nil
}

// readTekken gives the first ids to the special tokens, and the rest to the ranks.
func readTekken(data []byte) (*file, error) {
	var tekken struct {
		Config struct {
			Pattern  string `json:"pattern"`
			Size     int    `json:"default_vocab_size"`
			Specials int    `json:"default_num_special_tokens"`
		} `json:"config"`
		Vocab []struct {
			Bytes []byte `json:"token_bytes"`
		} `json:"vocab"`
		Specials []struct {
			Rank int    `json:"rank"`
			Text string `json:"token_str"`
		} `json:"special_tokens"`
	}
	if err := decodeJSON(data, &tekken); err != nil {
		return nil, err
	}
	if tekken.Specials == nil {
		return nil, errors.New(`there is no "special_tokens" section, as in the oldest files: use the checkpoint's tokenizer.json`)
	}
	specials, names := max(tekken.Config.Specials, len(tekken.Specials)), map[int]string{}
	if specials > maxReserved {
		return nil, fmt.Errorf("there are %d special tokens, and the most is %d", specials, maxReserved)
	}
	for _, token := range tekken.Specials {
		names[token.Rank] = token.Text
	}
	vocab := map[string]int32{}
	for rank, token := range tekken.Vocab {
		if id := specials + rank; id < tekken.Config.Size || tekken.Config.Size == 0 {
			vocab[toByteLevel(string(token.Bytes))] = int32(id)
		}
	}
	f, err := fromRanks(vocab, tekken.Config.Pattern)
	if err != nil {
		return nil, err
	}
	for id := range specials {
		name := cmp.Or(names[id], fmt.Sprintf("<SPECIAL_%d>", id))
		vocab[name], f.AddedTokens = int32(id), append(f.AddedTokens, specialToken(name))
	}
	return f, nil
}

func fromRanks(vocab map[string]int32, words string) (*file, error) {
	if len(vocab) == 0 {
		return nil, errors.New("there are no tokens")
	}
	byRank := slices.SortedFunc(maps.Keys(vocab), func(a, b string) int { return cmp.Compare(vocab[a], vocab[b]) })
	merges := deriveMerges(byRank, func(a, b mergeSpec) int { return cmp.Compare(vocab[a[0]], vocab[b[0]]) })
	return &file{
		Model:        &modelSpec{Type: "BPE", Vocab: vocab, Merges: merges, IgnoreMerges: true},
		PreTokenizer: splitters(isolate(words), byteLevel(false, false)),
		Decoder:      &decoderSpec{Type: "ByteLevel"},
	}, nil
}

// deriveMerges returns every way to join two of the tokens into a third, in the tokens' order.
// compare orders the ways to make one token.
func deriveMerges(tokens []string, compare func(a, b mergeSpec) int) (merges []mergeSpec) {
	known := make(map[string]bool, len(tokens))
	for _, token := range tokens {
		known[token] = true
	}
	for _, token := range tokens {
		first := len(merges)
		for at := range token {
			if at > 0 && known[token[:at]] && known[token[at:]] {
				merges = append(merges, mergeSpec{token[:at], token[at:]})
			}
		}
		slices.SortFunc(merges[first:], compare)
	}
	return merges
}
