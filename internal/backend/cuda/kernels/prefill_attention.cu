// Flash attention over the paged cache, for rows of any length. A persistent block takes one query tile
// of tokens and one KV head at a time: its 128 queries are those tokens' heads, so that the whole
// group shares each key. One warpgroup gathers keys and values into a ring, and two attend.
//
//   S = Q Kᵀ, [128 queries][TILE positions]        O += softmax(S) V, [128 queries][DIM]
//
//   A warp has 16 queries. Of S and of O, its lane l holds       columns 2·(l%4), +1 of every 8
//                                                    query l/4     [0] [1]   [4] [5]   ...
//   so S is the A operand of the second GEMM         query l/4+8   [2] [3]   [6] [7]   ...
//   without leaving its registers.
//
// The sums of a WIDE head do not fit one warpgroup's registers. A query tile then has 64 queries, both warpgroups
// compute all of S, and each keeps half of the columns of O.
//
// KV tiles lie on absolute positions and a masked score adds an exact zero, so a token's result does
// not depend on how its row was cut.
//
// With FP8_SCORES, the queries are rounded to FP8, each under a scale of its own, and multiplied by the
// cached keys as they are. The values of an FP8 cache are always widened to float16: FP8 wgmma
// accumulates in too few bits for a sum over a long context.
//
// Constants: TILE (positions), SLOTS, and those of kv.cuh.
#include "hopper.cuh"
#include "kv.cuh"

struct alignas(16) QueryTile {
  int token, slot, position, count;

  DEVICE int begin() const { return first_visible(position); }
  DEVICE int end() const { return position + count; }
  DEVICE int first_tile() const { return begin() / TILE * TILE; }
};

struct Params {
  Layer layer;
  const QueryTile* query_tiles;  // the costliest first
  int query_tile_count;
};

constexpr bool FP8_SCORES = HOPPER && KV_FP8;
constexpr int QUERIES = WIDE ? 64 : 128, CONSUMER_WARPS = 8;
constexpr int OWN_DIM = HEAD_LANES * 8;  // the columns of O that one warp has
using Pipeline = Ring<TILE * DIM * 2>;
// Of the keys (part 0) and the values (part 1), those from here on are widened. The others are copied.
constexpr int FIRST_WIDENED = !KV_FP8 ? 2 : FP8_SCORES ? 1 : 0;

// One of the warps that attend. It has 16 queries, and OWN_DIM of their columns.
struct Warp {
  int index;

  DEVICE int first_query() const { return (WIDE ? index % 4 : index) * 16; }
  DEVICE int first_octet() const { return WIDE ? index / 4 * HEAD_LANES : 0; }
  // The offset of the queries that its warpgroup multiplies.
  DEVICE int group_queries() const { return WIDE ? 0 : index / 4 * 64 * 128; }

  // Synchronizes the warps that multiply the same queries.
  DEVICE void sync_queries() const {
    if constexpr (WIDE) sync_threads<CONSUMER_WARPS * 32>();
    else sync_warpgroup(index / 4);
  }
};

// Deals the work out forwards and backwards in turn, which evens out a sorted list.
template <class Visit>
DEVICE void for_each_query_tile(const Params& p, Visit visit) {
  const int total = p.query_tile_count * KV_HEADS;
  int work = blockIdx.x;
  QueryTile next = p.query_tiles[work / KV_HEADS];
  for (int round = 1; work < total; round++) {
    const QueryTile query_tile = next;
    const int kv_head = work % KV_HEADS;
    work = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    if (work < total) next = p.query_tiles[work / KV_HEADS];
    visit(query_tile, kv_head);
  }
}

