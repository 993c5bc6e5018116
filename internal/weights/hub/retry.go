package hub

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"time"
)

const (
	maxAttempts = 4 // in a row without progress
	// maxWait is twice the window in which the hub counts requests.
	maxWait = 10 * time.Minute
)

// The hub writes its limit as `"resolvers";r=0;t=55`: the requests left, and the seconds until there are more.
var exhaustedLimit = regexp.MustCompile(`;\s*r=0\s*;\s*t=(\d+)`)

// transient marks a failure that is worth retrying.
type transient struct {
	error
	wait time.Duration // the delay that the server asked for, or 0
}

func (t transient) Unwrap() error { return t.error }

func askedWait(header http.Header) time.Duration {
	text := header.Get("Retry-After")
	if match := exhaustedLimit.FindStringSubmatch(header.Get("Ratelimit")); match != nil {
		text = match[1]
	}
	seconds, _ := strconv.ParseUint(text, 10, 32) // anything else asks for nothing
	return time.Duration(seconds) * time.Second
}

// retry repeats attempt while it fails in a transient way. Progress resets the
// count, so a long download survives any number of dropped connections.
func (r *remote) retry(ctx context.Context, attempt func() (progressed bool, err error)) error {
	for failures := 1; ; failures++ {
		progressed, err := attempt()
		if progressed {
			failures = 1
		}
		failure, ok := errors.AsType[transient](err)
		switch {
		case !ok || failures == maxAttempts:
			return err
		case failure.wait > maxWait:
			return fmt.Errorf("%w; try again in %v", err, failure.wait)
		case failure.wait > 0:
			r.log.Warn(fmt.Sprintf("%v; waiting %v", err, failure.wait))
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(failure.wait + r.retryDelay<<(failures-1)):
		}
	}
}
