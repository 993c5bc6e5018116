// The product for a handful of tokens, where only reading the weights counts. Every block normalizes
// and quantizes the input for itself and finishes its own outputs, so a layer needs no other pass.
//
// A block takes 16 rows at a time and deals their cells out to its warps. Each warp streams its
// cells through a ring of its own, which it fills before the previous kernel has ended: the memory
// bus then stays busy across the gap.
//
// Constants: COLS, OUTPUTS, STRIP_BYTES (of 16 rows), THREADS, INPUT_STRIDE, NORM, RESIDUAL,
// LOGITS, and those of weights.cuh and activation.cuh.
#include "activation.cuh"
#include "hopper.cuh"
#include "row.cuh"
#include "weights.cuh"

struct Params {
  TensorMap weight_map;  // of one slot
  const u8* weights;
  const float *row_scales, *bias;
  const u16* in;
  Norm norm;
  void* out;
  int tokens, out_stride, slots, lookahead;
};

constexpr int WARPS = THREADS / 32, MAX_TOKENS = 8, MAX_SLOTS = 8;
constexpr int STRIPS = ceil_div(GATED ? 2 * OUTPUTS : OUTPUTS, 16);
constexpr int SLOT_BYTES = CELLS_AT_ONCE * CELL_BYTES;
constexpr int SLOTS_IN_STRIP = ceil_div(COLS, CELLS_AT_ONCE * CELL_COLS);
constexpr int ROUNDS = ceil_div(SLOTS_IN_STRIP, WARPS);

DEVICE bool has_work(int index) { return SLOTS_IN_STRIP % WARPS == 0 || index < SLOTS_IN_STRIP; }

// One warp's place in the weights.
struct Reader {
  int warp, strip, round = 0;

  DEVICE int index() const { return round * WARPS + warp; }
  DEVICE bool has_slot() const { return strip < STRIPS && has_work(index()); }

  DEVICE void advance() {
    if (++round == ROUNDS) round = 0, strip += gridDim.x;
  }

#if HOPPER
  // Bulk copies bypass L1, which answers in order and would hold the input back behind the weights.
  DEVICE int box_column() const { return index() * (IS_INTEGER ? SLOT_BYTES / 8 : 128); }
  DEVICE int box_row() const { return IS_INTEGER ? strip : strip * 16; }

  DEVICE void copy(const Params& p, u32 slot, Barrier filled) const {
    if (lane_index() > 0) return;
    arrive_expecting(filled, SLOT_BYTES);
    load_box(slot, p.weight_map, box_column(), box_row(), filled, read_once_policy());
  }
#else
  DEVICE void copy(const Params& p, u32 slot, Barrier filled) const {
    const u8* from = p.weights + u64(strip) * STRIP_BYTES;
    UNROLL for (int i = 0; i < ceil_div(SLOT_BYTES, 512); i++) {
      const int chunk = i * 32 + lane_index(), row = chunk / 8;
      if constexpr (!IS_INTEGER) copy_async(slot + swizzled(row, chunk % 8), from + row * (STRIP_BYTES / 16) + index() * 128 + chunk % 8 * 16);
      else if (chunk < SLOT_BYTES / 16) copy_async(slot + chunk * 16, from + index() * SLOT_BYTES + chunk * 16);
    }
    filled.arrive_after_copies();
  }
#endif

  // Starts the next copy that this warp has any use for.
  DEVICE void fill(const Params& p, u32 slot, Barrier filled) {
    if (!has_work(index())) advance();
    if (has_slot()) copy(p, slot, filled);
    advance();
#if TRIGGER >= 1
    if (strip + (TRIGGER - 1) * gridDim.x >= STRIPS) let_next_kernel_start();
#endif
  }
};

