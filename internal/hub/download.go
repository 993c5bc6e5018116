package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

const parallelFiles = 4

// A download fills one snapshot.
type download struct {
	remote   *remote
	snapshot snapshot

	progressMu sync.Mutex
	progress   func(Progress)
}

// model fetches the small files, lets check judge them, and fetches the weights.
func (d *download) model(ctx context.Context, check func(dir string) error) error {
	if err := d.file(ctx, configFile); err != nil {
		return err
	}
	if err := forEach(ctx, optionalFiles, d.optionalFile); err != nil {
		return err
	}
	if check != nil {
		if err := check(d.snapshot.dir()); err != nil {
			return err
		}
	}
	return d.weights(ctx)
}

// weights fetches the first form of the weights that the repository has.
func (d *download) weights(ctx context.Context) error {
	choices := weightsChoices(d.snapshot)
	for _, name := range choices {
		if err := d.optionalFile(ctx, name); err != nil {
			return err
		}
		if d.snapshot.has(name) {
			files, err := weightFiles(d.snapshot)
			if err != nil {
				return err
			}
			return forEach(ctx, files, d.file)
		}
	}
	return fmt.Errorf("the hub has no weights for it that aloft reads: %s", strings.Join(choices, ", "))
}

func forEach(ctx context.Context, names []string, fetch func(context.Context, string) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(parallelFiles)
	for _, name := range names {
		group.Go(func() error { return fetch(ctx, name) })
	}
	return group.Wait()
}

func (d *download) optionalFile(ctx context.Context, name string) error {
	if d.snapshot.knownAbsent(name) {
		return nil
	}
	err := d.file(ctx, name)
	missing, ok := errors.AsType[absent](err)
	if !ok {
		return err
	}
	if missing.certain {
		_ = d.snapshot.markAbsent(name) // only saves a request, and the cache may be read-only
	}
	return nil
}

func (d *download) file(ctx context.Context, name string) error {
	if d.snapshot.has(name) {
		return nil
	}
	info, err := d.remote.stat(ctx, d.snapshot.commit, name)
	if err == nil {
		err = d.blob(ctx, info)
	}
	if err != nil {
		return fmt.Errorf("downloading %s: %w", name, err)
	}
	return d.snapshot.link(name, info.hash)
}

// blob downloads a file's contents, unless another commit or process has.
func (d *download) blob(ctx context.Context, info fileInfo) error {
	lock, err := d.snapshot.cache.lock(ctx, info.hash, func() {
		d.remote.log.Info("waiting for another download of " + info.name)
	})
	if err != nil {
		return err
	}
	defer func() { _ = lock.Close() }()
	path := d.snapshot.cache.blob(info.hash)
	if exists(path) {
		return nil
	}

	part, err := openPartial(path, info, func(done int64) { d.report(Progress{info.name, done, info.size}) })
	if err != nil {
		return err
	}
	defer part.close()
	resumed := part.size > 0
	err = d.fill(ctx, part)
	if errors.Is(err, errCorrupt) && resumed { // the damage may lie in what an earlier run left
		err = d.fill(ctx, part)
	}
	return err
}

// fill completes part and publishes it.
func (d *download) fill(ctx context.Context, part *partial) error {
	part.report(part.size)
	furthest := part.size
	err := d.remote.retry(ctx, func() (bool, error) {
		err := d.fetchRest(ctx, part)
		progressed := part.size > furthest
		furthest = max(furthest, part.size)
		return progressed, err
	})
	if err != nil {
		return err
	}
	return part.finish()
}

func (d *download) fetchRest(ctx context.Context, part *partial) error {
	if part.size == part.info.size {
		return nil
	}
	resp, err := d.remote.request(ctx, http.MethodGet, d.snapshot.commit, part.info.name, part.size)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusPartialContent { // the server ignored the range
		if err := part.restart(); err != nil {
			return err
		}
	}
	_, err = io.CopyN(part, resp.Body, part.info.size-part.size)
	if errors.Is(err, io.EOF) {
		return transient{error: io.ErrUnexpectedEOF}
	}
	return err
}

func (d *download) report(p Progress) {
	if d.progress != nil {
		d.progressMu.Lock()
		defer d.progressMu.Unlock()
		d.progress(p)
	}
}
