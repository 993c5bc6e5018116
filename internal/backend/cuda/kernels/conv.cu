// The short causal convolution and its SiLU. A thread takes eight columns of one chunk.
//
// Only a row's first chunk touches the state. It finds the row's last inputs in `in` itself, so no thread
// writes what another has yet to read.
//
// Constants: WIDTH, TAPS and THREADS.
#include "recurrent.cuh"

struct Params {
  const Chunk* chunks;
  State state;
  View in;
  u16* out;
  const float *kernel, *bias;  // bias may be null
};

struct Window {
  Octet inputs[TAPS - 1];

  DEVICE void push(const Octet& x) {
    UNROLL for (int i = 0; i < TAPS - 2; i++) inputs[i] = inputs[i + 1];
    inputs[TAPS - 2] = x;
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) conv(const __grid_constant__ Params p) {
  const Chunk chunk = p.chunks[blockIdx.x];
  const int column = (blockIdx.y * THREADS + threadIdx.x) * 8;
  let_next_kernel_start();
  if (chunk.count == 0 || column >= WIDTH) return wait_for_earlier_kernels();

  Octet kernel[TAPS];
  UNROLL for (int i = 0; i < TAPS; i++) kernel[i] = Octet::load(p.kernel + i * WIDTH + column);
  const Octet bias = p.bias ? Octet::load(p.bias + column) : Octet{};
  Window window{};
  const float* before = chunk.row_count > 0 ? p.state.before(chunk) : nullptr;
  UNROLL for (int i = 0; before && i < TAPS - 1; i++) window.inputs[i] = Octet::load(before + i * WIDTH + column);
  float* const after = p.state.after(chunk);
  wait_for_earlier_kernels();

  auto input = [&](int index) { return p.in.octet(chunk.token + index, column); };
  if (chunk.row_count > 0) {
    Window last = window;
    for (int i = max(chunk.row_count - (TAPS - 1), 0); i < chunk.row_count; i++) last.push(Octet::unpack(input(i)));
    UNROLL for (int i = 0; i < TAPS - 1; i++) last.inputs[i].store(after + i * WIDTH + column);
  } else {
    UNROLL for (int i = 1 - TAPS; i < 0; i++) window.push(Octet::unpack(input(i)));
  }

  constexpr int AT_ONCE = 8;  // loads in flight
  for (int first = 0; first < chunk.count; first += AT_ONCE) {
    uint4 loaded[AT_ONCE];
    UNROLL for (int i = 0; i < AT_ONCE; i++)
      if (first + i < chunk.count) loaded[i] = input(first + i);
    UNROLL for (int i = 0; i < AT_ONCE; i++) {
      if (first + i >= chunk.count) break;
      const Octet x = Octet::unpack(loaded[i]);
      Octet sum = bias + x * kernel[TAPS - 1];
      UNROLL for (int tap = 0; tap < TAPS - 1; tap++) sum = sum + window.inputs[tap] * kernel[tap];
      *reinterpret_cast<uint4*>(p.out + u64(chunk.token + first + i) * WIDTH + column) = silu(sum).pack();
      window.push(x);
    }
  }
}
