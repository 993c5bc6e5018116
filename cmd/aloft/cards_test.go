package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/gputest"
)

func TestEachRankKeepsToItsOwnCard(t *testing.T) {
	gputest.NeedCompiler(t)
	libraries := t.TempDir()
	gputest.Run(t, exec.Command("cc", "-std=c2x", "-shared", "-fPIC", "-Wall", "-Werror", "-o", filepath.Join(libraries, "libcuda.so.1"), "testdata/fake_cuda.c"))
	for _, name := range []string{"libnvrtc.so.13", "libnccl.so.2"} {
		if err := os.Symlink("libcuda.so.1", filepath.Join(libraries, name)); err != nil {
			t.Fatal(err)
		}
	}
	run := func(flags string) (log string, err error) {
		cmd := command(t, nil, "run "+tinyLlama+" hello --device cuda --max-tokens 4 --ignore-eos --max-batch-size 4 --max-seq-len 64 "+flags)
		cmd.Env = append(cmd.Env, "LD_LIBRARY_PATH="+libraries, "ALOFT_CACHE_DIR="+libraries)
		_, log, err = output(cmd)
		return log, err
	}

	for _, c := range []struct {
		flags    string
		cards    []int // by rank
		contexts int
	}{
		{"--tp-size 2 --pp-size 2 --cp-size 2", []int{0, 1, 2, 3, 4, 5, 6, 7}, 8},
		{"--tp-size 2 --pp-size 2 --device-ids 4,5,6,7", []int{4, 5, 6, 7}, 4},
		{"--tp-size 2 --cp-size 2 --device-ids 6,3", []int{6, 3, 6, 3}, 2},
		{"--tp-size 4 --gpus-per-node 1", []int{0, 0, 0, 0}, 1},
	} {
		log, err := run(c.flags)
		if err != nil || strings.Count(log, "fake: context") != c.contexts {
			t.Fatalf("%s: %v\n%s", c.flags, err, log)
		}
		for rank, card := range c.cards {
			joined := strings.Contains(log, fmt.Sprintf("fake: rank %d of %d on card %d", rank, len(c.cards), card)) &&
				strings.Contains(log, fmt.Sprintf("fake: rank %d in group %d", rank, rank/2*2))
			if !strings.Contains(log, fmt.Sprintf("Rank %d is using GPU %d", rank, card)) || joined != (c.contexts == len(c.cards)) {
				t.Errorf("%s: rank %d belongs on card %d:\n%s", c.flags, rank, card, log)
			}
		}
	}
	for flags, want := range map[string]string{"--device-ids 7,8": "names GPU 8, and only GPUs 0 to 7", "--tp-size 4 --deterministic": "at most 2"} {
		if log, err := run(flags); err == nil || !strings.Contains(log, want) {
			t.Errorf("%s: got %v and %s", flags, err, log)
		}
	}
}
