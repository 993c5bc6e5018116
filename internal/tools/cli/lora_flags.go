package cli

import (
	"errors"
	"strings"

	"github.com/spf13/pflag"

	"github.com/aloft/aloft/internal/runtime/engine"
)

// addLoRAFlags is for the commands whose requests can choose an adapter.
func addLoRAFlags(flags *pflag.FlagSet, o *engine.LoRAOptions) {
	flags.Var(value{"stringArray", func(pair string) error {
		name, dir, _ := strings.Cut(pair, "=")
		if name == "" || dir == "" {
			return errors.New("expected NAME=DIR")
		}
		o.Adapters = append(o.Adapters, engine.NamedAdapter{Name: name, Dir: dir})
		return nil
	}}, "lora", "a LoRA adapter and its PEFT folder, as `NAME=DIR` (may be repeated)")
	addMaxLoRAsFlag(flags, o)
	flags.IntVar(&o.MaxRank, "max-lora-rank", 0, "the highest rank of an adapter (default: that of --lora, and at least 64 if others may follow)")
	flags.Var(byteSize(&o.CacheBytes), "lora-cache-size", "host memory for adapters (default 4GiB)")
}

func addMaxLoRAsFlag(flags *pflag.FlagSet, o *engine.LoRAOptions) {
	flags.IntVar(&o.MaxLoRAs, "max-loras", 0, "LoRA slots: adapters that the device holds, and that one batch can use (default: by use)")
}
