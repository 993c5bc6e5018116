package cuda

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
	"github.com/aloft/aloft/internal/invalid"
	"github.com/aloft/aloft/internal/op"
)

// runner is an op.Runner on one stream.
type runner struct {
	device  *cu.Device
	memory  cu.Ptr
	pinned  []cu.Pinned // the host pools and the frames
	plan    *plan
	encoder *encoder
	pass    pass
	graphs  []graph // by rising batch

	frames            [op.MaxInFlight]frame
	submitted, waited int
	result            op.Result

	statsMutex sync.Mutex
	stats      op.Stats
}

// graph replays a decode step for up to batch rows.
type graph struct {
	batch int
	cu.Graph
}

func (r *runner) start(ctx context.Context, b *Backend, model *op.Model, config op.Config) error {
	freeBefore := b.Device().FreeBytes
	if err := r.allocate(b, model, config); err != nil {
		return err
	}
	if err := b.kernels.load(ctx, r.plan.kernels); err != nil {
		return err
	}
	if err := r.openStream(); err != nil {
		return err
	}
	if err := r.meetPeers(); err != nil {
		return err
	}
	if err := r.plan.loadWeights(ctx, r.device); err != nil {
		return err
	}
	if err := r.awaitPeers(); err != nil {
		return err
	}
	r.captureGraphs()
	r.stats.PeakBytes = max(freeBefore-b.Device().FreeBytes, int64(r.plan.memory.size))
	return r.pass.stream.Wait()
}

// allocate plans once for the size, and again for the addresses.
func (r *runner) allocate(b *Backend, model *op.Model, config op.Config) error {
	sizing, err := lower(model, config, b.hardware, 0)
	if err != nil {
		return err
	}
	if r.memory, err = r.device.Alloc(sizing.memory.size); cu.IsOutOfMemory(err) {
		return invalid.KVCacheFraction.Blame(fmt.Errorf("%s has %s free, and the model and its KV cache need %s: lower %v",
			r.device.Name, humanize.IBytes(uint64(b.Device().FreeBytes)), humanize.IBytes(uint64(sizing.memory.size)), invalid.KVCacheFraction))
	} else if err != nil {
		return err
	}
	if r.plan, err = lower(model, config, b.hardware, r.memory); err != nil {
		return err
	}
	r.encoder = newEncoder(r.plan)
	for i, blocks := range config.HostBlocks {
		if c := r.plan.caches[i]; c.poolBytes(blocks) > 0 {
			pinned, err := r.pin(c.poolBytes(blocks))
			if err != nil {
				return err
			}
			c.host = pool{pinned.Ptr(), blocks}
		}
	}
	return nil
}

// openStream also gives the device's memory its first contents.
func (r *runner) openStream() error {
	stream, err := r.device.NewStream(r.plan.dependentLaunch)
	if err != nil {
		return err
	}
	r.pass = pass{stream: stream, device: r.device, attention: make([]attentionWork, len(r.plan.caches))}
	r.pass.scoredAttention = make([]attentionWork, len(r.plan.caches))
	if !r.plan.hopper {
		if r.pass.blas, err = r.device.NewBLAS(stream, r.plan.workspace.blas); err != nil {
			return err
		}
	}
	for i := range r.frames {
		f := &r.frames[i]
		f.start, f.end = stream.NewEvent(), stream.NewEvent()
		if f.staging.memory, err = r.pin(r.plan.stagingBytes()); err != nil {
			return err
		}
		if f.results, err = r.pin(r.plan.resultBytes()); err != nil {
			return err
		}
		if f.expertUse, err = r.pin(expertUseBytes); err != nil {
			return err
		}
		clear(f.expertUse)
	}
	stream.Fill(r.memory, 0, r.plan.memory.size)
	for rope, place := range r.plan.angles {
		stream.Upload(place.frequencies, cu.Bytes(rope.Frequencies))
	}
	return stream.Wait()
}

// pin takes host memory for as long as the runner lives. Only its start may call this.
func (r *runner) pin(bytes int) (cu.Pinned, error) {
	pinned, err := r.device.Pin(bytes)
	if err == nil {
		r.pinned = append(r.pinned, pinned)
	}
	return pinned, err
}

func (r *runner) captureGraphs() {
	if r.plan.config.Profile || r.plan.config.Deterministic || r.pass.peers.sharesGPU() {
		return
	}
	for _, batch := range r.plan.graphBatches() {
		r.encoder.encodeRows(nil, batch, &r.pass, &r.frames[0])
		r.graphs = append(r.graphs, graph{batch, r.pass.stream.Capture(func() { r.plan.launch(&r.pass) })})
	}
}

