package serve

import (
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/aloft/aloft/internal/invalid"
)

// originPolicy keeps the pages of other sites from using a server on their visitor's machine. It holds the origins
// that are allowed to, as browsers write them, or "*".
type originPolicy []string

// newOriginPolicy reads lists that are separated by commas, or are in JSON as for vLLM.
func newOriginPolicy(lists []string) (policy originPolicy, err error) {
	for _, list := range lists {
		var origins []string
		if json.Unmarshal([]byte(list), &origins) != nil || origins == nil {
			origins = strings.Split(list, ",")
		}
		for _, given := range origins {
			origin := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(given)), "/")
			u, err := url.Parse(origin)
			if origin != "*" && (err != nil || u.Host == "" || origin != u.Scheme+"://"+u.Host || strings.Contains(origin, "*")) {
				return nil, invalid.AllowedOrigins.Errorf("has %q, which is neither * nor a scheme and a host, such as http://localhost:3000", given)
			}
			defaultPort := map[string]string{"http": ":80", "https": ":443"}[u.Scheme]
			policy = append(policy, strings.TrimSuffix(origin, defaultPort))
		}
	}
	return policy, nil
}

// check refuses a request from another site's page unless its origin is allowed, and then lets it read the response.
func (p originPolicy) check(response http.Header, r *http.Request) error {
	origin := r.Header.Get("Origin")
	if len(p) > 0 {
		response.Add("Vary", "Origin")
	}
	if origin != "" && (slices.Contains(p, origin) || slices.Contains(p, "*")) {
		response.Set("Access-Control-Allow-Origin", origin)
		response.Set("Access-Control-Expose-Headers", "*")
		return nil
	}
	if isPreflight(r) || new(http.CrossOriginProtection).Check(r) != nil {
		return Refuse(http.StatusForbidden, "cross_origin", "pages from the origin %.200q may not use this server: to let them, give it as %v", origin, invalid.AllowedOrigins)
	}
	return nil
}

func isPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != ""
}

// answerPreflight allows any header, since each SDK adds its own.
func answerPreflight(c *Call) error {
	c.Header().Set("Access-Control-Allow-Methods", strings.Join(methods, ", "))
	c.Header().Set("Access-Control-Allow-Headers", c.Request.Header.Get("Access-Control-Request-Headers"))
	c.Header().Set("Access-Control-Max-Age", "600")
	c.WriteHeader(http.StatusNoContent)
	return nil
}
