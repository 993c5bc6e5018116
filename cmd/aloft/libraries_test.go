package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

// The toolkit is on the loader's path, as an installer leaves it, and the wheels are in a virtual environment.
func TestLibrariesSuitTheDriverAndTheGPU(t *testing.T) {
	if own, _ := filepath.Glob("/usr/local/cuda*/lib64"); own != nil {
		t.Skip("aloft would find this machine's own toolkit")
	}
	driver, toolkit := t.TempDir(), t.TempDir()
	buildFake(t, driver, "13.0", "libcuda.so.1")
	buildFake(t, toolkit, "12.6", "libnvrtc.so.12", "libcublasLt.so.12", "libnccl.so.2")
	const wheelFolder = "lib/python3.12/site-packages/nvidia/all/lib"
	wheels := map[string]string{"none": ""}
	for _, version := range []string{"12.3", "12.8", "13.0"} {
		wheels[version] = t.TempDir()
		buildFake(t, filepath.Join(wheels[version], wheelFolder), version, "libnvrtc.so."+version[:2], "libnccl.so.2")
	}
	for _, c := range []struct {
		wheel, variables, flags string
		fails                   bool
		want                    string
	}{
		{"13.0", "", "", false, "NVRTC 13000 compiles"},
		{"12.8", "", "", false, "NVRTC 12080 compiles"},
		{"12.3", "", "", false, "NVRTC 12060 compiles"},
		{"13.0", "FAKE_DRIVER=12000", "", false, "NVRTC 12060 compiles"},
		{"13.0", "FAKE_DRIVER=11080", "", true, "the driver is for CUDA 11.8"},
		{"12.3", "LD_LIBRARY_PATH=" + driver, "", true, "NVRTC is 12.3, and aloft needs 12.4"},
		{"none", "FAKE_CAPABILITY=100", "", true, "NVRTC is 12.6, which cannot compile for this GPU's sm_100 (" + toolkit},
		{"13.0", "FAKE_CAPABILITY=100", "", true, "cuBLASLt is for CUDA 12.6, and sm_100 needs 12.8"},
		// A fake NCCL that is not the driver's own file can only say which it is.
		{"13.0", "FAKE_FAILING_RANK=0", "--tp-size 2", true, "with NCCL version 2.27.3+cuda12.6"},
		{"13.0", "FAKE_FAILING_RANK=0 FAKE_DRIVER=12080 LD_LIBRARY_PATH=" + driver + ":" + filepath.Join(wheels["13.0"], wheelFolder) + ":" + toolkit,
			"--tp-size 2", true, "with NCCL version 2.27.3+cuda12.6"},
	} {
		cmd := command(t, nil, "run "+tinyLlama+" hello --device cuda --max-tokens 1 --max-batch-size 4 --max-seq-len 64 "+c.flags)
		cmd.Env = append(cmd.Env, "PATH=", "HOME=", "CUDA_HOME=", "CUDA_PATH=", "CONDA_PREFIX=", "VIRTUAL_ENV="+wheels[c.wheel],
			"LD_LIBRARY_PATH="+driver+":"+toolkit, "ALOFT_CACHE_DIR="+t.TempDir())
		cmd.Env = append(cmd.Env, strings.Fields(c.variables)...)
		if _, log, err := output(cmd); (err != nil) != c.fails || !strings.Contains(log, c.want) {
			t.Errorf("%+v: got %v and ...%s", c, err, log[max(0, len(log)-400):])
		}
	}
}

func TestSIGTERMWhileCompilingIsAnOrderlyExit(t *testing.T) {
	libraries := fakeCUDA(t)
	cmd := command(t, nil, "serve "+tinyLlama+" --device cuda --port 0 --max-batch-size 4 --max-seq-len 64")
	cmd.Env = append(cmd.Env, "LD_LIBRARY_PATH="+libraries, "ALOFT_CACHE_DIR="+libraries, "GOMAXPROCS=2", fmt.Sprint("FAKE_SIGNAL=", int(syscall.SIGTERM)))
	_, log, err := output(cmd)
	if compiles := strings.Count(log, "compiles"); err != nil || compiles == 0 || compiles > 4 || strings.Contains(log, `"ready"`) {
		t.Errorf("got %v after %d compiles:\n%s", err, compiles, log)
	}
}
