// The product for a handful of tokens, where only reading the weights counts. Every block normalizes
// and quantizes the input for itself and finishes its own outputs, so a layer needs no other pass.
//
// A block takes 16 rows at a time and deals their cells out to its warps. Each warp streams its
// cells through a ring of its own, which it fills before the previous kernel has ended: the memory
// bus then stays busy across the gap.
//
// Constants: COLS, OUTPUTS, STRIP_BYTES (of 16 rows), THREADS, MAX_TOKENS, SLOTS,
// INPUT_STRIDE, NORM, RESIDUAL, LOGITS, and those of weights.cuh and activation.cuh.
#include "activation.cuh"
#include "row.cuh"
#include "weights.cuh"

struct Params {
  const u8* weights;
  const float *row_scales, *bias;
  const u16* in;
  Norm norm;
  void* out;
  int tokens, out_stride;
};

constexpr int WARPS = THREADS / 32;
constexpr int STRIPS = ceil_div(GATED ? 2 * OUTPUTS : OUTPUTS, 16);
constexpr int SLOT_BYTES = CELLS_AT_ONCE * CELL_BYTES;
constexpr int SLOTS_IN_STRIP = ceil_div(COLS, CELLS_AT_ONCE * CELL_COLS);
constexpr int ROUNDS = ceil_div(SLOTS_IN_STRIP, WARPS);

DEVICE bool has_work(int index) { return SLOTS_IN_STRIP % WARPS == 0 || index < SLOTS_IN_STRIP; }

// One warp's reader, which runs SLOTS rounds ahead of its arithmetic.
struct Reader {
  const u8* weights;
  int warp, strip, round = 0;

  DEVICE void fill(u32 slot) {
    const int lane = lane_index(), index = round * WARPS + warp;
    if (strip < STRIPS && has_work(index)) {
      const u8* from = weights + u64(strip) * STRIP_BYTES;
      UNROLL for (int i = 0; i < ceil_div(SLOT_BYTES, 512); i++) {
        const int chunk = i * 32 + lane;
        if constexpr (IS_INTEGER) {
          if (chunk < SLOT_BYTES / 16) copy_async_once(slot + chunk * 16, from + index * SLOT_BYTES + chunk * 16);
        } else {
          copy_async_once(slot + swizzled(chunk / 8, chunk % 8), from + chunk / 8 * (STRIP_BYTES / 16) + index * 128 + chunk % 8 * 16);
        }
      }
    }
    commit_copies();
    if (++round == ROUNDS) round = 0, strip += gridDim.x;
#if TRIGGER == 1
    if (strip >= STRIPS) let_next_kernel_start();
#endif
  }
};

DEVICE void prepare_input(const Params& p, u8* input, float* token_scales) {
  constexpr int USED = COLS * INPUT_BYTES, PADDED = SLOTS_IN_STRIP * CELLS_AT_ONCE * 128;
  Row<COLS, THREADS> row, next;
  if constexpr (NORM != NO_NORM) row.prefetch_gain(p.norm);
  wait_for_earlier_kernels();
  next.load(p.in);
  for (int token = 0; token < p.tokens; token++) {
    u8* to = input + token * INPUT_STRIDE;
    row = next;
    if (token + 1 < p.tokens) next.load(p.in + (token + 1) * COLS);
    if constexpr (NORM != NO_NORM) row.normalize<NORM>(p.norm);
    if constexpr (IS_FP8) token_scales[token] = row.quantize(to);
    else row.store(to);
    if (USED + threadIdx.x * 8 < PADDED) *reinterpret_cast<uint2*>(to + USED + threadIdx.x * 8) = {};
  }
  __syncthreads();
}

// One thread's output in a strip. What it needs from memory is loaded while the sums are made.
struct Finisher {
  int token, column;
  bool active;
  float row_scale = 1, bias = 0;
  u16 residual = 0;

  DEVICE Finisher(const Params& p, int strip) : token(threadIdx.x / 16) {
    const int row = threadIdx.x % 16;
    column = strip * (GATED ? 8 : 16) + row;
    active = token < p.tokens && column < OUTPUTS && !(GATED && row >= 8);
    if (token >= p.tokens) return;
    if constexpr (IS_FP8) row_scale = p.row_scales[strip * 16 + row];
    if (p.bias) bias = p.bias[strip * 16 + row];
    if (RESIDUAL && active) residual = static_cast<const u16*>(p.out)[token * p.out_stride + column];
  }

  DEVICE void store(const Params& p, float sum) const {
    const float linear = sum * row_scale + bias;
    float y = activate(linear);
    if constexpr (GATED) y *= __shfl_down_sync(ALL_LANES, linear, 8);
    if constexpr (RESIDUAL) y += Act::widen(residual);
    if (!active) return;
    if constexpr (LOGITS) static_cast<float*>(p.out)[token * p.out_stride + column] = y;
    else static_cast<u16*>(p.out)[token * p.out_stride + column] = Act::narrow(y);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 2) gemv(const __grid_constant__ Params p) {
  extern __shared__ __align__(128) u8 shared[];  // the rings, then the input
  __shared__ float warp_sums[2][WARPS][MAX_TOKENS * 16];
  __shared__ float token_scales[MAX_TOKENS];
  const int lane = lane_index(), warp = warp_index();
  const u32 ring = shared_address(shared) + warp * SLOTS * SLOT_BYTES;
  u8* input = shared + WARPS * SLOTS * SLOT_BYTES;

#if TRIGGER == 0
  let_next_kernel_start();
#endif
  Reader reader{p.weights, warp, int(blockIdx.x)};
  for (int slot = 0; slot < SLOTS; slot++) reader.fill(ring + slot * SLOT_BYTES);
  prepare_input(p, input, token_scales);

  const u32 own_input = shared_address(input) + min(lane % 8, p.tokens - 1) * INPUT_STRIDE + lane / 8 * 16;
  int slot = 0, parity = 0;
  for (int strip = blockIdx.x; strip < STRIPS; strip += gridDim.x, parity ^= 1) {
    const Finisher finisher(p, strip);
    float c[4] = {};
    for (int round = 0; round < ROUNDS; round++) {
      const int index = round * WARPS + warp;
      const u32 cells = ring + slot * SLOT_BYTES;
      wait_for_copies<SLOTS - 1>();
      __syncwarp();
      if (has_work(index)) {
        UNROLL for (int cell = 0; cell < CELLS_AT_ONCE; cell++) {
          u32 a[4][4], b[4];
          load_cell(a, cells + cell * CELL_BYTES);
          UNROLL for (int step = 0; step < 4; step += 2) {
            load_matrices(b, own_input + (index * CELLS_AT_ONCE + cell) * 128 + step * 32);
            Operand::mma(c, a[step], b[0], b[1]);
            Operand::mma(c, a[step + 1], b[2], b[3]);
          }
        }
      }
      __syncwarp();
      reader.fill(cells);
      slot = slot + 1 == SLOTS ? 0 : slot + 1;
    }

    UNROLL for (int i = 0; i < 4; i++) {
      const int token = lane % 4 * 2 + i % 2;
      if (token < MAX_TOKENS) warp_sums[parity][warp][token * 16 + i / 2 * 8 + lane / 4] = c[i];
    }
    __syncthreads();
    if (warp * 2 < p.tokens) {
      float sum = 0;
      UNROLL for (int from = 0; from < WARPS; from++) sum += warp_sums[parity][from][threadIdx.x];
      finisher.store(p, IS_FP8 ? sum * token_scales[finisher.token] : sum);
    }
  }
}
