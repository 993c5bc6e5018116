package engine

import (
	"fmt"

	"github.com/aloft/aloft/internal/op"
)

// settleQuantization fits the options to a checkpoint that is quantized already. --quantization may name the
// checkpoint's own format, and then has no effect.
func (s *source) settleQuantization(o *Options) error {
	q := s.architecture.Quantized
	if q.Format != op.Unquantized {
		if o.Quantization != "none" && o.Quantization != q.Format.String() {
			return fmt.Errorf("--quantization is %s, and the weights of %s are %v already", o.Quantization, s.name, q.Format)
		}
		o.Quantization = "none"
	}
	for _, remark := range q.Remarks {
		o.Log.Info(remark)
	}
	return nil
}

// quantization names the format that the layers run in.
func (s *source) quantization(o *Options) string {
	if format := s.architecture.Quantized.Format; format != op.Unquantized {
		return format.String()
	}
	return o.Quantization
}
