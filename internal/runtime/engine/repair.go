package engine

import (
	"cmp"
	"fmt"

	"github.com/aloft/aloft/internal/weights/enginefile"
)

// repair fits the options to a built engine. A tuning option that conflicts with the build is changed, with a
// warning. A limit that would promise clients more than the engine was built for is refused.
func (o *Options) repair(built *enginefile.Config, header enginefile.Header) error {
	limits, cache := built.Limits, &o.KVCache
	warn := func(format string, args ...any) { o.Log.Warn(fmt.Sprintf(format, args...)) }
	if limits.MaxBatchSize > 0 && o.MaxBatchSize > limits.MaxBatchSize {
		return fmt.Errorf("--max-batch-size is %d, and the engine was built for %d", o.MaxBatchSize, limits.MaxBatchSize)
	}
	if limits.MaxSeqLen > 0 && o.MaxSeqLen > limits.MaxSeqLen {
		return fmt.Errorf("--max-seq-len is %d, and the engine was built for %d", o.MaxSeqLen, limits.MaxSeqLen)
	}
	if limits.MaxNumTokens > 0 && o.MaxNumTokens > limits.MaxNumTokens {
		warn("--max-num-tokens is lowered from %d to the engine's %d", o.MaxNumTokens, limits.MaxNumTokens)
		o.MaxNumTokens = limits.MaxNumTokens
	}
	if limits.TokensPerBlock > 0 && cache.TokensPerBlock > 0 && cache.TokensPerBlock != limits.TokensPerBlock {
		warn("--tokens-per-block is changed from %d to the engine's %d", cache.TokensPerBlock, limits.TokensPerBlock)
	}
	if o.Quantization != "none" && o.Quantization != header.Quantization {
		warn("--quantization is changed from %s to the engine's, which is %s", o.Quantization, header.Quantization)
	}
	if !cache.NoReuse && !limits.PagedContextFMHA {
		warn("prefix reuse is off, as the engine was built without paged context attention")
	}
	if !cache.NoReuse && limits.GatherContextLogits {
		warn("prefix reuse is off, as the engine was built to gather context logits")
	}
	if !limits.PagedContextFMHA || limits.GatherContextLogits {
		cache.NoReuse, cache.HostBytes = true, 0
	}

	o.MaxBatchSize, o.MaxNumTokens = cmp.Or(o.MaxBatchSize, limits.MaxBatchSize), cmp.Or(o.MaxNumTokens, limits.MaxNumTokens)
	o.GPUsPerNode = cmp.Or(o.GPUsPerNode, built.Model.Mapping.GPUsPerNode)
	o.Quantization, cache.TokensPerBlock = header.Quantization, cmp.Or(limits.TokensPerBlock, cache.TokensPerBlock)
	if err := cmp.Or(o.normalize(), atMost("max_seq_len", limits.MaxSeqLen, maxCount), atMost("max_beam_width", limits.MaxBeamWidth, maxCount)); err != nil {
		return fmt.Errorf("the engine's %s: %w", enginefile.ConfigFile, err)
	}
	return nil
}
