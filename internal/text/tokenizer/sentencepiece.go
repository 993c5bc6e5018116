package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"google.golang.org/protobuf/encoding/protowire"
)

// The types of a piece and of a model, as sentencepiece_model.proto numbers them.
const (
	normalPiece      = 1
	controlPiece     = 3
	userDefinedPiece = 4

	unigramModel = 1
	bpeModel     = 2
)

// sentencePiece is what matters here of SentencePiece's ModelProto.
type sentencePiece struct {
	pieces       []piece
	modelType    uint64
	byteFallback bool
	unknown      string
	tokens       []namedToken // BOS, EOS and the unknown token, as far as there are any

	charsMap                                    []byte
	addDummyPrefix, squeezeSpaces, escapeSpaces bool
}

type piece struct {
	text  string
	score float32
	kind  uint64
}

// isSentencePiece looks for the tag of a first piece, and that of its text.
func isSentencePiece(data []byte) bool { return len(data) > 2 && data[0] == '\n' && data[2] == '\n' }

// readSentencePiece converts a tokenizer.model. With forClass, the result is only a vocabulary and its merges.
func readSentencePiece(data []byte, s *settings, forClass bool) (*file, error) {
	p, err := parseSentencePiece(data)
	if err != nil {
		return nil, err
	}
	if p.modelType != bpeModel {
		return nil, errors.New("this SentencePiece model is not BPE, and no other is supported")
	}
	s.additional = nil
	for _, piece := range p.pieces {
		if piece.kind == controlPiece || piece.kind == userDefinedPiece && forClass {
			s.additional = append(s.additional, addedToken{Content: piece.text, Special: piece.kind == controlPiece})
		}
	}
	if forClass {
		merges := deriveMerges(texts(p.pieces), func(a, b mergeSpec) int { return len(a[0]) - len(b[0]) })
		return &file{Model: &modelSpec{Vocab: p.vocab(), Merges: merges}}, nil
	}
	p.rename(s.Added)
	s.setDefaults(p.tokens...)
	if p.addDummyPrefix {
		for id, token := range s.Added {
			token.Normalized = false
			s.Added[id] = token
		}
	}
	return p.pipeline(orTrue(s.Legacy)), nil
}

// rename gives a piece the text of the added token that has its id, as fine-tunes do with unused pieces.
func (p *sentencePiece) rename(added map[int32]addedToken) {
	kept := p.vocab()
	maps.DeleteFunc(kept, func(_ string, id int32) bool { return added[id].Content != "" })
	for id, token := range added {
		if _, taken := kept[token.Content]; !taken && id >= 0 && int(id) < len(p.pieces) {
			p.pieces[id].text = token.Content
		}
	}
}

// pipeline follows the model's own options. legacy puts the dummy prefix after each added token too.
func (p *sentencePiece) pipeline(legacy bool) *file {
	normal, whole := p.ofKind(normalPiece), texts(p.ofKind(userDefinedPiece))
	slices.SortStableFunc(normal, func(a, b piece) int { return cmp.Compare(b.score, a.score) })
	model := &modelSpec{
		Type: "BPE", Vocab: p.vocab(), UnkToken: p.unknown, FuseUnk: true, ByteFallback: p.byteFallback, IgnoreMerges: len(whole) > 0,
		Merges: deriveMerges(texts(normal), func(a, b mergeSpec) int { return strings.Compare(a[0], b[0]) }),
	}

	var normalize []*normalizerSpec
	var split []*splitterSpec
	if len(p.charsMap) > 0 {
		normalize = append(normalize, &normalizerSpec{Type: "Precompiled", CharsMap: p.charsMap})
	}
	if p.squeezeSpaces {
		normalize = append(normalize, replace(patternSpec{Regex: `\A +| +\z`}, ""), replace(patternSpec{Regex: " {2,}"}, " "))
	}
	if p.escapeSpaces {
		normalize = append(normalize, replace(patternSpec{String: " "}, spaceMark))
	}
	if p.addDummyPrefix && legacy { // Metaspace adds no mark to a text that has one
		normalize = append(normalize, replace(patternSpec{Regex: `\A` + spaceMark}, spaceMark+spaceMark))
		split = append(split, markSpaces("always"))
	} else if p.addDummyPrefix {
		split = append(split, markSpaces("first"))
	}
	if len(whole) > 0 {
		slices.SortStableFunc(whole, func(a, b string) int { return len(b) - len(a) })
		for i := range whole {
			whole[i] = regexp.QuoteMeta(whole[i])
		}
		split = append(split, isolate(strings.Join(whole, "|")))
	}
	return &file{
		Model: model, Normalizer: &normalizerSpec{Type: "Sequence", Normalizers: normalize},
		PreTokenizer: splitters(split...), Decoder: unmarkSpaces(p.byteFallback, p.addDummyPrefix),
	}
}

