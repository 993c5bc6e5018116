// What the attention kernels share: the cache's layout, and the preparation of a head.
//
// A layer's cache is [block][KV head][k or v][position in block][DIM]. DIM is HEAD_DIM padded with
// zeros to 64, 128, 256 or 512. The numbers of q and k are reordered so that each pair that rotates
// together is adjacent, which changes no dot product.
//
// Constants: HEADS, KV_HEADS, HEAD_DIM, DIM, BLOCK_SIZE, KV_FP8, WINDOW, SCALE, SOFT_CAP, SINKS, HEAD_NORM,
// VALUE_NORM, WRITES_KV, ROPE_PAIRS, ROPE_INTERLEAVED, GROWTH_BETA and GROWTH_PERIOD of op.QueryGrowth, and Q_STRIDE,
// K_STRIDE and V_STRIDE between tokens.
#pragma once
#include "flash.cuh"
#include "step.cuh"

constexpr int GROUP = HEADS / KV_HEADS;
constexpr int OCTETS = DIM / 8;
// Neighbouring lanes prepare a head, an octet each. A WIDE head takes two warps, so for a sum over the head a lane
// also reads its twin, which is the same lane's octet in the other warp.
constexpr bool WIDE = OCTETS > 32;
constexpr int HEAD_LANES = WIDE ? 32 : OCTETS;
DEVICE int twin_of(int octet) { return octet ^ 32; }

constexpr int KV_ROW_BYTES = DIM * (KV_FP8 ? 1 : 2);
constexpr int K_TO_V_BYTES = BLOCK_SIZE * KV_ROW_BYTES;

// FP8 widens to float16 in one instruction, so with an FP8 cache the 16-bit operands are float16.
using Operand = Half<BF16 && !KV_FP8>;

struct Layer {
  const u16 *q, *k, *v;
  u16* out;
  u8* cache;
  const int* tables;    // [slot][table_stride]
  const float* angles;  // [token][ROPE_PAIRS] of cosine and sine
  const float *q_gain, *k_gain, *sinks;
  const Token* tokens;
  float epsilon;
  int table_stride;
  // An FP8 cache holds k and v divided by these. The queries take the keys' scale in their stead.
  float key_scale, value_scale, inverse_key_scale, inverse_value_scale;

  // The factor of a head's weighted sum of values. Its weights are 2^(score in bits - highest_in_bits). A sink
  // adds one more to their total, and if that one overflows the output is 0, which is its limit.
  DEVICE float output_scale(int head, float total_weight, float highest_in_bits) const {
    if constexpr (SINKS) total_weight += fast_exp2(__ldg(sinks + head) * LOG2_E - highest_in_bits);
    return (KV_FP8 ? value_scale : 1) / total_weight;
  }

  DEVICE int block_of(int slot, int position) const {
    return __ldg(tables + slot * table_stride + u32(position) / BLOCK_SIZE);
  }

  DEVICE u8* key_row(int block, int kv_head, int position) const {
    return cache + (u64(block) * KV_HEADS + kv_head) * (2 * K_TO_V_BYTES) + u32(position) % BLOCK_SIZE * KV_ROW_BYTES;
  }

  // Heads count through q, k and v.
  DEVICE const u16* head(int token, int index) const {
    if (index < HEADS) return q + u64(token) * Q_STRIDE + index * HEAD_DIM;
    if (index < HEADS + KV_HEADS) return k + u64(token) * K_STRIDE + (index - HEADS) * HEAD_DIM;
    return v + u64(token) * V_STRIDE + (index - HEADS - KV_HEADS) * HEAD_DIM;
  }
};

DEVICE int first_visible(int position) { return WINDOW ? max(position - WINDOW + 1, 0) : 0; }

// Scores stay unscaled until they meet the exponential: a weight is 2^((score - highest) · EXPONENT).
constexpr float EXPONENT = (SOFT_CAP ? SOFT_CAP : SCALE) * LOG2_E;
DEVICE float capped(float score) { return SOFT_CAP ? tanhf(score * (SCALE / (SOFT_CAP ? SOFT_CAP : 1))) : score; }
DEVICE float weight_of(float score, float highest) { return fast_exp2((score - highest) * EXPONENT); }

// Where number `index` of a prepared q or k comes from.
DEVICE int source_of(int index) {
  return ROPE_INTERLEAVED || index >= 2 * ROPE_PAIRS ? index : index / 2 + index % 2 * ROPE_PAIRS;
}

