package engine

import (
	"cmp"
	"context"
	"errors"

	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/runtime/resolve"
	"github.com/aloft/aloft/internal/runtime/source"
	"github.com/aloft/aloft/internal/runtime/world"
	"github.com/aloft/aloft/internal/weights/hub"
)

// The arguments of Open.
type (
	Options        = resolve.Options
	KVCacheOptions = resolve.KVCacheOptions
	LoRAOptions    = resolve.LoRAOptions
	NamedAdapter   = resolve.NamedAdapter
	Speculation    = resolve.Speculation
	Image          = source.Image
)

// ErrFollowed is what Open returns under an MPI launcher in every process but rank 0's. There Open runs the
// process's rank, and returns once rank 0 has closed the model.
var ErrFollowed = errors.New("this process ran its rank for rank 0, which has closed the model")

// Follows reports whether Open would return ErrFollowed, so that this process must take no requests.
func Follows() bool { return world.Follows() }

// Open loads a model: a Hugging Face folder, a name on the hub, an engine, a TensorRT-LLM checkpoint, or
// a bare config.json, which gets random weights. The context governs only the loading.
func Open(ctx context.Context, name string, o Options) (*Engine, error) {
	return only(OpenTogether(ctx, Spec{Name: name, Options: o}))
}

// OpenImage is Open for an engine in memory. The image may be freed once it returns.
func OpenImage(ctx context.Context, image Image, o Options) (*Engine, error) {
	return only(OpenTogether(ctx, Spec{Image: &image, Options: o}))
}

func only(engines []*Engine, err error) (*Engine, error) {
	if err != nil {
		return nil, err
	}
	return engines[0], nil
}

// Spec is a model to open: its Image or else its Name, and its options.
type Spec struct {
	Name    string
	Image   *Image
	Options Options
}

// OpenTogether is Open for models that share out the memory of their devices. It opens all of them or none.
func OpenTogether(ctx context.Context, specs ...Spec) (_ []*Engine, err error) {
	var engines []*Engine
	defer func() {
		if cause := err; cause != nil {
			for _, e := range engines {
				if closeErr := e.close(cause); closeErr != nil && !errors.Is(err, closeErr) {
					err = errors.Join(err, closeErr)
				}
			}
		}
	}()
	if len(specs) > 1 && world.Launched() {
		return nil, world.ErrOneModel
	}

	inputs := make([]resolve.Input, len(specs))
	for i, spec := range specs {
		e := &Engine{}
		engines = append(engines, e)
		if inputs[i], err = e.gather(ctx, spec); err != nil {
			return nil, err
		}
	}
	plans, err := resolve.Together(inputs...)
	if err != nil {
		return nil, err
	}
	for i, e := range engines {
		if err := e.start(ctx, plans[i]); err != nil {
			return nil, err
		}
		e.attach(plans[i])
		// An adapter that is loaded later may have to be compared with the model's embeddings.
		if plans[i].LoRA == nil || plans[i].Source.About().Borrowed {
			e.closeFiles()
		}
	}
	return engines, nil
}

// gather finds what Resolve needs: it opens the files and the devices, and asks the other processes for theirs. In
// a follower process it runs that process's rank instead, until rank 0 closes the model.
func (e *Engine) gather(ctx context.Context, spec Spec) (in resolve.Input, err error) {
	if in.Options, err = spec.Options.Normalized(); err != nil {
		return in, err
	}
	if e.job, err = world.Join(); err != nil {
		return in, err
	}
	rank, processes := 0, 0
	if e.job != nil {
		rank, processes = e.job.Rank, e.job.Size
	}
	if spec.Image != nil {
		e.files, err = spec.Image.Open(rank)
	} else {
		e.files, err = source.Find(ctx, spec.Name, in.Hub(), rank)
	}
	if err != nil {
		return in, err
	}
	model, err := resolve.Settle(e.files, in.Options, processes)
	if err != nil {
		return in, err
	}
	if err := e.openDevices(model); err != nil {
		return in, err
	}
	if rank > 0 {
		return in, cmp.Or(e.follow(ctx, model), ErrFollowed)
	}

	in.Model = e.files
	if name := in.Speculation.Model; name != "" {
		download := in.Hub()
		e.draftModel = &Engine{}
		if e.draftModel.files, err = source.Find(ctx, name, hub.Options{Log: download.Log, Progress: download.Progress}, 0); err != nil {
			return in, invalid.DraftModel.Wrap(err)
		}
		in.Draft = e.draftModel.files
	}
	in.Hardware, err = e.hardware()
	return in, err
}

// follow runs this process's rank as rank 0 directs, and then closes the engine.
func (e *Engine) follow(ctx context.Context, model *resolve.Model) error {
	program, err := model.Record(e.job.Rank, e.kind)
	if err != nil {
		return err
	}
	if err := e.assign(ctx, e.job.Rank, program, model.Options); err != nil {
		return err
	}
	if err := e.world.Follow(ctx); err != nil {
		return err
	}
	return e.Close()
}

func (e *Engine) closeFiles() {
	if e.files != nil {
		e.files.Close()
		e.files = nil
	}
}