// One thread's share of the gathering. Its instructions compete with the softmax's, so each warp
// takes neighbouring rows, which lie in few blocks and at constant distances from each other.
struct Gatherer {
  // A load takes CHUNKS_AT_ONCE chunks from each of ROWS_AT_ONCE rows. A WIDE row takes two loads.
  static constexpr int LOADS_IN_ROW = DIM / OWN_DIM, CHUNKS_AT_ONCE = KV_ROW_BYTES / 16 / LOADS_IN_ROW,
                       ROWS_AT_ONCE = 32 / CHUNKS_AT_ONCE, ROWS_IN_WARP = TILE / 4,
                       LOADS = ROWS_IN_WARP / ROWS_AT_ONCE * LOADS_IN_ROW, BLOCKS = ceil_div(ROWS_IN_WARP, BLOCK_SIZE),
                       LOADS_IN_BLOCK = LOADS / BLOCKS;
  static_assert((ROWS_IN_WARP % 8 == 0 || ROWS_IN_WARP == 4) && BLOCK_SIZE >= ROWS_AT_ONCE);
  static constexpr int rows_before(int load) { return load / LOADS_IN_ROW * ROWS_AT_ONCE; }
  static constexpr int chunks_before(int load) { return load % LOADS_IN_ROW * CHUNKS_AT_ONCE; }
  using Keys = const u8* [BLOCKS];  // where the thread's first load from each block begins

  const Layer& layer;
  Pipeline pipeline;
  u32 first_row, chunk;

  // A chunk of FP8 widens to two, so eight lanes take four chunks of two rows to cover all banks.
  DEVICE Gatherer(const Layer& layer, Pipeline pipeline) : layer(layer), pipeline(pipeline) {
    const u32 lane = lane_index(), pair = lane / (2 * CHUNKS_AT_ONCE), in_pair = lane % (2 * CHUNKS_AT_ONCE);
    first_row = threadIdx.x / 32 * ROWS_IN_WARP + (KV_FP8 ? pair * 2 + lane / 4 % 2 : lane / CHUNKS_AT_ONCE);
    chunk = KV_FP8 ? in_pair / 8 * 4 + lane % 4 : lane % CHUNKS_AT_ONCE;
  }

  // Where a load goes in the slot, or one half of it once widened. Stepping the swizzle
  // on from the first load's place saves registers.
  template <bool WIDENED>
  DEVICE u32 destination(int load, int half = 0) const {
    const int rows = rows_before(load), panels = chunks_before(load) * (WIDENED ? 2 : 1) / 8;
    const u32 first = place<TILE>(first_row, WIDENED ? 2 * chunk : chunk);
    return pipeline.buffer() + (first ^ (rows % 8 ^ half) * 16) + (panels * TILE + rows) * 128;
  }

  DEVICE int position(int tile, int load) const { return tile + first_row + rows_before(load); }

  DEVICE void find_blocks(int (&blocks)[BLOCKS], const QueryTile& query_tile, int tile) const {
    UNROLL for (int i = 0; i < BLOCKS; i++)
      blocks[i] = layer.block_of(query_tile.slot, min(position(tile, i * LOADS_IN_BLOCK), query_tile.end() - 1));
  }

  // Calls visit(load, address, is present) for a tile's keys (part 0) or values (part 1). Positions
  // outside the query tile's view must become zeros, since what the cache holds there may be NaN.
  template <class Visit>
  DEVICE void for_each_load(const QueryTile& query_tile, int tile, const Keys& keys, int part, Visit visit) const {
    auto visible = [&](int at) { return (!WINDOW || at >= query_tile.begin()) && at < query_tile.end(); };
    auto address = [&](int load) {
      return keys[load / LOADS_IN_BLOCK] + part * K_TO_V_BYTES + rows_before(load % LOADS_IN_BLOCK) * KV_ROW_BYTES +
             chunks_before(load) * 16;
    };
    if (visible(tile) && visible(tile + TILE - 1)) {
      UNROLL for (int i = 0; i < LOADS; i++) visit(i, address(i), true);
    } else {
      UNROLL for (int i = 0; i < LOADS; i++) visit(i, address(i), visible(position(tile, i)));
    }
  }

