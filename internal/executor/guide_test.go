package executor

import (
	"errors"
	"slices"
	"testing"

	"github.com/aloft/aloft/internal/op"
)

// hashGuide draws its mask from all the tokens so far, so a mask for another position shows at once.
type hashGuide struct {
	hash  uint64
	vocab int
}

func (g hashGuide) Mask() op.Mask  { return op.Mask{uint32(g.hash>>8|g.hash>>32) & (1<<g.vocab - 1)} }
func (g hashGuide) Complete() bool { return g.hash%2 == 0 }

func (g hashGuide) Next(token int32) Guide {
	if !g.Mask().Allows(token) {
		return nil
	}
	return hashGuide{mix(g.hash, token), g.vocab}
}

// spelling allows its tokens one after another, and then only endToken.
type spelling []int32

const endToken = 31

func (s spelling) Mask() op.Mask  { return op.Mask{1 << append(slices.Clip(s), endToken)[0]} }
func (s spelling) Complete() bool { return len(s) == 0 }

func (s spelling) Next(token int32) Guide {
	if len(s) == 0 || s[0] != token {
		return nil
	}
	return s[1:]
}

func TestAGuideThatLeavesNoTokenEndsCleanly(t *testing.T) {
	onFakeDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		bystander := submit(t, e, Request{Prompt: prompt(1, 5), MaxTokens: 100})
		for name, c := range map[string]struct {
			minTokens int
			badWords  [][]int32
			want      []int32
			finish    FinishReason
			err       error
		}{
			"nothing banned":        {want: []int32{4, 5, 6, endToken}, finish: EndToken},
			"min_tokens":            {minTokens: 9, want: []int32{4, 5, 6}, finish: StopWord},
			"a bad word on the way": {badWords: [][]int32{{5, 6}}, want: []int32{4, 5}, finish: Failed, err: ErrNoToken},
		} {
			result, err := submit(t, e, Request{
				Prompt: prompt(2, 5), MaxTokens: 20, Guide: spelling{4, 5, 6},
				EndTokens: []int32{endToken}, MinTokens: c.minTokens, Sampling: Sampling{BadWords: c.badWords},
			}).Wait()
			if got := result.Outputs[0]; !slices.Equal(got.Tokens, c.want) || got.Finish != c.finish || !errors.Is(err, c.err) {
				t.Errorf("%s: got %v, %v and error %v", name, got.Tokens, got.Finish, err)
			}
		}
		if got := wait(t, bystander).Outputs[0]; len(got.Tokens) != 100 {
			t.Errorf("the request beside them got %+v", got)
		}
	})
}
