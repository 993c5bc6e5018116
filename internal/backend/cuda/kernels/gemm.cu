// The product for many tokens. A persistent block computes tiles of 128 weight rows by TILE tokens:
// one warpgroup fills a ring in shared memory, and two multiply. The weights are the A operand, so
// that small batches waste no tensor work and integer codes are unpacked in registers.
//
// Several blocks may split a tile's columns, and leave their sums for row_pass.cu. On Hopper a tile
// is otherwise finished here, and the blocks of a cluster take neighbouring rows and share the
// loads of the tokens.
//
// Constants: TILE, SLOTS, CLUSTER, STAGING_BYTES, and those of weights.cuh and activation.cuh.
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

// Visits this block's tiles. Tiles that run at the same time form a rough square, so that they
// share most of what they read through L2.
template <class Visit>
DEVICE void for_each_tile(const Params& p, Visit visit) {
  constexpr int BAND = BAND_TILES;
  const int row_tiles = ceil_div(p.rows, TILE_ROWS * CLUSTER), token_tiles = ceil_div(p.tokens, TILE);
  const int steps = p.cells / CELLS_AT_ONCE;
  for (int work = blockIdx.x / CLUSTER; work < row_tiles * token_tiles * p.splits; work += gridDim.x / CLUSTER) {
    const int split = work % p.splits, index = work / p.splits;
    const int band = index / (BAND * row_tiles), within = index % (BAND * row_tiles);
    const int width = min(BAND, token_tiles - band * BAND);
    visit(Tile{int(within / width * CLUSTER + blockIdx.x % CLUSTER) * TILE_ROWS, (band * BAND + within % width) * TILE,
               split, steps * split / p.splits * CELLS_AT_ONCE, steps * (split + 1) / p.splits * CELLS_AT_ONCE});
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

// Multiplies a tile with mma.sync, each warp on its own.
template <class Release>
DEVICE void multiply_by_warps(float (&c)[TILE / 2], const Tile& tile, int warp, Pipeline& pipeline, Release release) {
  UNROLL for (float& sum : c) sum = 0;
  for (int cell = tile.first_cell; cell < tile.end_cell; cell += CELLS_AT_ONCE) {
    u32 slots[CELLS_AT_ONCE], a[CELLS_AT_ONCE][4][4];
    Barrier emptied[CELLS_AT_ONCE];
    UNROLL for (int i = 0; i < CELLS_AT_ONCE; i++, pipeline.advance()) {
      pipeline.wait_until_filled();
      slots[i] = pipeline.buffer(), emptied[i] = pipeline.emptied();
    }
    UNROLL for (int i = 0; i < CELLS_AT_ONCE; i++) load_cell(a[i], slots[i] + IN_BYTES + warp * CELL_BYTES);
    UNROLL for (int step = 0; step < 4 * CELLS_AT_ONCE; step++) multiply_by_rows<Operand, TILE>(c, a[step / 4][step % 4], slots[step / 4], step % 4);
    __syncwarp();
    UNROLL for (const Barrier barrier : emptied) release(barrier);
  }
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
