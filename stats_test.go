package aloft

import (
	"slices"
	"testing"
)

func TestStatsCountRecurrentStateApart(t *testing.T) {
	m, err := Open(t.Context(), "testdata/models/qwen3.5", Options{Device: "cpu", KVCacheTokens: 128})
	if err != nil {
		t.Fatal(err)
	}
	defer m.Close()
	complete(t, m, Request{PromptIDs: slices.Repeat([]int32{7}, 30), MaxTokens: 1})
	if s := m.Stats(); s.KVBlocks != 8 || s.CachedKVBlocks != 1 || s.StateBlocks != 4 || s.CachedStateBlocks != 1 || s.UsedStateBlocks != 0 {
		t.Errorf("got %+v", s)
	}
}
