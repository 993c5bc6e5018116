// How a warp chooses one token's experts from the router's scores.
//
// Constants: EXPERTS, TOP_K and NORMALIZED.
#pragma once
#include "routes.cuh"

constexpr int SCORE_STRIDE = ceil_div(EXPERTS, 8) * 8;

// Keys are in the order of the scores, and of two equal scores the first expert's is higher. None is 0.
DEVICE u32 key_of(u32 score, int expert) {
  const u32 ordered = score > 0x8000 ? score ^ 0xffff : score | 0x8000;
  return ordered << 16 | (0xffff - expert);
}

DEVICE int expert_of(u32 key) { return 0xffff - (key & 0xffff); }
DEVICE float score_of(u32 key) { return Act::widen(key >> 16 ^ (key >> 31 ? 0x8000 : 0xffff)); }

// A lane's share of the experts that have not been chosen yet.
struct Candidates {
  u32 keys[ceil_div(EXPERTS, 32)];

  // It loads past L1, as load_routed does.
  DEVICE Candidates(const u16* scores) {
    UNROLL for (int i = 0; i * 32 < EXPERTS; i++) {
      const int expert = i * 32 + lane_index();
      keys[i] = expert < EXPERTS ? key_of(__ldcg(scores + expert), expert) : 0;
    }
  }

  DEVICE u32 take_best() {
    u32 best = 0;
    UNROLL for (const u32 key : keys) best = max(best, key);
    best = __reduce_max_sync(ALL_LANES, best);
    UNROLL for (u32& key : keys) key = key == best ? 0 : key;
    return best;
  }
};

// Every lane gets the expert of route k.
DEVICE int kth_expert(const u16* scores, int k) {
  Candidates candidates(scores);
  for (; k > 0; k--) candidates.take_best();
  return expert_of(candidates.take_best());
}

// Lane i gets the expert and the weight of route i.
DEVICE Route top_k(const u16* scores) {
  Candidates candidates(scores);
  u32 own = 0;
  for (int route = 0; route < TOP_K; route++) {
    const u32 best = candidates.take_best();
    if (lane_index() == route) own = best;
  }

  const float highest = score_of(__shfl_sync(ALL_LANES, own, 0));
  auto weight_of = [&](u32 key) { return key ? fast_exp2((score_of(key) - highest) * LOG2_E) : 0.0f; };
  float total = weight_of(own);
  if constexpr (!NORMALIZED) {
    UNROLL for (const u32 key : candidates.keys) total += weight_of(key);
  }
  return {.expert = expert_of(own), .weight = weight_of(own) / warp_reduce(total, Sum{})};
}
