// Measures how fast the GPU reads its memory.
#include "shared_memory.cuh"

struct Params {
  const uint4* data;
  u32* result;
};

// Each block of 256 threads reads 16 KiB.
extern "C" __global__ void read_memory(const __grid_constant__ Params p) {
  u32 mixed = 0;
  UNROLL for (int i = 0; i < 4; i++) {
    const uint4 v = __ldcs(p.data + (u64(blockIdx.x) * 4 + i) * 256 + threadIdx.x);
    mixed += v.x ^ v.y ^ v.z ^ v.w;
  }
  if (mixed == 1) *p.result = mixed;  // only so that the loads stay
}
