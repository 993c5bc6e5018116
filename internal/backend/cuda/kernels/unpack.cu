// Writes a matrix with groups out in 16 bits, for cuBLASLt. One warp for each cell.
//
// Constants: those of weights.cuh.
#include "weights.cuh"

struct Params {
  const uint4* cells;
  u32* out;
};

extern "C" __global__ void __launch_bounds__(32) unpack(const __grid_constant__ Params p) {
  __shared__ uint4 cell[CELL_BYTES / 16];
  const int lane = threadIdx.x, row_pairs = gridDim.x * CELL_COLS / 2;
  for (int i = lane; i < CELL_BYTES / 16; i += 32)
    cell[i] = p.cells[(u64(blockIdx.y) * gridDim.x + blockIdx.x) * (CELL_BYTES / 16) + i];
  __syncwarp();
  u32 a[4][4];
  load_cell(a, shared_address(cell));
  wait_for_earlier_kernels();
  u32* to = p.out + u64(blockIdx.y * 16 + lane / 4) * row_pairs + blockIdx.x * CELL_COLS / 2 + lane % 4;
  UNROLL for (int i = 0; i < 16; i++) to[i % 2 * 8 * row_pairs + i / 2 * 4] = a[i / 4][i % 4];
}