  // Parts from FIRST_WIDENED on pass through registers. They load first, so that a tile waits for memory once.
  DEVICE void fill_slots(const QueryTile& query_tile, int tile, const Keys& keys) {
    uint4 loaded[2][LOADS];
    UNROLL for (int part = FIRST_WIDENED; part < 2; part++)
      for_each_load(query_tile, tile, keys, part, [&](int i, const u8* from, bool present) {
        loaded[part][i] = present ? __ldcg(reinterpret_cast<const uint4*>(from)) : uint4{};
      });
    UNROLL for (int part = 0; part < 2; part++, pipeline.advance()) {
      pipeline.wait_until_empty();
      if (part < FIRST_WIDENED) {
        for_each_load(query_tile, tile, keys, part,
                      [&](int i, const u8* from, bool present) { copy_async(destination<false>(i), from, present); });
        pipeline.filled().arrive_after_copies();
        continue;
      }
      UNROLL for (int i = 0; i < LOADS; i++) {
        const uint4 v = loaded[part][i];
        store_shared(destination<true>(i, 0), FP8::to_f16(uint2{v.x, v.y}));
        store_shared(destination<true>(i, 1), FP8::to_f16(uint2{v.z, v.w}));
      }
      fence_for_async_readers();
      pipeline.filled().arrive();
    }
  }

  DEVICE void gather(const QueryTile& query_tile, int kv_head) {
    int blocks[BLOCKS];
    find_blocks(blocks, query_tile, query_tile.first_tile());
    for (int tile = query_tile.first_tile(); tile < query_tile.end(); tile += TILE) {
      Keys keys;
      UNROLL for (int i = 0; i < BLOCKS; i++)
        keys[i] = layer.key_row(blocks[i], kv_head, position(tile, i * LOADS_IN_BLOCK)) + chunk * 16;
      find_blocks(blocks, query_tile, tile + TILE);
      fill_slots(query_tile, tile, keys);
    }
  }
};

DEVICE void multiply_keys(float (&scores)[TILE / 2], u32 queries, Warp warp, u32 keys) {
  multiply_keys<Operand, QUERIES, DIM / (FP8_SCORES ? 32 : 16)>(scores, queries, warp.first_query(),
                                                                warp.group_queries(), keys);
}

DEVICE void multiply_values(float (&sums)[OWN_DIM / 2], const u32 (&weights)[TILE / 16][4], Warp warp, u32 values) {
  multiply_values<Operand>(sums, weights, values + warp.first_octet() / 8 * TILE * 128);
}

// A filled slot of the ring, which a warp holds until its matmul is done.
struct Slot {
  u32 buffer;
  Barrier emptied;

  DEVICE explicit Slot(Pipeline& pipeline) : buffer(pipeline.buffer()), emptied(pipeline.emptied()) {
    pipeline.wait_until_filled();
    pipeline.advance();
  }

  // Waits for the result of the slot's matmul, but not for the LATER ones started after it.
  template <int LATER = 0, int N>
  DEVICE void finish(float (&result)[N]) const {
#if HOPPER
    wait_for_wgmma<LATER>();
#endif
    pin(result);
    __syncwarp();
    if (lane_index() == 0) emptied.arrive();
  }
};

// The gatherers fence what they widen, but never learn when their copies land.
DEVICE void fence_copies() {
  if constexpr (FIRST_WIDENED > 0) fence_for_async_readers();
}

struct Softmax : RunningSoftmax<TILE, OWN_DIM> {
  float query_scale[2];

  // What turns a query's scores into exponents of 2.
  DEVICE float exponent_of(int query) const { return SOFT_CAP ? EXPONENT : EXPONENT * query_scale[query]; }

  DEVICE void weigh(float (&scores)[TILE / 2], const QueryTile& query_tile, int tile) {
    if constexpr (SOFT_CAP != 0)
      UNROLL for (int i = 0; i < TILE / 2; i++) scores[i] = capped(scores[i] * query_scale[i / 2 % 2]);
    if (tile + TILE > query_tile.position + 1 || tile < first_visible(query_tile.end() - 1)) mask(scores, tile, WINDOW);
    UNROLL for (int query = 0; query < 2; query++) RunningSoftmax::weigh(scores, query, exponent_of(query));
  }
};

