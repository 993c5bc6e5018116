package tokenizer

import (
	"bytes"
	"cmp"
	"slices"
	"strconv"
	"strings"
)

// A class is a tokenizer class of transformers 5. All but the generic one, which is the zero value,
// take only the vocabulary, the merges and the post-processor from tokenizer.json.
type class struct {
	// pipeline sets everything else.
	pipeline func(f *file, s *settings)
	// tokens are the special tokens that the settings need not name.
	tokens []namedToken
	// resetsFrame drops the post-processor, and resetsSpecial the flags of the special tokens.
	resetsFrame, resetsSpecial bool
	addsBOS, infills           bool
}

const (
	genericClass = "TokenizersBackend"
	endOfText    = "<|endoftext|>"

	qwen2Words  = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	qwen35Words = `(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+`
	// tekkenWords is the pattern that some of Mistral's tokenizer.json files should have had.
	tekkenWords = `[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+` +
		`|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*` +
		`|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`
)

var (
	gpt2Tokens  = []namedToken{named("bos_token", endOfText), named("eos_token", endOfText), named("unk_token", endOfText)}
	qwenTokens  = []namedToken{named("eos_token", endOfText), named("unk_token", endOfText), named("pad_token", endOfText)}
	llamaTokens = []namedToken{named("bos_token", "<s>"), named("eos_token", "</s>"), named("unk_token", "<unk>")}
)

// classes has those of the model families. Any other name stands for the generic class.
var classes = map[string]class{
	"GPT2Tokenizer":    {pipeline: gpt2Pipeline, tokens: gpt2Tokens},
	"CodeGenTokenizer": {pipeline: gpt2Pipeline, tokens: gpt2Tokens},
	"GPTNeoXTokenizer": {pipeline: neoXPipeline, tokens: append(slices.Clip(gpt2Tokens), named("pad_token", "<|padding|>")), resetsFrame: true},
	"Qwen2Tokenizer":   {pipeline: qwenPipeline(qwen2Words), tokens: qwenTokens, resetsSpecial: true},
	"Qwen3_5Tokenizer": {pipeline: qwenPipeline(qwen35Words), tokens: qwenTokens},
	"LlamaTokenizer":   {pipeline: llamaPipeline, tokens: llamaTokens},
	"CodeLlamaTokenizer": {pipeline: codeLlamaPipeline, resetsFrame: true, addsBOS: true, infills: true, tokens: append(slices.Clip(llamaTokens),
		named("prefix_token", "▁<PRE>"), named("middle_token", "▁<MID>"), named("suffix_token", "▁<SUF>"),
		named("eot_token", "▁<EOT>"), named("fill_token", "<FILL_ME>"))},
	"GemmaTokenizer": {pipeline: gemmaPipeline, tokens: []namedToken{
		named("bos_token", "<bos>"), named("eos_token", "<eos>"), named("unk_token", "<unk>"),
		named("pad_token", "<pad>"), named("mask_token", "<mask>"),
	}},
}

// A registration is the class that transformers has for some model types. The model types without
// one, such as llama, go by the class that their files name.
type registration struct {
	class string
	// distrusts marks the model types whose published files name a wrong class.
	distrusts  bool
	modelTypes string
}

var registrations = []registration{
	{"GPT2Tokenizer", false, "gpt2 gptj opt phi starcoder2"},
	{"GPTNeoXTokenizer", false, "gpt_neox mamba mamba2"},
	{"Qwen2Tokenizer", true, "qwen2"},
	{"Qwen2Tokenizer", false, "qwen2_moe qwen3 qwen3_moe qwen3_next"},
	{"Qwen3_5Tokenizer", true, "qwen3_5 qwen3_5_moe qwen3_5_moe_text"},
	{"Qwen3_5Tokenizer", false, "qwen3_5_text"},
	{"GemmaTokenizer", false, "gemma gemma2 gemma3 gemma3_text"},
	{genericClass, true, "phi3 minimax_m2 nemotron"},
	{genericClass, false, "gpt_bigcode granite granitemoe granitemoehybrid granitemoeshared glm glm4 glm4_moe glm4_moe_lite " +
		"kimi_k25 kimi_linear mistral mistral3 ministral ministral3 mixtral"},
}

