package lora

import (
	"cmp"
	"fmt"
	"regexp"

	"github.com/aloft/aloft/internal/op"
)

// copyName matches a whole token embedding or output matrix. PEFT saves both with an adapter whenever it
// thinks that the vocabulary may have changed, and under modules_to_save.
var copyName = regexp.MustCompile(`(?:^|\.)(?:(embed_tokens|wte|embed_in)|lm_head|embed_out)(?:\.(?:base_layer|original_module|modules_to_save)(?:\.default)?)?\.weight$`)

// checkCopy refuses an adapter's copy of an embedding or output matrix, unless it equals the model's.
func (t Target) checkCopy(name string, copied *op.Tensor) error {
	own := t.Embeddings.Output
	if copyName.FindStringSubmatch(name)[1] != "" {
		own = t.Embeddings.Input
	}
	refuse := func(reason string) error {
		return fmt.Errorf("tensor %.200q %s: merge the adapter into the model, or save it without that tensor if it was not trained", name, reason)
	}
	switch {
	case own == nil || copied == nil:
		return refuse("cannot be compared with the model's")
	case own.Rows != copied.Rows || own.Cols != copied.Cols:
		return refuse(fmt.Sprintf("is %d x %d and the model's is %d x %d", copied.Rows, copied.Cols, own.Rows, own.Cols))
	}
	const rowsAtOnce = 64
	for first := 0; first < own.Rows; first += rowsAtOnce {
		rows := min(rowsAtOnce, own.Rows-first)
		ours, ourErr := readNumbers(own, first, rows)
		theirs, theirErr := readNumbers(copied, first, rows)
		if err := cmp.Or(ourErr, theirErr); err != nil {
			return err
		}
		for i, x := range ours {
			// Either copy may have been rounded to 16 bits, the adapter's in training and the model's in an
			// engine.
			if y := theirs[i]; y != x && y != op.F16.Round(x) && y != op.BF16.Round(x) && own.DType.Round(y) != x {
				return refuse(fmt.Sprintf("differs from the model's in row %d", first+i/own.Cols))
			}
		}
	}
	return nil
}
