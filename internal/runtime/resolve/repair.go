package resolve

import (
	"cmp"
	"fmt"
	"log/slog"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/source"
	"github.com/aloft/aloft/internal/weights/enginefile"
)

// repair fits the options to what an engine has fixed. A tuning option that conflicts with the build is changed,
// with a warning. A limit that would promise clients more than the engine was built for is refused.
func (m *Model) repair(fixed source.Fixed) error {
	if err := checkFixed(fixed); err != nil {
		return fmt.Errorf("the engine's %s: %w", enginefile.ConfigFile, err)
	}
	o, cache := &m.Options, &m.Options.KVCache
	warn := func(format string, args ...any) { m.remark(slog.LevelWarn, format, args...) }
	if fixed.MaxBatchSize > 0 && o.MaxBatchSize > fixed.MaxBatchSize {
		return invalid.MaxBatchSize.Errorf("is %d, and the engine was built for %d", o.MaxBatchSize, fixed.MaxBatchSize)
	}
	if fixed.MaxSeqLen > 0 && o.MaxSeqLen > fixed.MaxSeqLen {
		return invalid.MaxSeqLen.Errorf("is %d, and the engine was built for %d", o.MaxSeqLen, fixed.MaxSeqLen)
	}
	if o.GPUsPerNode == 0 && fixed.GPUsPerNode > 0 && len(o.DeviceIDs) > fixed.GPUsPerNode {
		return invalid.DeviceIDs.Errorf("names %d GPUs, and the engine was built for %d in a machine", len(o.DeviceIDs), fixed.GPUsPerNode)
	}
	if fixed.MaxNumTokens > 0 && o.MaxNumTokens > fixed.MaxNumTokens {
		warn("%v is lowered from %d to the engine's %d", invalid.MaxNumTokens, o.MaxNumTokens, fixed.MaxNumTokens)
		o.MaxNumTokens = fixed.MaxNumTokens
	}
	if fixed.TokensPerBlock > 0 && cache.TokensPerBlock > 0 && cache.TokensPerBlock != fixed.TokensPerBlock {
		warn("%v is changed from %d to the engine's %d", invalid.TokensPerBlock, cache.TokensPerBlock, fixed.TokensPerBlock)
	}
	if fixed.Quantization != "" && o.Quantization != "none" && o.Quantization != fixed.Quantization {
		warn("%v is changed from %s to the engine's, which is %s", invalid.Quantization, o.Quantization, fixed.Quantization)
	}
	if len(fixed.NoReuse) > 0 && !cache.NoReuse {
		for _, reason := range fixed.NoReuse {
			warn("prefix reuse is off, as the engine was built %s", reason)
		}
		cache.NoReuse, cache.HostBytes = true, 0
	}

	o.MaxBatchSize, o.MaxNumTokens = cmp.Or(o.MaxBatchSize, fixed.MaxBatchSize), cmp.Or(o.MaxNumTokens, fixed.MaxNumTokens)
	o.GPUsPerNode = cmp.Or(o.GPUsPerNode, fixed.GPUsPerNode)
	o.Quantization, cache.TokensPerBlock = cmp.Or(fixed.Quantization, o.Quantization), cmp.Or(fixed.TokensPerBlock, cache.TokensPerBlock)
	m.Architecture.DType = cmp.Or(dtypes[fixed.DType], m.Architecture.DType)
	return nil
}

// checkFixed holds an engine's limits to the ranges of the options. Its errors name the file's keys, and blame no
// option.
func checkFixed(fixed source.Fixed) error {
	if _, known := weightFormats[cmp.Or(fixed.Quantization, "none")]; !known {
		return fmt.Errorf("unknown quantization %q", fixed.Quantization)
	}
	return cmp.Or(
		checkBlockSize("tokens_per_block", fixed.TokensPerBlock),
		checkRange("max_batch_size", fixed.MaxBatchSize, MaxBatchSize),
		checkRange("max_num_tokens", fixed.MaxNumTokens, maxNumTokens),
		checkRange("max_seq_len", fixed.MaxSeqLen, maxCount),
		checkRange("max_beam_width", fixed.MaxBeamWidth, maxCount),
		checkRange("gpus_per_node", fixed.GPUsPerNode, maxCount),
	)
}
