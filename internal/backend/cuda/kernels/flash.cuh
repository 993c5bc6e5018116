// The parts of flash attention that its kernels share, for a warp that has 16 queries.
//
// Scores and sums are the accumulators of mma or wgmma. Number i of a lane belongs to query lane/4 + 8·(i/2%2) and to
// column i/4·8 + lane%4·2 + i%2, so the scores become the A operand of the second GEMM without leaving their registers.
#pragma once
#include "hopper.cuh"

// A running maximum starts here rather than at -∞, so that differences of two stay defined.
constexpr float NO_SCORE = -1e30f;

// Where 16 bytes of a matrix lie, if it is cut into swizzled panels of eight such chunks.
template <int HEIGHT>
DEVICE u32 place(int row, int chunk) {
  return chunk / 8 * HEIGHT * 128 + swizzled(row, chunk % 8);
}

// Starts scores = q · keysᵀ, in KEY_STEPS of 32 bytes. The matrix of queries has HEIGHT rows. The warp's begin at
// first_query, and its warpgroup's group_offset bytes into a panel.
template <class Number, int HEIGHT, int KEY_STEPS, int N>
DEVICE void multiply_keys(float (&scores)[N], u32 queries, int first_query, int group_offset, u32 keys) {
  constexpr int POSITIONS = 2 * N;
#if HOPPER
  begin_wgmma();
  UNROLL for (int step = 0; step < KEY_STEPS; step++)
    wgmma_scores(scores, tile_descriptor(queries + group_offset) + (step / 4 * HEIGHT * 8 + step % 4 * 2),
                 tile_descriptor(keys) + (step / 4 * POSITIONS * 8 + step % 4 * 2), step > 0);
  commit_wgmma();
#else
  UNROLL for (int i = 0; i < N; i++) scores[i] = 0;
  UNROLL for (int step = 0; step < KEY_STEPS; step++) {
    u32 a[4];
    load_a_operand(a, queries + place<HEIGHT>(first_query, step / 4 * 8), step % 4);
    multiply_by_rows<Number, POSITIONS>(scores, a, keys + step / 4 * POSITIONS * 128, step % 4);
  }
#endif
}

// Starts sums += weights · values
template <class Number, int N, int VALUE_STEPS>
DEVICE void multiply_values(float (&sums)[N], const u32 (&weights)[VALUE_STEPS][4], u32 values) {
  constexpr int POSITIONS = 16 * VALUE_STEPS;
#if HOPPER
  begin_wgmma();
  UNROLL for (int step = 0; step < VALUE_STEPS; step++)
    wgmma_values(sums, weights[step], tile_descriptor(values, POSITIONS * 128) + step * 128, true);
  commit_wgmma();
#else
  UNROLL for (int step = 0; step < VALUE_STEPS; step++) {
    UNROLL for (int octet = 0; octet < N / 4; octet += 2) {
      u32 b[4];
      load_matrices_transposed(b, values + place<POSITIONS>(step * 16 + lane_index() % 16, octet + lane_index() / 16));
      Number::mma(sums + octet * 4, weights[step], b[0], b[1]);
      Number::mma(sums + octet * 4 + 4, weights[step], b[2], b[3]);
    }
  }
#endif
}

// Makes a tile's weights the A operands of their product with the values.
template <class Number, int N>
DEVICE void narrow(u32 (&weights)[N / 8][4], const float (&wide)[N]) {
  UNROLL for (int i = 0; i < N; i += 2) weights[i / 8][i / 2 % 4] = Number::pack(wide[i], wide[i + 1]);
}

// The running softmax of a lane's two queries. A masked score adds an exact zero.
template <int POSITIONS, int COLUMNS>
struct RunningSoftmax {
  int position[2];
  float sums[COLUMNS / 2] = {}, highest[2] = {NO_SCORE, NO_SCORE}, total[2] = {}, decay[2];

  // A window of 0 stands for none.
  DEVICE void mask(float (&scores)[POSITIONS / 2], int tile, int window = 0) const {
    UNROLL for (int i = 0; i < POSITIONS / 2; i++) {
      const int distance = position[i / 2 % 2] - tile - lane_index() % 4 * 2, column = i / 4 * 8 + i % 2;
      if (column > distance || (window && column <= distance - window)) scores[i] = -INFINITY;
    }
  }

  // Turns one query's scores into weights, which are 2^(exponent · (score - highest)). It leaves the sums alone, which
  // wgmma may be writing.
  DEVICE void weigh(float (&scores)[POSITIONS / 2], int query, float exponent) {
    float top = highest[query];
    UNROLL for (int i = 2 * query; i < POSITIONS / 2; i += 4) top = fmaxf(top, fmaxf(scores[i], scores[i + 1]));
    top = warp_reduce<4>(top, Max{});
    const float offset = -top * exponent;
    decay[query] = fast_exp2((highest[query] - top) * exponent);
    highest[query] = top;
    total[query] *= decay[query];
    UNROLL for (int i = 2 * query; i < POSITIONS / 2; i += 4) {
      UNROLL for (int j = i; j < i + 2; j++) scores[j] = fast_exp2(scores[j] * exponent + offset);
      total[query] += scores[i] + scores[i + 1];
    }
  }

  // Brings the sums to the last tile's highest scores. Far into a row, few tiles raise any.
  DEVICE void rescale() {
    if (__any_sync(ALL_LANES, decay[0] != 1 || decay[1] != 1))
      UNROLL for (int i = 0; i < COLUMNS / 2; i++) sums[i] *= decay[i / 2 % 2];
  }

  DEVICE float whole_total(int query) const { return warp_reduce<4>(total[query], Sum{}); }
};
