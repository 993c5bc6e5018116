package hub

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"
)

func isolate(t *testing.T) {
	for _, name := range []string{
		"XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT", "HF_TOKEN", "HF_TOKEN_PATH",
		"HF_HUB_OFFLINE", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_HUB_ETAG_TIMEOUT", "HUGGINGFACE_HUB_CACHE", "HUGGING_FACE_HUB_TOKEN",
		"TRANSFORMERS_OFFLINE", "HF_HUB_DISABLE_SYMLINKS", "HF_HUB_DISABLE_PROGRESS_BARS", "HF_HUB_DISABLE_IMPLICIT_TOKEN",
	} {
		t.Setenv(name, "")
	}
	t.Setenv("HOME", t.TempDir())
}

func TestDownloadsIntoHuggingFacesLayout(t *testing.T) {
	h, home := newFakeHub(t, tinyModel()), t.TempDir()
	isolate(t)
	t.Setenv("HF_HOME", home)
	t.Setenv("HF_ENDPOINT", h.URL+"/")
	last := map[string]Progress{}
	dir, err := Resolve(t.Context(), repo, Options{Progress: func(p Progress) { last[p.File] = p }})

	root := filepath.Join(home, "hub", "models--acme--tiny")
	if want := filepath.Join(root, "snapshots", firstCommit); dir != want {
		t.Fatalf("got %q, %v; want %q", dir, err, want)
	}
	h.wantDownloads(t, configFile, "tokenizer.json", weightsFile)
	if ref := string(must(os.ReadFile(filepath.Join(root, "refs", "main")))); ref != firstCommit {
		t.Errorf("refs/main holds %q", ref)
	}
	// This is what `git hash-object` prints for {}.
	if link := must(os.Readlink(filepath.Join(dir, "tokenizer.json"))); link != "../../blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b" {
		t.Errorf("tokenizer.json links to %s", link)
	}
	if !exists(filepath.Join(root, ".no_exist", firstCommit, "chat_template.jinja")) {
		t.Error("a missing file was not marked")
	}
	if size := int64(len(weights)); len(last) != 3 || last[weightsFile] != (Progress{weightsFile, size, size}) {
		t.Errorf("progress ended at %v", last)
	}
}

func TestLocalPathsAndBadNames(t *testing.T) {
	isolate(t)
	t.Setenv("HF_HUB_OFFLINE", "1")
	local := t.TempDir()
	if dir, err := Resolve(t.Context(), local, Options{}); dir != local {
		t.Errorf("got %q, %v", dir, err)
	}
	_, err := Resolve(t.Context(), local, Options{Revision: "v1"})
	wantError(t, err, "local path")
	for _, name := range []string{"", "./absent", local + "/absent", "a/b/c", "acme/..", "acme--tiny", "acme/x?y"} {
		_, err := Resolve(t.Context(), name, Options{})
		wantError(t, err, "neither an existing path nor a hub name")
	}
	_, err = Resolve(t.Context(), repo, Options{Revision: "../../x"})
	wantError(t, err, "not a valid revision")

	t.Chdir(local)
	if err := os.Symlink("release-2", "current"); err != nil {
		t.Fatal(err)
	}
	_, err = Resolve(t.Context(), "current", Options{})
	wantError(t, err, "is a link to release-2")
}

func TestEnvironment(t *testing.T) {
	isolate(t)
	home := os.Getenv("HOME")
	writeFile(t, filepath.Join(home, "hf", "token"), "saved\r\n")
	for _, step := range []struct{ name, value, cacheDir, token string }{
		{"HF_HOME", "", home + "/.cache/huggingface/hub", ""},
		{"XDG_CACHE_HOME", "/xdg", "/xdg/huggingface/hub", ""},
		{"HF_HOME", "~/hf", home + "/hf/hub", "saved"},
		{"HF_HOME", "${HOME}/hf", home + "/hf/hub", "saved"},
		{"HUGGINGFACE_HUB_CACHE", "$XDG_CACHE_HOME/$NEVER_SET", "/xdg/$NEVER_SET", "saved"},
		{"HF_HUB_CACHE", "/models", "/models", "saved"},
		{"HUGGING_FACE_HUB_TOKEN", "older", "/models", "older"},
		{"HF_TOKEN", "given\n", "/models", "given"},
		{"HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", "/models", ""},
	} {
		t.Setenv(step.name, step.value)
		if env := must(readEnvironment()); env.cacheDir != step.cacheDir || env.token != step.token {
			t.Errorf("%+v: got %q and %q", step, env.cacheDir, env.token)
		}
	}
	t.Setenv("TRANSFORMERS_OFFLINE", "1")
	for value, want := range map[string]bool{"": true, "1": true, "True": true, "YES": true, "0": false, "false": false} {
		if t.Setenv("HF_HUB_OFFLINE", value); must(readEnvironment()).offline != want {
			t.Errorf("HF_HUB_OFFLINE=%s should mean %t", value, want)
		}
	}
	for _, name := range []string{"HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT", "HF_ENDPOINT"} {
		t.Setenv(name, "mirror.example")
		_, err := readEnvironment()
		wantError(t, err, name)
	}
}

