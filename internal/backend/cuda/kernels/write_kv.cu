// Writes the keys and values of the prefill tokens to the cache, one block for each token.
//
// Constants: THREADS, and those of kv.cuh.
#include "kv.cuh"

struct Params {
  Layer layer;
  const Token* tokens;
};

extern "C" __global__ void __launch_bounds__(THREADS) write_kv(const __grid_constant__ Params p) {
  constexpr int HEADS_AT_ONCE = THREADS / OCTETS, ROUNDS = ceil_div(2 * KV_HEADS, HEADS_AT_ONCE);
  const int index = gridDim.x - 1 - blockIdx.x, octet = threadIdx.x % OCTETS;
  const Token token = p.tokens[index];
  let_next_kernel_start();
  if (!token.in_prefill) return;
  const int block = p.layer.block_of(token.slot, token.position);
  wait_for_earlier_kernels();

  Octet prepared[ROUNDS];
  auto head_of = [](int round) { return round * HEADS_AT_ONCE + int(threadIdx.x) / OCTETS; };
  UNROLL for (int round = 0; round < ROUNDS; round++)
    prepared[round] =
        prepare_octet(p.layer, index, HEADS + min(head_of(round), 2 * KV_HEADS - 1), octet, head_of(round) >= KV_HEADS);
  UNROLL for (int round = 0; round < ROUNDS; round++) {
    const int head = head_of(round);
    if (head < 2 * KV_HEADS)
      write_octet(p.layer.key_row(block, head % KV_HEADS, token.position) + head / KV_HEADS * K_TO_V_BYTES, octet,
                  prepared[round]);
  }
}
