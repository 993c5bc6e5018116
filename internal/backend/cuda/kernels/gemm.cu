// The product for many tokens. A persistent block computes tiles of 128 weight rows by TILE tokens:
// one warpgroup fills a ring in shared memory, and two multiply. The weights are the A operand, so
// that small batches waste no tensor work and codes in groups are unpacked in registers.
//
// Several blocks may split a tile's columns, and leave their sums for row_pass.cu. On Hopper a tile
// is otherwise finished here, and the blocks of a cluster take neighbouring rows and share the
// loads of the tokens.
//
// Constants: TILE, SLOTS, CLUSTER, STAGING_BYTES, A_IN_REGISTERS, and those of weights.cuh and
// activation.cuh.
#include "activation.cuh"
#include "hopper.cuh"
#include "weights.cuh"

enum Ending { RAW_SUMS, STORE, ADD_TO_RESIDUAL };

struct Params {
  TensorMap weight_map, in_map, out_map;
  const u8 *weights, *in;
  float* sums;  // [splits][split_tokens][rows]
  const float *row_scales, *token_scales, *bias;
  int rows, cells;  // both padded
  int strip_bytes, in_stride;
  int first_token, tokens, splits, split_tokens, ending;
};

constexpr int TILE_ROWS = 128, CONSUMER_WARPS = 8;
constexpr int IN_BYTES = TILE * 128, WEIGHT_BYTES = CONSUMER_WARPS * CELL_BYTES;
using Pipeline = Ring<ceil_div(IN_BYTES + WEIGHT_BYTES, 1024) * 1024>;

struct Tile {
  int row, token, split, first_cell, end_cell;
};

// Visits this block's tiles, a band of tokens at a time. Tiles that run at the same time then form
// a rough square, and share most of what they read through L2.
template <class Visit>
DEVICE void for_each_tile(const Params& p, Visit visit) {
  constexpr int WIDEST_BAND = 11;
  const int row_tiles = ceil_div(p.rows, TILE_ROWS * CLUSTER), token_tiles = ceil_div(p.tokens, TILE);
  const int band_tiles = ceil_div(token_tiles, ceil_div(token_tiles, WIDEST_BAND)), steps = p.cells / CELLS_AT_ONCE;
  auto first_cell = [&](int split) { return steps * split / p.splits * CELLS_AT_ONCE; };
  for (int work = blockIdx.x / CLUSTER; work < row_tiles * token_tiles * p.splits; work += gridDim.x / CLUSTER) {
    const int split = work % p.splits, index = work / p.splits;
    const int band_start = index / (band_tiles * row_tiles) * band_tiles, within = index - band_start * row_tiles;
    const int width = min(band_tiles, token_tiles - band_start),
              row_tile = within / width * CLUSTER + blockIdx.x % CLUSTER;
    visit(Tile{row_tile * TILE_ROWS, (band_start + within % width) * TILE, split, first_cell(split),
               first_cell(split + 1)});
  }
}

template <class Fill>
DEVICE void produce(const Params& p, Pipeline pipeline, Fill fill) {
  for_each_tile(p, [&](const Tile& tile) {
    for (int cell = tile.first_cell; cell < tile.end_cell; cell++, pipeline.advance()) {
      pipeline.wait_until_empty();
      fill(tile, cell, pipeline.buffer(), pipeline.filled());
    }
  });
}

DEVICE void store_raw(const Params& p, const Tile& tile, int warp, const float (&c)[TILE / 2]) {
  const int lane = lane_index(), token = tile.token + lane % 4 * 2;
  if (tile.row >= p.rows) return;
  float* to = p.sums + (u64(tile.split) * p.split_tokens + token) * p.rows + tile.row + warp * 16 + lane / 4;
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
