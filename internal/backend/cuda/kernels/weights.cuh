// How weights are stored, and how a warp turns them into tensor-core operands.
//
// Matmuls walk a matrix in k-tiles: 16 rows by as many columns as fill 128 bytes of input. A matrix
// is a row-major array of k-tiles, and its rows of k-tiles are called panels. A k-tile of 16-bit or FP8
// numbers is a swizzled tile. One with groups has its codes in the order in which the lanes need them,
// and then a scale and a zero point for each row. E2M1 codes have only a byte of scale for each group.
//
//                  K ->
//   panel 0      | k-tile 0 | k-tile 1 | ... |      Of a k-tile, lane l needs rows l/4 and l/4 + 8, and
//   panel 1      | k-tile 0 | k-tile 1 | ... |      in them bytes 4·(l%4) to 4·(l%4) + 3 of every 16
//   (16 rows each)                                  bytes of input: the A fragments of mma and wgmma.
//
// Block-scaled FP8, which only Hopper keeps in that form, is FP8 whose panels end with 16 scales for
// each of their k-tiles. These are relative to the row's own scale, and never zero.
//
// NVFP4 has its tensor scale among the row scales, which multiply the float32 sums.
//
// Without HOPPER, 16-bit and FP8 matrices are plainly row-major instead, as cuBLASLt needs.
//
// Constants: CODE (an op.Code), HAS_GROUPS (the codes are unpacked to 16 bits), HAS_BLOCK_SCALES, IS_NVFP4
// and GROUP_SIZE.
#pragma once
#include "e2m1.cuh"
#include "hopper.cuh"

enum Code { UNQUANTIZED, INT4, INT8, E4M3, E2M1 };

constexpr bool IS_FP8 = CODE == E4M3 && !HAS_GROUPS;
constexpr int CODE_BITS = CODE == INT4 || CODE == E2M1 ? 4 : 8;
constexpr int INPUT_BYTES = IS_FP8 ? 1 : 2;
constexpr int K_TILE_COLS = 128 / INPUT_BYTES;
constexpr int K_TILES_AT_ONCE = HAS_GROUPS ? 2 : 1;  // rows are padded to this, unless an expert's
constexpr int CODE_BYTES = 16 * K_TILE_COLS * CODE_BITS / 8;
constexpr int GROUPS_IN_K_TILE = IS_NVFP4 ? 4 : GROUP_SIZE == 32 ? 2 : 1;  // a group of 128 repeats its scale
constexpr int K_TILE_BYTES = HAS_GROUPS ? CODE_BYTES + GROUPS_IN_K_TILE * (CODE == E2M1 ? 16 : 64) : 2048;
constexpr int K_TILE_SCALE_BYTES = HAS_BLOCK_SCALES ? 64 : 0;

// Where a k-tile's block scales lie in a panel of so many k-tiles.
DEVICE int k_tile_scales_offset(int k_tiles, int k_tile) {
  return k_tiles * K_TILE_BYTES + k_tile * K_TILE_SCALE_BYTES;
}
DEVICE int k_tile_scale_index(int row) { return row % 8 * 2 + row / 8; }

// Loads the block scales of a lane's two rows from shared memory.
DEVICE float2 load_k_tile_scales(u32 scales) {
  const uint2 both = load_shared_half(scales + 4 * k_tile_scale_index(lane_index() / 4));
  return {__uint_as_float(both.x), __uint_as_float(both.y)};
}

// Where 16 bytes of a row lie in a 16-bit or FP8 matrix.
DEVICE u64 chunk_offset(int row, int chunk, int panel_bytes) {
  if constexpr (!HOPPER) return u64(row) * (panel_bytes / 16) + chunk * 16;
  return u64(row / 16) * panel_bytes + chunk / 8 * K_TILE_BYTES + swizzled(row % 16, chunk % 8);
}

// Starts copying 16 bytes of a panel's k-tile to their place in a k-tile in shared memory.
DEVICE void copy_k_tile_chunk(u32 to, const u8* panel, int panel_bytes, int k_tile, int chunk) {
  if constexpr (HAS_GROUPS) copy_async(to + chunk * 16, panel + k_tile * K_TILE_BYTES + chunk * 16);
  else
    copy_async(to + swizzled(chunk / 8, chunk % 8),
               panel + chunk_offset(chunk / 8, k_tile * 8 + chunk % 8, panel_bytes));
}

