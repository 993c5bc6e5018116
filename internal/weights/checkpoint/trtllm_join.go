package checkpoint

import (
	"fmt"
	"maps"
	"slices"

	"github.com/aloft/aloft/internal/op"
)

// joinedSet is the tensors of a TensorRT-LLM checkpoint, each joined from its shards. A tensor that has no
// place in the Hugging Face model is nil, under its stored name.
type joinedSet map[string]*tensor

func (s joinedSet) names() []string { return slices.Sorted(maps.Keys(s)) }

func (s joinedSet) lookup(name string) (tensor, bool) {
	if t := s[name]; t != nil {
		return *t, true
	}
	return tensor{}, false
}

// joiner puts the shards of a TensorRT-LLM checkpoint together again. It keeps its first error.
type joiner struct {
	*trtllmConfig
	dir    string
	into   joinedSet
	shards []fileSet // of one pipeline stage
	layers int       // in the stages so far
	err    error
}

func (j *joiner) stage(stage int) {
	defer j.keepUnread()
	tp := j.Mapping.TP
	if stage == 0 {
		j.whole("model.embed_tokens", "transformer.vocab_embedding", j.Vocab, j.Width)
	}
	// Each stage counts its layers from 0.
	for i := 0; j.has(fmt.Sprintf("transformer.layers.%d.input_layernorm.weight", i)); i++ {
		ours, theirs := fmt.Sprintf("model.layers.%d.", j.layers), fmt.Sprintf("transformer.layers.%d.", i)
		j.layers++
		j.whole(ours+"input_layernorm", theirs+"input_layernorm", j.Width)
		j.whole(ours+"post_attention_layernorm", theirs+"post_layernorm", j.Width)

		q, kv := j.Heads/tp*j.HeadDim, max(j.KVHeads/tp, 1)*j.HeadDim
		qkv, copies := j.find(theirs+"attention.qkv", q+2*kv, j.Width), max(tp/j.KVHeads, 1)
		j.stack(ours+"self_attn.q_proj", qkv, stacked{0, q, 1}, j.Heads*j.HeadDim)
		j.stack(ours+"self_attn.k_proj", qkv, stacked{q, kv, copies}, j.KVHeads*j.HeadDim)
		j.stack(ours+"self_attn.v_proj", qkv, stacked{q + kv, kv, copies}, j.KVHeads*j.HeadDim)
		j.sideBySide(ours+"self_attn.o_proj", j.find(theirs+"attention.dense", j.Width, q))

		mlp := j.MLPWidth / tp
		j.stack(ours+"mlp.gate_proj", j.find(theirs+"mlp.fc", mlp, j.Width), stacked{0, mlp, 1}, j.MLPWidth)
		j.stack(ours+"mlp.up_proj", j.find(theirs+"mlp.gate", mlp, j.Width), stacked{0, mlp, 1}, j.MLPWidth)
		j.sideBySide(ours+"mlp.down_proj", j.find(theirs+"mlp.proj", j.Width, mlp))
	}
	if stage < j.Mapping.PP-1 {
		return
	}
	j.whole("model.norm", "transformer.ln_f", j.Width)
	if padded := (j.Vocab + tp - 1) / tp; j.has("lm_head.weight") {
		j.stack("lm_head", j.find("lm_head", padded, j.Width), stacked{0, padded, 1}, j.Vocab)
	}
}

func (j *joiner) has(name string) bool {
	_, ok := j.shards[0][name]
	return ok
}

// add records a module's joined weight.
func (j *joiner) add(module string, t *op.Tensor, shape ...int) {
	element := map[op.DType]string{op.F32: "F32", op.F16: "F16", op.BF16: "BF16"}[t.DType]
	j.into[module+".weight"] = &tensor{shape, element, j.dir, func(int) op.Source { return t.Source }}
}

// keepUnread records the tensors that find did not take from the shards, so that package model can check
// them.
func (j *joiner) keepUnread() {
	for _, shard := range j.shards {
		for name := range shard {
			if _, joined := j.into[name]; !joined && name != "transformer.vocab_embedding.weight" { // a later stage may have a copy
				j.into[name] = nil
			}
		}
	}
}

// find takes a tensor from each shard, or returns nil after an error.
func (j *joiner) find(name string, shape ...int) (all []*op.Tensor) {
	for _, shard := range j.shards {
		if j.err == nil {
			all = append(all, nil)
			all[len(all)-1], j.err = findNumbers(shard, j.dir, name+".weight", shape)
			delete(shard, name+".weight")
		}
		if j.err == nil && all[len(all)-1].DType != all[0].DType {
			j.err = fmt.Errorf("%s: the shards of %s differ in precision", j.dir, name)
		}
	}
	if j.err != nil {
		return nil
	}
	return all
}

func (j *joiner) whole(ours, theirs string, shape ...int) {
	if all := j.find(theirs, shape...); all != nil {
		j.add(ours, all[0], shape...)
	}
}

// stacked is a run of rows, taken from every stride-th shard.
type stacked struct{ first, rows, stride int }

func (j *joiner) stack(name string, shards []*op.Tensor, s stacked, rows int) {
	if shards == nil {
		return
	}
	held := (len(shards) + s.stride - 1) / s.stride * s.rows
	t := &op.Tensor{Name: name, DType: shards[0].DType, Rows: min(rows, held), Cols: shards[0].Cols}
	t.Source = op.SourceFunc(func(dst []byte, row int) error {
		for len(dst) > 0 {
			run := min(s.rows-row%s.rows, len(dst)/t.RowBytes())
			if err := shards[row/s.rows*s.stride].Source.ReadRows(dst[:run*t.RowBytes()], s.first+row%s.rows); err != nil {
				return err
			}
			dst, row = dst[run*t.RowBytes():], row+run
		}
		return nil
	})
	j.add(name, t, t.Rows, t.Cols)
}

func (j *joiner) sideBySide(name string, shards []*op.Tensor) {
	if shards == nil {
		return
	}
	t := &op.Tensor{Name: name, DType: shards[0].DType, Rows: shards[0].Rows, Cols: len(shards) * shards[0].Cols}
	t.Source = op.SourceFunc(func(dst []byte, first int) error {
		shardRows, width := make([]byte, len(dst)/len(shards)), shards[0].RowBytes()
		for i, shard := range shards {
			if err := shard.Source.ReadRows(shardRows, first); err != nil {
				return err
			}
			for row := range len(shardRows) / width {
				copy(dst[row*t.RowBytes()+i*width:], shardRows[row*width:][:width])
			}
		}
		return nil
	})
	j.add(name, t, t.Rows, t.Cols)
}
