package eval

import (
	"errors"
	"fmt"

	"github.com/aloft/aloft/internal/runtime/engine"
)

// Report is the result of evaluating one text.
type Report struct {
	Model  Subject `json:"model"`
	Window int     `json:"window"`
	// Tokens is the number of predicted tokens. Every measure is a mean over them.
	Tokens     int     `json:"tokens"`
	Perplexity float64 `json:"perplexity"`
	// Comparison is nil without a reference.
	*Comparison
}

// Comparison is how far a model lies from its reference.
type Comparison struct {
	Reference           Subject `json:"reference"`
	ReferencePerplexity float64 `json:"reference_perplexity"`
	// KLDivergence is KL(reference ‖ model) in nats.
	KLDivergence float64 `json:"kl_divergence"`
	// Top1Agreement is the fraction of positions at which both rank the same token first.
	Top1Agreement float64 `json:"top1_agreement"`
}

// Subject identifies a model, and the settings that affect its numerics.
type Subject struct {
	Name         string `json:"name"`
	Device       string `json:"device"`
	DType        string `json:"dtype"`
	Quantization string `json:"quantization"`
	KVCacheDType string `json:"kv_cache_dtype"`
}

func describe(name string, e *engine.Engine) Subject {
	return Subject{name, e.Info.Device, e.Info.DType, e.Info.Quantization, e.Info.KVCacheDType}
}

func (s Subject) String() string {
	return fmt.Sprintf("%s (%s, %s, quantization %s, KV cache %s)", s.Name, s.Device, s.DType, s.Quantization, s.KVCacheDType)
}

// String lays the report out for a person.
func (r Report) String() string {
	text := fmt.Sprintf("%s\n  perplexity %.4f over %d tokens, in windows of %d", r.Model, r.Perplexity, r.Tokens, r.Window)
	if r.Comparison != nil {
		text += fmt.Sprintf("\n  KL divergence %.4g, top-1 agreement %.2f%%\nagainst %s\n  perplexity %.4f",
			r.KLDivergence, 100*r.Top1Agreement, r.Reference, r.ReferencePerplexity)
	}
	return text
}

// Thresholds are the worst measures that pass. A nil one is not checked.
type Thresholds struct {
	MaxPerplexity, MaxKL, MinTop1 *float64
}

// Validate refuses thresholds that could not be checked or could never be met.
func (t Thresholds) Validate(hasReference bool) error {
	switch {
	case !hasReference && (t.MaxKL != nil || t.MinTop1 != nil):
		return errors.New("--max-kl and --min-top1 need a --reference")
	case t.MaxPerplexity != nil && !(*t.MaxPerplexity >= 1):
		return fmt.Errorf("--max-perplexity is %v, and must be at least 1", *t.MaxPerplexity)
	case t.MaxKL != nil && !(*t.MaxKL >= 0):
		return fmt.Errorf("--max-kl is %v, and must be at least 0", *t.MaxKL)
	case t.MinTop1 != nil && !(*t.MinTop1 >= 0 && *t.MinTop1 <= 1):
		return fmt.Errorf("--min-top1 is %v, and must be a share from 0 to 1", *t.MinTop1)
	}
	return nil
}

// Check returns an error for each of the validated thresholds that a report misses. NaN misses any.
func (t Thresholds) Check(r Report) error {
	var misses []error
	if t.MaxPerplexity != nil && !(r.Perplexity <= *t.MaxPerplexity) {
		misses = append(misses, fmt.Errorf("the perplexity, %.6g, is above --max-perplexity %v", r.Perplexity, *t.MaxPerplexity))
	}
	if t.MaxKL != nil && !(r.KLDivergence <= *t.MaxKL) {
		misses = append(misses, fmt.Errorf("the KL divergence, %.6g, is above --max-kl %v", r.KLDivergence, *t.MaxKL))
	}
	if t.MinTop1 != nil && !(r.Top1Agreement >= *t.MinTop1) {
		misses = append(misses, fmt.Errorf("the top-1 agreement, %.6g, is below --min-top1 %v", r.Top1Agreement, *t.MinTop1))
	}
	return errors.Join(misses...)
}
