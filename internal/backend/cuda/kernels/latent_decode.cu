// MLA with absorbed queries, for decode and other short rows. All heads share each row of the cache, whose latent is
// both key and value. A block takes one split-KV partition for up to QUERIES of a row's queries, which count through
// the heads of each token.
//
// Four warps have the same 16 queries in their registers. Each scores a quarter of a tile's positions, they trade
// scores, and each sums a quarter of every panel's columns. So a tile is read from shared memory only twice.
//
// Tiles lie on absolute positions and a masked score adds an exact zero, so without split-KV a token's result does
// not depend on how its row was cut.
//
// Constants: QUERIES (16 or 32), SLOTS, and those of latent.cuh.
#include "latent.cuh"

struct alignas(16) LatentPartition {
  int first, queries;  // among the absorbed queries; padding has none
  int slot, position;  // of the first query
  int begin, end;
  int partial;  // -1 if no other partition has these queries
};

// The queries that have several partitions.
struct alignas(16) LatentSplit {
  int first, queries, first_partial, count;
};

// A softmax-weighted sum of latents that can still take more terms.
struct alignas(16) Partial {
  float sum[PADDED_RANK];
  float highest, total;
};

struct Params {
  Layer layer;
  u16* absorbed;  // [listed token][head][PADDED_RANK]: the queries, which their results replace
  const int* tokens;
  const LatentPartition* partitions;
  const LatentSplit* splits;
  Partial* partials;  // [partial][QUERIES]
};

constexpr int THREADS = 8 * QUERIES, TILE = 32, PANELS = RANK_PANELS + 1, PANEL_BYTES = TILE * 128;
constexpr int SLOT_BYTES = PANELS * PANEL_BYTES;

// Positions past the partition's end become zeros, since what the cache holds there may be NaN.
DEVICE void fetch_tile(const Layer& layer, int slot, int tile, int end, u32 to) {
  if (tile < end) {
    UNROLL for (int i = 0; i < TILE / QUERIES; i++) {
      const int row = threadIdx.x / 8 + i * QUERIES, chunk = threadIdx.x % 8;
      const u8* from = layer.row(slot, min(tile + row, end - 1)) + chunk * 16;
      UNROLL for (int panel = 0; panel < PANELS; panel++)
        copy_async(to + panel * PANEL_BYTES + swizzled(row, chunk), from + panel * 128, tile + row < end);
    }
  }
  end_copy_group();
}

// Lays the block's queries out like a tile. The last stands in for any that the partition lacks.
DEVICE void fetch_queries(const Params& p, const LatentPartition& partition, u32 to) {
  auto query_of = [&](int row) { return partition.first + min(row, partition.queries - 1); };
  const int row = threadIdx.x / 8, chunk = threadIdx.x % 8;
  UNROLL for (int panel = 0; panel < RANK_PANELS; panel++)
    copy_async(to + panel * PANEL_BYTES + swizzled(row, chunk),
               p.absorbed + u64(query_of(row)) * PADDED_RANK + panel * 64 + chunk * 8);
  u32 pairs[4];
  const int first_row = threadIdx.x / 32 * 4;
  UNROLL for (int i = 0; i < 4; i++) {
    const int query = query_of(first_row + i), token = p.tokens[query / HEADS];
    pairs[i] = p.layer.rotated(p.layer.query(token, query % HEADS) + KEY_DIM, token);
  }
  UNROLL for (int i = 0; i < 4; i++)
    store_shared(to + RANK_PANELS * PANEL_BYTES + swizzled(first_row + i, lane_index() / 4) + lane_index() % 4 * 4,
                 pairs[i]);
  finish_copies();
  __syncthreads();
}

using LatentSoftmax = RunningSoftmax<TILE, PADDED_RANK / 4>;

// Scores the warp's eight positions. Two chains of mma hide each other's latency.
DEVICE float4 score(const u32 (&q)[4 * PANELS][4], u32 tile, int quarter) {
  const int lane = lane_index();
  float even[4] = {}, odd[4] = {};
  UNROLL for (int step = 0; step < 4 * PANELS; step += 2) {
    u32 b[4];
    load_matrices(b, tile + step / 4 * PANEL_BYTES + swizzled(quarter * 8 + lane % 8, step % 4 * 2 + lane / 8));
    Act::mma(even, q[step], b[0], b[1]);
    Act::mma(odd, q[step + 1], b[2], b[3]);
  }
  return {even[0] + odd[0], even[1] + odd[1], even[2] + odd[2], even[3] + odd[3]};
}

DEVICE void accumulate(LatentSoftmax& softmax, const float (&scores)[TILE / 2], u32 tile, int quarter) {
  const int lane = lane_index();
  u32 weights[TILE / 16][4];
  narrow<Act>(weights, scores);
  softmax.rescale();
  UNROLL for (int step = 0; step < TILE / 16; step++) {
    UNROLL for (int panel = 0; panel < RANK_PANELS; panel++) {
      u32 b[4];
      load_matrices_transposed(
          b, tile + panel * PANEL_BYTES + step * 16 * 128 + swizzled(lane % 16, quarter * 2 + lane / 16));
      Act::mma(softmax.sums + panel * 8, weights[step], b[0], b[1]);
      Act::mma(softmax.sums + panel * 8 + 4, weights[step], b[2], b[3]);
    }
  }
}

