package cpu

import (
	"fmt"
	"math/bits"

	"github.com/aloft/aloft/internal/op"
)

// validate refuses the settings that the kernels do not support.
func validate(p *op.Model, cfg op.Config) error {
	switch {
	case cfg.DType < op.F32 || cfg.DType > op.BF16 || cfg.KVDType < op.F32 || cfg.KVDType > op.FP8:
		return fmt.Errorf("the CPU cannot run activations in %v with a KV cache in %v", cfg.DType, cfg.KVDType)
	case cfg.Slots < 1 || cfg.MaxTokens < 1 || cfg.MaxSeqLen < 1:
		return fmt.Errorf("cannot run %d sequences of %d tokens in steps of %d", cfg.Slots, cfg.MaxSeqLen, cfg.MaxTokens)
	case cfg.BlockSize < op.MinBlockSize || cfg.BlockSize > op.MaxBlockSize || bits.OnesCount(uint(cfg.BlockSize)) != 1:
		return fmt.Errorf("block size %d is not a power of two from %d to %d", cfg.BlockSize, op.MinBlockSize, op.MaxBlockSize)
	case len(cfg.Blocks) != len(p.Groups) || cfg.HostBlocks != nil && len(cfg.HostBlocks) != len(p.Groups):
		return fmt.Errorf("pools of %v and %v blocks for %d KV groups", cfg.Blocks, cfg.HostBlocks, len(p.Groups))
	}
	if err := p.CheckCacheType(cfg.KVDType); err != nil {
		return err
	}
	for _, w := range p.Weights() {
		if w.Quantization.Format.Grouped() && !w.Quantization.Valid() {
			return fmt.Errorf("%s: %v does not take the group size %d", w.Parts[0].Matrix.Name, w.Quantization.Format, w.Quantization.GroupSize)
		}
	}
	return nil
}
