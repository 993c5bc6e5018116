// The operands of an op.Recurrence, and the scalars that its kernels derive from them.
//
// Constants: DELTA (the gated delta rule, and otherwise Mamba-2), HEADS, KEY_HEADS, KEY_DIM and VALUE_DIM.
#pragma once
#include "recurrent.cuh"

constexpr int VALUES = HEADS * VALUE_DIM;
constexpr float UNIT_EPSILON = 1e-6f;  // op.UnitEpsilon

DEVICE float softplus(float x) { return fmaxf(x, 0) + log1pf(__expf(-fabsf(x))); }

// What a token does to a head's state, apart from its q, k and v.
struct Gates {
  float log2_decay;
  float strength;  // sigmoid(beta), or Mamba-2's Δ
};

struct Recurrence {
  State state;
  View q, k, v, step, beta;
  u16* out;
  const float *step_bias, *rate, *skip;  // skip may be null

  static DEVICE int first_key(int head) { return head / (HEADS / KEY_HEADS) * KEY_DIM; }
  DEVICE float skip_of(int head) const { return skip ? __ldg(skip + head) : 0; }

  DEVICE Gates gates(int token, int head) const {
    const float delta = softplus(step.number(token, head) + __ldg(step_bias + head));
    return {-LOG2_E * delta * __ldg(rate + head), DELTA ? logistic(beta.number(token, head)) : delta};
  }
};

// The factors that normalize k and q, from their sums of squares.
DEVICE float key_scale(float squares) { return DELTA ? rsqrtf(squares + UNIT_EPSILON) : 1; }
DEVICE float query_scale(float squares) { return DELTA ? rsqrtf((squares + UNIT_EPSILON) * KEY_DIM) : 1; }