DEVICE void store_results(const Params& p, const LatentSoftmax& softmax, int warp) {
  const LatentPartition partition = p.partitions[blockIdx.x];
  const int lane = lane_index();
  UNROLL for (int i = 0; i < 2; i++) {
    const int query = warp / 4 * 16 + i * 8 + lane / 4;
    const float total = softmax.whole_total(i), inverse = 1 / total;
    if (query >= partition.queries) continue;
    u16* result = p.absorbed + u64(partition.first + query) * PADDED_RANK;
    Partial* partial = p.partials + partition.partial * QUERIES + query;
    if (partition.partial >= 0) partial->highest = softmax.highest[i], partial->total = total;
    UNROLL for (int octet = 0; octet < 2 * RANK_PANELS; octet++) {
      const int column = octet / 2 * 64 + warp % 4 * 16 + octet % 2 * 8 + lane % 4 * 2;
      const float x = softmax.sums[octet * 4 + i * 2], y = softmax.sums[octet * 4 + i * 2 + 1];
      if (partition.partial >= 0) *reinterpret_cast<float2*>(partial->sum + column) = {x, y};
      else *reinterpret_cast<u32*>(result + column) = Act::pack(x * inverse, y * inverse);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) latent_decode(const __grid_constant__ Params p) {
  extern __shared__ __align__(128) u8 shared[];
  __shared__ float4 traded[THREADS];
  const LatentPartition partition = p.partitions[blockIdx.x];
  const u32 ring = shared_address(shared);
  let_next_kernel_start();
  UNROLL for (int i = 0; i < SLOTS - 1; i++)
    fetch_tile(p.layer, partition.slot, partition.begin + i * TILE, partition.end, ring + i * SLOT_BYTES);
  if (partition.queries == 0 && blockIdx.x > 0) return;
  wait_for_earlier_kernels();
  if (partition.queries == 0) return;

  const int warp = warp_index(), lane = lane_index();
  u32 slot = ring, free_slot = ring + (SLOTS - 1) * SLOT_BYTES, q[4 * PANELS][4];
  fetch_queries(p, partition, free_slot);
  UNROLL for (int step = 0; step < 4 * PANELS; step++)
    load_a_operand(q[step], free_slot + step / 4 * PANEL_BYTES + warp / 4 * 16 * 128, step % 4);
  LatentSoftmax softmax;
  UNROLL for (int i = 0; i < 2; i++) {
    const int query = min(warp / 4 * 16 + i * 8 + lane / 4, partition.queries - 1);
    softmax.position[i] = partition.position + (partition.first % HEADS + query) / HEADS;
  }

  for (int tile = partition.begin; tile < partition.end; tile += TILE) {
    wait_for_copy_groups<SLOTS - 2>();
    __syncthreads();
    fetch_tile(p.layer, partition.slot, tile + (SLOTS - 1) * TILE, partition.end, free_slot);
    traded[threadIdx.x] = score(q, slot, warp % 4);
    __syncthreads();
    float scores[TILE / 2];
    UNROLL for (int i = 0; i < 4; i++) {
      const float4 four = traded[warp / 4 * 128 + i * 32 + lane];
      scores[4 * i] = four.x, scores[4 * i + 1] = four.y, scores[4 * i + 2] = four.z, scores[4 * i + 3] = four.w;
    }
    softmax.mask(scores, tile);
    UNROLL for (int query = 0; query < 2; query++) softmax.weigh(scores, query, EXPONENT);
    accumulate(softmax, scores, slot, warp % 4);
    free_slot = slot;
    slot = slot == ring + (SLOTS - 1) * SLOT_BYTES ? ring : slot + SLOT_BYTES;
  }
  store_results(p, softmax, warp);
}

// Merges the partitions of one query. A warp has 32 columns, and takes four partitions at a time.
extern "C" __global__ void __launch_bounds__(PADDED_RANK) latent_merge(const __grid_constant__ Params p) {
  const LatentSplit split = p.splits[blockIdx.y];
  const int query = blockIdx.x, lane = lane_index(), column = threadIdx.x / 32 * 32 + lane % 8 * 4;
  let_next_kernel_start();
  if (query >= split.queries && blockIdx.x + blockIdx.y > 0) return;
  wait_for_earlier_kernels();
  if (query >= split.queries) return;

  const Partial* partials = p.partials + split.first_partial * QUERIES + query;
  float highest = NO_SCORE, total = 0, sums[4] = {};
  for (int i = lane; i < split.count; i += 32) highest = fmaxf(highest, __ldcg(&partials[i * QUERIES].highest));
  highest = warp_reduce(highest, Max{});
#pragma unroll 8
  for (int i = lane / 8; i < split.count; i += 4) {
    const Partial& partial = partials[i * QUERIES];
    const float4 sum = __ldcg(reinterpret_cast<const float4*>(partial.sum + column));
    const float weight = fast_exp2((__ldcg(&partial.highest) - highest) * EXPONENT);
    total += weight * __ldcg(&partial.total);
    sums[0] += weight * sum.x, sums[1] += weight * sum.y, sums[2] += weight * sum.z, sums[3] += weight * sum.w;
  }
  const float inverse = 1 / warp_reduce<4, 8>(total, Sum{});
  UNROLL for (float& sum : sums) sum = warp_reduce<4, 8>(sum, Sum{}) * inverse;
  if (lane < 8)
    *reinterpret_cast<uint2*>(p.absorbed + u64(split.first + query) * PADDED_RANK + column) = {
        Act::pack(sums[0], sums[1]), Act::pack(sums[2], sums[3])};
}
