// The matmul for a handful of tokens, where only reading the weights counts. Every block normalizes
// and quantizes the input for itself and finishes its own outputs, so a layer needs no other pass.
//
// A block takes a panel at a time. One warp streams it through a ring, which it starts to fill
// before the previous kernel has ended, and the others each multiply a share of every slot.
//
//   a slot:  | k-tile of warp 0 | of warp 1 | ... | of warp 15 |     16 rows of weights (A) by 8 tokens (B)
//
// Lane l sums rows l/4 and l/4 + 8 for tokens 2·(l%4) and the next. The warps' sums meet in shared memory.
//
// An input that is too wide to be STAGED in shared memory is prepared by row_pass.cu instead, and each
// warp loads its operands from L2 while it waits for the weights.
//
// Constants: COLS, OUTPUTS, K_TILES, PANEL_BYTES (of 16 rows), THREADS, STAGED, INPUT_STRIDE, NORM,
// RESIDUAL, LOGITS, and those of weights.cuh and activation.cuh.
#include "activation.cuh"
#include "row.cuh"
#include "weights.cuh"

struct Params {
  const u8* weights;
  const float *row_scales, *token_scales, *bias;
  const u16* in;
  Norm norm;
  void* out;
  int tokens, out_stride, slots;
};

constexpr int WARPS = THREADS / 32, MAX_TOKENS = 4, MAX_SLOTS = 16;
constexpr int PANELS = ceil_div(GATED ? 2 * OUTPUTS : OUTPUTS, 16);
constexpr int K_TILES_IN_SLOT = WARPS * K_TILES_AT_ONCE;
constexpr int SLOT_SCALES = K_TILES_IN_SLOT * K_TILE_BYTES;  // where a slot has its block scales
using Pipeline = Ring<SLOT_SCALES + K_TILES_IN_SLOT * K_TILE_SCALE_BYTES>;

DEVICE void load_weights(const Params& p, Pipeline pipeline) {
  if (HOPPER && lane_index() > 0) return;
  for (int panel = blockIdx.x; panel < PANELS; panel += gridDim.x) {
    const u8* from = p.weights + u64(panel) * PANEL_BYTES;
    for (int first = 0; first < K_TILES; first += K_TILES_IN_SLOT, pipeline.advance()) {
      const int k_tiles = min(K_TILES - first, K_TILES_IN_SLOT), bytes = k_tiles * K_TILE_BYTES;
      pipeline.wait_until_empty();
#if HOPPER
      arrive_expecting(pipeline.filled(), bytes + k_tiles * K_TILE_SCALE_BYTES);
      load_bytes(pipeline.buffer(), from + first * K_TILE_BYTES, bytes, pipeline.filled(), read_once_policy());
      if constexpr (HAS_BLOCK_SCALES)
        load_bytes(pipeline.buffer() + SLOT_SCALES, from + k_tile_scales_offset(K_TILES, first),
                   k_tiles * K_TILE_SCALE_BYTES, pipeline.filled(), read_once_policy());
#else
      for (int chunk = lane_index(); chunk < bytes / 16; chunk += 32) {
        const int k_tile = chunk / (K_TILE_BYTES / 16);
        copy_k_tile_chunk(pipeline.buffer() + k_tile * K_TILE_BYTES, from, PANEL_BYTES, first + k_tile,
                          chunk % (K_TILE_BYTES / 16));
      }
      pipeline.filled().arrive_after_copies();
#endif
    }
  }
  if constexpr (!HOPPER) finish_copies();
}

// The sum of each group of a token's inputs, for INT4.
constexpr bool SUMS_GROUPS = CODE == INT4 && STAGED;
constexpr int GROUPS = SUMS_GROUPS ? K_TILES * GROUPS_IN_K_TILE : 1, OCTETS_IN_GROUP = 8 / GROUPS_IN_K_TILE;
__shared__ __align__(16) float group_sums[GROUPS][MAX_TOKENS];

DEVICE void sum_groups(const Row<COLS, THREADS>& row, int token) {
  UNROLL for (int i = 0; i < row.SHARE; i++) {
    const int octet = i * THREADS + threadIdx.x, group = octet / OCTETS_IN_GROUP;
    const float own = octet < row.OCTETS ? Octet::unpack(row.packed[i]).dot(Octet{} + 1) : 0;
    const float sum = warp_reduce<OCTETS_IN_GROUP>(own, Sum{});
    if (group < GROUPS) group_sums[group][token] = sum;
  }
}

