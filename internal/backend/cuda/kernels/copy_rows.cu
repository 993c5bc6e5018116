// Copies a rectangle of activations, one block for each row.
#include "common.cuh"

struct Params {
  const uint4* from;
  uint4* to;
  int from_stride, to_stride, octets;
};

extern "C" __global__ void copy_rows(const __grid_constant__ Params p) {
  wait_for_earlier_kernels();
  for (int octet = threadIdx.x; octet < p.octets; octet += blockDim.x)
    p.to[u64(blockIdx.x) * p.to_stride + octet] = p.from[u64(blockIdx.x) * p.from_stride + octet];
}
