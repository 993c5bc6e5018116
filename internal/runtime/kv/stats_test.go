package kv

import "testing"

func TestStatsKeepRecurrentBlocksApartFromKVBlocks(t *testing.T) {
	paged, states := Stats{Blocks: 100, Capacity: 100, Used: 10}, Stats{Recurrent: true, Blocks: 8, Capacity: 7, Used: 7}
	if cache, recurrent := Sum([]Stats{paged, states, paged}); cache.Blocks != 200 || cache.Used != 20 || recurrent != states {
		t.Errorf("a hybrid model has %+v and %+v", cache, recurrent)
	}
	if cache, recurrent := Sum([]Stats{states}); cache != states || recurrent != states {
		t.Errorf("a model without KV has %+v and %+v", cache, recurrent)
	}
	for ; states.Used <= states.Blocks; states.Used++ {
		if usage := Usage([]Stats{paged, states}); usage != 1 {
			t.Errorf("%+v has a usage of %v, and no further request can start", states, usage)
		}
	}
}

func TestRecurrentPoolSizeIsTheLeastThatHoldsTheSequences(t *testing.T) {
	for sequences := 1; sequences < 100; sequences++ {
		blocks := RecurrentPoolSize(sequences)
		if capacity(recurrent{}, blocks, true) != sequences || capacity(recurrent{}, blocks-1, true) == sequences {
			t.Errorf("%d sequences get %d blocks", sequences, blocks)
		}
	}
}