func TestVariablesThatChangeADownload(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	isolate(t)
	for name, value := range map[string]string{
		"HF_ENDPOINT": h.URL, "HF_HUB_DISABLE_SYMLINKS": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_USER_AGENT_ORIGIN": "acme",
	} {
		t.Setenv(name, value)
	}
	h.env = must(readEnvironment())
	h.setIntercept(func(_ http.ResponseWriter, r *http.Request) bool {
		if r.UserAgent() != "aloft; origin/acme" {
			t.Errorf("the user agent is %q", r.UserAgent())
		}
		return false
	})
	dir := h.wantModel(t, Options{Progress: func(p Progress) { t.Errorf("reported %v", p) }}, weights)
	if file := must(os.Lstat(filepath.Join(dir, weightsFile))); !file.Mode().IsRegular() {
		t.Errorf("the weights have the mode %v", file.Mode())
	}

	t.Setenv("HF_HUB_ETAG_TIMEOUT", "0.01")
	h.env = must(readEnvironment())
	h.env.retryDelay = 0
	h.setIntercept(func(_ http.ResponseWriter, r *http.Request) bool {
		<-r.Context().Done()
		return true
	})
	_, err := h.resolve(t, Options{Revision: "v2"})
	wantError(t, err, "nothing arrived for 10ms (HF_HUB_ETAG_TIMEOUT")
}

func TestRevisions(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	h.wantModel(t, Options{}, weights)
	h.wantDownloads(t, configFile, "tokenizer.json", weightsFile)

	h.change(func() {
		h.commits[secondCommit] = tinyModel()
		h.commits[secondCommit][weightsFile] = "newer"
		h.refs["main"], h.refs["refs/pr/1"] = secondCommit, firstCommit
	})
	h.wantModel(t, Options{}, "newer")
	h.wantModel(t, Options{Revision: firstCommit}, weights)
	h.wantModel(t, Options{Revision: "refs/pr/1"}, weights)
	h.wantDownloads(t, weightsFile)
	_, err := h.resolve(t, Options{Revision: "v9"})
	wantError(t, err, `revision "v9"`)
}

func TestCachedModelNeedsNoHub(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	h.wantModel(t, Options{}, weights)

	h.setIntercept(func(_ http.ResponseWriter, r *http.Request) bool {
		<-r.Context().Done()
		return true
	})
	h.env.stall = 50 * time.Millisecond
	h.wantModel(t, Options{}, weights)
	h.Close()
	h.wantModel(t, Options{}, weights)
	_, err := h.resolve(t, Options{Revision: "v2"})
	wantError(t, err, "cannot reach "+h.env.endpoint.Host)
}

func TestOffline(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	dir := h.wantModel(t, Options{}, weights)
	h.setIntercept(func(_ http.ResponseWriter, r *http.Request) bool {
		t.Errorf("asked for %s", r.URL)
		return false
	})
	h.env.offline = true
	h.wantModel(t, Options{}, weights)
	_, err := h.resolve(t, Options{Revision: "v2"})
	wantError(t, err, `HF_HUB_OFFLINE is set and revision "v2" is not in`)
	if err := os.Remove(filepath.Join(dir, weightsFile)); err != nil {
		t.Fatal(err)
	}
	_, err = h.resolve(t, Options{})
	wantError(t, err, weightsFile+" is not in")
}

func TestFailedUpdateLeavesTheOlderCommitUsable(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	h.wantModel(t, Options{}, weights)
	h.change(func() { h.commits[secondCommit], h.refs["main"] = files{configFile: "{}"}, secondCommit })
	_, err := h.resolve(t, Options{})
	wantError(t, err, "no weights for it")
	h.env.offline = true
	h.wantModel(t, Options{}, weights)
}

