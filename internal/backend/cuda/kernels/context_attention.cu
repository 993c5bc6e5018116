// Flash attention over the paged cache, for rows of any length. A persistent block takes one span
// of tokens and one KV head at a time: its 128 queries are those tokens' heads, so that the whole
// group shares each key. One warpgroup gathers keys and values into a ring, and two attend.
//
// Tiles lie on absolute positions and a masked score adds an exact zero, so a token's result does
// not depend on how its row was cut.
//
// Constants: TILE (positions), SLOTS, and those of kv.cuh.
#include "hopper.cuh"
#include "kv.cuh"

struct alignas(16) Span {
  int token, slot, position, count;

  DEVICE int begin() const { return first_visible(position); }
  DEVICE int end() const { return position + count; }
  DEVICE int first_tile() const { return begin() / TILE * TILE; }
};

struct Params {
  Layer layer;
  const Span* spans;  // the costliest first
  int span_count;
};

constexpr int QUERIES = 128, CONSUMER_WARPS = 8;
using Pipeline = Ring<TILE * DIM * 2>;

// A matrix in shared memory is cut into swizzled panels of 64 columns.
template <int ROWS>
DEVICE u32 place(int row, int octet) {
  return octet / 8 * ROWS * 128 + swizzled(row, octet % 8);
}

// Deals the work out forwards and backwards in turn, which evens out a sorted list.
template <class Visit>
DEVICE void for_each_span(const Params& p, Visit visit) {
  const int total = p.span_count * KV_HEADS;
  int work = blockIdx.x;
  Span next = p.spans[work / KV_HEADS];
  for (int round = 1; work < total; round++) {
    const Span span = next;
    const int kv_head = work % KV_HEADS;
    work = round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    if (work < total) next = p.spans[work / KV_HEADS];
    visit(span, kv_head);
  }
}

// Gathers the keys or the values of a tile. Positions outside the span's view become zeros, since
// what the cache holds there may be NaN.
struct Gatherer {
  static constexpr int CHUNKS_IN_ROW = KV_ROW_BYTES / 16, ROWS_AT_ONCE = 128 / CHUNKS_IN_ROW,
                       LOADS = TILE / ROWS_AT_ONCE;
  const Layer& layer;
  const Span& span;
  int kv_head, offset;
  uint4 loaded[KV_FP8 ? LOADS : 1];

  // Calls visit(load, row, chunk, address, is present) for this thread's share of a tile.
  template <class Visit>
  DEVICE void each(int tile, Visit visit) const {
    constexpr int LOADS_IN_BLOCK = BLOCK_SIZE <= ROWS_AT_ONCE ? 1
                                   : BLOCK_SIZE >= TILE       ? LOADS
                                                              : BLOCK_SIZE / ROWS_AT_ONCE;
    const int first_row = threadIdx.x / CHUNKS_IN_ROW, chunk = threadIdx.x % CHUNKS_IN_ROW;
    int blocks[LOADS / LOADS_IN_BLOCK];
    UNROLL for (int i = 0; i < LOADS; i += LOADS_IN_BLOCK)
      blocks[i / LOADS_IN_BLOCK] = layer.block_of(span.slot, min(tile + first_row + i * ROWS_AT_ONCE, span.end() - 1));
    UNROLL for (int i = 0; i < LOADS; i++) {
      const int row = first_row + i * ROWS_AT_ONCE, position = tile + row, within = i % LOADS_IN_BLOCK * ROWS_AT_ONCE;
      const u8* from = layer.key_row(blocks[i / LOADS_IN_BLOCK], kv_head, position - within) + offset + chunk * 16;
      visit(i, row, chunk, from + within * KV_ROW_BYTES,
            (!WINDOW || position >= span.begin()) && position < span.end());
    }
  }

  // FP8 passes through registers to be widened, and is loaded a tile ahead.
  DEVICE void load_ahead(int tile) {
    if constexpr (KV_FP8)
      each(tile, [&](int i, int, int, const u8* from, bool present) {
        loaded[i] = present ? __ldcg(reinterpret_cast<const uint4*>(from)) : uint4{};
      });
  }

  DEVICE void deliver(int tile, Pipeline& pipeline) {
    pipeline.wait_until_empty();
    const u32 slot = pipeline.buffer();
    if constexpr (KV_FP8) {
      // Lanes of the second panel store their halves in the other order, to use the other banks.
      const int chunk = threadIdx.x % CHUNKS_IN_ROW, swap = chunk / 4 % 2;
      UNROLL for (int i = 0; i < LOADS; i++) {
        const int row = threadIdx.x / CHUNKS_IN_ROW + i * ROWS_AT_ONCE;
        const uint4 v = loaded[i];
        store_shared(slot + place<TILE>(row, 2 * chunk + swap), FP8::to_f16(swap ? uint2{v.z, v.w} : uint2{v.x, v.y}));
        store_shared(slot + place<TILE>(row, 2 * chunk + 1 - swap),
                     FP8::to_f16(swap ? uint2{v.x, v.y} : uint2{v.z, v.w}));
      }
      pipeline.filled().arrive();
      load_ahead(tile + TILE);
    } else {
      each(tile, [&](int, int row, int chunk, const u8* from, bool present) {
        copy_async(slot + place<TILE>(row, chunk), from, present);
      });
      pipeline.filled().arrive_after_copies();
    }
    pipeline.advance();
  }
};

