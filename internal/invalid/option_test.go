package invalid

import (
	"errors"
	"fmt"
	"io/fs"
	"testing"
)

func TestAsFlags(t *testing.T) {
	for message, want := range map[string]string{
		fmt.Sprintf("%v is 9", MaxSeqLen):                             "--max-seq-len is 9",
		fmt.Sprintf("lower %v, %v or %v.", TPSize, DType, LoRA):       "lower --tp-size, --dtype or --lora.",
		fmt.Sprintf("rank 1: %v: (%v)", KVCacheDType, MaxLoRARank):    "rank 1: --kv-cache-dtype: (--max-lora-rank)",
		fmt.Sprintf("%v %v %v", DeviceIDs, GPUsPerNode, MaxLoRAs):     "--device-ids --gpus-per-node --max-loras",
		`open /models/Options.Device: "Options.Threads", Options.Own`: `open /models/Options.Device: "Options.Threads", Options.Own`,
	} {
		if got := AsFlags(message); got != want {
			t.Errorf("%q became %q, want %q", message, got, want)
		}
	}
}

func TestAnOptionErrorKeepsItsOptionAndItsCause(t *testing.T) {
	for want, err := range map[string]error{
		"Options.LoRARoot cannot be read: file does not exist": LoRARoot.Errorf("cannot be read: %w", fs.ErrNotExist),
		"Options.LoRARoot: file does not exist":                LoRARoot.Wrap(fs.ErrNotExist),
		"file does not exist":                                  LoRARoot.Blame(fs.ErrNotExist),
	} {
		blamed, ok := errors.AsType[*OptionError](fmt.Errorf("opening: %w", err))
		if !ok || blamed.Option != LoRARoot || !errors.Is(err, fs.ErrNotExist) || err.Error() != want {
			t.Errorf("got %#v (%v), want %q", err, err, want)
		}
	}
}
