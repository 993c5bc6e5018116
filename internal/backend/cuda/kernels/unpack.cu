// Writes a matrix with groups out in 16 bits, for cuBLASLt. One warp for each k-tile.
//
// Constants: those of weights.cuh.
#include "weights.cuh"

struct Params {
  const uint4* k_tiles;
  u32* out;
  const float* row_scales;
};

extern "C" __global__ void __launch_bounds__(32) unpack(const __grid_constant__ Params p) {
  __shared__ uint4 k_tile[K_TILE_BYTES / 16];
  const int lane = threadIdx.x, row_pairs = gridDim.x * K_TILE_COLS / 2;
  for (int i = lane; i < K_TILE_BYTES / 16; i += 32)
    k_tile[i] = p.k_tiles[(u64(blockIdx.y) * gridDim.x + blockIdx.x) * (K_TILE_BYTES / 16) + i];
  __syncwarp();
  u32 a[4][4];
  load_k_tile(a, shared_address(k_tile));
  wait_for_earlier_kernels();
  u32* to = p.out + u64(blockIdx.y * 16 + lane / 4) * row_pairs + blockIdx.x * K_TILE_COLS / 2 + lane % 4;
  UNROLL for (int i = 0; i < 16; i++) {
    u32 pair = a[i / 4][i % 4];
    if constexpr (IS_NVFP4) {
      const float scale = p.row_scales[blockIdx.y * 16 + i % 2 * 8 + lane / 4];
      pair = Act::pack(Act::unpack(pair).x * scale, Act::unpack(pair).y * scale);
    }
    to[i % 2 * 8 * row_pairs + i / 2 * 4] =
        SUM_FACTOR == 1 ? pair : Act::multiply(pair, Act::pack(SUM_FACTOR, SUM_FACTOR));
  }
}