// The gatherers run ahead of the others, so they bring the queries as far as L2.
DEVICE void prefetch_queries(const Layer& layer, const Span& span, int kv_head) {
  const int token = threadIdx.x / GROUP;
  if (token >= span.count) return;
  const u16* query = layer.head(span.token + token, kv_head * GROUP + threadIdx.x % GROUP);
  UNROLL for (int i = 0; i < HEAD_DIM; i += 32) asm volatile("prefetch.global.L2 [%0];" ::"l"(query + i));
}

DEVICE void gather(const Params& p, Pipeline pipeline) {
  for_each_span(p, [&](const Span& span, int kv_head) {
    prefetch_queries(p.layer, span, kv_head);
    Gatherer keys{p.layer, span, kv_head, 0}, values{p.layer, span, kv_head, K_TO_V_BYTES};
    keys.load_ahead(span.first_tile());
    values.load_ahead(span.first_tile());
    for (int tile = span.first_tile(); tile < span.end(); tile += TILE) {
      keys.deliver(tile, pipeline);
      values.deliver(tile, pipeline);
    }
  });
  finish_copies();
}

// scores = q · keysᵀ, for one warp's 16 queries.
DEVICE void multiply_keys(float (&scores)[TILE / 2], u32 queries, int warp, u32 keys) {
#if HOPPER
  UNROLL for (int step = 0; step < DIM / 16; step++)
    wgmma_scores(scores, tile_descriptor(queries + warp / 4 * 64 * 128) + (step / 4 * QUERIES * 8 + step % 4 * 2),
                 tile_descriptor(keys) + (step / 4 * TILE * 8 + step % 4 * 2), step > 0);
#else
  UNROLL for (int i = 0; i < TILE / 2; i++) scores[i] = 0;
  UNROLL for (int step = 0; step < DIM / 16; step++) {
    u32 a[4];
    load_a_operand(a, queries + place<QUERIES>(warp * 16, step / 4 * 8), step % 4);
    multiply_by_rows<Operand, TILE>(scores, a, keys + step / 4 * TILE * 128, step % 4);
  }
#endif
}

// sums += weights · values
DEVICE void multiply_values(float (&sums)[DIM / 2], const u32 (&weights)[TILE / 16][4], u32 values) {
#if HOPPER
  UNROLL for (int step = 0; step < TILE / 16; step++)
    wgmma_values(sums, weights[step], tile_descriptor(values, TILE * 128) + step * 128, true);
#else
  UNROLL for (int step = 0; step < TILE / 16; step++) {
    UNROLL for (int octet = 0; octet < OCTETS; octet += 2) {
      u32 b[4];
      load_matrices_transposed(b, values + place<TILE>(step * 16 + lane_index() % 16, octet + lane_index() / 16));
      Operand::mma(sums + octet * 4, weights[step], b[0], b[1]);
      Operand::mma(sums + octet * 4 + 4, weights[step], b[2], b[3]);
    }
  }
#endif
}

// Runs multiply(slots) on the next COUNT slots of the ring, and gives them back.
template <int COUNT, class Multiply>
DEVICE void with_slots(Pipeline& pipeline, Multiply multiply) {
  u32 slots[COUNT];
  Barrier emptied[COUNT];
  UNROLL for (int i = 0; i < COUNT; i++, pipeline.advance()) {
    pipeline.wait_until_filled();
    slots[i] = pipeline.buffer(), emptied[i] = pipeline.emptied();
  }
#if HOPPER
  fence_for_async_readers();
  begin_wgmma();
  multiply(slots);
  commit_wgmma();
  wait_for_wgmma<0>();
#else
  multiply(slots);
#endif
  __syncwarp();
  UNROLL for (const Barrier barrier : emptied)
    if (lane_index() == 0) barrier.arrive();
}

// The running softmax of a lane's two queries, lane/4 and 8 further among its warp's.
struct Softmax {
  int position[2];
  float sums[DIM / 2] = {}, highest[2] = {NO_SCORE, NO_SCORE}, total[2] = {};

  DEVICE void mask(float (&scores)[TILE / 2], int tile) const {
    UNROLL for (int i = 0; i < TILE / 2; i++) {
      const int distance = position[i / 2 % 2] - tile - lane_index() % 4 * 2, column = i / 4 * 8 + i % 2;
      if (column > distance || (WINDOW && column <= distance - WINDOW)) scores[i] = -INFINITY;
    }
  }

