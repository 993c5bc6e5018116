package bench

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/engine"
)

const mostAdapters = 1024

// Adapters asks for random LoRA adapters on every linear layer. Requests use them round-robin.
type Adapters struct {
	LoRAs    int `json:"loras,omitempty"`
	LoRARank int `json:"lora_rank,omitempty"`
}

// settle reserves a LoRA slot for each adapter, unless the options already set the number of slots.
func (a *Adapters) settle(o *engine.LoRAOptions) error {
	switch {
	case a.LoRAs < 0 || a.LoRAs > mostAdapters:
		return fmt.Errorf("--loras is %d, and must be from 0 to %d", a.LoRAs, mostAdapters)
	case a.LoRAs == 0:
		a.LoRARank = 0
	case a.LoRARank < 1 || a.LoRARank > op.MaxAdapterRank:
		return fmt.Errorf("--lora-rank is %d, and must be from 1 to %d", a.LoRARank, op.MaxAdapterRank)
	default:
		// The random LoRA matrices overlap in memory, so the adapter store would count far more bytes than they use.
		o.MaxLoRAs, o.MaxRank, o.CacheBytes = cmp.Or(o.MaxLoRAs, a.LoRAs), a.LoRARank, 1<<50
	}
	return nil
}

func (a Adapters) describe() string {
	if a.LoRAs == 0 {
		return ""
	}
	return fmt.Sprintf(", %d adapters of rank %d", a.LoRAs, a.LoRARank)
}

// addAdapters registers the adapters with the engine. Each is copied to the device for its first request.
func (l *Local) addAdapters() error {
	for i := range l.adapters.LoRAs {
		target, err := l.engine.Adapters.Target()
		if err != nil {
			return err
		}
		adapter, err := target.Random(l.adapters.LoRARank, uint64(i))
		if err == nil {
			err = l.engine.Adapters.Add(l.adapters.of(i), adapter)
		}
		if err != nil {
			return fmt.Errorf("--loras %d: %w", l.adapters.LoRAs, err)
		}
	}
	return nil
}

// of returns the name of a request's adapter, or "".
func (a Adapters) of(request int) string {
	if a.LoRAs == 0 {
		return ""
	}
	return strconv.Itoa(request % a.LoRAs)
}
