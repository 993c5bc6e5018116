// MLA over expanded keys and values, for long rows: at DeepSeek's sizes it takes 0.3 of the arithmetic of absorbed
// queries. This is flash attention as in prefill_attention.cu, with values of another size than the keys. A
// persistent block takes 128 tokens of one head at a time. latent_gemm.cu has laid out the tiles, so each is one copy.
//
// Constants: TILE (positions), and those of latent.cuh.
#include "latent.cuh"

struct alignas(16) LatentQueryTile {
  int token, first_tile, position, count;  // first_tile is that of the row's context
};

struct Params {
  Layer layer;
  const u8* expanded;                  // [head - first_head][context tile]
  const LatentQueryTile* query_tiles;  // the costliest first
  int query_tile_count, context_tiles, first_head, heads;
};

constexpr int QUERIES = 128, CONSUMER_WARPS = 8, SLOTS = 2, COLUMNS = 64 * VALUE_PANELS;
// The results leave through the queries' memory.
constexpr int QUERY_BYTES = (KEY_PANELS + 1 > VALUE_PANELS ? KEY_PANELS + 1 : VALUE_PANELS) * QUERIES * 128;
using Keys = Ring<(KEY_PANELS + 1) * TILE * 128>;
using Values = Ring<VALUE_PANELS * TILE * 128>;
using PrefillSoftmax = RunningSoftmax<TILE, COLUMNS>;

// Deals the work out forwards and backwards in turn, which evens out a sorted list.
template <class Visit>
DEVICE void for_each_query_tile(const Params& p, Visit visit) {
  for (int round = 1, work = blockIdx.x; work < p.query_tile_count * p.heads; round++) {
    visit(LatentQueryTile(p.query_tiles[work / p.heads]), work % p.heads);
    work = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
  }
}

template <class R>
DEVICE void fill(R& ring, const u8* from) {
  ring.wait_until_empty();
#if HOPPER
  arrive_expecting(ring.filled(), R::BYTES);
  load_bytes(ring.buffer(), from, R::BYTES, ring.filled(), ordinary_policy());
#else
  for (int byte = threadIdx.x * 16; byte < R::BYTES; byte += 128 * 16) copy_async(ring.buffer() + byte, from + byte);
  ring.filled().arrive_after_copies();
#endif
  ring.advance();
}

// Waits for the result of the matmul that reads the ring's slot, but not for the LATER ones started after it.
template <int LATER = 0, class R, int N>
DEVICE void finish(R& ring, float (&result)[N]) {
#if HOPPER
  wait_for_wgmma<LATER>();
#endif
  pin(result);
  __syncwarp();
  if (lane_index() == 0) ring.emptied().arrive();
  ring.advance();
}

// Runs the tiles that the queries see through the softmax. Each is weighed while wgmma sums the one before it.
DEVICE void sum_tiles(PrefillSoftmax& softmax, const LatentQueryTile& query_tile, u32 queries, int warp, Keys& keys,
                      Values& values) {
  float scores[TILE / 2];
  u32 weights[TILE / 16][4];
  auto score = [&] {
    multiply_keys<Act, QUERIES, 4 * (KEY_PANELS + 1)>(scores, queries, warp * 16, warp / 4 * 64 * 128, keys.buffer());
  };
  auto weigh = [&](int tile) {
    if (tile + TILE > query_tile.position + 1) softmax.mask(scores, tile);
    UNROLL for (int query = 0; query < 2; query++) softmax.weigh(scores, query, EXPONENT);
    pin(scores);
  };
  keys.wait_until_filled();
  score();
  finish(keys, scores);
  weigh(0);
  narrow<Act>(weights, scores);
  pin(softmax.sums);

  for (int tile = TILE; tile < query_tile.position + query_tile.count; tile += TILE) {
    keys.wait_until_filled();
    values.wait_until_filled();
    score();
    multiply_values<Act>(softmax.sums, weights, values.buffer());
    finish<1>(keys, scores);
    weigh(tile);
    // This has passed already. Without its branch, the assembler moves the wait for the sums above the weighing.
    if constexpr (HOPPER) values.wait_until_filled();
    finish(values, softmax.sums);
    narrow<Act>(weights, scores);
    softmax.rescale();
    pin(softmax.sums);
  }

  values.wait_until_filled();
  multiply_values<Act>(softmax.sums, weights, values.buffer());
  finish(values, softmax.sums);
}

