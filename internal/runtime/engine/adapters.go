package engine

import (
	"fmt"
	"sync"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/lora"
	"github.com/aloft/aloft/internal/runtime/resolve"
)

// Adapters is an engine's LoRA adapters.
type Adapters struct {
	lora.Store
	target lora.Target // zero if adapters are off
	root   string
	// firstBytes is the size of the adapters that were loaded with the model.
	firstBytes int64
	// reading serializes loads, since an adapter's memory is not counted by the store until it has been read.
	reading sync.Mutex
}

var errAdaptersOff = invalid.MaxLoRAs.Blame(fmt.Errorf("adapters are off: %v turns them on", invalid.MaxLoRAs))

// open registers the adapters that the plan has read.
func (a *Adapters) open(plan *resolve.Plan) error {
	if plan.LoRA == nil {
		return nil
	}
	a.target, a.root, a.MaxBytes = plan.LoRA.Target, plan.Options.LoRA.Root, plan.LoRA.CacheBytes
	for i, adapter := range plan.LoRA.Adapters {
		a.firstBytes += lora.Bytes(adapter)
		if err := a.Add(plan.Options.LoRA.Adapters[i].Name, adapter); err != nil {
			return err
		}
	}
	return nil
}

// Target returns what an adapter must fit.
func (a *Adapters) Target() (lora.Target, error) {
	if a.target.Model == nil {
		return a.target, errAdaptersOff
	}
	return a.target, nil
}

// Load reads the adapter in a PEFT folder, and registers it under name.
func (a *Adapters) Load(name, dir string) error {
	return a.load(name, func() (*op.Adapter, error) { return a.target.ReadPEFT(dir) })
}

// HasRoot reports whether the operator has allowed a folder for LoadWithin.
func (a *Adapters) HasRoot() bool { return a.root != "" }

// LoadWithin is Load for a folder that a client names, which must lie within LoRAOptions.Root.
func (a *Adapters) LoadWithin(name, dir string) error {
	return a.load(name, func() (*op.Adapter, error) { return a.target.ReadPEFTIn(a.root, dir) })
}

func (a *Adapters) load(name string, read func() (*op.Adapter, error)) error {
	if _, err := a.Target(); err != nil {
		return err
	}
	a.reading.Lock()
	defer a.reading.Unlock()
	adapter, err := read()
	if err != nil {
		return err
	}
	return a.Add(name, adapter)
}

// choose returns a request's adapter, or nil.
func (a *Adapters) choose(r *Request) (*op.Adapter, error) {
	if r.Adapter == "" {
		return r.UnnamedAdapter, nil
	}
	adapter, err := a.Find(r.Adapter)
	if err != nil {
		return nil, invalid.Field("adapter", "cannot be used: %v", err)
	}
	return adapter, nil
}
