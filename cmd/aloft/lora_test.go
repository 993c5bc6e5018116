package main

import (
	"net"
	"strconv"
	"testing"

	"github.com/aloft/aloft/internal/serve/servetest"
)

const adapterFolders = "../../testdata/adapters"

// servesAdapters has the clients of OpenAI and NVIDIA compare the server with PEFT.
func (b binary) servesAdapters(t *testing.T) {
	python := servetest.Python(t)
	free, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil || free.Close() != nil {
		t.Fatal(err)
	}
	server := b.serve(t, nil, "--dtype=float32", "--kv-cache-tokens=4096", "--grpc-port="+strconv.Itoa(free.Addr().(*net.TCPAddr).Port),
		"--lora=7="+adapterFolders+"/llama-qv", "--lora-root="+adapterFolders)
	servetest.Output(t, python, "testdata/lora_clients.py", server.URL, free.Addr().String())
}

func TestProcessesGetTheirAdaptersFromTheFirst(t *testing.T) {
	eachLauncher(t, func(t *testing.T, mpirun func(int) []string) {
		run := "run " + tinyLlama + workload(t)
		adapted := run + " --lora a=" + adapterFolders + "/llama-rslora"
		plain, _, _ := output(command(t, nil, run))
		want, _, _ := output(command(t, nil, adapted))
		got, log, err := output(command(t, mpirun(4), adapted+" --tp-size 2 --pp-size 2"))
		if err != nil || want == plain {
			t.Fatal(err, log, want)
		}
		mustAgree(t, "four processes", got, want)
	})
}