// Leaves a warp's queries in shared memory. The last token stands in for any that the tile lacks.
DEVICE void fetch_queries(const Layer& layer, const LatentQueryTile& query_tile, int head, u32 queries, int warp) {
  auto token_of = [&](int query) { return query_tile.token + min(query, query_tile.count - 1); };
  u32 lane = lane_index();
  asm volatile("" : "+r"(lane));  // or the addresses are computed once, and spilled
  UNROLL for (int i = 0; i < 4 * KEY_PANELS; i++) {
    const int query = warp * 16 + i % 4 * 4 + lane / 8, octet = i / 4 * 8 + lane % 8;
    const bool present = octet * 8 < KEY_DIM;
    copy_async(queries + place<QUERIES>(query, octet), layer.query(token_of(query), head) + (present ? octet * 8 : 0),
               present);
  }
  u32 pairs[16];
  UNROLL for (int i = 0; i < 16; i++)
    pairs[i] = layer.rotated(layer.query(token_of(warp * 16 + i), head) + KEY_DIM, token_of(warp * 16 + i));
  UNROLL for (int i = 0; i < 16; i++)
    store_shared(queries + place<QUERIES>(warp * 16 + i, KEY_PANELS * 8 + lane / 4) + lane % 4 * 4, pairs[i]);
  finish_copies();
  fence_for_async_readers();
  sync_warpgroup(warp / 4);
}

DEVICE void store_results(const Layer& layer, const LatentQueryTile& query_tile, int head, u32 queries, int warp,
                          const PrefillSoftmax& softmax) {
  u32 lane = lane_index();
  asm volatile("" : "+r"(lane));
  UNROLL for (int query = 0; query < 2; query++) {
    const float inverse = 1 / softmax.whole_total(query);
    UNROLL for (int octet = 0; octet < COLUMNS / 8; octet++) {
      const float* pair = softmax.sums + octet * 4 + query * 2;
      store_shared(queries + place<QUERIES>(warp * 16 + query * 8 + lane / 4, octet) + lane % 4 * 4,
                   Act::pack(pair[0] * inverse, pair[1] * inverse));
    }
  }
  __syncwarp();
  UNROLL for (int i = 0; i < 4 * VALUE_PANELS; i++) {
    const int query = warp * 16 + i % 4 * 4 + lane / 8, octet = i / 4 * 8 + lane % 8;
    const uint4 result = load_shared(queries + place<QUERIES>(query, octet));
    if (query < query_tile.count && octet * 8 < VALUE_DIM)
      reinterpret_cast<uint4*>(layer.result(query_tile.token + query, head))[octet] = result;
  }
  __syncwarp();
}

extern "C" __global__ void __launch_bounds__(384, 1) latent_prefill(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) u8 shared[];  // the queries, the two rings, barriers
  const u32 queries = shared_address(shared), barriers = queries + QUERY_BYTES + SLOTS * TILE * EXPANDED_BYTES;
  Keys keys{queries + QUERY_BYTES, barriers, SLOTS};
  Values values{keys.buffers + SLOTS * Keys::BYTES, barriers + SLOTS * 16, SLOTS};
  keys.init(HOPPER ? 1 : 128, CONSUMER_WARPS);
  values.init(HOPPER ? 1 : 128, CONSUMER_WARPS);
  fence_for_async_readers();
  __syncthreads();
  let_next_kernel_start();
  wait_for_earlier_kernels();

  const int warp = warp_index() - 4;
  if (warp < 0) {
    give_up_registers<40>();
    if (HOPPER && threadIdx.x > 0) return;
    for_each_query_tile(p, [&](const LatentQueryTile& query_tile, int head) {
      const u8* from =
          p.expanded + (u64(head) * p.context_tiles + query_tile.first_tile) * (CONTEXT_TILE * EXPANDED_BYTES);
      for (int tile = 0; tile < query_tile.position + query_tile.count; tile += TILE, from += TILE * EXPANDED_BYTES) {
        fill(keys, from);
        fill(values, from + Keys::BYTES);
      }
    });
    finish_copies();
  } else {
    take_registers<232>();
    for_each_query_tile(p, [&](const LatentQueryTile& query_tile, int head) {
      fetch_queries(p.layer, query_tile, p.first_head + head, queries, warp);
      PrefillSoftmax softmax;
      UNROLL for (int i = 0; i < 2; i++)
        softmax.position[i] = query_tile.position + min(warp * 16 + i * 8 + lane_index() / 4, query_tile.count - 1);
      sum_tiles(softmax, query_tile, queries, warp, keys, values);
      store_results(p.layer, query_tile, p.first_head + head, queries, warp, softmax);
    });
  }
}
