// What follows a matmul's sums. A gated weight alternates eight rows of gate with eight of up, so
// that a thread of the tensor cores holds both halves of an output.
//
// Constants: ACTIVATION (an op.Activation), GATED, SWIGLU_LIMIT and SWIGLU_ALPHA.
#pragma once
#include "common.cuh"

enum Activation { IDENTITY, SILU, GELU, GELU_TANH, RELU, CLAMPED_SWIGLU, SIGMOID, SQUARED_RELU };

DEVICE float sigmoid(float x) {
  if constexpr (!BF16) return __fdividef(1, 1 + fast_exp2(-LOG2_E * x));
  // One special-function instruction instead of two. Its 11 bits are enough for bfloat16.
  float tanh;
  asm("tanh.approx.f32 %0, %1;" : "=f"(tanh) : "f"(0.5f * x));
  return 0.5f * tanh + 0.5f;
}

DEVICE float activate(float x) {
  switch (ACTIVATION) {
    case SILU:
      return x * sigmoid(x);
    case GELU:
      return x * (0.5f + 0.5f * erff(x * 0.70710678f));
    case GELU_TANH:
      return x * sigmoid(1.59576912f * x * (1 + 0.044715f * x * x));
    case RELU:
      return x < 0 ? 0 : x;
    case SQUARED_RELU:
      return x < 0 ? 0 : x * x;
    case SIGMOID:  // not by tanh.approx, whose error is large beside a gate that is nearly shut
      return __fdividef(1, 1 + fast_exp2(-LOG2_E * x));
    default:
      return x;
  }
}

// Unlike fminf and fmaxf, these keep a NaN.
DEVICE float at_most(float x, float limit) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(limit));
  return x;
}
DEVICE float at_least(float x, float limit) { return -at_most(-x, -limit); }

DEVICE float activate(float gate, float up) {
  if constexpr (ACTIVATION != CLAMPED_SWIGLU) return activate(gate) * up;
  gate = at_most(gate, SWIGLU_LIMIT);
  return gate * sigmoid(SWIGLU_ALPHA * gate) * (at_least(at_most(up, SWIGLU_LIMIT), -SWIGLU_LIMIT) + 1);
}

// up is ignored unless GATED.
DEVICE Octet activate(const Octet& x, const Octet& up) {
  Octet y;
  UNROLL for (int i = 0; i < 8; i++) y.x[i] = GATED ? activate(x.x[i], up.x[i]) : activate(x.x[i]);
  return y;
}