// chooseClass decides as AutoTokenizer does when it may not run a checkpoint's code. byteLevel is
// whether there is a byte-level tokenizer.json.
func chooseClass(s *settings, model Model, byteLevel bool) class {
	var registered registration
	for _, r := range registrations {
		if slices.Contains(strings.Fields(r.modelTypes), model.Type) {
			registered = r
		}
	}
	name := s.className(model)
	switch {
	case name == "":
		name = registered.class
	case s.hasRemoteCode():
	case registered.distrusts || registered.class == genericClass:
		name = registered.class
	case name == "LlamaTokenizer" && byteLevel: // as in DeepSeek's files, where the class would garble the text
		name = genericClass
	}
	return classes[name]
}

func isBuiltIn(name string) bool {
	return classes[name].pipeline != nil || slices.Contains([]string{"", genericClass, "PreTrainedTokenizer"}, name)
}

func isByteLevel(tokenizerJSON []byte) bool {
	text, _ := decodeText(tokenizerJSON) // parseFile reports the error
	return bytes.Contains(text, []byte(`"ByteLevel"`))
}

func (c class) rebuild(old *file, s *settings) *file {
	model := &modelSpec{Type: "BPE", Vocab: old.Model.Vocab, Merges: old.Model.Merges}
	f := &file{Model: model, PostProcessor: old.PostProcessor}
	s.setDefaults(c.tokens...)
	c.pipeline(f, s)
	return f
}

func gpt2Pipeline(f *file, s *settings) {
	f.PreTokenizer, f.Decoder = byteLevel(isTrue(s.AddPrefixSpace), true), &decoderSpec{Type: "ByteLevel"}
}

func neoXPipeline(f *file, s *settings) {
	gpt2Pipeline(f, s)
	f.Normalizer = &normalizerSpec{Type: "NFC"}
}

func qwenPipeline(words string) func(*file, *settings) {
	return func(f *file, s *settings) {
		neoXPipeline(f, s)
		f.PreTokenizer = splitters(isolate(words), byteLevel(isTrue(s.AddPrefixSpace), false))
	}
}

func llamaPipeline(f *file, s *settings) {
	scheme := "first"
	if !orTrue(s.AddPrefixSpace) {
		scheme = "never"
	} else if isTrue(s.Legacy) {
		scheme = "always"
	}
	f.Model.FuseUnk, f.Model.ByteFallback = true, true
	f.PreTokenizer, f.Decoder = markSpaces(scheme), unmarkSpaces(true, scheme != "never")
}

func codeLlamaPipeline(f *file, s *settings) {
	llamaPipeline(f, &settings{AddPrefixSpace: s.AddPrefixSpace})
	f.Model.UnkToken, f.Decoder = s.token("unk_token").Content, unmarkSpaces(true, true)
}

func gemmaPipeline(f *file, s *settings) {
	f.Model.FuseUnk, f.Model.ByteFallback, f.Model.UnkToken = true, true, s.token("unk_token").Content
	f.Normalizer, f.Decoder = replace(patternSpec{String: " "}, spaceMark), unmarkSpaces(true, false)
}

// largeVocabulary is the size above which transformers takes one of Mistral's tokenizers for Tekken.
const largeVocabulary = 100_000

// isOldMistral reports whether fix_mistral_regex applies: to Mistral's models as transformers 4 saved them.
func (m Model) isOldMistral() bool {
	major, _, _ := strings.Cut(m.Version, ".")
	release, _ := strconv.Atoi(cmp.Or(major, "0"))
	return release < 5 && slices.Contains([]string{"mistral", "mistral3", "ministral"}, m.Type)
}

func (f *file) fixMistralPattern() {
	switch old := f.PreTokenizer; {
	case old == nil:
	case old.Type == "Sequence" && len(old.Pretokenizers) > 0:
		old.Pretokenizers[0] = isolate(tekkenWords)
	case old.Type == "Metaspace":
		f.PreTokenizer = splitters(isolate(tekkenWords), byteLevel(false, false))
	default:
		f.PreTokenizer = splitters(isolate(tekkenWords), old)
	}
}
