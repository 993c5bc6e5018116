// The form of gemm.cu for sm_90a: bulk copies and wgmma.

// Weights and inputs have a loading thread each, because only the inputs must wait for the kernel
// before. The weights fill the ring meanwhile.
DEVICE void load_weights(const Params& p, const Pipeline& pipeline) {
  const u64 policy = p.tokens <= TILE ? read_once_policy() : ordinary_policy();
  produce(p, pipeline, [&](const Tile& tile, int cell, u32 slot, Barrier filled) {
    arrive_expecting(filled, WEIGHT_BYTES);
    if constexpr (HAS_GROUPS) {
      load_box(slot + IN_BYTES, p.weight_map, cell * (CELL_BYTES / 8), tile.row / 16, filled, policy);
    } else {
      // These cells are large enough for a copy each, which starts sooner than one through a tensor map.
      // The last cluster may have a block too many, which repeats the last tile and stores nothing.
      const u8* from = p.weights + u64(min(tile.row, p.rows - TILE_ROWS) / 16) * p.strip_bytes + cell * CELL_BYTES;
      UNROLL for (int strip = 0; strip < CONSUMER_WARPS; strip++)
        load_bytes(slot + IN_BYTES + strip * CELL_BYTES, from + strip * p.strip_bytes, CELL_BYTES, filled, policy);
    }
  });
}

DEVICE void load_inputs(const Params& p, const Pipeline& pipeline) {
  const int share = blockIdx.x % CLUSTER * (TILE / CLUSTER);
  prefetch_map(p.in_map);
  wait_for_earlier_kernels();
  produce(p, pipeline, [&](const Tile& tile, int cell, u32 slot, Barrier filled) {
    const int token = p.first_token + tile.token + share;
    arrive_expecting(filled, IN_BYTES);
    if constexpr (CLUSTER > 1) broadcast_box(slot + share * 128, p.in_map, cell * 128, token, filled, CLUSTER);
    else load_box(slot, p.in_map, cell * 128, token, filled, ordinary_policy());
  });
}

DEVICE void release(Barrier emptied) {
  if constexpr (CLUSTER > 1) {
    if (lane_index() < CLUSTER) arrive_in_block(emptied, lane_index());
  } else {
    if (lane_index() == 0) emptied.arrive();
  }
}

// Keeps one cell's wgmma running while the next is waited for and unpacked.
DEVICE void multiply(float (&c)[TILE / 2], const Tile& tile, int warp, Pipeline& pipeline) {
  Barrier previous;
  auto multiply_cell = [&](u32(&a)[4][4], bool first) {
    pipeline.wait_until_filled();
    const u32 weights = pipeline.buffer() + IN_BYTES;
    const u64 in = tile_descriptor(pipeline.buffer());
    if constexpr (HAS_GROUPS) load_cell(a, weights + warp * CELL_BYTES);
    begin_wgmma();
    UNROLL for (int step = 0; step < 4; step++) {
#if A_IN_REGISTERS
      wgmma_product(c, a[step], in + 2 * step, !first || step > 0);
#else
      wgmma_product(c, tile_descriptor(weights + warp / 4 * 4 * CELL_BYTES) + 2 * step, in + 2 * step,
                    !first || step > 0);
#endif
    }
    commit_wgmma();
    wait_for_wgmma<1>();
    if (!first) release(previous);
    previous = pipeline.emptied();
    pipeline.advance();
  };
  u32 even[4][4], odd[4][4];
  for (int cell = tile.first_cell; cell < tile.end_cell; cell += CELLS_AT_ONCE) {
    multiply_cell(even, cell == tile.first_cell);
    if constexpr (HAS_GROUPS) multiply_cell(odd, false);
  }
  wait_for_wgmma<0>();
  pin(c);
  release(previous);
}

// Finishes a warpgroup's half of each tile. The sums are [row][token], so they pass through shared
// memory, up to 64 tokens at a time, and a bulk copy stores them while the next tile is multiplied.
struct Finisher {
  static constexpr int TOKENS = TILE < 64 ? TILE : 64, ROW_BYTES = GATED ? 64 : 128;
  static constexpr int BUFFERS = STAGING_BYTES / 2 / (TOKENS * ROW_BYTES);
  u32 staging;
  float* token_scales;  // [256], in shared memory
  int warp, stored = 0;
  float row_scale[2], bias[2], own_token_scale[2];

  // Loads what the tile will need, before the multiplication so that nobody waits for it.
  DEVICE void prepare(const Params& p, const Tile& tile) {
    UNROLL for (int i = 0; i < 2; i++) {
      const int row = min(tile.row + warp * 16 + i * 8 + lane_index() / 4, p.rows - 1);
      bias[i] = p.bias && tile.split == 0 ? p.bias[row] : 0;
      if constexpr (IS_FP8) {
        row_scale[i] = p.row_scales[row];
        own_token_scale[i] = p.token_scales[min(tile.token + i * 128 + int(threadIdx.x) % 128, p.tokens - 1)];
      }
    }
  }