template <bool FIRST, class A, class B>
struct Choice {
  using Type = A;
};
template <class A, class B>
struct Choice<false, A, B> {
  using Type = B;
};
template <bool FIRST, class A, class B>
using Choose = typename Choice<FIRST, A, B>::Type;

using Operand = Choose<IS_FP8, FP8, Act>;

// A word of codes belongs to one row and one of the four lanes that share it. It covers WORD_COLS
// columns, of which that lane takes every fourth pair.
constexpr int WORD_COLS = 128 / CODE_BITS;

DEVICE int code_word_offset(int row, int lane_of_row, int word) {
  return (row % 8 * 4 + lane_of_row) * 16 + row / 8 * (CODE_BITS == 4 ? 8 : 512) + word * 4;
}

DEVICE int code_shift(int pair, int second) { return CODE == INT4 ? 4 * pair + 16 * second : 16 * pair + 8 * second; }

// A group's word is its scale as an activation, and its zero point in the high half.
DEVICE int group_word_offset(int row, int group) { return CODE_BYTES + group * 64 + row % 8 * 8 + row / 8 * 4; }

// Placed in the low bits of a power of two, a code becomes a float with no conversion.
constexpr u32 INT4_BASE = BF16 ? 0x43004300 : 0x64006400;

// In assembly, since the compiler takes two instructions for two constants.
template <u32 MASK>
DEVICE u32 and_then_or(u32 bits, u32 base) {
  u32 result;
  asm("lop3.b32 %0, %1, %2, %3, 0xea;" : "=r"(result) : "r"(bits), "n"(MASK), "r"(base));
  return result;
}

DEVICE u32 biased_int4(u32 codes, int pair) { return and_then_or<0x000f000f>(codes >> 4 * pair, INT4_BASE); }

DEVICE u32 negated_int4_zero(u32 group) { return seconds(group, group) | INT4_BASE | 0x80008000; }

DEVICE float biased_int8(u32 word, int byte) { return __uint_as_float(__byte_perm(word, 0x4b000000, 0x7440 + byte)); }

// Moves the bits of two FP8 codes into activations, which needs no FP8 instruction. That divides them
// by 2^8 in float16, which the host has put into the scales, and in bfloat16 by SCALE_FACTOR more.
DEVICE u32 shifted_fp8(u32 word, int pair) {
  const u32 high_bytes = __byte_perm(word, 0, pair ? 0x3424 : 0x1404);
  return (high_bytes & 0x80008000) | (high_bytes & 0x7f007f00) >> (BF16 ? 4 : 1);
}

constexpr float SCALE_FACTOR = CODE == E4M3 && BF16 ? 0x1p112f : 1;

// A lane's share of a k-tile of integer or FP8 codes in groups, for its two rows.
struct alignas(16) Codes {
  static constexpr int STEPS_IN_WORD = WORD_COLS / 16, STEPS_IN_GROUP = 4 / GROUPS_IN_K_TILE;
  u32 words[2][4], groups[GROUPS_IN_K_TILE][2];

  DEVICE Codes(u32 k_tile) {
    const int lane = lane_index();
    const uint4 upper = load_shared(k_tile + lane * 16);
    const uint4 lower = CODE == INT4 ? uint4{upper.z, upper.w} : load_shared(k_tile + 512 + lane * 16);
    reinterpret_cast<uint4&>(words[0]) = upper, reinterpret_cast<uint4&>(words[1]) = lower;
    UNROLL for (int i = 0; i < GROUPS_IN_K_TILE; i++) {
      const uint2 both = load_shared_half(k_tile + group_word_offset(lane / 4, i));
      groups[i][0] = both.x, groups[i][1] = both.y;
    }
  }

  // The word, and the pair in it, behind register i of a step's A operand.
  DEVICE u32 word(int step, int i) const { return words[i % 2][step / STEPS_IN_WORD]; }
  static DEVICE int pair(int step, int i) { return step % STEPS_IN_WORD * 2 + i / 2; }

  DEVICE u32 weights(int step, int i) const {
    const u32 codes = word(step, i), group = groups[step / STEPS_IN_GROUP][i % 2];
    if constexpr (CODE == E4M3) return Act::multiply(shifted_fp8(codes, i / 2), firsts(group, group));
    const float zero = biased_int8(group, 2);
    const u32 levels = CODE == INT4
                           ? Act::add(biased_int4(codes, pair(step, i)), negated_int4_zero(group))
                           : Act::pack(biased_int8(codes, i / 2 * 2) - zero, biased_int8(codes, i / 2 * 2 + 1) - zero);
    return Act::multiply(levels, firsts(group, group));
  }
};

