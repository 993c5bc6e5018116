// Searches over one position's logits, each made by a whole block and none needing a sort.
#pragma once
#include "common.cuh"

constexpr int THREADS = 1024, WARPS = THREADS / 32;
constexpr int NO_TOKEN = -1;
#define BANNED (-INFINITY)

// Room for whichever search is counting.
constexpr int COUNTERS = 8192;
__shared__ u32 counters[COUNTERS];

// Maps floats to integers in the same order.
DEVICE u32 ordered_bits(float x) {
  const u32 bits = __float_as_uint(x + 0.0f);  // the sum turns -0 into 0
  return bits ^ (int(bits) >> 31 | 0x80000000);
}

DEVICE float from_ordered_bits(u32 bits) { return __uint_as_float(bits ^ (int(~bits) >> 31 | 0x80000000)); }

// A token and its logit as one number, which is larger for a higher logit and then a lower token.
struct Rank {
  u64 key;

  static DEVICE Rank of(int token, float logit) { return {u64(ordered_bits(logit)) << 32 | u32(~token)}; }
  DEVICE int token() const { return ~u32(key); }
  DEVICE float logit() const { return from_ordered_bits(key >> 32); }
  // False for a banned token, and for the infinity that stands for broken logits.
  DEVICE bool can_be_chosen() const { return fabsf(logit()) < INFINITY; }
};

struct Located {
  int index;
  u64 remainder;  // of the target, less the weights before index
};

// Finds the first index below count at which the running sum of weight(index) exceeds
// target_of(the whole sum). Each round sums 32 runs, one for each warp, and goes into one of them.
template <int LOADS, class Weight, class Target>
DEVICE Located locate(int count, Weight weight, Target target_of) {
  __shared__ u64 of_warp[WARPS];
  const int warp = warp_index();
  Located found{0, 0};
  bool first_round = true;
  do {
    const int run = ceil_div(count, WARPS), begin = warp * run, end = min(begin + run, count);
    u64 sum = 0;
#pragma unroll LOADS
    for (int i = begin + lane_index(); i < end; i += 32) sum += weight(found.index + i);
    sum = warp_reduce(sum, Sum{});
    __syncthreads();
    if (lane_index() == 0) of_warp[warp] = sum;
    __syncthreads();

    const u64 own = of_warp[lane_index()];
    u64 running = own;
    UNROLL for (int step = 1; step < 32; step *= 2) {
      const u64 before = __shfl_up_sync(ALL_LANES, running, step);
      if (lane_index() >= step) running += before;
    }
    if (first_round) found.remainder = target_of(__shfl_sync(ALL_LANES, running, 31));
    const int chosen = max(__ffs(__ballot_sync(ALL_LANES, running > found.remainder)) - 1, 0);
    found.remainder -= __shfl_sync(ALL_LANES, running - own, chosen);
    found.index += chosen * run;
    count = min(run, count - chosen * run);
    first_round = false;
  } while (count > 1);
  return found;
}

struct Logits {
  float* values;  // padded to a multiple of four
  int vocab;

  // Calls visit(token, logit) for a thread's share, in rising order, and for some banned padding.
  template <class Visit>
  DEVICE void each(Visit visit) const {
    constexpr int LOADS = 4;
    for (int first = threadIdx.x * 4; first < vocab; first += LOADS * THREADS * 4) {
      float4 loaded[LOADS];
      UNROLL for (int i = 0; i < LOADS; i++)
        if (first + i * THREADS * 4 < vocab)
          loaded[i] = *reinterpret_cast<const float4*>(values + first + i * THREADS * 4);
      UNROLL for (int i = 0; i < LOADS; i++) {
        const float four[] = {loaded[i].x, loaded[i].y, loaded[i].z, loaded[i].w};
        UNROLL for (int j = 0; j < 4; j++) {
          const int token = first + i * THREADS * 4 + j;
          visit(token, token < vocab ? four[j] : BANNED);
        }
      }
    }
  }

  template <class Term>
  DEVICE float sum(Term term) const {
    float total = 0;
    each([&](int, float logit) { total += term(logit); });
    return block_reduce<THREADS>(total, Sum{});
  }

  __noinline__ Rank best() const {
    int best_token = 0;
    float highest = BANNED;
    each([&](int token, float logit) {
      logit = fminf(logit, INFINITY);  // a NaN becomes infinite
      if (logit > highest) best_token = token, highest = logit;
    });
    return {block_reduce<THREADS>(Rank::of(best_token, highest).key, Max{})};
  }

  // Calls report(place, rank) for up to `count` of the best tokens, and returns how many there are.
  // Each thread offers the best of its share, and only the winner's warp has to look again.
  template <class Report>
  DEVICE int top(int count, Report report) const {
    auto best_below = [&](u64 limit, int first, int stride) {
      u64 key = 0;
      for (int token = first; token < vocab; token += stride) {
        const u64 own = Rank::of(token, values[token]).key;
        if (own < limit) key = max(key, own);
      }
      return key;
    };
    u64 offer = best_below(~0ull, threadIdx.x, THREADS);
    for (int place = 0; place < count; place++) {
      const Rank winner{block_reduce<THREADS>(offer, Max{})};
      if (!winner.can_be_chosen()) return place;
      report(place, winner);
      const int owner = winner.token() % THREADS;
      if (owner / 32 != warp_index()) continue;
      const u64 next = warp_reduce(best_below(winner.key, owner + lane_index() * THREADS, 32 * THREADS), Max{});
      if (owner == threadIdx.x) offer = next;
    }
    return count;
  }

  // Returns the highest logit such that the tokens at or above it weigh at least need_of(the whole
  // weight). It finds the logit's bits from the top down, with a histogram for each digit.
  template <class Weight, class Need>
  DEVICE float cutoff(Weight weight, Need need_of) const {
    constexpr int DIGIT_BITS = 11, DIGITS = 1 << DIGIT_BITS;
    u32* const histogram = counters;
    u32 found = 0;
    u64 remainder = 0;
#pragma unroll 1
    for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
      for (int i = threadIdx.x; i < DIGITS; i += THREADS) histogram[i] = 0;
      __syncthreads();
      found <<= DIGIT_BITS;
      each([&](int, float logit) {
        const u32 digit = (ordered_bits(logit) >> shift) - found;
        if (digit >= DIGITS) return;
        if (const u32 own = weight(logit)) atomicAdd(&histogram[digit], own);
      });
      __syncthreads();
      const Located at = locate<1>(
          DIGITS, [&](int i) { return histogram[DIGITS - 1 - i]; },
          [&](u64 whole) { return shift == 2 * DIGIT_BITS ? min(max(need_of(whole), 1ull), whole) - 1 : remainder; });
      found += DIGITS - 1 - at.index;
      remainder = at.remainder;
    }
    return from_ordered_bits(found);
  }
};
