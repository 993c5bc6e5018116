package enginefile

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// writing returns what writes an engine whose one rank holds text, and then calls meanwhile.
func writing(text string, meanwhile func(partial string) error) func(string) error {
	return func(partial string) error {
		config := []byte(`{"aloft": {"format_version": 1, "rank_checksums": [0]}}`)
		return cmp.Or(
			os.WriteFile(filepath.Join(partial, RankFile(0)), []byte(text), 0o600), meanwhile(partial),
			os.WriteFile(filepath.Join(partial, ConfigFile), config, 0o600))
	}
}

func nothing(string) error { return nil }

// mustHold wants dir to have the engine that holds text, the other entries, and no neighbour.
func mustHold(t *testing.T, dir, text string, others ...string) {
	t.Helper()
	entries, _ := filepath.Glob(dir + "/*")
	for i := range entries {
		entries[i] = filepath.Base(entries[i])
	}
	neighbours, _ := filepath.Glob(dir + "?*")
	rank, err := os.ReadFile(filepath.Join(dir, RankFile(0)))
	if want := slices.Sorted(slices.Values(append(others, ConfigFile, RankFile(0)))); string(rank) != text || !slices.Equal(entries, want) || neighbours != nil {
		t.Errorf("got %q (%v) among %v and beside %v, want %q among %v", rank, err, entries, neighbours, text, want)
	}
}

// A mount point cannot be renamed, and what lies beside it is another disk.
func TestAFolderThatExistsStaysAndHoldsAllThatIsWritten(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "engine")
	must(t, os.MkdirAll(filepath.Join(dir, "lost+found"), 0o700))
	t.Chdir(dir)
	for _, text := range []string{"first", "second"} {
		must(t, Publish(".", nil, writing(text, func(partial string) error {
			if filepath.Dir(partial) != dir {
				t.Errorf("%s is written", partial)
			}
			return nil
		})))
		if _, err := os.Stat(ConfigFile); err != nil {
			t.Error("the working directory was replaced:", err)
		}
		mustHold(t, dir, text, "lost+found")
	}
}

func TestAFailedBuildChangesNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "engine")
	full := writing("second", func(string) error { return syscall.ENOSPC })
	if err := Publish(dir, nil, full); err == nil {
		t.Error("a full disk went unnoticed")
	}
	if left, _ := filepath.Glob(dir + "*"); left != nil {
		t.Error("it left", left)
	}
	must(t, Publish(dir, nil, writing("first", nothing)))
	if err := Publish(dir, nil, full); err == nil {
		t.Error("a full disk went unnoticed")
	}
	mustHold(t, dir, "first")

	err := Publish(dir, nil, writing("second", func(string) error { return os.WriteFile(filepath.Join(dir, "notes"), nil, 0o600) }))
	if err == nil || !strings.Contains(err.Error(), "holds notes") {
		t.Error("with a file that came during the build:", err)
	}
	mustHold(t, dir, "first", "notes")
}

func TestWhatKilledBuildsLeftIsRemoved(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "engine")
	for _, folder := range []string{dir + ".partial-KILLED", dir + "/.partial-KILLED", dir + "/.earlier", dir} {
		must(t, cmp.Or(os.MkdirAll(folder, 0o700), os.WriteFile(filepath.Join(folder, RankFile(1)), nil, 0o600)))
	}
	// The inner build must leave the folder of the outer one, which is still running.
	must(t, Publish(dir, nil, writing("outer", func(string) error { return Publish(dir, nil, writing("inner", nothing)) })))
	mustHold(t, dir, "outer")
}