func TestCheckComesBeforeWeights(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	refusal := errors.New("unknown architecture")
	_, err := h.resolve(t, Options{Check: func(dir string) error {
		return errors.Join(refusal, second(os.Stat(filepath.Join(dir, "tokenizer.json"))))
	}})
	if !errors.Is(err, refusal) || errors.Is(err, os.ErrNotExist) {
		t.Errorf("got error %v", err)
	}
	h.wantDownloads(t, configFile, "tokenizer.json")
}

func second[T any](_ T, err error) error { return err }

func shardedModel(shards ...string) files {
	var entries []string
	for i, name := range shards {
		entries = append(entries, fmt.Sprintf(`"w%d":%q`, i, name))
	}
	return files{
		configFile: "{}", indexFile: `{"weight_map":{` + strings.Join(entries, ",") + `}}`,
		"a.safetensors": "one", "sub/b.safetensors": "two", "consolidated.safetensors": "both",
	}
}

func TestShards(t *testing.T) {
	h := newFakeHub(t, shardedModel("a.safetensors", "sub/b.safetensors", "a.safetensors"))
	dir := must(h.resolve(t, Options{}))
	h.wantDownloads(t, configFile, indexFile, "a.safetensors", "sub/b.safetensors")
	if got := string(must(os.ReadFile(filepath.Join(dir, "sub/b.safetensors")))); got != "two" {
		t.Errorf("the second shard holds %q", got)
	}
	_, err := newFakeHub(t, shardedModel("a.safetensors", "c.safetensors")).resolve(t, Options{})
	wantError(t, err, "c.safetensors")
}

func TestASingleFileWinsOverAStaleIndex(t *testing.T) {
	model := shardedModel("gone.safetensors")
	model[weightsFile] = weights
	newFakeHub(t, model).wantModel(t, Options{}, weights)
}

// A model that lost its chat template would still run, and write the wrong text.
func TestAPassing404LosesNoFile(t *testing.T) {
	const template = "chat_template.jinja"
	for _, method := range []string{http.MethodHead, http.MethodGet} {
		model := tinyModel()
		model[template] = "{{ messages }}"
		h := newFakeHub(t, model)
		h.setIntercept(func(w http.ResponseWriter, r *http.Request) bool {
			fails := r.Method == method && strings.HasSuffix(r.URL.Path, template)
			if fails {
				http.NotFound(w, r)
			}
			return fails
		})
		if _, err := h.resolve(t, Options{}); method == http.MethodGet {
			wantError(t, err, "downloading "+template+": "+h.env.endpoint.Host+" answered 404")
		} else if err != nil {
			t.Errorf("a mirror's way to say that there is no such file gave %v", err)
		}
		h.setIntercept(nil)
		if dir := h.wantModel(t, Options{}, weights); !exists(filepath.Join(dir, template)) {
			t.Errorf("after a 404 for a %s, the template never came", method)
		}
	}
}

func TestAFullDiskLeavesNoStrayFile(t *testing.T) {
	dir := t.TempDir()
	err := publish(filepath.Join(dir, "main"), func(path string) error {
		return errors.Join(os.WriteFile(path, nil, fileMode), syscall.ENOSPC)
	})
	if left := must(os.ReadDir(dir)); !errors.Is(err, syscall.ENOSPC) || len(left) > 0 {
		t.Errorf("got error %v and the files %v", err, left)
	}
}

func TestNamesFromTheHubCannotLeaveTheCache(t *testing.T) {
	for _, name := range []string{"../../../x", "/tmp/x", "sub/../../x", `..\x`, "", "."} {
		h := newFakeHub(t, shardedModel(name))
		_, err := h.resolve(t, Options{})
		wantError(t, err, "not a file inside")
		h.wantDownloads(t, configFile, indexFile)
	}
	for _, header := range []string{"X-Repo-Commit", "X-Linked-Etag"} {
		h := newFakeHub(t, nil)
		h.setIntercept(func(w http.ResponseWriter, _ *http.Request) bool {
			w.Header().Set("X-Repo-Commit", firstCommit)
			w.Header().Set("X-Linked-Etag", firstCommit)
			w.Header().Set("X-Linked-Size", "0")
			w.Header().Set(header, "../../"+firstCommit)
			return true
		})
		_, err := h.resolve(t, Options{})
		wantError(t, err, "no valid commit, hash and size")
	}
}

func FuzzIsInside(f *testing.F) {
	f.Add("sub/model.safetensors")
	f.Add("sub/../../x")
	f.Fuzz(func(t *testing.T, name string) {
		root := filepath.Join("cache", "snapshot")
		if path := filepath.Join(root, name); isInside(name) && !strings.HasPrefix(path, root+string(filepath.Separator)) {
			t.Errorf("%q leads to %s", name, path)
		}
	})
}