  // Two neighbouring tokens' outputs for the upper or lower eight rows of the warp.
  DEVICE float2 linear(const float (&c)[TILE / 2], int token, int half) const {
    const float x = c[token / 2 + half * 2], y = c[token / 2 + half * 2 + 1];
    if constexpr (!IS_FP8) return {x + bias[half], y + bias[half]};
    const float2 scale = *reinterpret_cast<const float2*>(token_scales + token + lane_index() % 4 * 2);
    return {x * row_scale[half] * scale.x + bias[half], y * row_scale[half] * scale.y + bias[half]};
  }

  DEVICE u32 output(const float (&c)[TILE / 2], int token, int half) const {
    const float2 y = linear(c, token, half);
    if constexpr (!GATED) return Act::pack(activate(y.x), activate(y.y));
    const float2 up = linear(c, token, 1);
    return Act::pack(activate(y.x) * up.x, activate(y.y) * up.y);
  }

  DEVICE void store(const Params& p, const Tile& tile, const float (&c)[TILE / 2]) {
    const bool leader = threadIdx.x % 128 == 0;
    const int row = lane_index() % 16, column = (tile.row + warp / 4 * 64) / (GATED ? 2 : 1);
    if constexpr (IS_FP8) {
      UNROLL for (int i = 0; i < 2; i++) token_scales[i * 128 + threadIdx.x % 128] = own_token_scale[i];
    }
    UNROLL for (int first = 0; first < TILE; first += TOKENS) {
      const u32 buffer = staging + stored++ % BUFFERS * TOKENS * ROW_BYTES;
      if (leader) wait_for_box_sources<BUFFERS - 1>();
      sync_warpgroup(warp / 4);
      UNROLL for (int token = 0; token < TOKENS; token += 16) {
        UNROLL for (int half = 0; half < (GATED ? 1 : 2); half++) {
          // Rows of 64 bytes take the 64-byte swizzle.
          const u32 offset =
              GATED ? (token + row) * 64 + (warp % 4 ^ row / 2 % 4) * 16 : swizzled(token + row, warp % 4 * 2 + half);
          store_matrices_transposed(buffer + offset, output(c, first + token, half),
                                    output(c, first + token + 8, half));
        }
      }
      fence_for_async_readers();
      sync_warpgroup(warp / 4);
      if (leader)
        store_box(p.out_map, column, tile.split * p.split_tokens + tile.token + first, buffer,
                  p.ending == ADD_TO_RESIDUAL);
    }
  }
};

// Small tiles leave registers for the pass that follows, so that it can start early.
constexpr bool NEEDS_ALL_REGISTERS = TILE > 128;

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(NEEDS_ALL_REGISTERS ? 384 : 512, 1)
    gemm(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) u8 shared[];  // the ring, staging, token scales, barriers
  constexpr int STAGING = SLOTS * Pipeline::BYTES, SCALES = STAGING + STAGING_BYTES, BARRIERS = SCALES + 2048;
  Pipeline pipeline{shared_address(shared), shared_address(shared) + BARRIERS, SLOTS};
  if (HAS_GROUPS && threadIdx.x == 256) prefetch_map(p.weight_map);
  pipeline.init(2, CONSUMER_WARPS * CLUSTER);
  fence_for_async_readers();
  if constexpr (CLUSTER > 1) sync_cluster();
  else __syncthreads();
  let_next_kernel_start();

  const int warp = warp_index();
  if (warp >= CONSUMER_WARPS) {
    if constexpr (NEEDS_ALL_REGISTERS) give_up_registers<40>();
    if (threadIdx.x == 256) load_weights(p, pipeline);
    if (threadIdx.x == 288) load_inputs(p, pipeline);
  } else {
    if constexpr (NEEDS_ALL_REGISTERS) take_registers<232>();
    Finisher finisher{shared_address(shared) + STAGING + warp / 4 * (STAGING_BYTES / 2),
                      reinterpret_cast<float*>(shared + SCALES) + warp / 4 * 256, warp};
    wait_for_earlier_kernels();
    for_each_tile(p, [&](const Tile& tile) {
      float c[TILE / 2];
      finisher.prepare(p, tile);
      multiply(c, tile, warp, pipeline);
      if (p.ending == RAW_SUMS) store_raw(p, tile, warp, c);
      else finisher.store(p, tile, c);
      __syncwarp();
    });
    wait_for_box_sources<0>();
  }
  // A block's barriers must outlive its partner's last arrival.
  if constexpr (CLUSTER > 1) sync_cluster();
}
