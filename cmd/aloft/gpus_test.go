package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/aloft/aloft/internal/hardware/gputest"
)

// fakeCUDA returns a folder of libraries that are newer than any that the machine has.
func fakeCUDA(t *testing.T) string {
	libraries := t.TempDir()
	buildFake(t, libraries, "13.99", "libcuda.so.1", "libnvrtc.so.13", "libnvrtc.so.12", "libnccl.so.2")
	return libraries
}

// buildFake puts the fake of a version of CUDA in a folder, under each of the names.
func buildFake(t *testing.T, folder, version string, names ...string) {
	gputest.NeedCompiler(t)
	if err := os.MkdirAll(folder, 0o700); err != nil {
		t.Fatal(err)
	}
	major, minor, _ := strings.Cut(version, ".")
	gputest.Run(t, exec.Command("cc", "-std=c2x", "-shared", "-fPIC", "-Wall", "-Werror", "-DMAJOR="+major, "-DMINOR="+minor,
		"-o", filepath.Join(folder, names[0]), "testdata/fake_cuda.c"))
	for _, name := range names[1:] {
		if err := os.Symlink(names[0], filepath.Join(folder, name)); err != nil {
			t.Fatal(err)
		}
	}
}

// fakeGPUs returns a function that runs aloft on the fake driver, with extra flags and an optional launcher command.
func fakeGPUs(t *testing.T) func(flags string, launcher ...string) (log string, err error) {
	libraries := fakeCUDA(t)
	return func(flags string, launcher ...string) (log string, err error) {
		cmd := command(t, launcher, "run "+tinyLlama+" hello --device cuda --max-tokens 4 --ignore-eos --max-batch-size 4 --max-seq-len 64 "+flags)
		cmd.Env = append(cmd.Env, "LD_LIBRARY_PATH="+libraries, "ALOFT_CACHE_DIR="+libraries)
		_, log, err = output(cmd)
		return log, err
	}
}

const sharingWarning = "ranks share GPUs"

func TestEachRankKeepsToItsOwnGPU(t *testing.T) {
	run := fakeGPUs(t)
	for _, c := range []struct {
		flags    string
		devices  []int // by rank
		contexts int
	}{
		{"--tp-size 2 --pp-size 2 --cp-size 2", []int{0, 1, 2, 3, 4, 5, 6, 7}, 8},
		{"--tp-size 2 --pp-size 2 --device-ids 4,5,6,7", []int{4, 5, 6, 7}, 4},
		{"--tp-size 2 --cp-size 2 --device-ids 6,3", []int{6, 3, 6, 3}, 2},
		{"--tp-size 2 --pp-size 2 --cp-size 2 --device-ids 5", []int{5, 5, 5, 5, 5, 5, 5, 5}, 1},
		{"--tp-size 4 --gpus-per-node 1", []int{0, 0, 0, 0}, 1},
	} {
		log, err := run(c.flags)
		if err != nil || strings.Count(log, "fake: context") != c.contexts || strings.Contains(log, sharingWarning) != (c.contexts < len(c.devices)) {
			t.Fatalf("%s: %v\n%s", c.flags, err, log)
		}
		for rank, device := range c.devices {
			joined := strings.Contains(log, fmt.Sprintf("fake: rank %d of %d on card %d", rank, len(c.devices), device)) &&
				strings.Contains(log, fmt.Sprintf("fake: rank %d in group %d", rank, rank/2*2))
			if !strings.Contains(log, fmt.Sprintf("Rank %d is using GPU %d", rank, device)) || joined != (c.contexts == len(c.devices)) {
				t.Errorf("%s: rank %d belongs on GPU %d:\n%s", c.flags, rank, device, log)
			}
		}
	}
	for flags, want := range map[string]string{"--device-ids 7,8": "names GPU 8, and only GPUs 0 to 7", "--tp-size 4 --deterministic": "at most 2"} {
		if log, err := run(flags); err == nil || !strings.Contains(log, want) {
			t.Errorf("%s: got %v and %s", flags, err, log)
		}
	}
}