// Runs the KV tiles that the queries see through the softmax. Each is weighed while wgmma sums the one before it.
DEVICE void sum_tiles(Softmax& softmax, const QueryTile& query_tile, u32 queries, Warp warp, Pipeline& pipeline) {
  float scores[TILE / 2];
  u32 weights[TILE / 16][4];
  const Slot first_keys(pipeline);
  fence_copies();
  multiply_keys(scores, queries, warp, first_keys.buffer);
  first_keys.finish(scores);
  softmax.weigh(scores, query_tile, query_tile.first_tile());
  narrow<Operand>(weights, scores);
  pin(softmax.sums);

  for (int tile = query_tile.first_tile() + TILE; tile < query_tile.end(); tile += TILE) {
    const Slot values(pipeline), keys(pipeline);
    fence_copies();
    multiply_keys(scores, queries, warp, keys.buffer);
    multiply_values(softmax.sums, weights, warp, values.buffer);
    keys.finish<1>(scores);
    softmax.weigh(scores, query_tile, tile);
    pin(scores);
    // Without a branch here, the assembler moves the wait for the sums above the weighing.
    static_assert(!HOPPER || SLOTS > 2, "the next values would need the slot of these");
    if constexpr (HOPPER) pipeline.wait_until_filled();
    values.finish(softmax.sums);
    narrow<Operand>(weights, scores);
    softmax.rescale();
    pin(softmax.sums);
  }

  const Slot last_values(pipeline);
  fence_copies();
  multiply_values(softmax.sums, weights, warp, last_values.buffer);
  last_values.finish(softmax.sums);
}

// Calls visit(round, query, its token in the query tile, its head in the group, octet) for a lane's share
// of its warp's 16 queries. They are neighbours, so that those of one token load its angles once.
template <class Visit>
DEVICE void for_each_query_octet(Warp warp, Visit visit) {
  constexpr int ROUNDS = HEAD_LANES / 2;
  u32 lane = lane_index();
  asm volatile("" : "+r"(lane));  // or the addresses are computed once, and spilled
  const u32 first = warp.first_query() + lane % 32 / HEAD_LANES * ROUNDS;
  UNROLL for (int round = 0; round < ROUNDS; round++) {
    const int token = ROUNDS % GROUP == 0 ? first / GROUP + round / GROUP : (first + round) / GROUP;
    visit(round, first + round, token, ROUNDS % GROUP == 0 ? round % GROUP : (first + round) % GROUP,
          warp.first_octet() + lane % HEAD_LANES);
  }
}

// Leaves a warp's queries in shared memory, and with FP8_SCORES their scales, which are powers of two.
DEVICE void prepare_queries(const Layer& layer, const QueryTile& query_tile, int kv_head, u32 queries, float* scales,
                            Warp warp) {
  uint4 prepared[HEAD_LANES / 2];  // with FP8_SCORES, the codes and then the scale
  for_each_query_octet(warp, [&](int round, int, int token, int head, int octet) {
    __builtin_assume(kv_head * GROUP + head < HEADS);
    auto prepare = [&](int octet) {
      return prepare_octet(layer, query_tile.token + min(token, query_tile.count - 1), kv_head * GROUP + head, octet,
                           false);
    };
    if constexpr (FP8_SCORES) {
      // The two warps of a WIDE query run the same code on both its halves, so that they agree on its scale.
      const Octet low = prepare(WIDE ? octet % 32 : octet), high = WIDE ? prepare(twin_of(octet % 32)) : low;
      const Octet q = WIDE && octet >= 32 ? high : low;
      const float own = WIDE ? fmaxf(low.largest(), high.largest()) : q.largest();
      const float largest = fmaxf(warp_reduce<HEAD_LANES>(own, Max{}), 0x1p-50f);
      const u32 scale = (__float_as_uint(largest) & 0x7f800000) - (7 << 23);
      const uint2 codes = (q * __uint_as_float((254 << 23) - scale)).pack_fp8();
      prepared[round] = {codes.x, codes.y, scale};
    } else {
      prepared[round] = prepare(octet).template pack<Operand>();
    }
  });
  if constexpr (WIDE && FP8_SCORES) warp.sync_queries();  // the codes go where another warp left its results
  for_each_query_octet(warp, [&](int round, int query, int, int, int octet) {
    const uint4 q = prepared[round];
    if constexpr (FP8_SCORES) {
      store_shared(queries + place<QUERIES>(query, octet / 2) + octet % 2 * 8, uint2{q.x, q.y});
      scales[query] = __uint_as_float(q.z);
    } else {
      store_shared(queries + place<QUERIES>(query, octet), q);
    }
  });
  fence_for_async_readers();
  warp.sync_queries();
}

