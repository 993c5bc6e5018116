// The second half of a low-rank term, and the end of its matmul: out = activate(matmul + low · Bᵀ).
// A block takes one tile of a part's outputs for one group, and the same tile of both parts if GATED.
//
//                 the tile's outputs, 32 to a warp
//                0-7    8-15   16-23  24-31
//   rows 0, 8  lane 0     1      2      3
//   rows 1, 9       4     5      6      7     and so on, to the group's 16 rows
//
// Constants: those of adapter.cuh and activation.cuh.
#include "activation.cuh"
#include "adapter.cuh"
#include "partials.cuh"

constexpr int TILE = WARPS * 32, HALVES = GATED ? 2 : 1;

struct Params : Adapted {
  Partials partials;
  const u16* matmul;  // if it left no sums
  u16* out;
  int tiles, width;  // of out

  DEVICE uint4 stored(int row, int column) const {
    return *reinterpret_cast<const uint4*>(matmul + u64(row) * HALVES * width + column);
  }
};

// A lane's share of one panel of B, for a warp's 32 outputs. Four mmas take those in an order that
// leaves each lane with eight neighbours.
struct Panel {
  uint2 operands[4] = {};

  Panel() = default;
  DEVICE Panel(const Term& term, int panel, int first_output, int outputs) {
    const int quad = lane_index() / 4;
    UNROLL for (int i = 0; i < 4; i++) {
      const int output = first_output + quad / 2 * 8 + i * 2 + quad % 2;
      if (panel < term.rank && output < outputs)
        operands[i] = *reinterpret_cast<const uint2*>(term.b + output * term.rank + panel + lane_index() % 4 * 4);
    }
  }

  DEVICE void add_matmul(Octet (&y)[2], const u16 (&low)[GROUP_ROWS][PANEL]) const {
    auto of_row = [&](int row) { return reinterpret_cast<const uint2*>(low[row])[lane_index() % 4]; };
    const uint2 upper = of_row(lane_index() / 4), lower = of_row(lane_index() / 4 + 8);
    UNROLL for (int i = 0; i < 4; i++) {
      float c[] = {y[0].x[2 * i], y[0].x[2 * i + 1], y[1].x[2 * i], y[1].x[2 * i + 1]};
      Act::mma(c, {upper.x, lower.x, upper.y, lower.y}, operands[i].x, operands[i].y);
      UNROLL for (int j = 0; j < 4; j++) y[j / 2].x[2 * i + j % 2] = c[j];
    }
  }
};

DEVICE float add_slices(const Params& p, int row, int part, int index) {
  float sum = 0;
  UNROLL for (int slice = 0; slice < SLICES; slice++) sum += p.low_at(row, part, slice)[index];
  return sum;
}

// With four blocks to a multiprocessor, those of a decode step all run at once.
extern "C" __global__ void __launch_bounds__(THREADS, 4) expand(const __grid_constant__ Params p) {
  __shared__ __align__(8) u16 low[HALVES][GROUP_ROWS][PANEL];
  const Group& group = p.groups[blockIdx.x / p.tiles];
  let_next_kernel_start();
  if (group.count == 0) return;  // which the first group never is
  int part = 0, tile = blockIdx.x % p.tiles;
  while (part + HALVES < PARTS && tile >= ceil_div(rows_of(part), TILE)) tile -= ceil_div(rows_of(part++), TILE);
  const int outputs = rows_of(part), first_output = tile * TILE + threadIdx.x / 32 * 32;
  const int output = first_output + lane_index() % 4 * 8, own_row = group.row(threadIdx.x / PANEL);
  int rows[2];
  UNROLL for (int i = 0; i < 2; i++) rows[i] = output < outputs ? group.row(lane_index() / 4 + i * 8) : -1;
  auto column = [&](int half) { return FIRST_ROW[part + half] + output; };

  int ranks[HALVES];
  Panel factor[HALVES];
  auto load_panel = [&](int half, int panel) {
    const Term term = p.term(group.lora_slot, part + half);
    ranks[half] = term.rank;
    factor[half] = {term, panel, first_output, outputs};
  };
  UNROLL for (int half = 0; half < HALVES; half++) load_panel(half, 0);
  wait_for_earlier_kernels();

  Octet y[HALVES][2] = {};
  auto start_from = [&](auto matmul) {
    UNROLL for (int i = 0; i < 2 * HALVES; i++) y[i / 2][i % 2] = matmul(rows[i % 2], column(i / 2));
  };
  if (p.partials.splits > 0)
    start_from([&](int row, int column) { return row < 0 ? Octet{} : p.partials.total(row, column); });
  else start_from([&](int row, int column) { return Octet::unpack(row < 0 ? uint4{} : p.stored(row, column)); });

  for (int panel = 0; panel < max(ranks[0], ranks[HALVES - 1]); panel += PANEL) {
    UNROLL for (int half = 0; half < HALVES; half++) {
      if (panel > 0) load_panel(half, panel);
      const bool present = own_row >= 0 && panel < ranks[half];
      low[half][threadIdx.x / PANEL][threadIdx.x % PANEL] =
          Act::narrow(present ? add_slices(p, own_row, part + half, panel + threadIdx.x % PANEL) : 0);
    }
    __syncthreads();
    UNROLL for (int half = 0; half < HALVES; half++) factor[half].add_matmul(y[half], low[half]);
    __syncthreads();
  }

  UNROLL for (int i = 0; i < 2; i++) {
    const Octet result = activate(y[0][i], y[HALVES - 1][i]);
    if (rows[i] >= 0) *reinterpret_cast<uint4*>(p.out + u64(rows[i]) * p.width + column(0)) = result.pack();
  }
}
