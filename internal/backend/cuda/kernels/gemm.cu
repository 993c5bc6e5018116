// The GEMM for many tokens. A persistent block computes tiles of 128 weight rows by up to TILE tokens:
// one warpgroup fills a ring in shared memory, and two multiply. The weights are the A operand, so
// that small batches waste no tensor work and codes in groups are unpacked in registers.
//
//                       tokens (B, up to TILE)
//                     +------------------------+     A warp has one panel of 16 rows. Its lane l holds,
//   warps 0 to 3   64 |                        |     for rows l/4 and l/4 + 8, tokens 2·(l%4) and the
//   weight rows (A)   +------------------------+     next of every eight:
//   warps 4 to 7   64 |                        |
//                     +------------------------+     c[4·(token/8) + 2·(row/8) + token%2]
//
// A dense GEMM may split K among several blocks, which leave their partials for row_pass.cu. On
// Hopper a tile is otherwise finished here, and the blocks of a cluster take neighbouring rows and
// share the loads of the tokens.
//
// A GROUPED one multiplies all the experts of an MoE layer, whose matrices are stacked. It finds its
// tiles in the list that route.cu made. K is never split, so a row's bits depend on no other row.
//
// Constants: TILE, TOKEN_MULTIPLE (of a tile, and so of the widths of wgmma), SLOTS, CLUSTER,
// RESIDENT_BLOCKS, STAGING_BYTES, STAGED_TOKENS, GROUPED, FOLLOWS_ROUTING,
// and those of weights.cuh and activation.cuh.
#include "activation.cuh"
#include "hopper.cuh"
#include "routes.cuh"
#include "weights.cuh"

enum Output { PARTIALS, STORE, ADD_TO_RESIDUAL };

struct Params {
  TensorMap weight_map, in_map, out_map;
  Routing routing;
  const u8 *weights, *in;
  void* out;  // where out_map is not used: partials as [splits][split_tokens][rows], or the experts' outputs
  const float *row_scales, *token_scales, *bias;
  int rows, k_tiles;  // both padded
  int panel_bytes, in_stride, outputs;
  int first_token, tokens, splits, split_tokens, output;
};

constexpr int TILE_ROWS = 128, CONSUMER_WARPS = 8;
constexpr int IN_BYTES = TILE * 128, WEIGHT_BYTES = CONSUMER_WARPS * K_TILE_BYTES;
constexpr int SCALE_BYTES = CONSUMER_WARPS * K_TILE_SCALE_BYTES;
using Pipeline = Ring<ceil_div(IN_BYTES + WEIGHT_BYTES + SCALE_BYTES, 1024) * 1024>;

struct Tile {
  int row;         // among the outputs
  int weight_row;  // among the rows of all experts
  int token, tokens;
  int split, first_k_tile, end_k_tile;
  bool reads_weights_once;
};

// The last cluster may have a block too many, which repeats the last tile and stores nothing.
DEVICE int weight_row_of(const Params& p, int row) { return min(row, p.rows - TILE_ROWS); }

// Visits this block's tiles, a band of tokens at a time. Tiles that run at the same time then form
// a rough square, and share most of what they read through L2.
template <class Visit>
DEVICE void for_each_dense_tile(const Params& p, Visit visit) {
  constexpr int WIDEST_BAND = 11;
  const int row_tiles = ceil_div(p.rows, TILE_ROWS * CLUSTER), token_tiles = ceil_div(p.tokens, TILE);
  const int band_tiles = ceil_div(token_tiles, ceil_div(token_tiles, WIDEST_BAND)), steps = p.k_tiles / K_TILES_AT_ONCE;
  auto first_k_tile = [&](int split) { return steps * split / p.splits * K_TILES_AT_ONCE; };
  for (int work = blockIdx.x / CLUSTER; work < row_tiles * token_tiles * p.splits; work += gridDim.x / CLUSTER) {
    const int split = work % p.splits, index = work / p.splits;
    const int band_start = index / (band_tiles * row_tiles) * band_tiles, within = index - band_start * row_tiles;
    const int width = min(band_tiles, token_tiles - band_start), token = (band_start + within % width) * TILE;
    const int row = (within / width * CLUSTER + blockIdx.x % CLUSTER) * TILE_ROWS;
    visit(Tile{row, weight_row_of(p, row), token, min(p.tokens - token, TILE), split, first_k_tile(split),
               first_k_tile(split + 1), token_tiles == 1});
  }
}

// Tiles that run at the same time belong to a few experts, which keeps their weights and rows in L2.
// The list has room for a first entry of every block, and each later one is loaded a tile ahead.
template <class Visit>
DEVICE void for_each_expert_tile(const Params& p, Visit visit) {
  const u32 row_tiles = ceil_div(p.rows, TILE_ROWS * CLUSTER);
  u32 work = blockIdx.x / CLUSTER;
  ExpertTile next = load_routed(p.routing.tiles[work / row_tiles]);
  for (const u32 total = load_routed(*p.routing.tile_count) * row_tiles; work < total;) {
    const ExpertTile listed = next;
    const int row = (work % row_tiles * CLUSTER + blockIdx.x % CLUSTER) * TILE_ROWS;
    work += gridDim.x / CLUSTER;
    if (work < total) next = load_routed(p.routing.tiles[work / row_tiles]);
    visit(Tile{row, listed.expert * p.rows + weight_row_of(p, row), listed.first_row, listed.rows, 0, 0, p.k_tiles,
               bool(listed.is_only)});
  }
}

template <class Visit>
DEVICE void for_each_tile(const Params& p, Visit visit) {
  if constexpr (GROUPED) for_each_expert_tile(p, visit);
  else for_each_dense_tile(p, visit);
}

// Keeps the promise of routes.cuh.
DEVICE void let_next_kernel_start_after_routing() {
  if constexpr (FOLLOWS_ROUTING) wait_for_earlier_kernels();
  let_next_kernel_start();
}

template <class Fill>
DEVICE void produce(const Params& p, Pipeline pipeline, Fill fill) {
  for_each_tile(p, [&](const Tile& tile) {
    for (int k_tile = tile.first_k_tile; k_tile < tile.end_k_tile; k_tile++, pipeline.advance()) {
      pipeline.wait_until_empty();
      fill(tile, k_tile, pipeline.buffer(), pipeline.filled());
    }
  });
}

DEVICE void store_partials(const Params& p, const Tile& tile, int warp, const float* c) {
  const int lane = lane_index(), token = tile.token + lane % 4 * 2;
  if (tile.row >= p.rows) return;
  float* to = static_cast<float*>(p.out) + (u64(tile.split) * p.split_tokens + token) * p.rows + tile.row + warp * 16 +
              lane / 4;
  const int left = p.tokens - token;
  UNROLL for (int first = 0; first < TILE; first += 8, to += 8 * p.rows) {
    if (first >= left) return;
    to[0] = c[first / 2], to[8] = c[first / 2 + 2];
    if (first + 1 < left) to[p.rows] = c[first / 2 + 1], to[p.rows + 8] = c[first / 2 + 3];
  }
}

#if HOPPER
#include "gemm_hopper.cuh"
#else
#include "gemm_portable.cuh"
#endif
