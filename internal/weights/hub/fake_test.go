package hub

import (
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

const repo = "acme/tiny"

var (
	firstCommit  = strings.Repeat("a", 40)
	secondCommit = strings.Repeat("b", 40)
	weights      = strings.Repeat("0123456789", 10_000)
)

type files map[string]string

// A fakeHub answers as huggingface.co does: with a relative redirect for a small
// file, and for weights with a redirect to storage on another host.
type fakeHub struct {
	*httptest.Server
	storage *httptest.Server
	env     environment

	mu        sync.Mutex
	commits   map[string]files
	refs      map[string]string
	downloads []string // "NAME" or "NAME bytes=N-"
	intercept func(w http.ResponseWriter, r *http.Request) (handled bool)
}

func newFakeHub(t *testing.T, model files) *fakeHub {
	h := &fakeHub{commits: map[string]files{firstCommit: model}, refs: map[string]string{"main": firstCommit}}
	mux := http.NewServeMux()
	mux.HandleFunc("/"+repo+"/resolve/{revision}/{name...}", h.describe)
	mux.HandleFunc("/contents/{revision}/{name...}", h.send)
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		h.mu.Lock()
		intercept := h.intercept
		h.mu.Unlock()
		if intercept == nil || !intercept(w, r) {
			mux.ServeHTTP(w, r)
		}
	})
	h.Server, h.storage = httptest.NewServer(handler), httptest.NewServer(handler)
	t.Cleanup(h.Close)
	t.Cleanup(h.storage.Close)
	h.env = environment{cacheDir: t.TempDir(), endpoint: must(url.Parse(h.URL)), stall: time.Minute}
	return h
}

func tinyModel() files {
	return files{configFile: `{"model_type":"gpt2"}`, "tokenizer.json": "{}", weightsFile: weights, "pytorch_model.bin": "pickle"}
}

func (h *fakeHub) file(r *http.Request) (commit, name, text string, ok bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	commit, name = r.PathValue("revision"), r.PathValue("name")
	if target, isRef := h.refs[commit]; isRef {
		commit = target
	}
	text, ok = h.commits[commit][name]
	return commit, name, text, ok
}

func (h *fakeHub) describe(w http.ResponseWriter, r *http.Request) {
	commit, name, text, ok := h.file(r)
	if !ok {
		w.Header().Set("X-Error-Code", "EntryNotFound")
		http.NotFound(w, r)
		return
	}
	location := "/contents/" + commit + "/" + name
	if strings.HasSuffix(name, ".safetensors") {
		w.Header().Set("X-Repo-Commit", commit)
		w.Header().Set("X-Linked-Etag", `"`+largeFileHash(text)+`"`)
		w.Header().Set("X-Linked-Size", strconv.Itoa(len(text)))
		location = h.storage.URL + location
	}
	http.Redirect(w, r, location, http.StatusFound)
}

func (h *fakeHub) send(w http.ResponseWriter, r *http.Request) {
	commit, name, text, _ := h.file(r)
	if r.Method == http.MethodGet {
		h.change(func() { h.downloads = append(h.downloads, strings.TrimSpace(name+" "+r.Header.Get("Range"))) })
	}
	if !h.isStorage(r) {
		w.Header().Set("X-Repo-Commit", commit)
		w.Header().Set("Etag", fmt.Sprintf(`W/"%x"`, sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(text), text))))
	}
	http.ServeContent(w, r, name, time.Time{}, strings.NewReader(text))
}

func largeFileHash(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func (h *fakeHub) isStorage(r *http.Request) bool { return "http://"+r.Host == h.storage.URL }

func (h *fakeHub) change(edit func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	edit()
}

func (h *fakeHub) setIntercept(intercept func(http.ResponseWriter, *http.Request) bool) {
	h.change(func() { h.intercept = intercept })
}

// onStorage replaces the storage host's answers.
func (h *fakeHub) onStorage(handler http.HandlerFunc) {
	h.setIntercept(func(w http.ResponseWriter, r *http.Request) bool {
		if h.isStorage(r) {
			handler(w, r)
		}
		return h.isStorage(r)
	})
}

// wantDownloads checks what has been downloaded since it was last called.
func (h *fakeHub) wantDownloads(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	h.change(func() { got, h.downloads = h.downloads, nil })
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("downloaded %q; want %q", got, want)
	}
}

func (h *fakeHub) resolve(t *testing.T, opts Options) (string, error) {
	return resolve(t.Context(), h.env, repo, opts)
}

// wantModel resolves the model and checks its weights.
func (h *fakeHub) wantModel(t *testing.T, opts Options, want string) (dir string) {
	t.Helper()
	dir, err := h.resolve(t, opts)
	if got, _ := os.ReadFile(filepath.Join(dir, weightsFile)); err != nil || string(got) != want {
		t.Errorf("got %d bytes of weights, %.20q, and error %v; want %.20q", len(got), got, err, want)
	}
	return dir
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v; want one with %q", err, want)
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func writeFile(t *testing.T, path, text string) {
	if err := publish(path, func(path string) error { return os.WriteFile(path, []byte(text), 0o644) }); err != nil {
		t.Fatal(err)
	}
}
