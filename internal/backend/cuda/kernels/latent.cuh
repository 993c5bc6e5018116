// What the kernels of multi-head latent attention (MLA) share.
//
// A layer's cache is [block][position in block][ROW_BYTES]. A row is the latent, padded with zeros to whole
// panels of 64 numbers, and then a panel for the rotated key. In that key and in the queries, the two numbers that
// rotate together are adjacent.
//
// Constants: HEADS, KEY_DIM, VALUE_DIM, RANK, ROPE_PAIRS, ROPE_INTERLEAVED, BLOCK_SIZE, SCALE, and Q_STRIDE and
// KV_STRIDE between tokens.
#pragma once
#include "flash.cuh"

constexpr int RANK_PANELS = ceil_div(RANK, 64), PADDED_RANK = 64 * RANK_PANELS, ROW_BYTES = (RANK_PANELS + 1) * 128;
// An expanded key is KEY_PANELS and then the rotated one. Its value follows it.
constexpr int KEY_PANELS = ceil_div(KEY_DIM, 64), VALUE_PANELS = ceil_div(VALUE_DIM, 64);
constexpr int EXPANDED_BYTES = (KEY_PANELS + 1 + VALUE_PANELS) * 128;
// Expansion works in context tiles: this many positions of one head.
constexpr int CONTEXT_TILE = 128;

struct Layer {
  const u16 *q, *kv;
  u16* out;
  u8* cache;
  const int* tables;     // [slot][table_stride]
  const float2* angles;  // [token][ROPE_PAIRS] of cosine and sine
  int table_stride;

  DEVICE u8* row(int slot, int position) const {
    const u64 block = __ldg(tables + slot * table_stride + u32(position) / BLOCK_SIZE);
    return cache + (block * BLOCK_SIZE + u32(position) % BLOCK_SIZE) * ROW_BYTES;
  }

  DEVICE const u16* query(int token, int head) const {
    return q + u64(token) * Q_STRIDE + head * (KEY_DIM + 2 * ROPE_PAIRS);
  }
  DEVICE u16* result(int token, int head) const { return out + (u64(token) * HEADS + head) * VALUE_DIM; }

  // The lane's pair of the panel that RoPE makes of a token's x.
  DEVICE u32 rotated(const u16* x, int token) const {
    const int pair = lane_index();
    if (pair >= ROPE_PAIRS) return 0;
    const float a = Act::widen(x[ROPE_INTERLEAVED ? 2 * pair : pair]);
    const float b = Act::widen(x[ROPE_INTERLEAVED ? 2 * pair + 1 : pair + ROPE_PAIRS]);
    const float2 angle = angles[u64(token) * ROPE_PAIRS + pair];
    return Act::pack(a * angle.x - b * angle.y, b * angle.x + a * angle.y);
  }
};

// What turns scores into exponents of 2.
constexpr float EXPONENT = SCALE * LOG2_E;
