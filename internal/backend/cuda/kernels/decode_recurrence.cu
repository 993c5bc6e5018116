// The recurrence for short rows, token by token in float32. The state is read once, stays in registers, and is
// written once.
//
// The columns of v are independent. Eight lanes take two of them, and each lane four of every 32 keys:
//
//            keys 0-3  4-7  ...  28-31 | 32-35  ...
//   column c    lane 0    1         7  |     0
//   column c+1  lane 0    1         7  |     0
//
// Constants: THREADS, and those of recurrence.cuh.
#include "recurrence.cuh"

struct Params {
  const Chunk* chunks;
  Recurrence r;
};

// A lane's share of a vector of keys.
struct Keys {
  static constexpr int QUADS = ceil_div(KEY_DIM, 32);
  float x[4 * QUADS] = {};

  // Calls visit(the quad's numbers, its first key).
  template <class Visit>
  DEVICE void each(Visit visit) {
    UNROLL for (int i = 0; i < QUADS; i++)
      if (const int key = i * 32 + threadIdx.x % 8 * 4; KEY_DIM % 32 == 0 || key < KEY_DIM) visit(x + 4 * i, key);
  }

  DEVICE void load(const u16* from) {
    each([&](float* quad, int key) {
      const uint2 pairs = *reinterpret_cast<const uint2*>(from + key);
      const float2 a = Act::unpack(pairs.x), b = Act::unpack(pairs.y);
      quad[0] = a.x, quad[1] = a.y, quad[2] = b.x, quad[3] = b.y;
    });
  }

  // The state passes through once a step, so it must not push the activations out of L2.
  DEVICE void load(const float* from) {
    each([&](float* quad, int key) {
      const float4 v = __ldcs(reinterpret_cast<const float4*>(from + key));
      quad[0] = v.x, quad[1] = v.y, quad[2] = v.z, quad[3] = v.w;
    });
  }

  DEVICE void store(float* to) {
    each([&](float* quad, int key) {
      __stcs(reinterpret_cast<float4*>(to + key), {quad[0], quad[1], quad[2], quad[3]});
    });
  }

  DEVICE float dot(const Keys& other) const {
    float sum = 0;
    UNROLL for (int i = 0; i < 4 * QUADS; i++) sum += x[i] * other.x[i];
    return warp_reduce<8>(sum, Sum{});
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) decode_recurrence(const __grid_constant__ Params p) {
  const Recurrence& r = p.r;
  const Chunk row = p.chunks[blockIdx.y];
  let_next_kernel_start();
  if (row.count == 0) return wait_for_earlier_kernels();
  const int own = (blockIdx.x * THREADS + threadIdx.x) / 8 * 2;
  const int column = min(own, VALUES - 2), head = column / VALUE_DIM;  // whole warps must reach the reductions

  Keys state[2];
  if (const float* before = r.state.before(row))
    UNROLL for (int i = 0; i < 2; i++) state[i].load(before + (column + i) * KEY_DIM);
  float* const after = r.state.after(row);
  const float skip = r.skip_of(head);
  wait_for_earlier_kernels();

  for (int token = row.token; token < row.token + row.count; token++) {
    Keys q, k;
    q.load(r.q.at(token, r.first_key(head)));
    k.load(r.k.at(token, r.first_key(head)));
    const float2 v = Act::unpack(*reinterpret_cast<const u32*>(r.v.at(token, column)));
    const Gates gates = r.gates(token, head);
    const float decay = fast_exp2(gates.log2_decay);
    const float k_scale = DELTA ? key_scale(k.dot(k)) : 1, q_scale = DELTA ? query_scale(q.dot(q)) : 1;
    float y[2] = {v.x, v.y};
    UNROLL for (int i = 0; i < 2; i++) {
      const float u = gates.strength * k_scale * (DELTA ? y[i] - decay * k_scale * state[i].dot(k) : y[i]);
      UNROLL for (int key = 0; key < 4 * Keys::QUADS; key++) state[i].x[key] = decay * state[i].x[key] + u * k.x[key];
      y[i] = q_scale * state[i].dot(q) + skip * y[i];
    }
    if (own < VALUES && threadIdx.x % 8 == 0)
      *reinterpret_cast<u32*>(r.out + u64(token) * VALUES + column) = Act::pack(y[0], y[1]);
  }
  if (own < VALUES)
    UNROLL for (int i = 0; i < 2; i++) state[i].store(after + (column + i) * KEY_DIM);
}
