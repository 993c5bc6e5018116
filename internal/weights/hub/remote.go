package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
)

const maxRedirects = 10

// A file's ETag is its hash: SHA-256 in large-file storage, else Git's SHA-1.
var contentHash = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)

// A remote is one repository on the hub.
type remote struct {
	environment
	repo   string
	client *http.Client
	log    *slog.Logger
}

type fileInfo struct {
	name, commit, hash string
	size               int64
}

// absent says that the hub lists no such file. It is certain if the hub itself said so, where a
// bare 404 may be a mirror's or a proxy's passing fault.
type absent struct{ certain bool }

func (absent) Error() string { return "the hub has no such file" }

func newRemote(env environment, repo string, log *slog.Logger) *remote {
	r := &remote{environment: env, repo: repo, log: log}
	r.client = &http.Client{CheckRedirect: r.checkRedirect}
	return r
}

func (r *remote) checkRedirect(next *http.Request, via []*http.Request) error {
	// For a large file, the metadata is in the hub's redirect and not in the storage host's response.
	described := next.Method == http.MethodHead && next.Response.Header.Get("X-Linked-Size") != ""
	if described || len(via) >= maxRedirects {
		return http.ErrUseLastResponse
	}
	// By itself net/http would pass the token to a subdomain, another port or plain HTTP.
	if next.URL.Scheme != r.endpoint.Scheme || next.URL.Host != r.endpoint.Host {
		next.Header.Del("Authorization")
	}
	return nil
}

// stat describes a file. The error is absent if the hub has none.
func (r *remote) stat(ctx context.Context, revision, name string) (info fileInfo, err error) {
	err = r.retry(ctx, func() (bool, error) {
		info, err = r.statOnce(ctx, revision, name)
		return false, err
	})
	return info, err
}

func (r *remote) statOnce(ctx context.Context, revision, name string) (fileInfo, error) {
	resp, err := r.request(ctx, http.MethodHead, revision, name, 0)
	if err != nil {
		return fileInfo{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	header := resp.Header
	size, sizeErr := strconv.ParseUint(cmp.Or(header.Get("X-Linked-Size"), header.Get("Content-Length")), 10, 63)
	info := fileInfo{
		name:   name,
		commit: header.Get("X-Repo-Commit"),
		hash:   strings.Trim(strings.TrimPrefix(cmp.Or(header.Get("X-Linked-Etag"), header.Get("Etag")), "W/"), `"`),
		size:   int64(size),
	}
	// The commit and the hash become file names, so they must be nothing else.
	if sizeErr != nil || !commitHash.MatchString(info.commit) || !contentHash.MatchString(info.hash) {
		return fileInfo{}, fmt.Errorf("%s gave no valid commit, hash and size for %s, as a Hugging Face hub would", r.endpoint.Host, name)
	}
	return info, nil
}

// request asks for a file from an offset on. Whenever the connection is silent
// for too long, the request or the reading of its body fails.
func (r *remote) request(ctx context.Context, method, revision, name string, offset int64) (*http.Response, error) {
	file := &url.URL{Path: name}
	address := fmt.Sprintf("%s/%s/resolve/%s/%s", r.endpoint, r.repo, url.PathEscape(revision), file.EscapedPath())
	limit, setting := r.stall, "HF_HUB_DOWNLOAD_TIMEOUT"
	if method == http.MethodHead && r.metadataTimeout > 0 {
		limit, setting = r.metadataTimeout, "HF_HUB_ETAG_TIMEOUT"
	}
	ctx, watch := newWatchdog(ctx, limit, setting)
	req, err := http.NewRequestWithContext(ctx, method, address, http.NoBody)
	if err != nil {
		watch.stop()
		return nil, err
	}
	req.Header.Set("User-Agent", r.userAgent)
	req.Header.Set("Accept-Encoding", "identity") // sizes and offsets count the file's own bytes
	if r.token != "" {
		req.Header.Set("Authorization", "Bearer "+r.token)
	}
	if offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}

	resp, err := r.client.Do(req)
	if err != nil {
		watch.stop()
		// Unwrapping drops the URL, which after a redirect carries a signature.
		return nil, transient{error: fmt.Errorf("cannot reach %s: %w", r.endpoint.Host, errors.Unwrap(err))}
	}
	resp.Body = watch.over(resp.Body)
	if err := r.statusError(resp); err != nil {
		_ = resp.Body.Close()
		return nil, err
	}
	return resp, nil
}

func (r *remote) statusError(resp *http.Response) error {
	code := resp.StatusCode
	if code == http.StatusOK || code == http.StatusPartialContent || code < 400 && resp.Header.Get("X-Linked-Size") != "" {
		return nil
	}
	err := fmt.Errorf("%s answered %d %s", resp.Request.URL.Host, code, http.StatusText(code))
	if reason := resp.Header.Get("X-Error-Message"); reason != "" {
		err = fmt.Errorf("%w (%.300q)", err, reason)
	}
	switch {
	case code == http.StatusNotFound && resp.Request.Method == http.MethodHead: // only a listed file gets a GET
		return absent{certain: resp.Header.Get("X-Error-Code") == "EntryNotFound"}
	case code == http.StatusUnauthorized || code == http.StatusForbidden:
		// The hub answers 401 for a misspelt name too, so as not to reveal private ones.
		if r.token == "" {
			return fmt.Errorf("%w: check the name or path, or set HF_TOKEN if the model is private or gated", err)
		}
		return fmt.Errorf("%w: check the name or path, and that your token is valid and has been given access", err)
	case code == http.StatusRequestTimeout || code == http.StatusTooManyRequests || code >= 500:
		return transient{err, askedWait(resp.Header)}
	}
	return err
}
