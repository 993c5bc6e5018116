// Package web is the page at /: a chat and live charts. It is a client of the public routes like any
// other, and loads nothing from elsewhere.
package web

import (
	"embed"
	"io/fs"
	"net/http"
	"strings"

	"github.com/aloft/aloft/internal/serve"
)

//go:embed static
var files embed.FS

// policy is the Content-Security-Policy. It keeps a model's output from running or loading anything, even if the
// page were to treat it as markup.
const policy = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Mount adds the page to a server. It needs no key, and asks its user for one if the API does.
func Mount(server *serve.Server) {
	routes := map[string]serve.Handler{"GET /{$}": file("static/index.html")}
	names, _ := fs.Glob(files, "static/*") // the pattern is well formed
	for _, name := range names {
		if !strings.HasSuffix(name, ".html") {
			routes["GET /"+name] = file(name)
		}
	}
	server.Mount(serve.API{Open: true, Routes: routes})
}

func file(name string) serve.Handler {
	return serve.Plain(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Security-Policy", policy)
		w.Header().Set("Cache-Control", "no-cache") // an upgrade changes all files together
		http.ServeFileFS(w, r, files, name)
	}))
}
