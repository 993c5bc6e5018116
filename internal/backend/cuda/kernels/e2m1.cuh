// 4-bit floating-point codes, laid out so that a rotation and a mask turn two of them into bfloat16.
//
// With its bits placed like this, a code is the bfloat16 number 2^126 times smaller than its value.
// That holds for 0.5 too, which is subnormal in both formats.
//
//   bit   15  14 .. 9   8   7   6   5 .. 0
//          s     0     e1  e0   m     0
//
// Two words hold eight pairs of codes, and pair i is in that pattern, rotated left by 2·i. No word has
// room for four such patterns, so each has three, and pairs 4 and 7 lie in the gaps of both. In each half:
//
//   bit      15 14 13 12 11 10  9  8  7  6  5  4  3  2  1  0
//   word x    0  4  7  2  2  2  5  0  0  0  7  7  2  5  5  5
//   word y    4  3  3  3  6  1  1  1  4  7  3  6  6  6  1  4
#pragma once
#include "common.cuh"

constexpr u32 E2M1_BITS = 0x81c081c0, GAPS_OF_X = 0x60306030;

// The bits of word x that belong to a pair, if any do. Its other bits are in word y.
constexpr u32 e2m1_bits_in_x(int pair) {
  return pair == 4 || pair == 7 ? GAPS_OF_X : pair == 0 || pair == 2 || pair == 5 ? ~0u : 0;
}

// The last three pairs are rotated by 16 more. A plain shift then brings them back, which the compiler
// can give to the multiplier: the integer unit is the busier one.
constexpr int e2m1_rotation(int pair) { return 2 * pair + (pair > 4 ? 16 : 0); }

DEVICE void insert_e2m1(uint2& words, int pair, u32 first, u32 second) {
  const u32 both = first | second << 16, bits = (both & 0x00080008) << 12 | (both & 0x00070007) << 6;
  const u32 rotated = __funnelshift_l(bits, bits, e2m1_rotation(pair));
  words.x |= rotated & e2m1_bits_in_x(pair), words.y |= rotated & ~e2m1_bits_in_x(pair);
}

DEVICE u32 extract_e2m1(uint2 words, int pair) {
  u32 word = e2m1_bits_in_x(pair) ? words.x : words.y;
  // In assembly, since the compiler would otherwise merge the words once for each of the two pairs.
  if (e2m1_bits_in_x(pair) == GAPS_OF_X)
    asm("lop3.b32 %0, %1, %2, %3, 0xe4;" : "=r"(word) : "r"(words.x), "r"(words.y), "n"(GAPS_OF_X));
  const int rotation = e2m1_rotation(pair);
  return (pair > 4 ? word << 32 - rotation : __funnelshift_r(word, word, rotation)) & E2M1_BITS;
}
