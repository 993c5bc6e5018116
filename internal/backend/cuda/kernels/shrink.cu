// The first half of a low-rank term: low = in · Aᵀ. A block takes one slice for one group and part.
//
//                      the slice's columns
//                   | warp 0 | warp 1 | ...      Lane l reads columns 8·(l%4) to 8·(l%4) + 7 of every 32, in
//   in: 16 rows     |        |        |          rows l/4 and l/4 + 8 of both operands. The warps' 16 x 16
//   A: a panel, 16  |        |        |          sums meet in shared memory.
//
// Constants: those of adapter.cuh.
#include "adapter.cuh"

struct Params : Adapted {
  const u16* in;
};

// A lane's columns of one row. They are not the ones that mma expects of it, which does not matter
// as long as both operands are read alike.
struct Share {
  static constexpr int OCTETS = SLICE_COLS / WARPS / 32;
  uint4 octets[OCTETS] = {};

  // A row of -1 is zeros.
  DEVICE Share(const u16* matrix, int row) {
    const int first = blockIdx.x % SLICES * SLICE_COLS + threadIdx.x / 32 * OCTETS * 32 + lane_index() % 4 * 8;
    UNROLL for (int i = 0; i < OCTETS; i++)
      if (row >= 0 && first + i * 32 < COLS)
        octets[i] = *reinterpret_cast<const uint4*>(matrix + u64(row) * COLS + first + i * 32);
  }
};

DEVICE void multiply(float (&c)[4], const Share (&in)[2], const Share& factor) {
  UNROLL for (int i = 0; i < Share::OCTETS; i++) {
    const uint4 upper = in[0].octets[i], lower = in[1].octets[i], a = factor.octets[i];
    Act::mma(c, {upper.x, lower.x, upper.y, lower.y}, a.x, a.y);
    Act::mma(c, {upper.z, lower.z, upper.w, lower.w}, a.z, a.w);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) shrink(const __grid_constant__ Params p) {
  __shared__ float sums[WARPS][GROUP_ROWS][PANEL];
  const int part = blockIdx.x / SLICES % PARTS, quad = lane_index() / 4;
  const Group& group = p.groups[blockIdx.x / (SLICES * PARTS)];
  let_next_kernel_start();
  const Term term = p.term(group.lora_slot, part);
  if (term.rank == 0) {
    if (blockIdx.x == 0) wait_for_earlier_kernels();
    return;
  }
  const int upper_row = group.row(quad), lower_row = group.row(quad + 8), own_row = group.row(threadIdx.x / PANEL);
  Share factor[] = {{term.a, quad}, {term.a, quad + 8}};
  wait_for_earlier_kernels();

  const Share in[] = {{p.in, upper_row}, {p.in, lower_row}};
  for (int panel = 0; panel < term.rank; panel += PANEL) {
    UNROLL for (int half = 0; half < 2; half++) {
      float c[4] = {};
      multiply(c, in, factor[half]);
      if (panel + PANEL < term.rank) factor[half] = {term.a, panel + PANEL + half * 8 + quad};
      UNROLL for (int i = 0; i < 4; i++)
        sums[threadIdx.x / 32][quad + i / 2 * 8][half * 8 + lane_index() % 4 * 2 + i % 2] = c[i];
    }
    __syncthreads();
    float sum = 0;
    UNROLL for (int warp = 0; warp < WARPS; warp++) sum += sums[warp][threadIdx.x / PANEL][threadIdx.x % PANEL];
    if (own_row >= 0) p.low_at(own_row, part, blockIdx.x % SLICES)[panel + threadIdx.x % PANEL] = sum * term.scale;
    __syncthreads();
  }
}
