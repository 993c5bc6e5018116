package hub

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func (h *fakeHub) weightsBlob() string {
	return newCache(h.env.cacheDir, repo).blob(largeFileHash(weights))
}

// sendSome answers a request for the weights with the next n bytes only.
func sendSome(w http.ResponseWriter, r *http.Request, n int) {
	offset, status := 0, http.StatusOK
	if _, err := fmt.Sscanf(r.Header.Get("Range"), "bytes=%d-", &offset); err == nil {
		status = http.StatusPartialContent
	}
	w.Header().Set("Content-Length", strconv.Itoa(len(weights)-offset))
	w.WriteHeader(status)
	_, _ = io.WriteString(w, weights[offset:min(offset+n, len(weights))])
	_ = http.NewResponseController(w).Flush()
}

func TestResumesWhatAnEarlierRunLeft(t *testing.T) {
	for name, c := range map[string]struct {
		left string
		want []string
	}{
		"a part":         {weights[:700], []string{weightsFile + " bytes=700-"}},
		"all":            {weights, nil},
		"too much":       {weights + "x", []string{weightsFile}},
		"a damaged part": {"junk", []string{weightsFile + " bytes=4-", weightsFile}},
	} {
		t.Run(name, func(t *testing.T) {
			h := newFakeHub(t, tinyModel())
			writeFile(t, h.weightsBlob()+".incomplete", c.left)
			h.wantModel(t, Options{}, weights)
			h.wantDownloads(t, append(c.want, configFile, "tokenizer.json")...)
		})
	}
}

func TestServerThatIgnoresRanges(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	writeFile(t, h.weightsBlob()+".incomplete", weights[:703])
	var requests atomic.Int32
	h.onStorage(func(w http.ResponseWriter, _ *http.Request) {
		requests.Add(1)
		_, _ = io.WriteString(w, weights)
	})
	if h.wantModel(t, Options{}, weights); requests.Load() != 1 {
		t.Errorf("the weights were sent %d times", requests.Load())
	}
}

func TestSurvivesAnyNumberOfCuts(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	h.onStorage(func(w http.ResponseWriter, r *http.Request) { sendSome(w, r, len(weights)/(5*maxAttempts)) })
	h.wantModel(t, Options{}, weights)
}

func TestGivesUpWhenNoAttemptGetsFurther(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	h.onStorage(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, weights[:100]) })
	_, err := h.resolve(t, Options{})
	wantError(t, err, "downloading model.safetensors: unexpected EOF")
}

func TestStalledConnection(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	h.env.stall = 200 * time.Millisecond
	h.onStorage(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Range") == "" {
			sendSome(w, r, 500)
		}
		<-r.Context().Done()
	})
	_, err := h.resolve(t, Options{})
	wantError(t, err, "nothing arrived for 200ms")
	if kept := string(must(os.ReadFile(h.weightsBlob() + ".incomplete"))); kept != weights[:500] {
		t.Errorf("kept %d bytes; want the 500 that arrived", len(kept))
	}
}

func TestCancellation(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	h.onStorage(func(w http.ResponseWriter, r *http.Request) {
		sendSome(w, r, 500)
		<-r.Context().Done()
	})
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := resolve(ctx, h.env, repo, Options{Progress: func(p Progress) {
		if p.Done == 500 {
			cancel()
		}
	}})
	if !errors.Is(err, context.Canceled) {
		t.Errorf("got error %v", err)
	}
}

func TestCorruptDownloadIsNotKept(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	h.onStorage(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "x"+weights[1:]) })
	_, err := h.resolve(t, Options{})
	wantError(t, err, "model.safetensors: the contents do not match their hash")
	h.setIntercept(nil)
	h.wantModel(t, Options{}, weights)
	h.wantDownloads(t, configFile, "tokenizer.json", weightsFile)
}

