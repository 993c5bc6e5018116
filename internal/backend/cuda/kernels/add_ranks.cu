// Adds the activations of ranks that share a GPU, in float32 and in the order of the ranks.
//
// Constants: MAX_RANKS.
#include "common.cuh"

struct Params {
  const uint4* from[MAX_RANKS];
  uint4* to;
  int ranks, octets;
};

extern "C" __global__ void add_ranks(const __grid_constant__ Params p) {
  wait_for_earlier_kernels();
  const int octet = blockIdx.x * blockDim.x + threadIdx.x;
  if (octet >= p.octets) return;
  Octet sum = {};
  for (int rank = 0; rank < p.ranks; rank++) sum = sum + Octet::unpack(p.from[rank][octet]);
  p.to[octet] = sum.pack();
}
