// Small kernels that work token by token, one block for each.
//
// Constants: those of weights.cuh, for 16 bits.
#include "step.cuh"
#include "weights.cuh"

struct EmbedParams {
  const Token* tokens;
  const int* history;  // [slot][history_stride], or null to look up positions
  const u8* table;
  uint4* out;
  int history_stride, panel_bytes, octets;
  float scale;
};

extern "C" __global__ void embed(const __grid_constant__ EmbedParams p) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  const Token token = p.tokens[blockIdx.x];
  const int row = p.history ? p.history[u64(token.slot) * p.history_stride + token.position] : token.position;
  for (int octet = threadIdx.x; octet < p.octets; octet += blockDim.x) {
    const Octet y = Octet::unpack(*reinterpret_cast<const uint4*>(p.table + chunk_offset(row, octet, p.panel_bytes)));
    p.out[u64(blockIdx.x) * p.octets + octet] = (y * p.scale).pack();
  }
}

struct AngleParams {
  const Token* tokens;
  const float* frequencies;
  float2* angles;
  int pairs;
  float gain;
};

// The sines and cosines of a step, which all layers share.
extern "C" __global__ void rope_angles(const __grid_constant__ AngleParams p) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  for (int pair = threadIdx.x; pair < p.pairs; pair += blockDim.x) {
    float sin, cos;
    sincosf(p.tokens[blockIdx.x].position * p.frequencies[pair], &sin, &cos);
    p.angles[blockIdx.x * p.pairs + pair] = {cos * p.gain, sin * p.gain};
  }
}

struct PickParams {
  const int* picked;
  const uint4* in;
  uint4* out;
  int octets;
};

extern "C" __global__ void pick(const __grid_constant__ PickParams p) {
  const u64 from = p.picked[blockIdx.x];
  let_next_kernel_start();
  wait_for_earlier_kernels();
  for (int octet = threadIdx.x; octet < p.octets; octet += blockDim.x)
    p.out[u64(blockIdx.x) * p.octets + octet] = p.in[from * p.octets + octet];
}

struct GatherParams {
  const float* order;  // an op.Order
  const u16* in;
  uint4* out;
  int in_width, octets;
};

extern "C" __global__ void gather(const __grid_constant__ GatherParams p) {
  const u16* in = p.in + u64(blockIdx.x) * p.in_width;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  for (int octet = threadIdx.x; octet < p.octets; octet += blockDim.x) {
    const Octet inputs = Octet::load(p.order + octet * 8);
    Octet y;
    UNROLL for (int i = 0; i < 8; i++) y.x[i] = inputs.x[i] < 0 ? 0 : Act::widen(in[int(inputs.x[i])]);
    p.out[u64(blockIdx.x) * p.octets + octet] = y.pack();
  }
}
