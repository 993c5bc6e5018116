// Rounds the experts' hidden activations to FP8, with a scale for each route. A narrow row takes one
// warp, so that a block has several and enough loads are in flight.
//
// Constants: WIDTH, THREADS (for a row) and ROWS_IN_BLOCK.
#include "routes.cuh"
#include "row.cuh"

struct Params {
  const Route* routes;
  const u16* in;
  u8* out;
  float* out_scales;
  int route_count, out_stride;
};

extern "C" __global__ void __launch_bounds__(THREADS* ROWS_IN_BLOCK) quantize_routes(const __grid_constant__ Params p) {
  let_next_kernel_start();
  const int route = blockIdx.x * ROWS_IN_BLOCK + threadIdx.x / THREADS;
  if (route >= p.route_count) return;
  const u64 index = load_routed(p.routes[route].row);
  wait_for_earlier_kernels();
  Row<WIDTH, THREADS> row;
  row.load(p.in + index * WIDTH);
  const float scale = row.quantize(p.out + index * p.out_stride);
  if (row.thread() == 0) p.out_scales[index] = scale;
}
