// What the kernels of multi-head latent attention (MLA) share.
//
// A layer's cache is [block][position in block][ROW_BYTES]. A row is the latent, padded with zeros to whole
// panels of 64 numbers, and then a panel for the rotated key. In that key and in the queries, the two numbers that
// rotate together are adjacent.
//
// Constants: HEADS, KEY_DIM, VALUE_DIM, RANK, ROPE_PAIRS, ROPE_INTERLEAVED, BLOCK_SIZE, SCALE, and Q_STRIDE and
// KV_STRIDE between tokens.
#pragma once
#include "shared_memory.cuh"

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

// Where 16 bytes of a matrix lie, if it is cut into swizzled panels of eight such chunks.
template <int HEIGHT>
DEVICE u32 place(int row, int chunk) {
  return chunk / 8 * HEIGHT * 128 + swizzled(row, chunk % 8);
}

// A running maximum starts here rather than at -∞, so that differences of two stay defined.
constexpr float NO_SCORE = -1e30f;
constexpr float EXPONENT = SCALE * LOG2_E;

// The running softmax of a lane's two queries, lane/4 and 8 further among its warp's 16. Scores and sums are the
// accumulators of mma: number i belongs to query i/2%2 and to column i/4·8 + lane%4·2 + i%2.
template <int POSITIONS, int COLUMNS>
struct Softmax {
  int position[2];
  float sums[COLUMNS / 2] = {}, highest[2] = {NO_SCORE, NO_SCORE}, total[2] = {}, decay[2];

  DEVICE void mask(float (&scores)[POSITIONS / 2], int tile) const {
    UNROLL for (int i = 0; i < POSITIONS / 2; i++)
      if (i / 4 * 8 + i % 2 > position[i / 2 % 2] - tile - lane_index() % 4 * 2) scores[i] = -INFINITY;
  }

  // Turns a tile's scores into weights. It leaves the sums alone, which wgmma may be writing.
  DEVICE void weigh(float (&scores)[POSITIONS / 2]) {
    UNROLL for (int query = 0; query < 2; query++) {
      float top = highest[query];
      UNROLL for (int i = 2 * query; i < POSITIONS / 2; i += 4) top = fmaxf(top, fmaxf(scores[i], scores[i + 1]));
      top = warp_reduce<4>(top, Max{});
      const float offset = -top * EXPONENT;
      decay[query] = fast_exp2((highest[query] - top) * EXPONENT);
      highest[query] = top;
      total[query] *= decay[query];
      UNROLL for (int i = 2 * query; i < POSITIONS / 2; i += 4) {
        UNROLL for (int j = i; j < i + 2; j++) scores[j] = fast_exp2(scores[j] * EXPONENT + offset);
        total[query] += scores[i] + scores[i + 1];
      }
    }
  }

  // Brings the sums to the last tile's highest scores. Far into a row, few tiles raise any.
  DEVICE void rescale() {
    if (__any_sync(ALL_LANES, decay[0] != 1 || decay[1] != 1))
      UNROLL for (int i = 0; i < COLUMNS / 2; i++) sums[i] *= decay[i / 2 % 2];
  }

  DEVICE float whole_total(int query) const { return warp_reduce<4>(total[query], Sum{}); }

  // Makes the weights the A operands of their product with the values.
  static DEVICE void narrow(u32 (&weights)[POSITIONS / 16][4], const float (&wide)[POSITIONS / 2]) {
    UNROLL for (int i = 0; i < POSITIONS / 2; i += 2) weights[i / 8][i / 2 % 4] = Act::pack(wide[i], wide[i + 1]);
  }
};
