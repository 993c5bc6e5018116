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

func (g hashGuide) allowed() op.Mask { return op.Mask{uint32(g.hash>>8|g.hash>>32) & (1<<g.vocab - 1)} }

func (g hashGuide) Mask() (op.Mask, error) { return g.allowed(), nil }
func (g hashGuide) Complete() bool         { return g.hash%2 == 0 }

func (g hashGuide) Next(token int32) (Guide, bool) {
	return hashGuide{mix(g.hash, token), g.vocab}, g.allowed().Allows(token)
}

// spelling allows its tokens one after another, and then only endToken. It fails at a token 0.
type spelling []int32

const endToken = 31

func (s spelling) due() int32     { return append(slices.Clip(s), endToken)[0] }
func (s spelling) Complete() bool { return len(s) == 0 }

func (s spelling) Mask() (op.Mask, error) {
	if s.due() == 0 {
		return nil, errFault
	}
	return op.Mask{1 << s.due()}, nil
}

func (s spelling) Next(token int32) (Guide, bool) { return s[min(len(s), 1):], token == s.due() }

func TestAGuideThatLeavesNoTokenEndsCleanly(t *testing.T) {
	onFakeDevice(t, testConfig(vocab), hashModel(vocab, 0), func(t *testing.T, e *Executor) {
		bystander := submit(t, e, Request{Prompt: prompt(1, 5), MaxTokens: 100})
		for name, c := range map[string]struct {
			guide     spelling
			minTokens int
			badWords  [][]int32
			want      []int32
			finish    FinishReason
			err       error
		}{
			"nothing banned":        {guide: spelling{4, 5, 6}, want: []int32{4, 5, 6, endToken}, finish: EndToken},
			"min_tokens":            {guide: spelling{4, 5, 6}, minTokens: 9, want: []int32{4, 5, 6}, finish: StopWord},
			"a bad word on the way": {guide: spelling{4, 5, 6}, badWords: [][]int32{{5, 6}}, want: []int32{4, 5}, finish: Failed, err: ErrNoToken},
			"a guide that fails":    {guide: spelling{4, 0}, want: []int32{4}, finish: Failed, err: errFault},
		} {
			result, err := submit(t, e, Request{
				Prompt: prompt(2, 5), MaxTokens: 20, Guide: c.guide,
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
