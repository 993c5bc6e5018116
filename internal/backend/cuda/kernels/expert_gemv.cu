// An MoE layer's two matmuls for a handful of tokens, with weights in groups. The grouped GEMM has too few
// tiles then to keep every multiprocessor unpacking.
//
// A block multiplies one route's input by one panel of its expert, which it finds from the router's scores,
// so nothing is sorted or dispatched: route r has row r of every buffer. The warps share out the panel's
// k-tiles, and each loads its own. Routes with the same expert meet in L2.
//
//   a panel:  | BATCH k-tiles of warp 0 | of warp 1 | ... |
//
// With only one token, the eight columns of the B operand can hold the input for eight k-tiles. Of the
// product with k-tile j only column j is kept, which the lanes with l%4 = j/2 have, for rows l/4 and l/4 + 8.
//
// Constants: UP (the first of the two matmuls), COLS, OUTPUTS, ROWS (of an expert, padded), K_TILES, WARPS, BATCH, and
// those of weights.cuh, activation.cuh and top_k.cuh.
#include "activation.cuh"
#include "top_k.cuh"
#include "weights.cuh"

struct Params {
  const u8* weights;
  const float* bias;
  Router router;
  const u16* in;  // in has a row for each token if UP, and otherwise for each route
  u16* out;
  Route* routes;
  u64* use;  // as in route.cu
  const float* row_scales;
};

constexpr int PANEL_BYTES = K_TILES * K_TILE_BYTES, WORDS = COLS / 2;
using Pipeline = Ring<BATCH * K_TILE_BYTES>;  // of one slot, for one warp

// One warp writes the routes for the combine, and counts the distinct experts.
DEVICE void list_routes(const Params& p) {
  const int lane = lane_index();
  u32 chosen = 0;  // bit i stands for expert 32·i + lane
  for (int first = 0; first < gridDim.x; first += TOP_K) {
    Route route = top_k(p.router, first / TOP_K);
    route.row = first + lane;
    if (lane < TOP_K) p.routes[route.row] = route;
    for (int i = 0; i < TOP_K; i++) {
      const int expert = __shfl_sync(ALL_LANES, route.expert, i);
      if (expert % 32 == lane) chosen |= 1u << expert / 32;
    }
  }
  const int distinct = __reduce_add_sync(ALL_LANES, __popc(chosen));
  if (lane == 0) atomicAdd(p.use, 1ull), atomicAdd(p.use + 1, u64(distinct));
}

// Starts copying a warp's k-tiles, from first on, to its own shared memory.
DEVICE void load_batch(const Pipeline& own, const u8* panel, int first) {
  const int bytes = min(K_TILES - first, BATCH) * K_TILE_BYTES;
  const u8* from = panel + first * K_TILE_BYTES;
#if HOPPER
  if (elect_one()) {
    arrive_expecting(own.filled(), bytes);
    load_bytes(own.buffer(), from, bytes, own.filled(), read_once_policy());
  }
#else
  for (int offset = lane_index() * 16; offset < bytes; offset += 32 * 16)
    copy_async(own.buffer() + offset, from + offset);
  own.filled().arrive_after_copies();
#endif
}

DEVICE void multiply_batch(float2& sums, Pipeline& own, const u16* in, int first) {
  const int lane = lane_index();
  u32 b[8];
  UNROLL for (int i = 0; i < 8; i++) {
    const int word = (first + lane / 4) * 32 + i * 4 + lane % 4;
    b[i] = word < WORDS ? reinterpret_cast<const u32*>(in)[word] : 0;
  }
  own.wait_until_filled();
  UNROLL for (int j = 0; j < BATCH; j++) {
    if (j == K_TILES % BATCH && j > 0 && first + j == K_TILES) break;
    u32 a[4][4];
    float c[4] = {};
    load_k_tile(a, own.buffer() + j * K_TILE_BYTES);
    UNROLL for (int step = 0; step < 4; step++) Act::mma(c, a[step], b[2 * step], b[2 * step + 1]);
    if (lane % 4 == j / 2) sums.x += c[j % 2], sums.y += c[j % 2 + 2];
  }
  own.advance();
  __syncwarp();
}

// The grid is routes by panels. The first matmul lets the second start only when the scores are complete, so
// that one can load its weights before it waits. The second keeps the promise of routes.cuh.
// With fewer registers it spills, and with more an SM has too few loads in flight.
extern "C" __global__ void __maxnreg__(56) expert_gemv(const __grid_constant__ Params p) {
  __shared__ uint4 k_tiles[WARPS][Pipeline::BYTES / 16], barriers[WARPS];
  __shared__ float warp_sums[WARPS][16];
  const int lane = lane_index(), warp = warp_index(), route = blockIdx.x, token = route / TOP_K;
  Pipeline own{shared_address(k_tiles[warp]), shared_address(barriers + warp), 1};
  if (lane == 0) own.filled().init(HOPPER ? 1 : 32);
  fence_for_async_readers();
  __syncwarp();
  if constexpr (UP) wait_for_earlier_kernels(), let_next_kernel_start();
  const int expert = kth_expert(p.router, token, route % TOP_K);
  const int first_row = expert * ROWS + blockIdx.y * 16;
  const float row_scale = IS_NVFP4 ? p.row_scales[first_row + lane % 16] : SUM_FACTOR;
  const u8* panel = p.weights + u64(first_row / 16) * PANEL_BYTES;
  load_batch(own, panel, warp * BATCH);
  const float bias = p.bias ? p.bias[first_row + lane % 16] : 0;
  if constexpr (!UP) wait_for_earlier_kernels(), let_next_kernel_start();

  float2 sums{};
  for (int first = warp * BATCH;;) {
    multiply_batch(sums, own, p.in + u64(UP ? token : route) * COLS, first);
    first += WARPS * BATCH;
    if (WARPS * BATCH >= K_TILES || first >= K_TILES) break;
    load_batch(own, panel, first);
  }
  sums = {warp_reduce<4>(sums.x, Sum{}), warp_reduce<4>(sums.y, Sum{})};
  if (lane % 4 == 0) warp_sums[warp][lane / 4] = sums.x, warp_sums[warp][lane / 4 + 8] = sums.y;
  __syncthreads();
  if (warp > 0) return;

  float sum = 0;
  UNROLL for (const auto& of_warp : warp_sums) sum += of_warp[lane % 16];
  const float linear = sum * row_scale + bias;
  const float y = GATED ? activate(linear, __shfl_down_sync(ALL_LANES, linear, 8)) : activate(linear);
  constexpr int PANEL_OUTPUTS = GATED ? 8 : 16;
  const int column = blockIdx.y * PANEL_OUTPUTS + lane;
  if (lane < PANEL_OUTPUTS && column < OUTPUTS) p.out[u64(route) * OUTPUTS + column] = Act::narrow(y);
  if (UP && blockIdx.x == 0 && blockIdx.y == 0) list_routes(p);
}
