// Turns a checkpoint's rows, or random ones, into the layouts of weights.cuh. One block for each row.
//
// Constants: THREADS, CLIPS (op.Format.Clips), and those of weights.cuh.
#include "weights.cuh"

enum DType { RANDOM, DTYPE_F32, DTYPE_F16, DTYPE_BF16, STORED = 5 };  // as op.DType

struct Params {
  const void* rows;  // from first_row on
  u8* to;
  float* row_scales;
  u64 seed;
  float mean, deviation;
  int dtype, cols, first_row;
  int first_place, interleaved;  // see place_of
  int panel_bytes;
};

// Where a row of the tensor goes in its weight. Gate and up alternate in runs of eight.
DEVICE int place_of(const Params& p, int row) { return p.first_place + (p.interleaved ? row / 8 * 16 + row % 8 : row); }

DEVICE float number(const Params& p, int column) {
  const u64 index = u64(blockIdx.x) * p.cols + column;
  switch (p.dtype) {
    case DTYPE_F32:
      return static_cast<const float*>(p.rows)[index];
    case DTYPE_F16:
      return F16::widen(static_cast<const u16*>(p.rows)[index]);
    case DTYPE_BF16:
      return Half<true>::widen(static_cast<const u16*>(p.rows)[index]);
  }
  const u64 bits = split_mix(split_mix(p.seed, 0), index + u64(p.first_row) * p.cols);
  const float radius = sqrtf(-2 * __logf((u32(bits >> 40) + 0.5f) * 0x1p-24f) + 1e-6f);
  return p.mean + p.deviation * radius * __cosf(u32(bits & 0xffffff) * (6.2831853f * 0x1p-24f));
}

// Vectors stay in float32.
extern "C" __global__ void pack_vector(const __grid_constant__ Params p) {
  for (int i = threadIdx.x; i < p.cols; i += THREADS) reinterpret_cast<float*>(p.to)[place_of(p, i)] = number(p, i);
}

// The twin of op.Group.
struct Group {
  static constexpr float TOP = (1 << CODE_BITS) - 1;
  float scale, zero;

  DEVICE float code(float x) const { return fminf(fmaxf(rintf(x * (1 / scale)) + zero, 0), TOP); }
};

// The block's row of an op.Stored. A launch gets any tensor scales of all its rows, then their scales, then any zero
// points, and then the codes.
struct StoredRow {
  static constexpr int BITS = CODE_BITS, GROUP = GROUP_SIZE ? GROUP_SIZE : 1;
  const u8 *scales, *zeros, *codes;

  DEVICE StoredRow(const Params& p) {
    const u64 groups = HAS_GROUPS || HAS_BLOCK_SCALES ? ceil_div(p.cols, GROUP) : 1,
              code_bytes = ceil_div(p.cols * BITS, 8);
    const u64 scale_bytes = groups * (CODE == E2M1 ? 1
                                      : HAS_GROUPS ? 2
                                                   : 4),
              zero_bytes = HAS_GROUPS && CODE != E2M1 ? groups : 0;
    const u8* all = static_cast<const u8*>(p.rows) + (IS_NVFP4 ? gridDim.x * 4 : 0);
    scales = all + blockIdx.x * scale_bytes;
    zeros = all + gridDim.x * scale_bytes + blockIdx.x * zero_bytes;
    codes = all + gridDim.x * (scale_bytes + zero_bytes) + blockIdx.x * code_bytes;
  }
  DEVICE Group group(int column) const {
    return {F16::widen(reinterpret_cast<const u16*>(scales)[column / GROUP]), float(zeros[column / GROUP])};
  }
  DEVICE float code(int column) const { return codes[column * BITS / 8] >> column * BITS % 8 & (1 << BITS) - 1; }
};

// The twin of op.Format.QuantizeGroup.
DEVICE Group choose_group(const Params& p, int begin, int end) {
  float low = 0, high = 0, least_error;
  for (int i = begin; i < end; i++) low = fminf(low, number(p, i)), high = fmaxf(high, number(p, i));
  Group best{};
  constexpr float clips[] = {CLIPS};
  for (const float clip : clips) {
    Group group{fmaxf(F16::round((high - low) * clip / Group::TOP), 0x1p-24f), 0};
    group.zero = group.code(-low * clip);
    float error = 0;
    for (int i = begin; i < end; i++) {
      const float x = number(p, i), miss = __fmul_rn(group.code(x) - group.zero, group.scale) - x;
      error += __fmul_rn(miss, miss);
    }
    if (best.scale == 0 || error < least_error) best = group, least_error = error;
  }
  return best;
}

DEVICE void pack_group(const Params& p, u8* panel, int row, int begin) {
  const int end = min(begin + GROUP_SIZE, p.cols);
  const Group group = p.dtype == STORED ? StoredRow(p).group(begin) : choose_group(p, begin, end);
  auto code = [&](int column) { return p.dtype == STORED ? StoredRow(p).code(column) : group.code(number(p, column)); };
  for (int first = begin; first < end; first += WORD_COLS) {
    u8* k_tile = panel + first / K_TILE_COLS * K_TILE_BYTES;
    const int within = first % K_TILE_COLS;
    *reinterpret_cast<u32*>(k_tile + group_word_offset(row, within * GROUPS_IN_K_TILE / K_TILE_COLS)) =
        Act::narrow(group.scale * SCALE_FACTOR) | u32(group.zero) << 16;
    for (int lane = 0; lane < 4; lane++) {
      u32 word = 0;
      for (int i = 0; i < WORD_COLS / 4; i++) {
        const int column = first + i / 2 * 8 + lane * 2 + i % 2;
        word |= u32(column < end ? code(column) : group.zero) << code_shift(i / 2, i % 2);
      }
      *reinterpret_cast<u32*>(k_tile + code_word_offset(row, lane, within / WORD_COLS)) = word;
    }
  }
}

