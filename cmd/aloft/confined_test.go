package main

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// servesConfined runs as a locked-down container does: an ordinary user, offline, with nowhere to write.
func (b binary) servesConfined(t *testing.T) {
	const nobody = 65534
	commit, home := strings.Repeat("a", 40), t.TempDir()
	repository := filepath.Join(home, ".cache/huggingface/hub/models--owner--tiny")
	err := errors.Join(
		os.CopyFS(filepath.Join(repository, "snapshots", commit), os.DirFS(tinyLlama)),
		os.Mkdir(filepath.Join(repository, "refs"), 0o755),
		os.WriteFile(filepath.Join(repository, "refs/main"), []byte(commit), 0o644),
		os.Link(string(b), filepath.Join(home, "aloft")),
		os.Chmod(filepath.Dir(home), 0o755),
		setModes(home, 0o555),
	)
	t.Cleanup(func() { _ = setModes(home, 0o755) })
	if err != nil {
		t.Fatal(err)
	}

	cmd := exec.CommandContext(t.Context(), filepath.Join(home, "aloft"), "serve", "owner/tiny", "--port=0")
	cmd.Dir, cmd.Env = home, []string{"HOME=" + home, "TMPDIR=" + home, "HF_HUB_OFFLINE=1"}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
	}
	answer := startServer(t, cmd).Post("/v1/completions", `{"prompt": "a", "max_tokens": 5, "ignore_eos": true}`).JSON()
	if answer.At("usage.completion_tokens").Number() != 5 {
		t.Error(answer)
	}
}

func setModes(root string, mode fs.FileMode) error {
	return filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		return errors.Join(err, os.Chmod(path, mode))
	})
}
