// Writes a step's tokens to the latent cache, one warp for each: the latent after its RMSNorm, and the key after RoPE.
//
// Constants: those of latent.cuh.
#include "latent.cuh"
#include "row.cuh"

struct alignas(8) LatentToken {
  int slot, position;  // the slot of padding is -1
};

struct Params {
  Layer layer;
  const LatentToken* tokens;
  Norm norm;
};

extern "C" __global__ void __launch_bounds__(32) latent_write(const __grid_constant__ Params p) {
  const LatentToken token = p.tokens[blockIdx.x];
  let_next_kernel_start();
  u8* to = token.slot < 0 ? nullptr : p.layer.row(token.slot, token.position);
  Row<RANK, 32> latent;
  decltype(latent)::Gain gain;
  gain.load(p.norm);
  wait_for_earlier_kernels();
  if (!to) return;

  const u16* kv = p.layer.kv + u64(blockIdx.x) * KV_STRIDE;
  latent.load(kv);
  const u32 key = p.layer.rotated(kv + RANK, blockIdx.x);
  latent.normalize<RMS_NORM>(p.norm, gain);
  latent.store(to);
  if (const int octet = RANK / 8 + lane_index(); octet < PADDED_RANK / 8) reinterpret_cast<uint4*>(to)[octet] = {};
  reinterpret_cast<u32*>(to + 2 * PADDED_RANK)[lane_index()] = key;
}
