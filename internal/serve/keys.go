package serve

import (
	"crypto/sha256"
	"crypto/subtle"
	"net/http"
	"strings"
)

// Authorize checks the values of the headers Authorization and X-Api-Key, either of which may hold a key. It returns
// that key's index in Config.Keys, or 0 on a server without keys.
func (s *Server) Authorize(authorization, apiKey string) (index int, err error) {
	if len(s.keyHashes) == 0 {
		return 0, nil
	}
	scheme, token, _ := strings.Cut(authorization, " ")
	if index := s.findKey(token); index >= 0 && strings.EqualFold(scheme, "Bearer") {
		return index, nil
	}
	if index := s.findKey(apiKey); index >= 0 {
		return index, nil
	}
	return 0, Refuse(http.StatusUnauthorized, "invalid_api_key", "the API key is missing or wrong: send it as Authorization: Bearer KEY, or as X-Api-Key: KEY")
}

// findKey returns a key's index, or -1. It compares hashes, so that timing reveals not even a key's length.
func (s *Server) findKey(key string) int {
	hash, index := sha256.Sum256([]byte(strings.TrimSpace(key))), -1
	for i, known := range s.keyHashes {
		index = subtle.ConstantTimeSelect(subtle.ConstantTimeCompare(hash[:], known[:]), i, index)
	}
	return index
}
