// RMSNorm of each group of a row's columns, with a gate. GROUP_LANES neighbouring lanes take one group, and read it
// twice.
//
// Constants: WIDTH, GROUP_SIZE, GATE_FIRST, GROUP_LANES and THREADS.
#include "recurrent.cuh"

struct Params {
  const u16* in;
  View gate;
  u16* out;
  const float* gain;
  float epsilon;
  int groups;  // of all tokens
};

extern "C" __global__ void __launch_bounds__(THREADS) gated_norm(const __grid_constant__ Params p) {
  constexpr int GROUPS = WIDTH / GROUP_SIZE, ROUNDS = ceil_div(GROUP_SIZE, 8 * GROUP_LANES);
  const int index = blockIdx.x * (THREADS / GROUP_LANES) + threadIdx.x / GROUP_LANES;
  const int group = min(index, p.groups - 1), token = group / GROUPS;  // whole warps must reach the reduction
  let_next_kernel_start();
  wait_for_earlier_kernels();

  // Calls visit(column, the input, its gate) for each of the lane's octets.
  auto each = [&](auto visit) {
#pragma unroll 8
    for (int round = 0; round < ROUNDS; round++) {
      const int offset = (round * GROUP_LANES + threadIdx.x % GROUP_LANES) * 8,
                column = group % GROUPS * GROUP_SIZE + offset;
      if (offset >= GROUP_SIZE) break;
      const Octet x = Octet::unpack(View{p.in, WIDTH}.octet(token, column));
      const Octet gate = silu(Octet::unpack(p.gate.octet(token, column)));
      visit(column, GATE_FIRST ? x * gate : x, gate);
    }
  };
  float squares = 0;
  each([&](int, const Octet& x, const Octet&) { squares += x.dot(x); });
  const float factor = rsqrtf(warp_reduce<GROUP_LANES>(squares, Sum{}) / GROUP_SIZE + p.epsilon);
  if (index >= p.groups) return;
  each([&](int column, const Octet& x, const Octet& gate) {
    const Octet y = x * factor * Octet::load(p.gain + column);
    *reinterpret_cast<uint4*>(p.out + u64(token) * WIDTH + column) = (GATE_FIRST ? y : y * gate).pack();
  });
}