// graphFor returns the smallest graph that can run rows, or the zero value.
func (r *runner) graphFor(rows []op.Row) graph {
	if len(rows) == 0 || slices.ContainsFunc(rows, func(row op.Row) bool { return row.Count > 1 || row.Scored == 0 }) {
		return graph{}
	}
	for _, g := range r.graphs {
		if g.batch >= len(rows) {
			return g
		}
	}
	return graph{}
}

// Submit implements op.Runner.
func (r *runner) Submit(step *op.Step) error {
	if r.submitted-r.waited == op.MaxInFlight {
		return errors.New("too many steps in flight")
	}
	f := &r.frames[r.submitted%op.MaxInFlight]
	r.submitted++
	return r.device.Do(func() error {
		r.queue(step, f)
		return r.fault()
	})
}

func (r *runner) queue(step *op.Step, f *frame) {
	ps, stream, g := &r.pass, r.pass.stream, r.graphFor(step.Rows)
	ps.masked = step.Masked
	r.pass.peers.poll(stream)
	r.encoder.encodeSlots(step)
	r.encoder.encodeRows(step.Rows, g.batch, ps, f)
	if f.staging.used = 0; stream.Err() != nil {
		return
	}
	if r.plan.config.Profile {
		ps.profile = &f.profile
	}

	stream.Record(f.start)
	r.plan.adapters.load(stream, step.Loads)
	for _, move := range step.Moves {
		r.plan.caches[move.Group].launchMove(stream, move)
	}
	r.encoder.upload.launch(stream, r.plan.lists.scatter, &f.staging)
	ps.account("set up step", r.encoder.upload.bytes(), 0)
	if g.batch > 0 {
		stream.Replay(g.Graph)
	} else {
		r.plan.launch(ps)
	}
	if step.Masked {
		return // and Mask does the rest
	}
	if g.batch > 0 {
		r.plan.output.downloadLogits(ps, 0, g.batch)
	}
	r.endStep(f)
}

func (r *runner) endStep(f *frame) {
	if len(r.plan.moes) > 0 {
		r.pass.stream.Download(f.expertUse, r.plan.expertUse)
	}
	r.pass.stream.Record(f.end)
}

// Wait implements op.Runner.
func (r *runner) Wait() (*op.Result, error) {
	if r.waited == r.submitted {
		return nil, errors.New("no step in flight")
	}
	f, stream := &r.frames[r.waited%op.MaxInFlight], r.pass.stream
	r.waited++
	err := r.device.Do(func() error {
		stream.WaitFor(f.end)
		r.statsMutex.Lock()
		defer r.statsMutex.Unlock()
		r.stats.Busy += stream.Between(f.start, f.end)
		r.stats.MoELayers = int64(binary.LittleEndian.Uint64(f.expertUse))
		r.stats.ExpertsRead = int64(binary.LittleEndian.Uint64(f.expertUse[8:]))
		f.profile.collect(stream, f.start, &r.stats)
		return r.fault()
	})
	if err != nil {
		return nil, err
	}
	r.result.Scores = f.decode(r.result.Scores[:0])
	return &r.result, nil
}

func (r *runner) fault() error {
	r.pass.peers.poll(r.pass.stream)
	if err := r.pass.stream.Err(); err != nil {
		return fmt.Errorf("%s failed: %w", r.device.Name, err)
	}
	return nil
}

// Stats implements op.Runner.
func (r *runner) Stats() op.Stats {
	r.statsMutex.Lock()
	defer r.statsMutex.Unlock()
	stats := r.stats
	stats.Ops = slices.Clone(stats.Ops)
	return stats
}

// Close implements op.Runner. It also frees a runner that failed to start.
func (r *runner) Close() error {
	return r.device.Do(func() error {
		var errs []error
		if r.pass.stream != nil {
			errs = append(errs, r.closeStream(), r.pass.peers.close())
		}
		if r.pass.blas != nil {
			errs = append(errs, r.pass.blas.Close())
		}
		for _, buffer := range r.pinned {
			errs = append(errs, r.device.Unpin(buffer))
		}
		// After a fault every call fails for the same reason.
		return cmp.Or(append(errs, r.device.Free(r.memory))...)
	})
}

func (r *runner) closeStream() error {
	stream := r.pass.stream
	for _, g := range r.graphs {
		stream.DestroyGraph(g.Graph)
	}
	for _, f := range r.frames {
		for _, event := range append(f.profile.events, f.start, f.end) {
			stream.DestroyEvent(event)
		}
	}
	if gpu := r.pass.peers.sameGPU; gpu != nil {
		gpu.destroy(stream)
	}
	return stream.Close()
}
