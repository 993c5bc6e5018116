// How weights are stored, and how a warp turns them into tensor-core operands.
//
// Matmuls walk a matrix in k-tiles: 16 rows by as many columns as fill 128 bytes of input. A matrix
// is a row-major array of k-tiles, and its rows of k-tiles are called panels. A k-tile of 16-bit or FP8
// numbers is a swizzled tile. One with groups has its codes, integers or FP8, in the order in which
// the lanes need them, and then a scale and a zero point for each row.
//
//                  K ->
//   panel 0      | k-tile 0 | k-tile 1 | ... |      Of a k-tile, lane l needs rows l/4 and l/4 + 8, and
//   panel 1      | k-tile 0 | k-tile 1 | ... |      in them bytes 4·(l%4) to 4·(l%4) + 3 of every 16
//   (16 rows each)                                  bytes of input: the A fragments of mma and wgmma.
//
// Block-scaled FP8, which only Hopper keeps in that form, is FP8 whose panels end with 16 scales for
// each of their k-tiles. These are relative to the row's own scale, and never zero.
//
// Without HOPPER, 16-bit and FP8 matrices are plainly row-major instead, as cuBLASLt needs.
//
// Constants: FORMAT (an op.Format) and GROUP_SIZE.
#pragma once
#include "hopper.cuh"

enum Format { UNQUANTIZED, FORMAT_FP8, FORMAT_INT8, FORMAT_INT4, FORMAT_FP8_GROUPS, FORMAT_FP8_BLOCKS };

constexpr bool HAS_BLOCK_SCALES = FORMAT == FORMAT_FP8_BLOCKS, IS_FP8 = FORMAT == FORMAT_FP8 || HAS_BLOCK_SCALES;
constexpr bool HAS_GROUPS = FORMAT == FORMAT_INT8 || FORMAT == FORMAT_INT4 || FORMAT == FORMAT_FP8_GROUPS;
constexpr int INPUT_BYTES = IS_FP8 ? 1 : 2;
constexpr int K_TILE_COLS = 128 / INPUT_BYTES;
constexpr int K_TILES_AT_ONCE = HAS_GROUPS ? 2 : 1;  // rows are padded to a multiple of this
constexpr int CODE_BYTES = FORMAT == FORMAT_INT4 ? 512 : 1024;
constexpr int GROUPS_IN_K_TILE = GROUP_SIZE == 32 ? 2 : 1;  // a group of 128 repeats its scale
constexpr int K_TILE_BYTES = HAS_GROUPS ? CODE_BYTES + GROUPS_IN_K_TILE * 64 : 2048;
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

template <bool>
struct Choose : Act {};
template <>
struct Choose<true> : FP8 {};
using Operand = Choose<IS_FP8>;

// A word of codes belongs to one row and one of the four lanes that share it. It covers WORD_COLS
// columns, of which that lane takes every fourth pair.
constexpr int WORD_COLS = FORMAT == FORMAT_INT4 ? 32 : 16;

DEVICE int code_word_offset(int row, int lane_of_row, int word) {
  return (row % 8 * 4 + lane_of_row) * 16 + row / 8 * (FORMAT == FORMAT_INT4 ? 8 : 512) + word * 4;
}

DEVICE int code_shift(int pair, int second) {
  return FORMAT == FORMAT_INT4 ? 4 * pair + 16 * second : 16 * pair + 8 * second;
}

// A group's word is its scale as an activation, and its zero point in the high half.
DEVICE int group_word_offset(int row, int group) { return CODE_BYTES + group * 64 + row % 8 * 8 + row / 8 * 4; }

// Placed in the low bits of a power of two, a code becomes a float with no conversion.
constexpr u32 INT4_BASE = BF16 ? 0x43004300 : 0x64006400;

DEVICE u32 biased_int4(u32 codes, int pair) {
  u32 biased;
  asm("lop3.b32 %0, %1, 0x000f000f, %2, 0xea;"
      : "=r"(biased)
      : "r"(codes >> 4 * pair), "r"(INT4_BASE));  // and, then or
  return biased;
}

DEVICE u32 negated_int4_zero(u32 group) { return seconds(group, group) | INT4_BASE | 0x80008000; }

DEVICE float biased_int8(u32 word, int byte) { return __uint_as_float(__byte_perm(word, 0x4b000000, 0x7440 + byte)); }

// Moves the bits of two FP8 codes into activations, which needs no FP8 instruction. That divides them
// by 2^8 in float16, which the host has put into the scales, and in bfloat16 by SCALE_FACTOR more.
DEVICE u32 shifted_fp8(u32 word, int pair) {
  const u32 high_bytes = __byte_perm(word, 0, pair ? 0x3424 : 0x1404);
  return (high_bytes & 0x80008000) | (high_bytes & 0x7f007f00) >> (BF16 ? 4 : 1);
}

constexpr float SCALE_FACTOR = FORMAT == FORMAT_FP8_GROUPS && BF16 ? 0x1p112f : 1;

// A lane's share of a k-tile with groups, for its two rows.
struct alignas(16) Codes {
  static constexpr int STEPS_IN_WORD = WORD_COLS / 16, STEPS_IN_GROUP = 4 / GROUPS_IN_K_TILE;
  u32 words[2][4], groups[GROUPS_IN_K_TILE][2];

  DEVICE Codes(u32 k_tile) {
    const int lane = lane_index();
    const uint4 upper = load_shared(k_tile + lane * 16);
    const uint4 lower = FORMAT == FORMAT_INT4 ? uint4{upper.z, upper.w} : load_shared(k_tile + 512 + lane * 16);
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
    if constexpr (FORMAT == FORMAT_FP8_GROUPS) return Act::multiply(shifted_fp8(codes, i / 2), firsts(group, group));
    const float zero = biased_int8(group, 2);
    const u32 levels = FORMAT == FORMAT_INT4
                           ? Act::add(biased_int4(codes, pair(step, i)), negated_int4_zero(group))
                           : Act::pack(biased_int8(codes, i / 2 * 2) - zero, biased_int8(codes, i / 2 * 2 + 1) - zero);
    return Act::multiply(levels, firsts(group, group));
  }
};

// Loads the A operands for the four steps of a k-tile in shared memory.
DEVICE void load_k_tile(u32 (&a)[4][4], u32 k_tile) {
  if constexpr (HAS_GROUPS) {
    const Codes codes(k_tile);
    UNROLL for (int i = 0; i < 16; i++) a[i / 4][i % 4] = codes.weights(i / 4, i % 4);
  } else {
    UNROLL for (int step = 0; step < 4; step++) load_a_operand(a[step], k_tile, step);
  }
}