func TestARankThatCannotJoinNCCLEndsTheOthers(t *testing.T) {
	log, err := fakeGPUs(t)("--tp-size 4", "env", "FAKE_FAILING_RANK=2")
	if err == nil || !strings.Contains(log, "rank 2: ncclCommInitRank: fake failure (status 2): no room for a segment") {
		t.Error(err, log)
	}
	if streams := strings.Count(log, "fake: stream"); streams > 4 { // weights are loaded on streams of their own
		t.Errorf("4 ranks made %d streams before NCCL failed", streams)
	}
}

func TestAFaultOfNCCLEndsAStepThatHangs(t *testing.T) {
	log, err := fakeGPUs(t)("--tp-size 2", "env", "FAKE_BROKEN_NETWORK=1")
	if err == nil || !strings.Contains(log, "NCCL: fake failure (status 6)") {
		t.Error(err, log)
	}
}

// LD_DEBUG makes the dynamic loader list what it loads. MPICH's libraries would replace the fault signal handlers.
func TestPlacementLoadsNoLibraryThatItDoesNotUse(t *testing.T) {
	log, err := fakeGPUs(t)("--tp-size 2", "env", "LD_DEBUG=libs")
	if err != nil || !strings.Contains(log, "libnvidia-ml") || strings.Contains(log, "libmpi") {
		t.Errorf("got %v, with MPI looked for: %v", err, strings.Contains(log, "libmpi"))
	}
}

// MPICH assigns ranks to hosts round-robin. Here the two hosts are two addresses of this machine.
func TestTheRanksOfAMachineTakeItsGPUsInTurn(t *testing.T) {
	needLaunchers(t)
	log, err := fakeGPUs(t)("--device-ids 4,5", strings.Fields("mpirun.mpich -launcher fork -hosts 127.0.0.1,127.0.0.2 -n 4")...)
	for rank, device := range []int{4, 4, 5, 5} {
		if err != nil || !strings.Contains(log, fmt.Sprintf("Rank %d is using GPU %d", rank, device)) {
			t.Fatalf("rank %d belongs on GPU %d: %v\n%s", rank, device, err, log)
		}
	}
}

func TestProcessesThatEachSeeOneGPUDoNotShareIt(t *testing.T) {
	run := fakeGPUs(t)
	eachLauncher(t, func(t *testing.T, mpirun func(int) []string) {
		log, err := run("", append(mpirun(2), "sh", "-c", `FAKE_ONLY_CARD=$OMPI_COMM_WORLD_RANK$PMI_RANK exec "$0" "$@"`)...)
		if err != nil || !strings.Contains(log, "Rank 1 is using GPU 0") || !strings.Contains(log, "fake: rank 1 of 2 on card 1") || strings.Contains(log, sharingWarning) {
			t.Error(err, log)
		}
	})
}

func TestARankThatIsBoundToOneCoreWarns(t *testing.T) {
	needLaunchers(t)
	log, err := fakeGPUs(t)("", strings.Fields("mpirun.mpich -n 2 -bind-to core")...)
	if err != nil || !strings.Contains(log, "rank 1 has only one core: if the launcher bound it, add --bind-to none") {
		t.Error(err, log)
	}
}

func TestAProcessThatFellBackOnTheCPUIsRefused(t *testing.T) {
	run := fakeGPUs(t)
	eachLauncher(t, func(t *testing.T, mpirun func(int) []string) {
		log, err := run("--device auto", append(mpirun(2), "sh", "-c", `[ $OMPI_COMM_WORLD_RANK$PMI_RANK = 0 ] || export FAKE_DRIVER=11080; exec "$0" "$@"`)...)
		if err == nil || !strings.Contains(log, "cpu], and rank 0 runs") {
			t.Error(err, log)
		}
	})
}