// 4-bit codes become bfloat16 as subnormals or nearly so, and a single multiplication cannot undo that
// and also apply a large scale. Their weights therefore come out SHRINK times too small.
constexpr int SHRINK_EXPONENT = IS_NVFP4 ? 16 : 32;
constexpr float SHRINK = 1ull << SHRINK_EXPONENT;

// What pack.cu adds to a scale's exponent, to make it that of the bfloat16 which multiplies its E2M1 codes.
constexpr int E2M1_SCALE_BIAS = 126 - SHRINK_EXPONENT;

// Every E4M3 scale but zero then is a bfloat16 with the same three high bits of exponent, and three bits of mantissa.
// NVFP4 keeps the eight bits that differ, so that no subnormal needs converting.
constexpr u32 NVFP4_SCALE_BITS = 0x0ff00ff0, NVFP4_SCALE_BASE = 0x70007000;

// A word has the scales of two groups of a lane's two rows.
DEVICE int e2m1_scale_offset(int row, int group) {
  const int within = IS_NVFP4 ? group / 2 * 4 + group % 2 : group;
  return CODE_BYTES + row % 8 * 2 * GROUPS_IN_K_TILE + row / 8 * 2 + within;
}

// One number of a pair, in both halves. Unlike __byte_perm, this costs the instruction that reads it nothing.
DEVICE u32 twice(u32 pair, int second) {
  u16 halves[2];
  asm("mov.b32 {%0,%1}, %2;" : "=h"(halves[0]), "=h"(halves[1]) : "r"(pair));
  asm("mov.b32 %0, {%1,%1};" : "=r"(pair) : "h"(halves[second]));
  return pair;
}

// A lane's share of a k-tile of E2M1 codes, for its two rows.
struct E2M1Codes {
  uint4 words;
  uint2 scale_bytes;

  DEVICE E2M1Codes(u32 k_tile) : words(load_shared(k_tile + lane_index() * 16)) {
    const u32 own_scales = k_tile + e2m1_scale_offset(lane_index() / 4, 0);
    if constexpr (IS_NVFP4) scale_bytes = load_shared_half(own_scales);
    else scale_bytes.x = load_shared_word(own_scales);
  }

  // The scales of the two rows, as bfloat16.
  DEVICE u32 scales_of(int step) const {
    if constexpr (!IS_NVFP4) return (step < 2 ? scale_bytes.x << 7 : scale_bytes.x >> 1) & 0x7f807f80;
    const u32 word = step < 2 ? scale_bytes.x : scale_bytes.y;
    return and_then_or<NVFP4_SCALE_BITS>(step % 2 ? word >> 4 : word << 4, NVFP4_SCALE_BASE);
  }

  DEVICE u32 weights(int step, int i) const {
    const u32 scales = scales_of(step);
    const u32 pair = extract_e2m1(i % 2 ? uint2{words.z, words.w} : uint2{words.x, words.y}, 2 * step + i / 2);
    const u32 shrunk = Half<true>::multiply(pair, twice(scales, i % 2));
    if constexpr (BF16) return shrunk;
    const float2 wide = Half<true>::unpack(shrunk);
    return Act::pack(wide.x * SHRINK, wide.y * SHRINK);
  }
};

// What the sums over the operands of load_k_tile must be multiplied by. NVFP4 has SHRINK in its row scales.
constexpr float SUM_FACTOR = CODE == E2M1 && BF16 && !IS_NVFP4 ? SHRINK : 1;

// Multiplies a lane's sums, laid out as mma and wgmma leave them, by the scales of its two rows.
template <int SUMS>
DEVICE void scale_rows(float (&c)[SUMS], float upper, float lower) {
  UNROLL for (int i = 0; i < SUMS; i++) c[i] *= i / 2 % 2 ? lower : upper;
}

// Loads the A operands for the four steps of a k-tile in shared memory.
DEVICE void load_k_tile(u32 (&a)[4][4], u32 k_tile) {
  if constexpr (HAS_GROUPS) {
    const Choose<CODE == E2M1, E2M1Codes, Codes> codes(k_tile);
    UNROLL for (int i = 0; i < 16; i++) a[i / 4][i % 4] = codes.weights(i / 4, i % 4);
  } else {
    UNROLL for (int step = 0; step < 4; step++) load_a_operand(a[step], k_tile, step);
  }
}
