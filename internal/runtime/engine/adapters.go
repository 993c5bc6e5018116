package engine

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/aloft/aloft/internal/model"
	"github.com/aloft/aloft/internal/op"
	"github.com/aloft/aloft/internal/runtime/lora"
)

// LoRAOptions turns adapters on, if any field but the last is set.
type LoRAOptions struct {
	// Adapters are loaded with the model.
	Adapters []NamedAdapter
	// Root is the folder that LoadWithin reads from.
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
			return fmt.Errorf("--lora-root: %w", err)
		}
		defer root.Close()
	}
	return cmp.Or(
		atMost("--max-loras", o.MaxLoRAs, maxLoRAs),
		atMost("--max-lora-rank", o.MaxRank, op.MaxAdapterRank),
		atMost("--lora-cache-size", o.CacheBytes, maxBytes),
	)
}

// Adapters is an engine's LoRA adapters.
type Adapters struct {
	lora.Store
	target lora.Target // zero if adapters are off
	root   string
	// firstBytes is the size of the adapters that were loaded with the model.
	firstBytes int64
	// releaseFiles closes the model's files. They stay open because adapters that are loaded later may have
	// to be compared with the model's embeddings.
	releaseFiles func()
	// reading serializes loads, since an adapter's memory is not counted by the store until it has been read.
	reading sync.Mutex
}

var errAdaptersOff = errors.New("adapters are off: --max-loras turns them on")

// open loads the adapters that the options name, and sets the number and rank of config's LoRA slots.
func (a *Adapters) open(options *Options, s *source, config *op.Config) error {
	o := options.LoRA
	if !o.On() {
		return nil
	}
	embeddings, err := s.embeddings(options)
	if err != nil {
		return err
	}
	a.target = lora.Target{Model: s.architecture, DType: config.DType, MaxRank: cmp.Or(o.MaxRank, op.MaxAdapterRank), Embeddings: embeddings}
	a.root, a.MaxBytes = o.Root, cmp.Or(o.CacheBytes, defaultLoRACacheBytes)
	loraSlots, rank := min(len(o.Adapters), defaultLoRAs), 0
	if loraSlots == 0 || o.Root != "" || o.MaxLoRAs > 0 { // more adapters may be loaded later
		loraSlots, rank = cmp.Or(o.MaxLoRAs, defaultLoRAs), defaultLoRARank
	}
	for _, given := range o.Adapters {
		adapter, err := a.target.ReadPEFT(given.Dir)
		if err == nil {
			a.firstBytes += lora.Bytes(adapter)
			rank, err = max(rank, adapter.Rank()), a.Add(given.Name, adapter)
		}
		if err != nil {
			return fmt.Errorf("--lora %s: %w", given.Name, err)
		}
	}
	a.target.MaxRank = cmp.Or(o.MaxRank, rank)
	config.Adapters, config.AdapterRank = min(loraSlots, config.Slots), a.target.MaxRank
	if s.images != nil { // the caller may free the images once the model has loaded
		a.target.Embeddings = model.Embeddings{}
	} else {
		a.releaseFiles = s.keepOpen()
	}
	return nil
}

func (a *Adapters) close() {
	if a.releaseFiles != nil {
		a.releaseFiles()
	}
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
		return nil, refuse("adapter", "cannot be used: %v", err)
	}
	return adapter, nil
}