// The byte that E2M1Codes takes for a stored scale.
DEVICE u8 e2m1_scale_byte(u8 scale) {
  if constexpr (!IS_NVFP4) return scale + E2M1_SCALE_BIAS;
  const float value = F16::widen(scale << 7) * 256;
  return (__float_as_uint(value) >> 20) + (E2M1_SCALE_BIAS << 3);
}

// Packs what one of a row's four lanes needs of a k-tile. The first lanes also pack a scale each. NVFP4's layout has
// no scale of zero, so such a group gets codes of zero.
DEVICE void pack_e2m1(const Params& p, u8* panel, int row, int k_tile, int lane) {
  const StoredRow stored(p);
  u8* to = panel + k_tile * K_TILE_BYTES;
  uint2 words{};
  UNROLL for (int pair = 0; pair < 8; pair++) {
    const int column = k_tile * K_TILE_COLS + pair * 8 + lane * 2;  // cols is even
    const bool counts = column < p.cols && !(IS_NVFP4 && stored.scales[column / StoredRow::GROUP] == 0);
    const u32 both = counts ? stored.codes[column / 2] : 0;
    insert_e2m1(words, pair, both % 16, both / 16);
  }
  *reinterpret_cast<uint2*>(to + code_word_offset(row, lane, 0)) = words;
  if (const int group = GROUPS_IN_K_TILE * k_tile + lane; lane < GROUPS_IN_K_TILE && group * GROUP_SIZE < p.cols)
    to[e2m1_scale_offset(row, lane)] = e2m1_scale_byte(stored.scales[group]);
}

// Block-scaled FP8 comes with float32 scales. A block whose scale is negligible beside the row's largest
// becomes zeros, since the GEMM divides by the scales.
DEVICE void pack_blocks(const Params& p, int place) {
  constexpr float NEGLIGIBLE = 0x1p-40f;
  const int k_tiles = ceil_div(p.cols, K_TILE_COLS);
  const StoredRow stored(p);
  const float* scales = reinterpret_cast<const float*>(stored.scales);
  float largest = 0;
  for (int k_tile = threadIdx.x; k_tile < k_tiles; k_tile += THREADS) largest = fmaxf(largest, fabsf(scales[k_tile]));
  p.row_scales[place] = largest = block_reduce<THREADS>(largest, Max{});
  auto is_negligible = [&](int k_tile) { return fabsf(scales[k_tile]) <= largest * NEGLIGIBLE; };

  u8* panel = p.to + u64(place / 16) * p.panel_bytes;
  for (int k_tile = threadIdx.x; k_tile < k_tiles; k_tile += THREADS)
    reinterpret_cast<float*>(panel + k_tile_scales_offset(k_tiles, k_tile))[k_tile_scale_index(place % 16)] =
        is_negligible(k_tile) ? 1 : scales[k_tile] / largest;
  for (int i = threadIdx.x; i < p.cols; i += THREADS)
    p.to[chunk_offset(place, i / 16, p.panel_bytes) + i % 16] = is_negligible(i / K_TILE_COLS) ? 0 : stored.codes[i];
}

extern "C" __global__ void __launch_bounds__(THREADS) pack_matrix(const __grid_constant__ Params p) {
  const int place = place_of(p, p.first_row + blockIdx.x);
  auto at = [&](int byte) { return p.to + chunk_offset(place, byte / 16, p.panel_bytes) + byte % 16; };
  if constexpr (CODE == E2M1) {
    if constexpr (IS_NVFP4) p.row_scales[place] = static_cast<const float*>(p.rows)[blockIdx.x] * (BF16 ? SHRINK : 1);
    for (int i = threadIdx.x; i < 4 * ceil_div(p.cols, K_TILE_COLS); i += THREADS)
      pack_e2m1(p, p.to + u64(place / 16) * p.panel_bytes, place % 16, i / 4, i % 4);
  } else if constexpr (HAS_GROUPS) {
    for (int begin = threadIdx.x * GROUP_SIZE; begin < p.cols; begin += THREADS * GROUP_SIZE)
      pack_group(p, p.to + u64(place / 16) * p.panel_bytes, place % 16, begin);
  } else if constexpr (HAS_BLOCK_SCALES) {
    pack_blocks(p, place);
  } else if constexpr (IS_FP8) {
    if (p.dtype == STORED) {
      const StoredRow stored(p);
      p.row_scales[place] = *reinterpret_cast<const float*>(stored.scales);
      for (int i = threadIdx.x; i < p.cols; i += THREADS) *at(i) = stored.codes[i];
      return;
    }
    float largest = 0;
    for (int i = threadIdx.x; i < p.cols; i += THREADS) largest = fmaxf(largest, fabsf(number(p, i)));
    const float scale = p.row_scales[place] = FP8::scale_for(block_reduce<THREADS>(largest, Max{}));
    for (int i = threadIdx.x; i < p.cols; i += THREADS) *at(i) = FP8::pack(number(p, i) / scale, 0, 0, 0);
  } else {
    for (int i = threadIdx.x; i < p.cols; i += THREADS) *reinterpret_cast<u16*>(at(2 * i)) = Act::narrow(number(p, i));
  }
}
