// Aloft runs large language models on CPUs and NVIDIA GPUs. See "aloft help" for its commands.
package main

import (
	"context"
	"os"

	"github.com/aloft/aloft/internal/tools/cli"
)

func main() {
	os.Exit(cli.Main(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr))
}
