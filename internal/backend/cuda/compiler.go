package cuda

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"github.com/google/renameio/v2"

	"github.com/aloft/aloft/internal/backend/cuda/cu"
)

//go:embed kernels
var kernelFolder embed.FS

// kernelFiles returns the sources by file name.
var kernelFiles = sync.OnceValue(func() map[string]string {
	files := map[string]string{}
	paths, _ := fs.Glob(kernelFolder, "kernels/*") // embedded files cannot fail
	for _, path := range paths {
		text, _ := kernelFolder.ReadFile(path)
		files[filepath.Base(path)] = string(text)
	}
	return files
})

// compiler makes CUBINs, since the PTX of a new NVRTC fails on an older driver, and keeps them on disk.
type compiler struct {
	nvrtc   *cu.NVRTC
	options []string
	// salt stands for all that decides a CUBIN besides its kernelSpec.
	salt     [sha256.Size]byte
	cacheDir string // or "" if there is no place for one
	warn     func(error)
	running  chan struct{}
}

func newCompiler(nvrtc *cu.NVRTC, h hardware, options Options) *compiler {
	c := &compiler{
		nvrtc:   nvrtc,
		options: []string{"--gpu-architecture=" + h.architecture(), "--std=c++20", "--device-as-default-execution-space"},
		running: make(chan struct{}, runtime.GOMAXPROCS(0)),
	}
	c.salt = sha256.Sum256(fmt.Append(nil, nvrtc.Version, c.options, kernelFiles()))
	var once sync.Once
	c.warn = func(err error) {
		once.Do(func() {
			log := cmp.Or(options.Log, slog.Default())
			log.Warn("compiled kernels cannot be kept; set ALOFT_CACHE_DIR to a writable folder", "cause", err)
		})
	}
	if root := cmp.Or(options.CacheDir, os.Getenv("ALOFT_CACHE_DIR")); root != "" {
		c.cacheDir = filepath.Join(root, "kernels")
	} else if root, err := os.UserCacheDir(); err == nil {
		c.cacheDir = filepath.Join(root, "aloft", "kernels")
	} else {
		c.warn(err)
	}
	return c
}

// cubin returns a kernel's code. A cache file is the CUBIN after its own hash, so that a damaged
// one is compiled again and never run.
func (c *compiler) cubin(spec kernelSpec) ([]byte, error) {
	if c.cacheDir == "" {
		return c.compile(spec)
	}
	key := sha256.Sum256(append(c.salt[:], spec.source()...))
	path := filepath.Join(c.cacheDir, fmt.Sprintf("%s-%x", spec.entry, key[:16]))
	if kept, _ := os.ReadFile(path); len(kept) > sha256.Size && bytes.Equal(kept, withHash(kept[sha256.Size:])) {
		return kept[sha256.Size:], nil
	}
	cubin, err := c.compile(spec)
	if err != nil {
		return nil, err
	}
	if err := cmp.Or(os.MkdirAll(c.cacheDir, 0o755), renameio.WriteFile(path, withHash(cubin), 0o644)); err != nil {
		c.warn(err)
	}
	return cubin, nil
}

func withHash(data []byte) []byte {
	hash := sha256.Sum256(data)
	return append(hash[:], data...)
}

func (c *compiler) compile(spec kernelSpec) ([]byte, error) {
	c.running <- struct{}{}
	defer func() { <-c.running }()
	cubin, _, err := c.nvrtc.Compile(spec.source(), kernelFiles(), c.options)
	return cubin, err
}
