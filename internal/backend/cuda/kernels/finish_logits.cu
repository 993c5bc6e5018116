// Finishes raw logits in place, for the few models with an output bias, scales or a soft cap.
#include "common.cuh"

struct Params {
  float* logits;
  const float *row_scales, *token_scales, *bias;  // row_scales and bias may be null
  int logit_stride;
  float soft_cap;
};

extern "C" __global__ void finish_logits(const __grid_constant__ Params p) {
  wait_for_earlier_kernels();
  float* logits = p.logits + u64(blockIdx.x) * p.logit_stride;
#pragma unroll 4
  for (int token = threadIdx.x; token < p.logit_stride; token += blockDim.x) {
    float logit = logits[token];
    if (p.row_scales) logit *= p.row_scales[token] * p.token_scales[blockIdx.x];
    if (p.bias) logit += p.bias[token];
    logits[token] = p.soft_cap ? p.soft_cap * tanhf(logit / p.soft_cap) : logit;
  }
}
