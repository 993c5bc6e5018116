package tokenizer

// These functions write the parts of a tokenizer.json that classes and other vocabulary files imply.

func splitters(steps ...*splitterSpec) *splitterSpec {
	return &splitterSpec{Type: "Sequence", Pretokenizers: steps}
}

func isolate(expr string) *splitterSpec {
	return &splitterSpec{Type: "Split", Pattern: patternSpec{Regex: expr}, Behavior: "Isolated"}
}

func byteLevel(addPrefixSpace, useRegex bool) *splitterSpec {
	return &splitterSpec{Type: "ByteLevel", UseRegex: &useRegex, metaspaceSpec: metaspaceSpec{AddPrefixSpace: &addPrefixSpace}}
}

func markSpaces(prependScheme string) *splitterSpec {
	return &splitterSpec{Type: "Metaspace", Split: new(false), metaspaceSpec: metaspaceSpec{Replacement: spaceMark, PrependScheme: prependScheme}}
}

func replace(pattern patternSpec, content string) *normalizerSpec {
	return &normalizerSpec{Type: "Replace", replaceSpec: replaceSpec{pattern, content}}
}

// unmarkSpaces is the decoder of a SentencePiece-style vocabulary.
func unmarkSpaces(byteFallback, stripFirst bool) *decoderSpec {
	steps := []*decoderSpec{{Type: "Replace", replaceSpec: replaceSpec{patternSpec{String: spaceMark}, " "}}}
	if byteFallback {
		steps = append(steps, &decoderSpec{Type: "ByteFallback"})
	}
	if stripFirst {
		steps = append(steps, &decoderSpec{Type: "Fuse"}, &decoderSpec{Type: "Strip", Start: 1, replaceSpec: replaceSpec{Content: " "}})
	}
	return &decoderSpec{Type: "Sequence", Decoders: steps}
}
