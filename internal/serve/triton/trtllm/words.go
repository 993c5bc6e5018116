package trtllm

import (
	"context"
	"fmt"
	"slices"

	"github.com/aloft/aloft/internal/runtime/generation"
	"github.com/aloft/aloft/internal/serve/triton/tensor"
)

// A word list has two lines of equal length: the words' tokens end to end, padded with 0, and the
// offsets at which the words end, padded with -1. The words (5 7) and (9) are [[5 7 9] [2 3 -1]].

func splitWords(list []int32) (words [][]int32, err error) {
	tokens, ends := list[:len(list)/2], list[len(list)/2:]
	for len(ends) > 0 && ends[len(ends)-1] == -1 {
		ends = ends[:len(ends)-1]
	}
	start := int32(0)
	for _, end := range ends {
		if end <= start || int(end) > len(tokens) {
			return nil, fmt.Errorf("has the offset %d after %d: offsets must rise, to at most %d", end, start, len(tokens))
		}
		words, start = append(words, tokens[start:end]), end
	}
	return words, nil
}

func wordTokens(words [][]int32) (tokens int) {
	for _, word := range words {
		tokens += len(word)
	}
	return tokens
}

// joinWords returns a list whose lines have the given length, which must hold the words.
func joinWords(words [][]int32, length int) tensor.Tensor {
	tokens, ends := make([]int32, length), slices.Repeat([]int32{-1}, length)
	end := 0
	for i, word := range words {
		end += copy(tokens[end:], word)
		ends[i] = int32(end)
	}
	return tensor.Matrix(tokens, ends)
}

// encodeWords tokenizes stop words or bad words, and drops the empty ones with which clients pad their rows. For a
// model that generates, it also adds each word without the space that a tokenizer may put before it, and fails once
// all words together exceed maxTokens.
func (b *Batch) encodeWords(ctx context.Context, name string, texts []string, maxTokens int) (words [][]int32, err error) {
	tokens := 0
	for _, text := range texts {
		word, err := b.tokenize(ctx, name, text, false)
		if err != nil {
			return nil, err
		}
		if len(word) == 0 {
			continue
		}
		if tokens += len(word); tokens > maxTokens && b.model.Generates() {
			return nil, invalid(name, "has more than the limit of %d tokens", maxTokens)
		}
		words = append(words, word)
		if b.model.Generates() && len(text) <= generation.MaxWordBytes {
			if unspaced := b.engine.Unspaced(text); unspaced != nil {
				words = append(words, unspaced)
			}
		}
	}
	return words, nil
}
