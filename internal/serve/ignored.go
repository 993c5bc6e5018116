package serve

import (
	"net/url"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// IgnoredHeader lists what a request asked for that had no effect on its response.
const IgnoredHeader = "X-Ignored-Fields"

const (
	maxIgnoredNameBytes = 64
	// maxIgnoredHeaderBytes keeps a response's headers well within the 4 KiB that nginx buffers by default.
	maxIgnoredHeaderBytes = 1024
	// maxIgnoredLogged bounds the memory and the log lines that clients can cause with new names.
	maxIgnoredLogged = 256
	// moreIgnored ends a header that has no room for all names. No escaped name is spelled so.
	moreIgnored = "*"
)

var (
	listIndex    = regexp.MustCompile(`\[\d+\]`)
	keepBrackets = strings.NewReplacer("%5B%5D", "[]")
)

// Ignore names a field of the request that has no effect, in the response's IgnoredHeader and, the first time
// that the server meets it, in the log. It must be called before the response begins.
//
// The name is the client's text, so it is cut short and escaped as in a URL. The items of a list share one name,
// such as tools[].cache_control.
func (c *Call) Ignore(name string) {
	name = listIndex.ReplaceAllString(name, "[]")
	name = keepBrackets.Replace(url.QueryEscape(name[:min(len(name), maxIgnoredNameBytes)]))
	if name == "" {
		name = "%22%22" // two quotes
	}
	header := c.Header().Get(IgnoredHeader)
	switch {
	case strings.HasSuffix(header, moreIgnored) || slices.Contains(strings.Split(header, ", "), name):
		return
	case len(header)+len(name) > maxIgnoredHeaderBytes:
		c.Header().Set(IgnoredHeader, header+", "+moreIgnored)
		return
	}
	c.Header().Set(IgnoredHeader, strings.TrimPrefix(header+", "+name, ", "))

	log := c.server.config.Log
	if count := c.server.ignored.add(name); count > 0 {
		log.Warn("a request's field is ignored", "field", name, "route", c.Request.Pattern, "request_id", c.ID)
		if count == maxIgnoredLogged {
			log.Warn("further ignored fields are named only in the response header " + IgnoredHeader)
		}
	}
}

// ignoredNames holds the names that have been logged.
type ignoredNames struct {
	mu    sync.Mutex
	names []string
}

// add returns how many names there are with this one, or 0 if it is not new or there is no room for it.
func (n *ignoredNames) add(name string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.names) == maxIgnoredLogged || slices.Contains(n.names, name) {
		return 0
	}
	n.names = append(n.names, name)
	return len(n.names)
}