DEVICE uint4 load_octet(const u16* head, int octet, bool reordered) {
  const int first = octet * 8;
  if constexpr (HEAD_DIM % 8 == 0 && ROPE_PAIRS % 4 == 0) {
    if (HEAD_DIM < DIM && first >= HEAD_DIM) return {};
    const bool apart = reordered && !ROPE_INTERLEAVED && first < 2 * ROPE_PAIRS;
    const uint2 a = *reinterpret_cast<const uint2*>(head + (apart ? first / 2 : first));
    const uint2 b = *reinterpret_cast<const uint2*>(head + (apart ? first / 2 + ROPE_PAIRS : first + 4));
    if (!apart) return {a.x, a.y, b.x, b.y};
    return {firsts(a.x, b.x), seconds(a.x, b.x), firsts(a.y, b.y), seconds(a.y, b.y)};
  } else {
    auto number = [&](int i) -> u32 {
      return first + i < HEAD_DIM ? head[reordered ? source_of(first + i) : first + i] : 0;
    };
    return {number(0) | number(1) << 16, number(2) | number(3) << 16, number(4) | number(5) << 16,
            number(6) | number(7) << 16};
  }
}

DEVICE Octet load_angles(const Layer& layer, int token, int octet) {
  Octet angles{1, 0, 1, 0, 1, 0, 1, 0};
  const float* from = layer.angles + u64(token) * 2 * ROPE_PAIRS + octet * 8;
  if constexpr (ROPE_PAIRS % 4 == 0) {
    if (octet * 4 < ROPE_PAIRS) angles = Octet::load(from);
  } else {
    UNROLL for (int i = 0; i < 8; i++)
      if (octet * 8 + i < 2 * ROPE_PAIRS) angles.x[i] = from[i];
  }
  return angles;
}

// Prepares one octet of one of a token's heads. Whole warps must call it.
DEVICE Octet prepare_octet(const Layer& layer, int token, int head, int octet, bool is_value) {
  Octet plain = Octet::unpack(load_octet(layer.head(token, head), octet, !is_value));
  const Octet angles = load_angles(layer, token, octet);
  Octet y = plain;
  if constexpr (HEAD_NORM) {
    float squares = y.dot(y);
    if constexpr (WIDE) {
      const Octet twin = Octet::unpack(load_octet(layer.head(token, head), twin_of(octet), !is_value));
      squares += twin.dot(twin);
    }
    const float factor = rsqrtf(warp_reduce<HEAD_LANES>(squares, Sum{}) / HEAD_DIM + layer.epsilon);
    if constexpr (VALUE_NORM) plain = plain * factor;
    const float* gain = head < HEADS ? layer.q_gain : layer.k_gain;
    UNROLL for (int i = 0; i < 8; i++) y.x[i] *= factor * gain[source_of(min(octet * 8 + i, HEAD_DIM - 1))];
  }
  UNROLL for (int i = 0; ROPE_PAIRS > 0 && i < 8; i += 2) {
    const float a = y.x[i], b = y.x[i + 1], cos = angles.x[i], sin = angles.x[i + 1];
    y.x[i] = a * cos - b * sin;
    y.x[i + 1] = b * cos + a * sin;
  }
  if (GROWTH_BETA != 0 && head < HEADS)
    y = y * (1 + GROWTH_BETA * __logf(1 + layer.tokens[token].position / GROWTH_PERIOD));
  if (is_value) y = plain;
  if constexpr (!KV_FP8) return y;
  return y * (is_value ? layer.inverse_value_scale : head < HEADS ? layer.key_scale : layer.inverse_key_scale);
}

// Writes an octet to a row of the cache, and returns it as attention will read it.
DEVICE uint4 write_octet(u8* row, int octet, const Octet& y) {
  if constexpr (KV_FP8) {
    return FP8::to_f16(reinterpret_cast<uint2*>(row)[octet] = y.pack_fp8());
  } else {
    return reinterpret_cast<uint4*>(row)[octet] = y.pack();
  }
}

// Loads past L1, since the kernel that wrote the row may have run beside this one.
DEVICE uint4 read_octet(const u8* row, int octet) {
  if constexpr (KV_FP8) return FP8::to_f16(__ldcg(reinterpret_cast<const uint2*>(row) + octet));
  else return __ldcg(reinterpret_cast<const uint4*>(row) + octet);
}

DEVICE void store_output(const Layer& layer, int token, int head, int octet, uint4 pairs) {
  u16* to = layer.out + (u64(token) * HEADS + head) * HEAD_DIM + octet * 8;
  if constexpr (HEAD_DIM % 8 == 0) {
    if (octet * 8 < HEAD_DIM) __stwb(reinterpret_cast<uint4*>(to), pairs);  // an assignment becomes four stores
  } else {
    const u32 words[4] = {pairs.x, pairs.y, pairs.z, pairs.w};
    UNROLL for (int i = 0; i < 8; i++)
      if (octet * 8 + i < HEAD_DIM) to[i] = words[i / 2] >> i % 2 * 16;
  }
}
