// Multiplies a row by its activated gate, one block for each token.
//
// Constants: BROADCAST (the gate has one column), and those of activation.cuh.
#include "activation.cuh"

struct Params {
  const uint4* in;
  const u16* gate;
  uint4* out;
  int octets, gate_stride;
};

extern "C" __global__ void mul(const __grid_constant__ Params p) {
  const u16* gates = p.gate + u64(blockIdx.x) * p.gate_stride;
  const u64 start = u64(blockIdx.x) * p.octets;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  for (int octet = threadIdx.x; octet < p.octets; octet += blockDim.x) {
    Octet gate = BROADCAST ? Octet{} + Act::widen(*gates) : Octet::unpack(reinterpret_cast<const uint4*>(gates)[octet]);
    UNROLL for (float& x : gate.x) x = activate(x);
    p.out[start + octet] = (gate * Octet::unpack(p.in[start + octet])).pack();
  }
}
