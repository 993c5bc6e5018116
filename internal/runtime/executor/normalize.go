package executor

import (
	"slices"
	"sort"
	"time"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/kv"
	"github.com/aloft/aloft/internal/runtime/sched"
)

// contextRoom is the limit on the output, lowered to fit the context length.
func (e *Executor) contextRoom(r *Request) int {
	return min(r.OutputLimit(), e.config.Runner.MaxSeqLen-len(r.Prompt))
}

// outputRoom is the limit on the output, lowered to fit the context length and the KV cache.
func (e *Executor) outputRoom(r *Request) int {
	return sort.Search(e.contextRoom(r), func(tokens int) bool {
		return !e.scheduler.Fits(len(r.Prompt), tokens+1, r.Sequences())
	})
}

// spec converts a checked request for the scheduler and the back end. Of its slices, only the prompt is not
// copied.
func (e *Executor) spec(r *Request) sched.Spec {
	room := e.outputRoom(r)
	spec := sched.Spec{
		Prompt:      r.Prompt,
		OutputLimit: room,
		ScorePrompt: r.PromptLogProbs || r.PromptLogits,
		Guided:      r.Guide != nil,
		Priority:    r.Priority,
		Salt:        r.CacheSalt,
		Adapter:     r.LoRA,
	}
	if e.recurrent {
		spec.Opening = firstMessage(r)
	}
	for _, keep := range r.Retention {
		spec.Retention = append(spec.Retention,
			kv.Retention{Start: keep.Start, End: keep.End, Priority: keep.Priority, Duration: time.Duration(keep.Duration)})
	}
	settings := adjustments(r, room)
	settings.Report = op.Report{
		LogProb: r.LogProbs || r.PromptLogProbs || r.TopLogProbs > 0,
		Logits:  r.Logits || r.PromptLogits,
		Top:     int32(min(r.TopLogProbs, e.config.Vocab)),
		Beam:    r.Width > 1,
	}
	if r.Width > 1 {
		// Each beam must offer Width candidates that do not end it.
		candidates := r.Width + len(r.StopTokenIDs) + len(r.StopWordIDs)
		settings.Report.Top = max(settings.Report.Top, int32(min(candidates, op.MaxTop, e.config.Vocab)))
	}
	for i := range r.Sequences() {
		if r.Width <= 1 {
			r.SetDraw(&settings, e.config.Vocab, r.firstIndex+i)
		}
		spec.Samplings = append(spec.Samplings, settings)
	}
	return spec
}

// firstMessage returns the length of a chat's first message, or 0. That is usually the system prompt with the
// tools, which other conversations share. Chat templates close a message with one of the model's end tokens,
// which some models also put first.
func firstMessage(r *Request) int {
	return 1 + slices.IndexFunc(r.Prompt[1:], func(token int32) bool { return slices.Contains(r.StopTokenIDs, token) })
}

// adjustments returns the settings that change logits, for an output of at most room tokens.
func adjustments(r *Request, room int) op.Sampling {
	settings := r.Adjustments(len(r.Prompt) + room)
	if r.MinTokens > 0 && len(r.StopTokenIDs) > 0 {
		settings.MinTokens, settings.EndTokens = int32(min(r.MinTokens, room)), slices.Clone(r.StopTokenIDs)
	}
	return settings
}
