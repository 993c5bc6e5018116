// Package hub finds a model's files: in a local folder, or on the Hugging Face
// Hub, from which it downloads them into the cache that Python's huggingface_hub
// uses. Each can use what the other has downloaded.
//
// It reads huggingface_hub's environment variables, which docs/text.md lists.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"time"
)

// updateCheckTimeout limits the check for a newer commit of a model that is cached.
const updateCheckTimeout = 3 * time.Second

var repoName = regexp.MustCompile(`^(\w[\w.-]{0,95}/)?\w[\w.-]{0,95}$`)

// Options adjust Resolve. The zero value downloads the main branch and reports nothing.
type Options struct {
	// Revision is a branch, a tag or a commit.
	Revision string

	// Verify hashes the files that are cached already, and replaces those that differ from the hub's.
	Verify bool

	// Progress is called for each file that is being downloaded, from its start until Done equals Total.
	// Files may interleave, but calls never overlap.
	Progress func(Progress)

	// Log records why Resolve waits, or falls back to a cached model. Nil is silent.
	Log *slog.Logger

	// Check sees the folder when it holds all but the weights. Its error ends
	// Resolve, so a model that cannot run is refused before the long wait. It is
	// not called for a local path, or when the hub is not asked.
	Check func(dir string) error
}

// Progress is the state of one file's download.
type Progress struct {
	File        string
	Done, Total int64 // bytes; Done starts above zero when a download resumes
}

// Resolve returns the folder that holds a model. A path that exists is returned
// as it is. Anything else is a name on the hub, such as "openai-community/gpt2",
// whose configuration, tokenizer and weights are downloaded unless
// they are cached. When the hub does not answer, a cached model is used.
func Resolve(ctx context.Context, nameOrPath string, opts Options) (dir string, err error) {
	target, linkErr := os.Readlink(nameOrPath)
	switch _, err := os.Stat(nameOrPath); {
	case err == nil && opts.Revision != "":
		return "", fmt.Errorf("%s is a local path, so it has no revision %q", nameOrPath, opts.Revision)
	case err == nil:
		return nameOrPath, nil
	case !errors.Is(err, fs.ErrNotExist):
		return "", err
	case linkErr == nil:
		return "", fmt.Errorf("model %s is a link to %s, which does not exist", nameOrPath, target)
	case !repoName.MatchString(nameOrPath) || strings.Contains(nameOrPath, "--"):
		return "", fmt.Errorf("model %q is neither an existing path nor a hub name such as owner/model", nameOrPath)
	}
	env, err := readEnvironment()
	if err != nil {
		return "", err
	}
	if dir, err = resolve(ctx, env, nameOrPath, opts); err != nil {
		return "", fmt.Errorf("model %s: %w", nameOrPath, err)
	}
	return dir, nil
}

func resolve(ctx context.Context, env environment, repo string, opts Options) (string, error) {
	revision := cmp.Or(opts.Revision, "main")
	if !isInside(revision) {
		return "", fmt.Errorf("%q is not a valid revision", revision)
	}
	log := cmp.Or(opts.Log, slog.New(slog.DiscardHandler))
	cache, remote := newCache(env.cacheDir, repo), newRemote(env, repo, log)
	cached, missing := cache.complete(revision)
	if env.offline {
		if missing != nil {
			return "", fmt.Errorf("TRANSFORMERS_OFFLINE or HF_HUB_OFFLINE is set and %w", missing)
		}
		return cached.dir(), nil
	}

	var config fileInfo
	var err error
	if missing != nil {
		config, err = remote.stat(ctx, revision, configFile)
	} else {
		quick, cancel := context.WithTimeout(ctx, cmp.Or(env.metadataTimeout, updateCheckTimeout))
		defer cancel()
		if config, err = remote.statOnce(quick, revision, configFile); err != nil && ctx.Err() == nil {
			log.Info(fmt.Sprintf("using the cached %s, which may be out of date: %v", repo, err))
			return cached.dir(), nil
		}
	}
	if errors.As(err, new(absent)) {
		return "", fmt.Errorf("there is no such local path, and the hub has no such model with a %s at revision %q", configFile, revision)
	}
	if err != nil {
		return "", err
	}

	// Asking for the rest by commit keeps the files consistent if the branch moves.
	d := &download{remote: remote, snapshot: snapshot{cache, config.commit}, verify: opts.Verify}
	if !env.noProgress {
		d.progress = opts.Progress
	}
	if err := d.model(ctx, opts.Check); err != nil {
		return "", err
	}
	// Written last, so that an interrupted update leaves the older commit usable.
	return d.snapshot.dir(), cache.setRef(revision, config.commit)
}
