package triton

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"

	"github.com/aloft/aloft/internal/runtime/engine"
	"github.com/aloft/aloft/internal/serve"
	"github.com/aloft/aloft/internal/serve/triton/repository"
)

// LoadAll loads the weights of every model that has its own.
func (s *Service) LoadAll(ctx context.Context) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	for _, m := range s.list() {
		if err := s.open(ctx, *m.definition.Load()); err != nil {
			return err
		}
	}
	return nil
}

func (s *Service) define(definition repository.Model) *model {
	models := maps.Clone(*s.models.Load())
	m := models[definition.Name]
	if m == nil {
		m = &model{name: definition.Name}
		models[m.name] = m
	}
	m.definition.Store(&definition)
	s.models.Store(&models)
	return m
}

func (s *Service) open(ctx context.Context, definition repository.Model) error {
	for _, note := range definition.Notes {
		s.server.Log().Warn(note, "model", definition.Name)
	}
	if s.source.Open == nil || definition.Engine != definition.Name {
		return nil
	}
	open := s.source.Open(definition)
	if old, err := s.server.Model(definition.Name); err == nil {
		open = withCache(open, min(old.Info.KVTokens, cmp.Or(definition.Options.KVCache.Tokens, old.Info.KVTokens)))
	}
	return s.server.Load(ctx, definition.Name, open)
}

// withCache refuses a replacement engine whose KV cache has fewer than leastTokens. It loads while the old engine
// still holds its memory, and would keep the small cache after that is freed.
func withCache(open serve.Opener, leastTokens int) serve.Opener {
	return func(ctx context.Context, watch func(*engine.Options)) (*engine.Engine, error) {
		opened, err := open(ctx, watch)
		if err != nil || opened.Info.KVTokens >= leastTokens {
			return opened, err
		}
		err = fmt.Errorf("beside the loaded engine there is room for a KV cache of only %d tokens, and not %d: "+
			"lower max_tokens_in_paged_kv_cache, or unload first", opened.Info.KVTokens, leastTokens)
		return nil, errors.Join(err, opened.Close())
	}
}

// load reads the repository afresh, and loads a model and those that it needs, where they are unloaded or have changed.
func (s *Service) load(ctx context.Context, name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	definitions, err := s.source.Read()
	if err != nil {
		return serve.Refuse(http.StatusBadRequest, "load_failed", "%v", err)
	}
	wanted := repository.Named(definitions, name)
	if wanted == nil {
		return unknownModel(name)
	}
	// Dependencies load first, so that no model gets a request before the models that it runs are ready.
	for _, name := range slices.Concat([]string{wanted.Engine}, wanted.Steps, []string{name}) {
		definition, known := repository.Named(definitions, name), (*s.models.Load())[name]
		if definition == nil || known != nil && known.loaded.Load() && !definition.ChangedSince(known.definition.Load()) {
			continue
		}
		if err := s.open(ctx, *definition); err != nil {
			s.server.Log().Warn("a load failed", "model", name, "cause", err)
			return serve.Refuse(http.StatusBadRequest, "load_failed", "%v", err)
		}
		s.define(*definition).loaded.Store(true)
		s.server.Log().Info("loaded", "model", name)
	}
	for _, m := range s.list() { // for the parameters that a model takes from its steps
		old := m.definition.Load()
		if now := repository.Named(definitions, m.name); now != nil && slices.Equal(now.Steps, old.Steps) && len(old.Steps) > 0 {
			s.define(*now)
		}
	}
	return nil
}

// unload turns new requests away. It frees a model's weights once their open requests have ended.
func (s *Service) unload(name string) error {
	if err := checkName(name); err != nil {
		return err
	}
	m, err := s.find(name, "")
	if err != nil {
		return err
	}
	s.changing.Lock()
	defer s.changing.Unlock()
	if m.loaded.Store(false); s.source.Open == nil {
		return nil
	}
	return s.server.Unload(name)
}

func checkName(name string) error {
	if !filepath.IsLocal(name) || filepath.Base(name) != name {
		return serve.Refuse(http.StatusBadRequest, "invalid_value", "the model name %.200q is not that of a folder in the repository", name)
	}
	return nil
}
