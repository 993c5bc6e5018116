package hub

import (
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

func (h *fakeHub) wantNoPartialFiles(t *testing.T) {
	t.Helper()
	if left := must(filepath.Glob(h.weightsBlob() + "*.incomplete")); left != nil {
		t.Errorf("left %q", left)
	}
}

// The second machine sees the same models, but has a folder of locks of its own.
func TestMachinesWhoseLocksAreLocalPublishTheRightFile(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	second, models := h.env, newCache(h.env.cacheDir, repo).dir
	second.cacheDir = t.TempDir()
	if err := errors.Join(os.Mkdir(models, dirMode), os.Symlink(models, newCache(second.cacheDir, repo).dir)); err != nil {
		t.Fatal(err)
	}

	// The first download waits at its halfway point while the second runs from start to end.
	var once sync.Once
	h.wantModel(t, Options{Progress: func(p Progress) {
		if p.File == weightsFile && p.Done > p.Total/2 && p.Done < p.Total {
			once.Do(func() { must(resolve(t.Context(), second, repo, Options{})) })
		}
	}}, weights)
	once.Do(func() { t.Error("the downloads did not overlap") })
	h.wantNoPartialFiles(t)
}

func TestAnotherProgramThatKeepsAppendingCannotHarmTheFile(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	writeFile(t, h.weightsBlob()+".incomplete", weights[:700])
	other := must(os.OpenFile(h.weightsBlob()+".incomplete", os.O_WRONLY|os.O_APPEND, 0))
	defer other.Close()
	h.wantModel(t, Options{Progress: func(Progress) { must(io.WriteString(other, weights[700:800])) }}, weights)
	must(io.WriteString(other, "more"))
	h.wantModel(t, Options{}, weights)
}

func TestAFileSystemWithoutLocksWorks(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	writeFile(t, filepath.Join(h.env.cacheDir, ".locks"), "no folder")
	h.wantModel(t, Options{}, weights)
}

func TestKilledDownloadsAreResumedAndDoNotPileUp(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	for name, size := range map[string]int{".aloft-A": 300, ".aloft-B": 900, "": 600} {
		path := h.weightsBlob() + name + ".incomplete"
		writeFile(t, path, weights[:size])
		if err := os.Chtimes(path, time.Time{}, time.Now().Add(-time.Hour)); err != nil {
			t.Fatal(err)
		}
	}
	h.onStorage(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusForbidden) })
	_, err := h.resolve(t, Options{})
	if left := partialFiles(h.weightsBlob()); err == nil || len(left) != 1 {
		t.Errorf("got %v, and left %v", err, left)
	}
	h.setIntercept(nil)
	h.wantModel(t, Options{}, weights)
	h.wantDownloads(t, configFile, "tokenizer.json", weightsFile+" bytes=900-")
	h.wantNoPartialFiles(t)
}

func TestVerifyMendsADamagedFile(t *testing.T) {
	h := newFakeHub(t, tinyModel())
	dir := h.wantModel(t, Options{}, weights)
	h.wantModel(t, Options{Verify: true}, weights)
	h.wantDownloads(t, configFile, "tokenizer.json", weightsFile)
	for _, name := range []string{weightsFile, configFile} {
		whole, path := tinyModel()[name], filepath.Join(dir, name)
		for _, damaged := range []string{whole + whole[:5], whole[:5], strings.Repeat("x", len(whole)), ""} {
			if err := os.WriteFile(path, []byte(damaged), fileMode); err != nil {
				t.Fatal(err)
			}
			h.wantModel(t, Options{Verify: true}, weights)
			if h.wantDownloads(t, name); string(must(os.ReadFile(path))) != whole {
				t.Errorf("%s is still damaged", name)
			}
		}
	}
}
