// Finishes the split-K partials of a matmul whose result stays in float32, one block for each token.
//
// Constants: HOPPER is 0 on every GPU, since these partials are float32 and lack their scales and bias.
#include "partials.cuh"

struct Params {
  Partials partials;
  float* out;  // with the stride of the partials
};

extern "C" __global__ void finish_float32(const __grid_constant__ Params p) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  for (int column = threadIdx.x * 8; column < p.partials.stride; column += blockDim.x * 8)
    p.partials.total(blockIdx.x, column).store(p.out + u64(blockIdx.x) * p.partials.stride + column);
}
