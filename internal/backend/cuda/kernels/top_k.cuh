// How a warp chooses one token's experts from the router's logits. op.Route has the rules.
//
// Constants: EXPERTS, TOP_K, FLOAT32_LOGITS, LOGIT_STRIDE, SELECTION_BIAS, SIGMOID_EPSILON, and the fields of
// op.Routing: SIGMOID_WEIGHTS, NORMALIZED, WEIGHT_SCALE, EXPERT_GROUPS and TOP_GROUPS.
#pragma once
#include "routes.cuh"

struct Router {
  const void* logits;
  const float* bias;

  // It loads past L1, as load_routed does.
  DEVICE float logit(int token, int expert) const {
    const u64 index = u64(token) * LOGIT_STRIDE + expert;
    if constexpr (FLOAT32_LOGITS) return __ldcg(static_cast<const float*>(logits) + index);
    else return Act::widen(__ldcg(static_cast<const u16*>(logits) + index));
  }
};

// Keys are integers in the order of the numbers, with NaN above all. None is 0.
DEVICE u32 key_of(float x) {
  const u32 bits = __float_as_uint(__fadd_rn(x, 0));  // which leaves one zero and one NaN
  return bits >> 31 ? ~bits : bits | 0x80000000;
}
DEVICE float number_of(u32 key) { return __uint_as_float(key >> 31 ? key & 0x7fffffff : ~key); }

// The key of a 16-bit logit has room for the expert, so one reduction finds both and breaks ties.
constexpr bool KEYS_HOLD_EXPERTS = !FLOAT32_LOGITS && !SELECTION_BIAS;
constexpr u32 EXPERT_BITS = 1023;
static_assert(EXPERTS - 1 <= EXPERT_BITS);

DEVICE float sigmoid_weight(float logit) { return 1 / (1 + expf(-logit)); }

// A lane's share of a token's experts. The key of one that cannot be chosen, or has been, is 0.
struct Candidates {
  static constexpr int SHARE = ceil_div(EXPERTS, 32);
  float logits[SHARE];
  u32 keys[SHARE];

  static DEVICE int expert(int i) { return i * 32 + lane_index(); }

  DEVICE Candidates(const Router& router, int token) {
    UNROLL for (int i = 0; i < SHARE; i++) logits[i] = expert(i) < EXPERTS ? router.logit(token, expert(i)) : -INFINITY;
    UNROLL for (int i = 0; i < SHARE; i++) {
      keys[i] = 0;
      if (expert(i) >= EXPERTS) continue;
      keys[i] = key_of(SELECTION_BIAS ? sigmoid_weight(logits[i]) + router.bias[expert(i)] : logits[i]);
      if constexpr (KEYS_HOLD_EXPERTS) keys[i] = (keys[i] | EXPERT_BITS) - expert(i);
    }
    if constexpr (EXPERT_GROUPS > 0) keep_top_groups<EXPERT_GROUPS ? EXPERT_GROUPS : 1>();
  }

  // Every lane gets the key of the experts from `first` to before `end`.
  DEVICE u32 group_key(int first, int end) const {
    u32 own = 0, own_second = 0;
    UNROLL for (int i = first / 32; i * 32 < end; i++) {
      const u32 key = expert(i) >= first && expert(i) < end ? keys[i] : 0;
      own_second = max(own_second, min(own, key)), own = max(own, key);
    }
    const u32 best = __reduce_max_sync(ALL_LANES, own);
    if constexpr (!SELECTION_BIAS) return best;
    const bool gave_best = lane_index() == __ffs(__ballot_sync(ALL_LANES, own == best)) - 1;
    return key_of(number_of(best) + number_of(__reduce_max_sync(ALL_LANES, gave_best ? own_second : own)));
  }

  // Lane g ranks group g.
  template <int GROUPS>
  DEVICE void keep_top_groups() {
    constexpr int SIZE = EXPERTS / GROUPS;
    const int lane = lane_index();
    u32 group_keys[GROUPS], own = 0;
    UNROLL for (int group = 0; group < GROUPS; group++) {
      group_keys[group] = group_key(group * SIZE, (group + 1) * SIZE);
      if (group == lane) own = group_keys[group];
    }
    int rank = 0;
    UNROLL for (int group = 0; group < GROUPS; group++)
      rank += group_keys[group] > own || (group_keys[group] == own && group < lane);
    const u32 top = __ballot_sync(ALL_LANES, rank < TOP_GROUPS);
    UNROLL for (int i = 0; i < SHARE; i++)
      if (!(top >> expert(i) / SIZE % 32 & 1)) keys[i] = 0;
  }

  // Every lane gets the best expert that is left.
  DEVICE int take_best() {
    u32 best = 0;
    UNROLL for (const u32 key : keys) best = max(best, key);
    best = __reduce_max_sync(ALL_LANES, best);
    int chosen = EXPERT_BITS - (best & EXPERT_BITS);
    if constexpr (!KEYS_HOLD_EXPERTS) {
      chosen = EXPERTS;
      UNROLL for (int i = SHARE - 1; i >= 0; i--) chosen = keys[i] == best ? expert(i) : chosen;
      chosen = __reduce_min_sync(ALL_LANES, chosen);
    }
    UNROLL for (int i = 0; i < SHARE; i++) keys[i] = expert(i) == chosen ? 0 : keys[i];
    return chosen;
  }

  // Each lane may ask for another expert.
  DEVICE float logit_of(int wanted) const {
    float logit = 0;
    UNROLL for (int i = 0; i < SHARE; i++) {
      const float offered = __shfl_sync(ALL_LANES, logits[i], wanted % 32);
      if (i == wanted / 32) logit = offered;
    }
    return logit;
  }
};

// Every lane gets the expert of route k.
DEVICE int kth_expert(const Router& router, int token, int k) {
  Candidates candidates(router, token);
  for (; k > 0; k--) candidates.take_best();
  return candidates.take_best();
}

// Lane i gets the expert and the weight of route i.
DEVICE Route top_k(const Router& router, int token) {
  Candidates candidates(router, token);
  int expert = 0;
  for (int route = 0; route < TOP_K; route++) {
    const int best = candidates.take_best();
    if (lane_index() == route) expert = best;
  }

  const float logit = candidates.logit_of(expert), highest = __shfl_sync(ALL_LANES, logit, 0);
  auto weight_of = [&](float x) { return SIGMOID_WEIGHTS ? sigmoid_weight(x) : fast_exp2((x - highest) * LOG2_E); };
  const float weight = lane_index() < TOP_K ? weight_of(logit) : 0;
  float total = SIGMOID_WEIGHTS;
  if constexpr (NORMALIZED) {
    total = warp_reduce(weight, Sum{}) + (SIGMOID_WEIGHTS ? SIGMOID_EPSILON : 0);
  } else if constexpr (!SIGMOID_WEIGHTS) {
    UNROLL for (const float other : candidates.logits) total += weight_of(other);
    total = warp_reduce(total, Sum{});
  }
  return {.expert = expert, .weight = weight / total * WEIGHT_SCALE};
}
