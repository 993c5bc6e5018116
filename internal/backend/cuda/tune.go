package cuda

import (
	"os"
	"strconv"
	"strings"
)

var tuned = parseTuning(os.Getenv("ALOFT_TUNE"))

func parseTuning(s string) map[string]int {
	m := map[string]int{}
	for _, f := range strings.Split(s, ",") {
		if k, v, ok := strings.Cut(f, "="); ok {
			m[k], _ = strconv.Atoi(v)
		}
	}
	return m
}

func tune(name string, def int) int {
	if v, ok := tuned[name]; ok {
		return v
	}
	return def
}