DEVICE void prepare_input(const Params& p, u8* input, float* token_scales, Trace& trace) {
  constexpr int USED = COLS * INPUT_BYTES, PADDED = SLOTS_IN_STRIP * CELLS_AT_ONCE * 128;
  Row<COLS, THREADS> row, next;
  decltype(row)::Gain gain;
  if constexpr (NORM != NO_NORM) gain.load(p.norm);
  wait_for_earlier_kernels();
  trace.mark(1);
  next.load(p.in);
  for (int token = 0; token < p.tokens; token++) {
    u8* to = input + token * INPUT_STRIDE;
    row = next;
    if (token + 1 < p.tokens) next.load(p.in + (token + 1) * COLS);
    if constexpr (NORM != NO_NORM) row.normalize<NORM>(p.norm, gain);
    if constexpr (IS_FP8) token_scales[token] = row.quantize(to);
    else row.store(to);
    if (USED + threadIdx.x * 8 < PADDED) *reinterpret_cast<uint2*>(to + USED + threadIdx.x * 8) = {};
  }
  __syncthreads();
  trace.mark(2);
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
  extern __shared__ __align__(1024) u8 shared[];  // the rings, the input, the warps' sums
  __shared__ u64 barriers[WARPS][MAX_SLOTS];
  __shared__ float token_scales[MAX_TOKENS];
  const int lane = lane_index(), warp = warp_index();
  u8* input = shared + WARPS * p.slots * SLOT_BYTES;
  float* warp_sums = reinterpret_cast<float*>(input + p.tokens * INPUT_STRIDE);  // [2][token][warp][16 rows]
  auto buffer = [&](int slot) { return shared_address(shared) + (slot * WARPS + warp) * SLOT_BYTES; };
  auto filled = [&](int slot) { return Barrier{shared_address(&barriers[warp][slot])}; };
  Trace trace;

#if TRIGGER == 0
  let_next_kernel_start();
#endif
  if (lane < p.slots) filled(lane).init(HOPPER ? 1 : 32);
#if HOPPER
  fence_for_async_readers();
#endif
  __syncwarp();
  Reader reader{warp, int(blockIdx.x)};
  for (int slot = 0; slot < p.slots; slot++) reader.fill(p, buffer(slot), filled(slot));
#if HOPPER
  Reader ahead = reader;
  for (int i = 0; i < p.lookahead; i++, ahead.advance())
    if (lane == 0 && ahead.has_slot()) prefetch_box(p.weight_map, ahead.box_column(), ahead.box_row());
#endif
  prepare_input(p, input, token_scales, trace);

  const u32 own_input = shared_address(input) + min(lane % 8, p.tokens - 1) * INPUT_STRIDE + lane / 8 * 16;
  int slot = 0, parity = 0, turn = 0;
  for (int strip = blockIdx.x; strip < STRIPS; strip += gridDim.x, turn ^= 1) {
    const Finisher finisher(p, strip);
    float c[4] = {};
    for (int index = warp; index < SLOTS_IN_STRIP; index += WARPS) {
      filled(slot).wait(parity);
      UNROLL for (int cell = 0; cell < CELLS_AT_ONCE; cell++) {
        u32 a[4][4], b[4];
        load_cell(a, buffer(slot) + cell * CELL_BYTES);
        UNROLL for (int step = 0; step < 4; step += 2) {
          load_matrices(b, own_input + (index * CELLS_AT_ONCE + cell) * 128 + step * 32);
          Operand::mma(c, a[step], b[0], b[1]);
          Operand::mma(c, a[step + 1], b[2], b[3]);
        }
      }
      __syncwarp();
      reader.fill(p, buffer(slot), filled(slot));
      if (++slot == p.slots) slot = 0, parity ^= 1;
    }

    // The two sets of sums take turns, which saves a second barrier.
    auto sums_of = [&](int token) { return warp_sums + (turn * p.tokens + token) * WARPS * 16; };
    UNROLL for (int i = 0; i < 2; i++) {
      const int token = lane % 4 * 2 + i;
      float* to = sums_of(token) + warp * 16 + lane / 4;
      if (token < p.tokens) to[0] = c[i], to[8] = c[i + 2];
    }
    __syncthreads();
    if (warp * 2 < p.tokens) {
      const int token = min(finisher.token, p.tokens - 1);
      float sum = 0;
      UNROLL for (int from = 0; from < WARPS; from++) sum += sums_of(token)[from * 16 + lane % 16];
      finisher.store(p, IS_FP8 ? sum * token_scales[token] : sum);
    }
    if (strip == blockIdx.x) trace.mark(3);
  }
  trace.end(0, p.weights);
}
