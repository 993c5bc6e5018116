package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/aloft/aloft/internal/serve/servetest"
)

func needLaunchers(t *testing.T) {
	if os.Getenv("ALOFT_TEST_MPI") == "" {
		t.Skip("install openmpi-bin and mpich, and set ALOFT_TEST_MPI")
	}
}

// eachLauncher runs a test under Debian's Open MPI and its MPICH.
func eachLauncher(t *testing.T, test func(t *testing.T, mpirun func(ranks int) []string)) {
	needLaunchers(t)
	for name, launcher := range map[string]string{
		"Open MPI": "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none", "MPICH": "mpirun.mpich",
	} {
		t.Run(name, func(t *testing.T) {
			test(t, func(ranks int) []string { return append(strings.Fields(launcher), "-n", strconv.Itoa(ranks)) })
		})
	}
}

// workload covers chunked prefill, prefix caching, beam search, guided decoding and speculative decoding.
func workload(t *testing.T) string {
	prompt := strings.Repeat("7, 20, 33, 9, 41, ", 9)
	path := filepath.Join(t.TempDir(), "requests.jsonl")
	lines := fmt.Sprintf(`{"prompt_ids": [%s5]}
		{"prompt_ids": [%[1]s6], "temperature": 1, "seed": 3}
		{"prompt_ids": [8, 9, 10], "prompt_logprobs": true}
		{"prompt_ids": [11, 12], "beam_width": 3}
		{"prompt_ids": [13], "guided_regex": "[a-c]{3}-[x-z]+", "temperature": 1, "seed": 4}
		{"prompt_ids": [14], "logit_bias": {"9": 99}, "draft_ids": [9, 9, 9, 8, 9]}`, prompt)
	if err := os.WriteFile(path, []byte(lines), 0o600); err != nil {
		t.Fatal(err)
	}
	return " --input " + path + " --device cpu --threads 1 --dtype float32 --logprobs --max-tokens 6 --max-num-tokens 24 --max-seq-len 64 --tokens-per-block 16"
}

var (
	number      = regexp.MustCompile(`-?\d+(\.\d+)?(e-?\d+)?`)
	listenerLog = regexp.MustCompile(`"address":"([^"]+)"`)
)

// mustAgree requires the same text and tokens, and log-probabilities within 1e-3.
func mustAgree(t *testing.T, what, got, want string) {
	t.Helper()
	near := func(a, b string) bool {
		x, _ := strconv.ParseFloat(a, 64)
		y, _ := strconv.ParseFloat(b, 64)
		return math.Abs(x-y) <= 1e-3
	}
	if !strings.Contains(want, "logprobs") || number.ReplaceAllString(got, "") != number.ReplaceAllString(want, "") ||
		!slices.EqualFunc(number.FindAllString(got, -1), number.FindAllString(want, -1), near) {
		t.Errorf("%s: got\n%swant\n%s", what, got, want)
	}
}

func TestProcessesAnswerAsOneRankDoes(t *testing.T) {
	models := []string{tinyLlama}
	if os.Getenv("ALOFT_TEST_LARGE_MODELS") != "" {
		models = append(models, "openai-community/gpt2")
	}
	eachLauncher(t, func(t *testing.T, mpirun func(int) []string) {
		agree := func(model string, layouts map[string]int) {
			run := "run " + model + workload(t)
			want, log, err := output(command(t, nil, run))
			if err != nil {
				t.Fatal(err, log)
			}
			for flags, ranks := range layouts {
				got, log, err := output(command(t, mpirun(ranks), run+" "+flags))
				if err != nil || !strings.Contains(log, fmt.Sprintf("Rank %d is using the CPU", ranks-1)) {
					t.Fatal(flags, err, log)
				}
				mustAgree(t, model+" "+flags, got, want)
			}
		}
		for _, model := range models {
			agree(model, map[string]int{"--tp-size 2": 2, "--pp-size 2": 2, "--cp-size 2": 2, "--pp-size 2 --tp-size 2": 4, "--cp-size 2 --pp-size 1": 4})
		}
		agree(tinyLlama, map[string]int{"--pp-size 2 --draft-model " + tinyLlama: 2})
		agree("../../testdata/engines/v1", map[string]int{"": 2})
	})
}

func TestAWrongNumberOfProcessesIsRefused(t *testing.T) {
	eachLauncher(t, func(t *testing.T, mpirun func(int) []string) {
		_, log, err := output(command(t, mpirun(3), "run "+tinyLlama+" hello --tp-size 2"))
		if err == nil || !strings.Contains(log, "started 3 processes, and TP 2 x PP 1 x CP 1 takes 2") {
			t.Error(err, log)
		}
	})
}

