package hub

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// environment is the settings that all Hugging Face clients share.
type environment struct {
	cacheDir string
	endpoint *url.URL
	token    string
	offline  bool
	stall    time.Duration // how long a connection may stay silent

	retryDelay time.Duration // before the first retry; it doubles with each
}

func readEnvironment() (environment, error) {
	home := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface"))
	env := environment{
		token:      strings.TrimSpace(os.Getenv("HF_TOKEN")),
		offline:    slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(os.Getenv("HF_HUB_OFFLINE"))),
		retryDelay: 250 * time.Millisecond,
	}
	var err error
	if env.cacheDir, err = expandHome(cmp.Or(os.Getenv("HF_HUB_CACHE"), filepath.Join(home, "hub"))); err != nil {
		return env, fmt.Errorf("no folder for the model cache, so set HF_HOME: %w", err)
	}
	if env.token == "" {
		env.token = savedToken(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token")))
	}

	endpoint := cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co")
	env.endpoint, err = url.Parse(strings.TrimRight(endpoint, "/"))
	if err != nil || env.endpoint.Host == "" || env.endpoint.Scheme != "http" && env.endpoint.Scheme != "https" {
		return env, fmt.Errorf("HF_ENDPOINT is %q, not an http or https URL", endpoint)
	}
	seconds := cmp.Or(os.Getenv("HF_HUB_DOWNLOAD_TIMEOUT"), "15")
	if env.stall, err = time.ParseDuration(seconds + "s"); err != nil || env.stall <= 0 {
		return env, fmt.Errorf("HF_HUB_DOWNLOAD_TIMEOUT is %q, not a positive number of seconds", seconds)
	}
	return env, nil
}

// savedToken returns what `hf auth login` stored, or "": most models need no token.
func savedToken(path string) string {
	path, err := expandHome(path)
	if err != nil {
		return ""
	}
	token, _ := os.ReadFile(path)
	return strings.TrimSpace(string(token))
}

// expandHome expands a leading ~, which a Dockerfile or a unit file leaves as it is.
func expandHome(path string) (string, error) {
	rest, ok := strings.CutPrefix(filepath.ToSlash(path), "~/")
	if !ok {
		return path, nil
	}
	home, err := os.UserHomeDir()
	return filepath.Join(home, rest), err
}