func (p *sentencePiece) vocab() map[string]int32 {
	vocab := make(map[string]int32, len(p.pieces))
	for id, piece := range p.pieces {
		vocab[piece.text] = int32(id)
	}
	return vocab
}

func (p *sentencePiece) ofKind(kind uint64) []piece {
	return slices.DeleteFunc(slices.Clone(p.pieces), func(piece piece) bool { return piece.kind != kind })
}

func texts(pieces []piece) []string {
	all := make([]string, len(pieces))
	for i, piece := range pieces {
		all[i] = piece.text
	}
	return all
}

func parseSentencePiece(data []byte) (*sentencePiece, error) {
	var r protoReader
	model := r.message(data)
	trainer, normalizer := r.message(model.last(2).bytes), r.message(model.last(3).bytes)
	p := &sentencePiece{
		modelType:      trainer.number(3, unigramModel),
		byteFallback:   trainer.number(35, 0) != 0,
		unknown:        cmp.Or(string(trainer.last(45).bytes), "<unk>"),
		charsMap:       normalizer.last(2).bytes,
		addDummyPrefix: normalizer.number(3, 1) != 0,
		squeezeSpaces:  normalizer.number(4, 1) != 0,
		escapeSpaces:   normalizer.number(5, 1) != 0,
	}
	for _, token := range []struct {
		name, text string
		idField    protowire.Number
	}{
		{"unk_token", p.unknown, 40},
		{"bos_token", cmp.Or(string(trainer.last(46).bytes), "<s>"), 41},
		{"eos_token", cmp.Or(string(trainer.last(47).bytes), "</s>"), 42},
	} {
		if int32(trainer.number(token.idField, 0)) >= 0 {
			p.tokens = append(p.tokens, named(token.name, token.text))
		}
	}
	for _, value := range model[1] {
		m := r.message(value.bytes)
		p.pieces = append(p.pieces, piece{string(m.last(1).bytes), math.Float32frombits(uint32(m.number(2, 0))), m.number(3, normalPiece)})
	}
	if r.err == nil && model[3] == nil { // it is written last
		r.err = errors.New("it is cut short")
	}
	if r.err != nil {
		return nil, fmt.Errorf("the SentencePiece model is damaged: %w", r.err)
	}
	return p, nil
}

// A protoMessage has the values of each field of a protocol buffer.
type protoMessage map[protowire.Number][]protoValue

type protoValue struct {
	number uint64
	bytes  []byte
}

func (m protoMessage) last(field protowire.Number) (value protoValue) {
	if values := m[field]; len(values) > 0 {
		value = values[len(values)-1]
	}
	return value
}

func (m protoMessage) number(field protowire.Number, absent uint64) uint64 {
	if m[field] == nil {
		return absent
	}
	return m.last(field).number
}

// A protoReader remembers its first error.
type protoReader struct{ err error }

func (r *protoReader) message(data []byte) protoMessage {
	m := protoMessage{}
	for len(data) > 0 && r.err == nil {
		field, kind, size := protowire.ConsumeField(data)
		if r.err = protowire.ParseError(size); r.err != nil {
			break
		}
		_, _, tagSize := protowire.ConsumeTag(data)
		var value protoValue
		switch body := data[tagSize:size]; kind {
		case protowire.VarintType:
			value.number, _ = protowire.ConsumeVarint(body)
		case protowire.Fixed32Type:
			bits, _ := protowire.ConsumeFixed32(body)
			value.number = uint64(bits)
		case protowire.BytesType:
			value.bytes, _ = protowire.ConsumeBytes(body)
		default:
		}
		m[field], data = append(m[field], value), data[size:]
	}
	return m
}
