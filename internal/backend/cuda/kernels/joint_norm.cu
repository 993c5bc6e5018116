// op.JointNorm and op.ShardRMS, one block for each token.
//
// Constants: Q_WIDTH, K_WIDTH and THREADS.
#include "row.cuh"

struct Params {
  const u16 *in, *shards;  // shards may be null
  u16* out;
  const float *q_gain, *k_gain;
  float epsilon;
  int in_stride, shards_width;
  int shard;  // the block's own in shard_rms, and their number in joint_norm
};

// A token's q (PART 0) or k (PART 1).
template <int PART>
struct Part : Row<PART ? K_WIDTH : Q_WIDTH, THREADS> {
  DEVICE explicit Part(const Params& p) { this->load(p.in + u64(blockIdx.x) * p.in_stride + PART * Q_WIDTH); }

  DEVICE float mean_square() {
    float squares = 0;
    this->each([&](uint4& v, int) { squares += Octet::unpack(v).dot(Octet::unpack(v)); });
    return block_reduce<THREADS>(squares, Sum{}) / (PART ? K_WIDTH : Q_WIDTH);
  }

  DEVICE void normalize(const Params& p, const float* gain) {
    float squares = p.shards ? 0 : mean_square();
    for (int shard = 0; p.shards && shard < p.shard; shard++) {
      const float rms = Act::widen(p.shards[blockIdx.x * p.shards_width + 2 * shard + PART]);
      squares += rms * rms / p.shard;
    }
    const float factor = rsqrtf(squares + p.epsilon);
    this->each([&](uint4& v, int column) { v = (Octet::unpack(v) * factor * Octet::load(gain + column)).pack(); });
    this->store(p.out + u64(blockIdx.x) * (Q_WIDTH + K_WIDTH) + PART * Q_WIDTH);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) joint_norm(const __grid_constant__ Params p) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  Part<0> q(p);
  Part<1> k(p);
  q.normalize(p, p.q_gain);
  k.normalize(p, p.k_gain);
}

extern "C" __global__ void __launch_bounds__(THREADS) shard_rms(const __grid_constant__ Params p) {
  let_next_kernel_start();
  wait_for_earlier_kernels();
  Part<0> q(p);
  Part<1> k(p);
  const u32 own = Act::pack(sqrtf(q.mean_square()), sqrtf(k.mean_square()));
  u32* pairs = reinterpret_cast<u32*>(p.out + blockIdx.x * p.shards_width);
  for (int shard = threadIdx.x; shard < p.shards_width / 2; shard += THREADS) pairs[shard] = shard == p.shard ? own : 0;
}
