// One product of all the chosen experts of a mixture. A block multiplies a Tile's rows by WARPS strips
// of that expert's matrix, a warp to a strip, through a ring of SLOTS cells. The host cannot know how
// many tiles there are, so it launches blocks for as many as there can be.
//
// Every sum goes through the cells in order, so a row's bits do not depend on TILE or on other rows.
//
// Constants: TILE, WARPS, SLOTS, and those of weights.cuh and activation.cuh.
#include "activation.cuh"
#include "routes.cuh"
#include "weights.cuh"

struct Params {
  Routing routing;
  const u8 *weights, *row_scales;  // of the first expert
  u64 expert_bytes;                // from these to the next one's
  const u8* in;
  const float* in_scales;
  u16* out;
  int in_stride, routes_per_input;
  int cells, strip_bytes, blocks_per_tile, outputs;
};

constexpr int THREADS = WARPS * 32, IN_BYTES = TILE * 128, SLOT_BYTES = IN_BYTES + WARPS * CELL_BYTES;

// Reads past L1, since the down product reads the routing before it has waited.
DEVICE int routed(const int& number) { return *static_cast<const volatile int*>(&number); }

// Fills the ring. A cell's inputs are one group of copies. On Hopper its weights have a barrier, since
// only bulk copies can keep them from pushing all else out of L2.
struct Loader {
  // Eight neighbouring threads copy a row.
  static constexpr int ROWS_AT_ONCE = THREADS / 8, ROWS = TILE / ROWS_AT_ONCE;
  static_assert(TILE % ROWS_AT_ONCE == 0);
  const Params& p;
  const Tile& tile;
  const u32 ring, barriers, own_cell;
  const u8* strip;
  const u8* rows[ROWS];  // null past the tile's end

  DEVICE u32 slot_of(int cell) const { return ring + u32(cell) % SLOTS * SLOT_BYTES; }
  DEVICE Barrier barrier_of(int cell) const { return {barriers + u32(cell) % SLOTS * 8}; }

  DEVICE void start_weights(int cell) const {
    if (cell >= p.cells) return;
#if HOPPER
    if (lane_index() > 0) return;
    // An expert that fills a tile may have another, which reads the same weights.
    const u64 policy = tile.count < TILE ? read_once_policy() : ordinary_policy();
    arrive_expecting(barrier_of(cell), CELL_BYTES);
    load_bytes(slot_of(cell) + own_cell, strip + cell * CELL_BYTES, CELL_BYTES, barrier_of(cell), policy);
#else
    UNROLL for (int first = 0; first < CELL_BYTES / 16; first += 32) {
      const int chunk = first + lane_index();
      if (chunk < CELL_BYTES / 16) copy_cell_chunk(slot_of(cell) + own_cell, strip, p.strip_bytes, cell, chunk);
    }
#endif
  }

  DEVICE void find_rows() {
    UNROLL for (int i = 0; i < ROWS; i++) {
      const int row = i * ROWS_AT_ONCE + threadIdx.x / 8;
      rows[i] = nullptr;
      if (row < tile.count)
        rows[i] = p.in + u64(routed(p.routing.order[tile.first + row]) / p.routes_per_input) * p.in_stride;
    }
  }

  DEVICE void start_inputs(int cell) const {
    const int chunk = threadIdx.x % 8, byte = cell * 128 + chunk * 16;
    UNROLL for (int i = 0; i < ROWS; i++) {
      const u32 to = slot_of(cell) + swizzled(i * ROWS_AT_ONCE + threadIdx.x / 8, chunk);
      const bool present = rows[i] && byte < p.in_stride;
      if (cell < p.cells) copy_async(to, present ? rows[i] + byte : p.in, present);
    }
    end_copy_group();
  }

  // Returns when a cell has arrived and every warp has left the slot of the one before.
  DEVICE void wait_for(int cell) const {
    if constexpr (HOPPER) barrier_of(cell).wait(cell / SLOTS % 2);
    wait_for_copy_groups<SLOTS - 2>();
    __syncthreads();
  }
};

// A thread has two rows of the strip, eight apart, for two of every eight routes.
DEVICE void store(const Params& p, const Tile& tile, int strip, const float (&c)[TILE / 2]) {
  const int row = lane_index() / 4, column = strip * (GATED ? 8 : 16) + row;
  const float* row_scales = reinterpret_cast<const float*>(p.row_scales + tile.expert * p.expert_bytes) + strip * 16 + row;
  UNROLL for (int i = 0; i < TILE / 4; i++) {
    const int place = i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
    if (place >= tile.count || column >= p.outputs) continue;
    const int route = p.routing.order[tile.first + place];
    float upper = c[i / 2 * 4 + i % 2], lower = c[i / 2 * 4 + i % 2 + 2];
    if constexpr (IS_FP8) {
      const float in_scale = p.in_scales[route / p.routes_per_input];
      upper *= in_scale * row_scales[0], lower *= in_scale * row_scales[8];
    }
    u16* out = p.out + u64(route) * p.outputs + column;
    out[0] = Act::narrow(GATED ? activate(upper) * lower : upper);
    if (!GATED && column + 8 < p.outputs) out[8] = Act::narrow(lower);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) grouped_gemm(const __grid_constant__ Params p) {
  extern __shared__ __align__(128) u8 shared[];
  __shared__ u64 barriers[SLOTS];
  const int warp = warp_index(), index = blockIdx.x / p.blocks_per_tile;
  const int strip = blockIdx.x % p.blocks_per_tile * WARPS + warp;
  if (threadIdx.x < SLOTS) Barrier{shared_address(barriers + threadIdx.x)}.init(WARPS);
  fence_for_async_readers();
  __syncthreads();

  // The gated product lets nothing start until the routing is known. So the down product can fill its
  // ring with weights while the gated one still runs.
  if constexpr (GATED) wait_for_earlier_kernels();
  let_next_kernel_start();
  const Tile& listed = p.routing.tiles[index];
  const Tile tile{routed(listed.expert), routed(listed.first), routed(listed.count)};
  if (index >= routed(*p.routing.tile_count)) return;

  Loader loader{p, tile, shared_address(shared), shared_address(barriers), u32(IN_BYTES + warp * CELL_BYTES),
                p.weights + tile.expert * p.expert_bytes + u64(strip) * p.strip_bytes};
  for (int cell = 0; cell < SLOTS - 1; cell++) loader.start_weights(cell);
  loader.find_rows();
  __syncwarp();
  if constexpr (!GATED) wait_for_earlier_kernels();
  for (int cell = 0; cell < SLOTS - 1; cell++) loader.start_inputs(cell);

  float c[TILE / 2] = {};
  for (int cell = 0; cell < p.cells; cell++) {
    loader.wait_for(cell);
    loader.start_weights(cell + SLOTS - 1);
    loader.start_inputs(cell + SLOTS - 1);
    __syncwarp();
    const u32 slot = loader.slot_of(cell);
    u32 a[4][4];
    load_cell(a, slot + loader.own_cell);
    UNROLL for (int step = 0; step < 4; step++) multiply_by_rows<Operand, TILE>(c, a[step], slot, step);
  }
  store(p, tile, strip, c);
}
