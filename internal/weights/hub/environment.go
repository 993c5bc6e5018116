package hub

import (
	"cmp"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// environment is the settings that all Hugging Face clients share. Where huggingface_hub still reads
// an older name of a variable, so does aloft.
type environment struct {
	cacheDir  string
	endpoint  *url.URL
	token     string
	userAgent string

	offline, noSymlinks, noProgress bool

	stall time.Duration // how long a connection may stay silent
	// metadataTimeout, unless it is 0, replaces stall and updateCheckTimeout in requests for a file's hash.
	metadataTimeout time.Duration
	retryDelay      time.Duration // before the first retry; it doubles with each
}

func readEnvironment() (environment, error) {
	home := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), "~/.cache"), "huggingface"))
	env := environment{
		userAgent:  "aloft",
		offline:    isTrue(cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE"))),
		noSymlinks: isTrue(os.Getenv("HF_HUB_DISABLE_SYMLINKS")),
		noProgress: isTrue(os.Getenv("HF_HUB_DISABLE_PROGRESS_BARS")),
		retryDelay: 250 * time.Millisecond,
	}
	var err error
	if env.cacheDir, err = expandPath(cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(home, "hub"))); err != nil {
		return env, fmt.Errorf("no folder for the model cache, so set HF_HOME: %w", err)
	}
	if !isTrue(os.Getenv("HF_HUB_DISABLE_IMPLICIT_TOKEN")) {
		given := strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), os.Getenv("HUGGING_FACE_HUB_TOKEN")))
		env.token = cmp.Or(given, savedToken(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token"))))
	}
	if origin := strings.TrimSpace(os.Getenv("HF_HUB_USER_AGENT_ORIGIN")); origin != "" {
		env.userAgent += "; origin/" + origin
	}

	endpoint := cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co")
	env.endpoint, err = url.Parse(strings.TrimRight(endpoint, "/"))
	if err != nil || env.endpoint.Host == "" || env.endpoint.Scheme != "http" && env.endpoint.Scheme != "https" {
		return env, fmt.Errorf("HF_ENDPOINT is %q, not an http or https URL", endpoint)
	}
	if env.stall, err = secondsIn("HF_HUB_DOWNLOAD_TIMEOUT"); err != nil {
		return env, err
	}
	env.stall = cmp.Or(env.stall, 15*time.Second)
	env.metadataTimeout, err = secondsIn("HF_HUB_ETAG_TIMEOUT")
	return env, err
}

func isTrue(value string) bool {
	return slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(value))
}

// secondsIn is 0 for a variable that is not set.
func secondsIn(variable string) (time.Duration, error) {
	seconds := cmp.Or(strings.TrimSpace(os.Getenv(variable)), "0")
	duration, err := time.ParseDuration(seconds + "s")
	if err != nil || duration < 0 {
		return 0, fmt.Errorf("%s is %q, not a positive number of seconds", variable, seconds)
	}
	return duration, nil
}

// savedToken returns what `hf auth login` stored, or "": most models need no token.
func savedToken(path string) string {
	path, err := expandPath(path)
	if err != nil {
		return ""
	}
	token, _ := os.ReadFile(path)
	return strings.TrimSpace(string(token))
}

var variableInPath = regexp.MustCompile(`\$(\w+|\{[^}]*\})`)

// expandPath expands a leading ~ and variables, which a Dockerfile or a unit file leaves as they are.
// As in Python, and unlike in os.ExpandEnv, a variable that is not set stays in the path.
func expandPath(path string) (string, error) {
	if path == "~" || strings.HasPrefix(path, "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		path = filepath.Join(home, path[1:])
	}
	return variableInPath.ReplaceAllStringFunc(path, func(reference string) string {
		if value, set := os.LookupEnv(strings.Trim(reference, "${}")); set {
			return value
		}
		return reference
	}), nil
}
