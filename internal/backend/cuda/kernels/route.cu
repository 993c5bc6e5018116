// The start of an MoE layer: choose each token's experts, sort the routes by expert, and copy each
// token to the rows of its routes, in FP8 if the experts take that.
//
// A step of up to 32 tokens takes one kernel, route_and_dispatch. A larger one takes route and then
// dispatch. The order of an expert's rows may differ from run to run, and changes no result.
//
// Constants: WIDTH, QUANTIZE, DISPATCH_THREADS, and those of top_k.cuh.
#include "row.cuh"
#include "top_k.cuh"

// A block of routing has a warp for each of 32 tokens, and a thread for each expert.
constexpr int ROUTE_THREADS = 1024;
static_assert(EXPERTS <= ROUTE_THREADS && TOP_K <= 32);

struct Params {
  Routing routing;
  Router router;
  const u16* in;
  u8* out;
  float* out_scales;
  int* counts;      // of each expert's routes, and then of finished blocks; zero between launches
  int* first_rows;  // of each expert
  u64* use;         // the runs of MoE layers so far, and the sum of the distinct experts that they read
  int tokens, out_stride;
  int tile_rows, row_multiple;  // the most rows of a tile, and what an expert's are padded to
};

// Bit w is set if the token of the block's warp w chose the expert.
__shared__ u32 choosers[EXPERTS];

DEVICE void begin_routing() {
  let_next_kernel_start();
  if (threadIdx.x < EXPERTS) choosers[threadIdx.x] = 0;
  __syncthreads();
  wait_for_earlier_kernels();
}

// Routes the block's tokens. Reports whether this thread has a route, whose rank is among the block's.
DEVICE bool choose(const Params& p, int token, Route& route) {
  const int warp = warp_index();
  const bool has_route = token < p.tokens && lane_index() < TOP_K;
  if (token < p.tokens) route = top_k(p.router, token);
  if (has_route) atomicOr(choosers + route.expert, 1u << warp);
  __syncthreads();
  if (has_route) route.rank = __popc(choosers[route.expert] & (1u << warp) - 1);
  return has_route;
}

// Returns the sums of x over the threads before this one, among the first EXPERTS.
DEVICE int2 sums_before(int2 x) {
  constexpr int WARPS = ceil_div(EXPERTS, 32);
  __shared__ int2 of_warp[WARPS];
  const int lane = lane_index(), warp = warp_index();
  int2 sum = x;
  if (warp < WARPS) {
    UNROLL for (int step = 1; step < 32; step *= 2) {
      const int2 other{__shfl_up_sync(ALL_LANES, sum.x, step), __shfl_up_sync(ALL_LANES, sum.y, step)};
      if (lane >= step) sum.x += other.x, sum.y += other.y;
    }
    if (lane == 31) of_warp[warp] = sum;
  }
  __syncthreads();
  UNROLL for (int other = 0; other < WARPS - 1; other++)
    if (other < warp) sum.x += of_warp[other].x, sum.y += of_warp[other].y;
  return {sum.x - x.x, sum.y - x.y};
}

// Gives the thread's expert its rows, and returns the first. The expert's tiles are of nearly equal
// size, since a small one is bound by reading the weights.
DEVICE int lay_out(const Params& p, int routes, bool lists_tiles) {
  const int expert = threadIdx.x, shift = __ffs(p.row_multiple) - 1;
  const int units = routes + p.row_multiple - 1 >> shift, tiles = ceil_div(routes, p.tile_rows);
  const auto [first_unit, first_tile] = sums_before({units, tiles});
  if (!lists_tiles) return first_unit << shift;
  for (int tile = 0, done = 0; tile < tiles; tile++) {
    const int size = tile == tiles - 1 ? units - done : (units - done) / (tiles - tile);
    p.routing.tiles[first_tile + tile] = {expert, first_unit + done << shift, size << shift, tiles == 1};
    done += size;
  }
  if (expert == EXPERTS - 1) *p.routing.tile_count = first_tile + tiles;
  const u32 active = __ballot_sync(ALL_LANES, routes > 0);
  if (lane_index() == 0 && active) atomicAdd(p.use + 1, u64(__popc(active)));
  if (threadIdx.x == 0) atomicAdd(p.use, 1ull);
  return first_unit << shift;
}

template <int THREADS>
DEVICE void copy_to_rows(const Params& p, Row<WIDTH, THREADS>& token, const int (&rows)[TOP_K]) {
  const float scale = QUANTIZE ? token.fp8_scale() : 1;
  __syncthreads();
  UNROLL for (const int row : rows) {
    if constexpr (QUANTIZE) token.store_fp8(p.out + u64(row) * p.out_stride, scale);
    else token.store(p.out + u64(row) * p.out_stride);
  }
  if (QUANTIZE && threadIdx.x < TOP_K) p.out_scales[rows[threadIdx.x]] = scale;
}

// One block for each token. Every block routes all of them, which is sooner done than another launch.
extern "C" __global__ void __launch_bounds__(ROUTE_THREADS) route_and_dispatch(const __grid_constant__ Params p) {
  __shared__ int first_rows[EXPERTS], rows[TOP_K];
  const int expert = threadIdx.x, warp = warp_index();
  Row<WIDTH, ROUTE_THREADS> token;
  Route route;
  begin_routing();
  token.load(p.in + blockIdx.x * WIDTH);
  const bool has_route = choose(p, warp, route);
  const int first_row = lay_out(p, expert < EXPERTS ? __popc(choosers[expert]) : 0, blockIdx.x == 0);
  if (expert < EXPERTS) first_rows[expert] = first_row;
  __syncthreads();
  if (has_route && warp == blockIdx.x) {
    rows[lane_index()] = route.row = first_rows[route.expert] + route.rank;
    p.routing.routes[warp * TOP_K + lane_index()] = route;
  }
  copy_to_rows(p, token, rows);
}

// One block for every 32 tokens. The last to finish lays out the rows.
extern "C" __global__ void __launch_bounds__(ROUTE_THREADS) route(const __grid_constant__ Params p) {
  __shared__ int first_ranks[EXPERTS];
  const int expert = threadIdx.x, token = blockIdx.x * 32 + warp_index();
  Route route;
  begin_routing();
  const bool has_route = choose(p, token, route);
  if (expert < EXPERTS) first_ranks[expert] = atomicAdd(p.counts + expert, __popc(choosers[expert]));
  const bool is_last = finishes_last(reinterpret_cast<u32*>(p.counts + EXPERTS), gridDim.x);
  if (has_route) {
    route.rank += first_ranks[route.expert];
    p.routing.routes[token * TOP_K + lane_index()] = route;
  }
  if (!is_last) return;
  const int first_row = lay_out(p, expert < EXPERTS ? atomicExch(p.counts + expert, 0) : 0, true);
  if (expert < EXPERTS) p.first_rows[expert] = first_row;
}

// One block for each token.
extern "C" __global__ void __launch_bounds__(DISPATCH_THREADS) dispatch(const __grid_constant__ Params p) {
  __shared__ int rows[TOP_K];
  Row<WIDTH, DISPATCH_THREADS> token;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  token.load(p.in + u64(blockIdx.x) * WIDTH);
  if (threadIdx.x < TOP_K) {
    Route& route = p.routing.routes[blockIdx.x * TOP_K + threadIdx.x];
    rows[threadIdx.x] = route.row = p.first_rows[route.expert] + route.rank;
  }
  copy_to_rows(p, token, rows);
}