DEVICE void prepare_input(const Params& p, u8* input, float* token_scales) {
  constexpr int USED = COLS * INPUT_BYTES, PADDED = K_TILES * 128;
  Row<COLS, THREADS> row, next;
  decltype(row)::Gain gain;
  if constexpr (NORM != NO_NORM) gain.load(p.norm);
  wait_for_earlier_kernels();
  next.load(p.in);
  for (int token = 0; token < p.tokens; token++) {
    u8* to = input + token * INPUT_STRIDE;
    row = next;
    if (token + 1 < p.tokens) next.load(p.in + (token + 1) * COLS);
    if constexpr (NORM != NO_NORM) row.normalize<NORM>(p.norm, gain);
    if constexpr (IS_FP8) token_scales[token] = row.quantize(to);
    else row.store(to);
    if constexpr (CODE == INT4) sum_groups(row, token);
    if (USED + threadIdx.x * 8 < PADDED) *reinterpret_cast<uint2*>(to + USED + threadIdx.x * 8) = {};
  }
  sync_threads<THREADS>();
}

// Loads from global memory what two ldmatrix load from a staged k-tile of the input.
DEVICE void load_unstaged(u32 (&b)[2][4], const Params& p, int k_tile) {
  constexpr int WORDS = ceil_div(COLS * INPUT_BYTES, 16) * 4;
  const u32* row = reinterpret_cast<const u32*>(p.in) + min(lane_index() / 4, p.tokens - 1) * WORDS;
  UNROLL for (int i = 0; i < 8; i++) {
    const int word = k_tile * 32 + i * 4 + lane_index() % 4;
    b[i / 4][i % 4] = word < WORDS ? row[word] : 0;
  }
}

DEVICE void multiply_k_tile(float (&c)[4], u32 k_tile, u32 k_tile_scales, const u32 (&b)[2][4], u32 input_sums) {
  auto multiply = [&](float* sums, const u32(&a)[4], int step) {
    Operand::mma(sums, a, b[step / 2][step % 2 * 2], b[step / 2][step % 2 * 2 + 1]);
  };
  if constexpr (SUMS_GROUPS) {
    // Unpacking is the limit here, so the zero point and the scale are applied to a group's sum.
    const Codes codes(k_tile);
    UNROLL for (int group = 0; group < GROUPS_IN_K_TILE; group++) {
      const uint2 inputs = load_shared_half(input_sums + group * 16);
      float sums[4] = {};
      UNROLL for (int step = group * Codes::STEPS_IN_GROUP; step < (group + 1) * Codes::STEPS_IN_GROUP; step++) {
        u32 a[4];
        UNROLL for (int i = 0; i < 4; i++) a[i] = biased_int4(codes.word(step, i), Codes::pair(step, i));
        multiply(sums, a, step);
      }
      UNROLL for (int i = 0; i < 4; i++) {
        const float2 scale_and_zero = Act::unpack(codes.groups[group][i / 2] | INT4_BASE << 16);
        c[i] += (sums[i] - scale_and_zero.y * __uint_as_float(i % 2 ? inputs.y : inputs.x)) * scale_and_zero.x;
      }
    }
  } else if constexpr (HAS_BLOCK_SCALES) {
    u32 a[4][4];
    load_k_tile(a, k_tile);
    const float2 scales = load_k_tile_scales(k_tile_scales);
    float sums[4] = {};
    UNROLL for (int step = 0; step < 4; step++) multiply(sums, a[step], step);
    UNROLL for (int i = 0; i < 4; i++) c[i] += sums[i] * (i < 2 ? scales.x : scales.y);
  } else {
    u32 a[4][4];
    load_k_tile(a, k_tile);
    UNROLL for (int step = 0; step < 4; step++) multiply(c, a[step], step);
  }
}

// One thread's output in a panel. What it needs from memory is loaded while the sums are made.
struct Epilogue {
  int token, column;
  bool active;
  float row_scale = 1, bias = 0;
  u16 residual = 0;

  DEVICE Epilogue(const Params& p, int panel) : token(threadIdx.x / 16) {
    const int row = threadIdx.x % 16;
    column = panel * (GATED ? 8 : 16) + row;
    active = token < p.tokens && column < OUTPUTS && !(GATED && row >= 8);
    if (token >= p.tokens) return;
    if constexpr (IS_FP8 || IS_NVFP4) row_scale = p.row_scales[panel * 16 + row];
    if (p.bias) bias = p.bias[panel * 16 + row];
    if (RESIDUAL && active) residual = static_cast<const u16*>(p.out)[token * p.out_stride + column];
  }