DEVICE void attend(const Layer& layer, const QueryTile& query_tile, int kv_head, u32 queries, float* scales, Warp warp,
                   Pipeline& pipeline) {
  const int lane = lane_index(), first_head = kv_head * GROUP;
  prepare_queries(layer, query_tile, kv_head, queries, scales, warp);
  Softmax softmax;
  UNROLL for (int i = 0; i < 2; i++) {
    const int query = warp.first_query() + i * 8 + lane / 4;
    softmax.position[i] = query_tile.position + min(query / GROUP, query_tile.count - 1);
    softmax.query_scale[i] = FP8_SCORES ? scales[query] : 1;
  }
  sum_tiles(softmax, query_tile, queries, warp, pipeline);

  // The results leave through the warp's own queries, which makes the stores 16 bytes wide.
  if constexpr (WIDE) warp.sync_queries();
  const u32 own_columns = queries + warp.first_octet() / 8 * QUERIES * 128;
  UNROLL for (int query = 0; query < 2; query++) {
    const int head = first_head + (warp.first_query() + query * 8 + lane / 4) % GROUP;
    const float inverse =
        layer.output_scale(head, softmax.whole_total(query), softmax.highest[query] * softmax.exponent_of(query));
    UNROLL for (int octet = 0; octet < OWN_DIM / 8; octet++) {
      const float* pair = softmax.sums + octet * 4 + query * 2;
      store_shared(own_columns + place<QUERIES>(warp.first_query() + query * 8 + lane / 4, octet) + lane % 4 * 4,
                   Act::pack(pair[0] * inverse, pair[1] * inverse));
    }
  }
  __syncwarp();
  uint4 results[HEAD_LANES / 2];
  for_each_query_octet(warp, [&](int round, int query, int, int, int octet) {
    results[round] = load_shared(queries + place<QUERIES>(query, octet));
  });
  for_each_query_octet(warp, [&](int round, int, int token, int head, int octet) {
    if (token < query_tile.count)
      store_output(layer, query_tile.token + token, first_head + head, octet, results[round]);
  });
}

extern "C" __global__ void __launch_bounds__(384, 1) prefill_attention(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) u8 shared[];  // the queries, the ring, barriers, the queries' scales
  const u32 queries = shared_address(shared), ring = queries + QUERIES * DIM * 2;
  Pipeline pipeline{ring, ring + SLOTS * Pipeline::BYTES, SLOTS};
  float* scales = reinterpret_cast<float*>(shared + QUERIES * DIM * 2 + SLOTS * (Pipeline::BYTES + 16));
  pipeline.init(128, CONSUMER_WARPS);
  __syncthreads();
  let_next_kernel_start();
  wait_for_earlier_kernels();

  const Warp warp{warp_index() - 4};
  if (warp.index < 0) {
    give_up_registers<72>();
    Gatherer gatherer(p.layer, pipeline);
    for_each_query_tile(p, [&](const QueryTile& query_tile, int kv_head) { gatherer.gather(query_tile, kv_head); });
    finish_copies();
  } else {
    take_registers<216>();
    for_each_query_tile(p, [&](const QueryTile& query_tile, int kv_head) {
      attend(p.layer, query_tile, kv_head, queries, scales, warp, pipeline);
    });
  }
}
