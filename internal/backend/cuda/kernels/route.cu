// The two ends of a mixture of experts: choosing and sorting the routes, and mixing what comes back.
//
// Constants: EXPERTS, CHOSEN, NORMALIZED and TILE.
#include "routes.cuh"

constexpr int ROUTE_THREADS = 1024;
static_assert(EXPERTS <= ROUTE_THREADS && CHOSEN <= 32);

struct RouteParams {
  const u16* scores;
  Routing routing;
  int tokens;
};

// Keys are in the order of the scores, and of two equal scores the first expert's is higher. None is 0.
DEVICE u32 key_of(u32 score, int expert) {
  const u32 ordered = score > 0x8000 ? score ^ 0xffff : score | 0x8000;
  return ordered << 16 | (0xffff - expert);
}

DEVICE int expert_of(u32 key) { return 0xffff - (key & 0xffff); }
DEVICE float score_of(u32 key) { return Act::widen(key >> 16 ^ (key >> 31 ? 0x8000 : 0xffff)); }

// A warp routes one token. Lane i ends up with the key of route i.
DEVICE void choose(const u16* scores, Route* routes, int* counts) {
  const int lane = lane_index();
  u32 keys[ceil_div(EXPERTS, 32)], own = 0;
  UNROLL for (int i = 0; i * 32 < EXPERTS; i++) {
    const int expert = i * 32 + lane;
    keys[i] = expert < EXPERTS ? key_of(scores[expert], expert) : 0;
  }
  for (int route = 0; route < CHOSEN; route++) {
    u32 best = 0;
    UNROLL for (const u32 key : keys) best = max(best, key);
    best = __reduce_max_sync(ALL_LANES, best);
    UNROLL for (u32& key : keys) key = key == best ? 0 : key;
    if (lane == route) own = best;
  }

  const float highest = score_of(__shfl_sync(ALL_LANES, own, 0));
  auto weight_of = [&](u32 key) { return key ? fast_exp2((score_of(key) - highest) * LOG2_E) : 0.0f; };
  float total = weight_of(own);
  if constexpr (!NORMALIZED) {
    UNROLL for (const u32 key : keys) total += weight_of(key);
  }
  total = warp_reduce(total, Sum{});
  if (lane < CHOSEN) routes[lane] = {expert_of(own), atomicAdd(counts + expert_of(own), 1), weight_of(own) / total};
}

// One block. The order of an expert's routes differs from run to run, and changes no result.
extern "C" __global__ void __launch_bounds__(ROUTE_THREADS) route(const __grid_constant__ RouteParams p) {
  __shared__ int counts[EXPERTS], starts[EXPERTS];
  const Routing& r = p.routing;
  const int expert = threadIdx.x;
  let_next_kernel_start();
  if (expert < EXPERTS) counts[expert] = 0;
  __syncthreads();
  wait_for_earlier_kernels();

  for (int token = warp_index(); token < p.tokens; token += ROUTE_THREADS / 32)
    choose(p.scores + u64(token) * EXPERTS, r.routes + token * CHOSEN, counts);
  __syncthreads();

  if (expert < EXPERTS) {
    int first = 0, tile = 0;
    _Pragma("unroll 8") for (int other = 0; other < expert; other++) {
      first += counts[other];
      tile += u32(counts[other] + TILE - 1) / TILE;
    }
    starts[expert] = first;
    for (int left = counts[expert]; left > 0; left -= TILE, first += TILE)
      r.tiles[tile++] = {expert, first, min(left, TILE)};
    if (expert == EXPERTS - 1) *r.tile_count = tile;
  }
  __syncthreads();

  for (int i = threadIdx.x; i < p.tokens * CHOSEN; i += ROUTE_THREADS)
    r.order[starts[r.routes[i].expert] + r.routes[i].place] = i;
}

struct MixParams {
  const Route* routes;
  const uint4* results;
  uint4* out;
  int octets;
  int residual;  // add to what out holds
};

// One block for each token.
extern "C" __global__ void __launch_bounds__(512) mix(const __grid_constant__ MixParams p) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const u64 token = blockIdx.x;
  for (int octet = threadIdx.x; octet < p.octets; octet += blockDim.x) {
    uint4& out = p.out[token * p.octets + octet];
    Octet y = p.residual ? Octet::unpack(out) : Octet{};
    UNROLL for (int i = 0; i < CHOSEN; i++) {
      const u64 route = token * CHOSEN + i;
      y = y + Octet::unpack(p.results[route * p.octets + octet]) * p.routes[route].share;
    }
    out = y.pack();
  }
}