  DEVICE void store(const Params& p, float sum) const {
    const float linear = sum * row_scale + bias;
    float y = GATED ? activate(linear, __shfl_down_sync(ALL_LANES, linear, 8)) : activate(linear);
    if constexpr (RESIDUAL) y += Act::widen(residual);
    if (!active) return;
    if constexpr (LOGITS) static_cast<float*>(p.out)[token * p.out_stride + column] = y;
    else static_cast<u16*>(p.out)[token * p.out_stride + column] = Act::narrow(y);
  }
};

// The bound is higher than the launch, to leave registers for the attention that follows.
extern "C" __global__ void __launch_bounds__(1024) gemv(const __grid_constant__ Params p) {
  extern __shared__ __align__(128) u8 shared[];  // the ring, the input, the warps' sums
  __shared__ uint4 barriers[MAX_SLOTS];
  __shared__ float token_scales[MAX_TOKENS];
  const int lane = lane_index(), warp = warp_index();
  u8* input = shared + p.slots * Pipeline::BYTES;
  float* warp_sums = reinterpret_cast<float*>(input + p.tokens * INPUT_STRIDE);  // [2][token][warp][16 rows]
  Pipeline pipeline{shared_address(shared), shared_address(barriers), p.slots};
  pipeline.init(HOPPER ? 1 : 32, WARPS);
  fence_for_async_readers();
  __syncthreads();
  let_next_kernel_start();
  if (warp == WARPS) return load_weights(p, pipeline);
  if constexpr (STAGED) {
    prepare_input(p, input, token_scales);
  } else {
    wait_for_earlier_kernels();
    if (IS_FP8 && threadIdx.x < p.tokens) token_scales[threadIdx.x] = p.token_scales[threadIdx.x];
  }

  const u32 own_input = shared_address(input) + min(lane % 8, p.tokens - 1) * INPUT_STRIDE + lane / 8 * 16;
  for (int panel = blockIdx.x, turn = 0; panel < PANELS; panel += gridDim.x, turn ^= 1) {
    const Epilogue epilogue(p, panel);
    float c[4] = {};
    for (int first = 0; first < K_TILES; first += K_TILES_IN_SLOT, pipeline.advance()) {
      u32 b[K_TILES_AT_ONCE][2][4];
      if constexpr (!STAGED)
        UNROLL for (int i = 0; i < K_TILES_AT_ONCE; i++) load_unstaged(b[i], p, first + warp * K_TILES_AT_ONCE + i);
      pipeline.wait_until_filled();
      if (K_TILES % K_TILES_IN_SLOT == 0 || first + warp * K_TILES_AT_ONCE < K_TILES) {
        UNROLL for (int i = 0; i < K_TILES_AT_ONCE; i++) {
          const int k_tile = warp * K_TILES_AT_ONCE + i;
          if constexpr (STAGED)
            UNROLL for (int j = 0; j < 2; j++) load_matrices(b[i][j], own_input + (first + k_tile) * 128 + j * 64);
          multiply_k_tile(
              c, pipeline.buffer() + k_tile * K_TILE_BYTES,
              pipeline.buffer() + SLOT_SCALES + k_tile * K_TILE_SCALE_BYTES, b[i],
              shared_address(group_sums[SUMS_GROUPS ? (first + k_tile) * GROUPS_IN_K_TILE : 0] + lane % 2 * 2));
        }
      }
      __syncwarp();
      if (lane == 0) pipeline.emptied().arrive();
    }

    // The two sets of sums take turns, which saves a second barrier.
    auto sums_of = [&](int token) { return warp_sums + (turn * p.tokens + token) * WARPS * 16; };
    UNROLL for (int i = 0; i < 2; i++) {
      const int token = lane % 4 * 2 + i;
      float* to = sums_of(token) + warp * 16 + lane / 4;
      if (token < p.tokens) to[0] = c[i], to[8] = c[i + 2];
    }
    sync_threads<THREADS>();
    if (warp * 2 < p.tokens) {
      const int token = min(epilogue.token, p.tokens - 1);
      float sum = 0;
      UNROLL for (int from = 0; from < WARPS; from++) sum += sums_of(token)[from * 16 + lane % 16];
      epilogue.store(p, IS_FP8 ? sum * token_scales[token] : sum * SUM_FACTOR);
    }
  }
}
