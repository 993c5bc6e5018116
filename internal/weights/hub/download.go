package hub

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
)

const parallelFiles = 4

// A download fills one snapshot.
type download struct {
	remote   *remote
	snapshot snapshot
	verify   bool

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
	if err := d.vocabulary(ctx); err != nil {
		return err
	}
	if check != nil {
		if err := check(d.snapshot.dir()); err != nil {
			return err
		}
	}
	return d.weights(ctx)
}

// vocabulary fetches the first form of the tokenizer's vocabulary that the repository has, if any.
func (d *download) vocabulary(ctx context.Context) error {
	for _, names := range vocabularyChoices {
		if err := forEach(ctx, names, d.optionalFile); err != nil || d.snapshot.has(names[0]) {
			return err
		}
	}
	return nil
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
	if missing.certain && !d.snapshot.has(name) {
		_ = d.snapshot.markAbsent(name) // only saves a request, and the cache may be read-only
	}
	return nil
}

func (d *download) file(ctx context.Context, name string) error {
	cached := d.snapshot.has(name)
	if cached && !d.verify {
		return nil
	}
	info, err := d.remote.stat(ctx, d.snapshot.commit, name)
	if err != nil {
		return fmt.Errorf("downloading %s: %w", name, err)
	}
	if cached {
		if d.isSound(d.snapshot.path(name), info) {
			return nil
		}
		d.remote.log.Warn(fmt.Sprintf("the cached %s differs from the hub's, and is replaced", name))
	}
	path := d.snapshot.cache.blob(info.hash)
	if d.remote.noSymlinks {
		path = d.snapshot.path(name)
	}
	if err := d.contents(ctx, info, path); err != nil {
		return fmt.Errorf("downloading %s: %w", name, err)
	}
	if d.remote.noSymlinks {
		return nil
	}
	return d.snapshot.link(name, info.hash)
}

// isSound reports whether path has a file's size and, if the download verifies, its hash.
func (d *download) isSound(path string, info fileInfo) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	if stat, err := file.Stat(); err != nil || stat.Size() != info.size {
		return false
	}
	if !d.verify {
		return true
	}
	hash := newHash(info)
	_, err = io.Copy(hash, file)
	return err == nil && hex.EncodeToString(hash.Sum(nil)) == info.hash
}

// contents downloads a file to path, unless it is there already from another commit or process.
func (d *download) contents(ctx context.Context, info fileInfo, path string) error {
	// The lock only saves a second download, so a file system that has no locks does without.
	lock, err := d.snapshot.cache.lock(ctx, info.hash, func() {
		d.remote.log.Info("waiting for another download of " + info.name)
	})
	if err == nil {
		defer func() { _ = lock.Close() }()
	}
	if d.isSound(path, info) || ctx.Err() != nil {
		return ctx.Err()
	}

	part, err := openPartial(d.snapshot.cache.blob(info.hash), info, func(done int64) { d.report(Progress{info.name, done, info.size}) })
	if err != nil {
		return err
	}
	defer part.close()
	resumed := part.size > 0
	err = d.fill(ctx, part, path)
	if errors.Is(err, errCorrupt) && resumed { // the damage may lie in what an earlier run left
		err = d.fill(ctx, part, path)
	}
	if err != nil && d.isSound(path, info) { // another machine finished first, and removed the partial file
		return nil
	}
	return err
}

// fill completes part and publishes it at path.
func (d *download) fill(ctx context.Context, part *partial, path string) error {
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
	return part.finish(path)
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
