package resolve

import (
	"cmp"
	"fmt"
	"os"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/lora"
	"github.com/aloft/aloft/internal/runtime/world"
)

// LoRAOptions turns adapters on, if any field but the last is set.
type LoRAOptions struct {
	// Adapters are loaded with the model.
	Adapters []NamedAdapter
	// Root is the folder from which clients may load adapters.
	Root string
	// MaxLoRAs is the number of LoRA slots on the device, and so of different adapters in one step.
	MaxLoRAs int
	// MaxRank defaults to the highest rank among Adapters, if neither Root nor MaxLoRAs is set.
	MaxRank int
	// CacheBytes bounds the adapters in host memory. The default is lower on a host with little memory.
	CacheBytes int64
}

// NamedAdapter is a PEFT folder, and the name by which requests select it.
type NamedAdapter struct{ Name, Dir string }

const (
	defaultLoRAs, maxLoRAs = 8, 1024
	defaultLoRARank        = 64
	defaultLoRACacheBytes  = 4 << 30
)

// On reports whether the engine will take adapters.
func (o *LoRAOptions) On() bool {
	return len(o.Adapters) > 0 || o.Root != "" || o.MaxLoRAs > 0 || o.MaxRank > 0
}

func (o *LoRAOptions) check() error {
	if o.Root != "" {
		root, err := os.OpenRoot(o.Root)
		if err != nil {
			return invalid.LoRARoot.Wrap(err)
		}
		defer root.Close()
	}
	return cmp.Or(
		AtMost(invalid.MaxLoRAs, o.MaxLoRAs, maxLoRAs),
		AtMost(invalid.MaxLoRARank, o.MaxRank, op.MaxAdapterRank),
		AtMost(invalid.LoRACacheSize, o.CacheBytes, maxBytes),
	)
}

// LoRA is a plan's part for adapters.
type LoRA struct {
	Target lora.Target
	// Adapters has the weights of each of LoRAOptions.Adapters.
	Adapters   []*op.Adapter
	CacheBytes int64
}

// planLoRA reads the adapters that the options name, and sets the number and rank of the LoRA slots.
func (p *Plan) planLoRA(hardware Hardware) error {
	o := p.Options.LoRA
	if !o.On() {
		return nil
	}
	embeddings, err := p.embeddings(hardware)
	if err != nil {
		return err
	}
	l := &LoRA{
		Target:     lora.Target{Model: p.Architecture, DType: p.Config.DType, MaxRank: cmp.Or(o.MaxRank, op.MaxAdapterRank), Embeddings: embeddings},
		CacheBytes: cmp.Or(o.CacheBytes, defaultLoRACacheBytes),
	}
	slots, rank := min(len(o.Adapters), defaultLoRAs), 0
	if slots == 0 || o.Root != "" || o.MaxLoRAs > 0 { // more adapters may be loaded later
		slots, rank = cmp.Or(o.MaxLoRAs, defaultLoRAs), defaultLoRARank
	}
	// A store checks the names, and stops the reading once the adapters pass their limit.
	store := lora.Store{MaxBytes: l.CacheBytes}
	for _, given := range o.Adapters {
		adapter, err := l.Target.ReadPEFT(given.Dir)
		if err == nil {
			rank, err = max(rank, adapter.Rank()), store.Add(given.Name, adapter)
		}
		if err != nil {
			return invalid.LoRA.Blame(fmt.Errorf("%v %s: %w", invalid.LoRA, given.Name, err))
		}
		l.Adapters = append(l.Adapters, adapter)
	}
	l.Target.MaxRank = cmp.Or(o.MaxRank, rank)
	if p.Source.About().Borrowed { // the weights may be gone when a later adapter is loaded
		l.Target.Embeddings = model.Embeddings{}
	}
	p.LoRA, p.Config.Adapters, p.Config.AdapterRank = l, min(slots, p.Config.Slots), l.Target.MaxRank
	return nil
}

// embeddings finds the model's embedding and output matrix, against which an adapter's copies of them are
// checked. If the files fix the layout, it sees only the ranks of this process.
func (p *Plan) embeddings(hardware Hardware) (found model.Embeddings, err error) {
	layout := cmp.Or(p.Source.About().Fixed.Layout, world.Single)
	for _, rank := range hardware.Ranks {
		if rank.Remote || rank.Index >= layout.Size() {
			continue
		}
		program, err := p.record(world.Rank{Layout: layout, Index: rank.Index}, hardware.Kind)
		if err != nil {
			return found, err
		}
		found.Find(program)
	}
	return found, nil
}
