// Mamba's selective scan. Every number of the state decays at its own rate, so no product of matrices stands for
// a chunk. A thread keeps one column's state in registers, and takes a whole row token by token.
//
// Constants: THREADS, and those of recurrence.cuh.
#include "recurrence.cuh"

struct Params {
  const Chunk* chunks;
  Recurrence r;
};

constexpr int OCTETS = KEY_DIM / 8;

// What a thread reads for a token.
struct Token {
  uint4 q[OCTETS], k[OCTETS];
  float v, step;
};

extern "C" __global__ void __launch_bounds__(THREADS) selective_scan(const __grid_constant__ Params p) {
  const Recurrence& r = p.r;
  const Chunk row = p.chunks[blockIdx.x];
  const int column = blockIdx.y * THREADS + threadIdx.x;
  let_next_kernel_start();
  if (row.row_count == 0 || column >= VALUES) return wait_for_earlier_kernels();

  float state[KEY_DIM], log2_rate[KEY_DIM];
  const float* const before = r.state.before(row);
  UNROLL for (int key = 0; key < KEY_DIM; key++) {
    state[key] = before ? before[key * VALUES + column] : 0;
    log2_rate[key] = -LOG2_E * __ldg(r.rate + key * VALUES + column);
  }
  float* const after = r.state.after(row);
  const float skip = r.skip_of(column), step_bias = __ldg(r.step_bias + column);
  wait_for_earlier_kernels();

  constexpr int AT_ONCE = ceil_div(8, OCTETS);  // loads in flight
  const int end = row.token + row.row_count;
  for (int first = row.token; first < end; first += AT_ONCE) {
    Token tokens[AT_ONCE];
    UNROLL for (int i = 0; i < AT_ONCE; i++) {
      const int token = min(first + i, end - 1);
      UNROLL for (int j = 0; j < OCTETS; j++)
        tokens[i].q[j] = r.q.octet(token, 8 * j), tokens[i].k[j] = r.k.octet(token, 8 * j);
      tokens[i].v = r.v.number(token, column), tokens[i].step = r.step.number(token, column);
    }
    UNROLL for (int i = 0; i < AT_ONCE; i++) {
      if (first + i >= end) break;
      const float delta = softplus(tokens[i].step + step_bias), u = delta * tokens[i].v;
      float y = skip * tokens[i].v;
      UNROLL for (int j = 0; j < OCTETS; j++) {
        const Octet q = Octet::unpack(tokens[i].q[j]), k = Octet::unpack(tokens[i].k[j]);
        UNROLL for (int n = 0; n < 8; n++) {
          float& s = state[8 * j + n];
          s = fast_exp2(delta * log2_rate[8 * j + n]) * s + u * k.x[n];
          y += s * q.x[n];
        }
      }
      r.out[u64(first + i) * VALUES + column] = u16(Act::pack(y, 0));
    }
  }
  UNROLL for (int key = 0; key < KEY_DIM; key++) after[key * VALUES + column] = state[key];
}