func TestStatusCodes(t *testing.T) {
	for code, c := range map[int]struct {
		attempts int32
		want     string
	}{
		http.StatusUnauthorized:       {1, "set HF_TOKEN"},
		http.StatusNotFound:           {1, "no such model"},
		http.StatusTooManyRequests:    {maxAttempts, "429 Too Many Requests"},
		http.StatusServiceUnavailable: {maxAttempts, "503 Service Unavailable"},
	} {
		h := newFakeHub(t, nil)
		var attempts atomic.Int32
		h.setIntercept(func(w http.ResponseWriter, _ *http.Request) bool {
			attempts.Add(1)
			w.WriteHeader(code)
			return true
		})
		_, err := h.resolve(t, Options{})
		if wantError(t, err, c.want); attempts.Load() != c.attempts {
			t.Errorf("%d: %d attempts; want %d", code, attempts.Load(), c.attempts)
		}
	}
}

// logTo returns options whose log calls heard with each line.
func logTo(heard func(line string)) Options {
	return Options{Log: slog.New(slog.NewTextHandler(writerFunc(heard), nil))}
}

type writerFunc func(string)

func (f writerFunc) Write(line []byte) (int, error) {
	f(string(line))
	return len(line), nil
}

func TestARateLimitIsWaitedOut(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	reset := sync.OnceValue(func() time.Time { return time.Now().Add(time.Second) })
	h.setIntercept(func(w http.ResponseWriter, _ *http.Request) bool {
		limited := time.Until(reset()) > 0
		if limited {
			w.Header().Set("Ratelimit", `"resolvers";r=0;t=1`)
			w.WriteHeader(http.StatusTooManyRequests)
		}
		return limited
	})
	var log string
	if h.wantModel(t, logTo(func(line string) { log += line }), weights); !strings.Contains(log, "429 Too Many Requests; waiting 1s") {
		t.Errorf("the log is %q", log)
	}
}

func TestRefusalsGiveTheHubsReason(t *testing.T) {
	for _, c := range []struct {
		code                int
		header, value, want string
	}{
		{http.StatusTooManyRequests, "Ratelimit", `"resolvers"; r=0; t=3600`, "try again in 1h0m0s"},
		{http.StatusServiceUnavailable, "Retry-After", "7200", "try again in 2h0m0s"},
		{http.StatusForbidden, "X-Error-Message", "Your request awaits a review.", `403 Forbidden ("Your request awaits a review.")`},
	} {
		h := newFakeHub(t, nil)
		h.setIntercept(func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set(c.header, c.value)
			w.WriteHeader(c.code)
			return true
		})
		_, err := h.resolve(t, Options{})
		wantError(t, err, c.want)
	}
	// The hub reports on its limit in every answer.
	if wait := askedWait(http.Header{"Ratelimit": {`"resolvers";r=10;t=55`}}); wait != 0 {
		t.Errorf("with requests left, the wait is %v", wait)
	}
}

func TestSaysThatItWaitsForAnotherDownloadOrSettlesForTheCache(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	other := must(newCache(h.env.cacheDir, repo).lock(t.Context(), largeFileHash(weights), nil))
	defer time.AfterFunc(time.Minute, func() { _ = other.Close() }).Stop() // turns a hang into a failure
	var log string
	options := logTo(func(line string) {
		log += line
		_ = other.Close()
	})
	h.wantModel(t, options, weights)
	h.Close()
	h.wantModel(t, options, weights)
	for _, want := range []string{"waiting for another download of " + weightsFile, "may be out of date: cannot reach"} {
		if !strings.Contains(log, want) {
			t.Errorf("the log is %q; want %q", log, want)
		}
	}
}

func TestTokenGoesOnlyToTheHub(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	h.env.token = "secret"
	h.setIntercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if got := r.Header.Get("Authorization"); h.isStorage(r) && got != "" || !h.isStorage(r) && got != "Bearer secret" {
			t.Errorf("%s%s got the authorization %q", r.Host, r.URL, got)
		}
		return false
	})
	h.wantModel(t, Options{}, weights)
}

func TestConcurrentCallersDownloadOnce(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	var group sync.WaitGroup
	for range 6 {
		group.Go(func() { h.wantModel(t, Options{}, weights) })
	}
	group.Wait()
	h.wantDownloads(t, configFile, "tokenizer.json", weightsFile)
}