func TestProcessesThatDifferAreRefused(t *testing.T) {
	needLaunchers(t)
	tuned := t.TempDir()
	weights, err := os.ReadFile(tinyLlama + "/model.safetensors")
	slices.Reverse(weights[len(weights)*9/10:])
	if err := cmp.Or(err, os.CopyFS(tuned, os.DirFS(tinyLlama)), os.WriteFile(tuned+"/model.safetensors", weights, 0o600)); err != nil {
		t.Fatal(err)
	}
	for _, other := range []string{tuned, tinyLlama + " --quantization int8", tinyLlama + " --pp-size 2", tinyLlama + " --kv-cache-dtype fp8"} {
		const flags = " hello --device cpu --threads 1 --max-tokens 2"
		_, log, err := output(command(t, []string{"mpirun.mpich", "-n", "1"}, "run "+tinyLlama+flags+" : -n 1 "+os.Args[0]+" run "+other+flags))
		if err == nil || !strings.Contains(log, "rank 1: it runs") {
			t.Error(other, err, log)
		}
	}
}

// The launcher notices a killed rank. A stopped rank is noticed only by its missing heartbeat.
func TestTheLossOfARankEndsTheServer(t *testing.T) {
	eachLauncher(t, func(t *testing.T, mpirun func(int) []string) {
		for _, layout := range []string{"--tp-size 2", "--pp-size 2"} {
			for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
				t.Run(fmt.Sprint(layout, " ", signal), func(t *testing.T) { loseRank(t, mpirun(2), layout, signal) })
			}
		}
	})
}

func loseRank(t *testing.T, mpirun []string, layout string, signal syscall.Signal) {
	dir := t.TempDir()
	mpirun = append(mpirun, "sh", "-c", `echo $$ >"$0/$OMPI_COMM_WORLD_RANK$PMI_RANK"; exec "$@"`, dir)
	cmd := command(t, mpirun, "serve "+tinyLlama+" --port 0 --device cpu --threads 1 --served-model-name m "+layout)
	stderr, err := cmd.StderrPipe()
	if err = cmp.Or(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	url := awaitReady(t, stderr)
	pidOf := func(rank string) int {
		text, _ := os.ReadFile(filepath.Join(dir, rank))
		pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
		if err != nil {
			t.Fatal(err)
		}
		return pid
	}
	request, _ := json.Marshal(map[string]any{"model": "m", "prompt": "a", "max_tokens": 4000, "n": 8, "temperature": 1, "ignore_eos": true, "stream": true})
	response, err := http.Post(url+"/v1/completions", "application/json", strings.NewReader(string(request)))
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	events := bufio.NewReader(response.Body)
	if first, err := events.ReadString('\n'); err != nil || !strings.Contains(first, "choices") {
		t.Fatal(first, err)
	}

	if err := syscall.Kill(pidOf("1"), signal); err != nil {
		t.Fatal(err)
	}
	lost := time.Now()
	rest, readErr := io.ReadAll(events)
	if told := strings.Contains(string(rest), `"error"`); !told && (readErr == nil || signal == syscall.SIGSTOP) {
		t.Errorf("the stream ended with %v after %q", readErr, rest[max(len(rest)-300, 0):])
	}
	if health, err := http.Get(url + "/health"); err == nil {
		if health.Body.Close(); health.StatusCode == http.StatusOK {
			t.Error("the server says that it is healthy")
		}
	}
	if err := cmd.Wait(); err == nil || time.Since(lost) > 10*time.Second {
		t.Errorf("the launcher ended with %v after %v", err, time.Since(lost))
	}
	// The launcher does not wait for the kernel to finish with a rank that it has killed.
	for !hasEnded(pidOf("0")) {
		if time.Sleep(10 * time.Millisecond); time.Since(lost) > 10*time.Second {
			t.Fatal("rank 0 lives on")
		}
	}
}

func hasEnded(pid int) bool {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return err != nil || strings.Contains(string(status), ") Z ")
}

func awaitReady(t *testing.T, stderr io.Reader) (url string) {
	var log []byte
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if log = fmt.Appendln(log, lines.Text()); strings.Contains(lines.Text(), `"msg":"ready"`) {
			go io.Copy(io.Discard, stderr) //nolint:errcheck // it ends with the process
			return "http://" + string(listenerLog.FindSubmatch(log)[1])
		}
	}
	t.Fatalf("%s", log)
	return ""
}

// MPICH passes SIGTERM on to every rank and then waits, as Slurm does.
func TestAServerUnderALauncherDrains(t *testing.T) {
	needLaunchers(t)
	cmd := command(t, []string{"mpirun.mpich", "-n", "2"}, "serve "+tinyLlama+" --port 0 --device cpu --threads 1 --drain-delay 1s --drain-timeout 2m")
	stderr, err := cmd.StderrPipe()
	if err = cmp.Or(err, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	client := servetest.NewClient(t, awaitReady(t, stderr))
	stream := client.Post("/v1/completions", `{"prompt": "a", "max_tokens": 300, "ignore_eos": true, "stream": true}`)
	terminate(t, cmd)
	if events, done := stream.Events(); !done {
		t.Errorf("the stream ends with %v", events[len(events)-1])
	}
	if err := cmd.Wait(); err != nil {
		t.Error(err)
	}
}