  DEVICE void weigh(u32 (&weights)[TILE / 16][4], const float (&scores)[TILE / 2]) {
    UNROLL for (int query = 0; query < 2; query++) {
      float top = highest[query];
      UNROLL for (int i = 2 * query; i < TILE / 2; i += 4) top = fmaxf(top, fmaxf(scores[i], scores[i + 1]));
      top = warp_reduce<4>(top, Max{});
      const float decay = weight_of(highest[query], top), offset = -top * EXPONENT;
      highest[query] = top;
      total[query] *= decay;
      UNROLL for (int i = 2 * query; i < DIM / 2; i += 4) sums[i] *= decay, sums[i + 1] *= decay;
      UNROLL for (int i = 2 * query; i < TILE / 2; i += 4) {
        const float a = fast_exp2(scores[i] * EXPONENT + offset), b = fast_exp2(scores[i + 1] * EXPONENT + offset);
        total[query] += a + b;
        weights[i / 8][i / 2 % 4] = Operand::pack(a, b);
      }
    }
  }
};

// Calls visit(round, query, its token in the span, its head in the group, octet) for a lane's share
// of its warp's 16 queries. They are neighbours, so that those of one token load its angles once.
template <class Visit>
DEVICE void for_each_query_octet(int warp, Visit visit) {
  constexpr int ROUNDS = OCTETS / 2;
  u32 lane = lane_index();
  asm volatile("" : "+r"(lane));  // or the addresses are computed once, and spilled
  const u32 first = warp * 16 + lane % 32 / OCTETS * ROUNDS;
  UNROLL for (int round = 0; round < ROUNDS; round++) {
    const int token = ROUNDS % GROUP == 0 ? first / GROUP + round / GROUP : (first + round) / GROUP;
    visit(round, first + round, token, ROUNDS % GROUP == 0 ? round % GROUP : (first + round) % GROUP, lane % OCTETS);
  }
}

DEVICE void attend(const Layer& layer, const Span& span, int kv_head, u32 queries, int warp, Pipeline& pipeline) {
  const int lane = lane_index(), first_head = kv_head * GROUP;
  auto token_of = [&](int query) { return min(query / GROUP, span.count - 1); };
  uint4 prepared[OCTETS / 2];
  for_each_query_octet(warp, [&](int round, int, int token, int head, int octet) {
    prepared[round] =
        prepare_octet(layer, span.token + min(token, span.count - 1), first_head + head, octet, false).pack<Operand>();
  });
  for_each_query_octet(warp, [&](int round, int query, int, int, int octet) {
    store_shared(queries + place<QUERIES>(query, octet), prepared[round]);
  });
  sync_warpgroup(warp / 4);

  Softmax softmax{{span.position + token_of(warp * 16 + lane / 4), span.position + token_of(warp * 16 + 8 + lane / 4)}};
  float scores[TILE / 2];
  u32 weights[TILE / 16][4];
  with_slots<1>(pipeline, [&](const u32* slots) { multiply_keys(scores, queries, warp, slots[0]); });
  for (int tile = span.first_tile();; tile += TILE) {
    pin(scores);
    UNROLL for (float& score : scores) score = capped(score);
    if (tile + TILE > span.position + 1 || tile < first_visible(span.end() - 1)) softmax.mask(scores, tile);
    softmax.weigh(weights, scores);
    pin(softmax.sums);
    if (tile + TILE >= span.end()) break;
    with_slots<2>(pipeline, [&](const u32* slots) {
      multiply_values(softmax.sums, weights, slots[0]);
      multiply_keys(scores, queries, warp, slots[1]);
    });
    pin(softmax.sums);
  }
  with_slots<1>(pipeline, [&](const u32* slots) { multiply_values(softmax.sums, weights, slots[0]); });
  pin(softmax.sums);

  // The results leave through the warp's own queries, which makes the stores 16 bytes wide.
  UNROLL for (int query = 0; query < 2; query++) {
    const float inverse = 1 / warp_reduce<4>(softmax.total[query], Sum{});
    UNROLL for (int octet = 0; octet < OCTETS; octet++) {
      const float* pair = softmax.sums + octet * 4 + query * 2;
      store_shared(queries + place<QUERIES>(warp * 16 + query * 8 + lane / 4, octet) + lane % 4 * 4,
                   Act::pack(pair[0] * inverse, pair[1] * inverse));
    }
  }
  __syncwarp();
  for_each_query_octet(warp, [&](int, int query, int token, int head, int octet) {
    const uint4 result = load_shared(queries + place<QUERIES>(query, octet));
    if (token < span.count) store_output(layer, span.token + token, first_head + head, octet, result);
  });
}

extern "C" __global__ void __launch_bounds__(384, 1) context_attention(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) u8 shared[];  // the queries, the ring, barriers
  const u32 queries = shared_address(shared), ring = queries + QUERIES * DIM * 2;
  Pipeline pipeline{ring, ring + SLOTS * Pipeline::BYTES, SLOTS};
  pipeline.init(128, CONSUMER_WARPS);
  __syncthreads();
  let_next_kernel_start();
  wait_for_earlier_kernels();

  const int warp = warp_index() - 4;
  if (warp < 0) {
    give_up_registers<KV_FP8 ? 120 : 72>();
    gather(p, pipeline);
  } else {
    take_registers<KV_FP8 ? 192 : 216>();
    for_each_span(p, [&](const Span& span, int kv_head) { attend(p.layer, span, kv_head, queries, warp, pipeline); });
  }
}
