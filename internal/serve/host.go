package serve

import (
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/invalid"
)

// hostPolicy stops DNS rebinding: a site points its own name at 127.0.0.1, after which its pages have
// the same origin as a server there. The name still shows in the Host header, which a page cannot set.
type hostPolicy struct {
	enforced bool
	allowed  []string
}

// newHostPolicy returns a policy that is enforced only on loopback with neither an API key nor TLS. Either of those
// already stops DNS rebinding: the page has no key, and its name is not on the server's certificate.
func (s *Server) newHostPolicy(listener net.Addr) hostPolicy {
	var policy hostPolicy
	machine, _ := os.Hostname() // on an error, the machine's name is not allowed
	for _, host := range append([]string{machine}, s.config.AllowedHosts...) {
		policy.allowed = append(policy.allowed, hostName(host))
	}
	address, isTCP := listener.(*net.TCPAddr)
	policy.enforced = isTCP && address.IP.IsLoopback() && len(s.keyHashes) == 0 && s.tls == nil && !slices.Contains(policy.allowed, "*")
	return policy
}

func (p hostPolicy) check(r *http.Request) error {
	if !p.enforced || !mayBeFromBrowser(r) || isLocalHost(r.Host) || slices.Contains(p.allowed, hostName(r.Host)) {
		return nil
	}
	return Refuse(http.StatusForbidden, "foreign_host", "a server on loopback without %v does not answer to the name %.200q: "+
		"if that is its proxy's, give it as %v", invalid.APIKey, hostName(r.Host), invalid.AllowedHost)
}

// mayBeFromBrowser relies on browsers to send Origin with every method but GET and HEAD.
func mayBeFromBrowser(r *http.Request) bool {
	return r.Method == http.MethodGet || r.Method == http.MethodHead || r.Header["Origin"] != nil
}

// isLocalHost reports whether a Host header is one that no name in the public DNS can give.
func isLocalHost(header string) bool {
	if !strings.ContainsAny(header, ".:") { // such as the name of an upstream, which nginx sends by default
		return true
	}
	name := hostName(header)
	_, err := netip.ParseAddr(name)
	return err == nil || name == "localhost" || strings.HasSuffix(name, ".localhost") || strings.HasSuffix(name, ".internal")
}

// hostName drops the port, which a tunnel changes.
func hostName(host string) string {
	return strings.TrimSuffix(strings.ToLower((&url.URL{Host: host}).Hostname()), ".")
}
