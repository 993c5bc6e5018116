// The form of gemm.cu for sm_90a: TMA and wgmma. A slot of the ring holds one k-tile:
//
//   | inputs, swizzled: TILE tokens x 128 bytes | weights: 8 panels of 16 rows | their block scales, if any |
//     IN_BYTES, the B operand                     WEIGHT_BYTES, the A operand    SCALE_BYTES

// Weights and inputs have a loading thread each, because only the inputs must wait for the kernel
// before. The weights fill the ring meanwhile.
DEVICE void load_weights(const Params& p, const Pipeline& pipeline) {
  const u64 read_once = read_once_policy(), ordinary = ordinary_policy();
  produce(p, pipeline, [&](const Tile& tile, int k_tile, u32 slot, Barrier filled) {
    const u64 policy = tile.reads_weights_once ? read_once : ordinary;
    const int first_panel = tile.weight_row / 16;
    arrive_expecting(filled, WEIGHT_BYTES + SCALE_BYTES);
    if constexpr (HAS_GROUPS) {
      load_box(slot + IN_BYTES, p.weight_map, k_tile * (K_TILE_BYTES / 8), first_panel, filled, policy);
    } else {
      // These k-tiles are large enough for a copy each, which starts sooner than one through a tensor map.
      const u8* from = p.weights + u64(first_panel) * p.panel_bytes + k_tile * K_TILE_BYTES;
      UNROLL for (int panel = 0; panel < CONSUMER_WARPS; panel++)
        load_bytes(slot + IN_BYTES + panel * K_TILE_BYTES, from + panel * p.panel_bytes, K_TILE_BYTES, filled, policy);
    }
    if constexpr (HAS_BLOCK_SCALES)
      load_box(slot + IN_BYTES + WEIGHT_BYTES, p.weight_map, k_tile_scales_offset(p.k_tiles, k_tile) / 8, first_panel,
               filled, ordinary);
  });
}

// A dense tile is one box for each block of the cluster. An expert's is as many as its rows need.
DEVICE void load_inputs(const Params& p, const Pipeline& pipeline) {
  constexpr int BOX_TOKENS = GROUPED ? TOKEN_MULTIPLE : TILE / CLUSTER;
  prefetch_map(p.in_map);
  wait_for_earlier_kernels();
  produce(p, pipeline, [&](const Tile& tile, int k_tile, u32 slot, Barrier filled) {
    const int tokens = GROUPED ? tile.tokens : TILE;
    arrive_expecting(filled, tokens * 128);
    UNROLL for (int round = 0; round < TILE; round += CLUSTER * BOX_TOKENS) {
      const int first = round + blockIdx.x % CLUSTER * BOX_TOKENS, token = p.first_token + tile.token + first;
      if (GROUPED && first >= tokens) break;
      if constexpr (CLUSTER > 1) broadcast_box(slot + first * 128, p.in_map, k_tile * 128, token, filled, CLUSTER);
      else load_box(slot + first * 128, p.in_map, k_tile * 128, token, filled, ordinary_policy());
    }
  });
}

DEVICE void release(Barrier emptied) {
  if constexpr (CLUSTER > 1) {
    if (lane_index() < CLUSTER) arrive_in_block(emptied, lane_index());
  } else {
    if (lane_index() == 0) emptied.arrive();
  }
}

// In bfloat16, the low byte of a number with no other bits is linear in its value, from the subnormals
// into the first binade. So a mask makes a 4-bit code a number, and one FMA applies its scale and zero
// point: half the instructions of load_k_tile, which bound the GEMM.
constexpr bool SHRINKS_INT4 = CODE == INT4 && BF16;

DEVICE void load_shrunk_int4(u32 (&a)[4][4], u32 k_tile) {
  constexpr u32 LOW_UNIT = 0x72007200, HIGH_UNIT = 0x70007000;  // 2^133 and 2^129, over SHRINK
  const Codes codes(k_tile);
  UNROLL for (int index = 0; index < 16; index++) {
    const int step = index / 4, i = index % 4, pair = Codes::pair(step, i);
    const u32 group = codes.groups[step / Codes::STEPS_IN_GROUP][i % 2], scale = firsts(group, group);
    const u32 offset = Act::multiply(seconds(group, group), Act::multiply(scale, LOW_UNIT | 0x80008000));
    const u32 masked = codes.word(step, i) >> pair / 2 * 8 & (pair % 2 ? 0x00f000f0 : 0x000f000f);
    a[step][i] = Act::fma(masked, Act::multiply(scale, pair % 2 ? HIGH_UNIT : LOW_UNIT), offset);
  }
}

// Starts c += weights · tokens for the k-tile in a slot, or c = that for a tile's first.
template <int SUMS>
DEVICE void start_k_tile(float (&c)[SUMS], u32 (&a)[4][4], u32 slot, int warp, bool first) {
  const u32 weights = slot + IN_BYTES;
  const u64 in = tile_descriptor(slot);
  if constexpr (SHRINKS_INT4) load_shrunk_int4(a, weights + warp * K_TILE_BYTES);
  else if constexpr (HAS_GROUPS) load_k_tile(a, weights + warp * K_TILE_BYTES);
  begin_wgmma();
  UNROLL for (int step = 0; step < 4; step++) {
#if HAS_GROUPS
    wgmma_tile(c, a[step], in + 2 * step, !first || step > 0);
#else
    wgmma_tile(c, tile_descriptor(weights + warp / 4 * 4 * K_TILE_BYTES) + 2 * step, in + 2 * step, !first || step > 0);
#endif
  }
  commit_wgmma();
}

// Keeps one k-tile's wgmma running while the next is waited for and unpacked.
template <int SUMS>
DEVICE void multiply_overlapped(float (&c)[SUMS], const Tile& tile, int warp, Pipeline& pipeline) {
  Barrier previous;
  auto multiply_k_tile = [&](u32(&a)[4][4], bool first) {
    pipeline.wait_until_filled();
    start_k_tile(c, a, pipeline.buffer(), warp, first);
    wait_for_wgmma<1>();
    if (!first) release(previous);
    previous = pipeline.emptied();
    pipeline.advance();
  };
  u32 even[4][4], odd[4][4];
  for (int k_tile = tile.first_k_tile; k_tile < tile.end_k_tile; k_tile += K_TILES_AT_ONCE) {
    multiply_k_tile(even, k_tile == tile.first_k_tile);
    if constexpr (HAS_GROUPS) multiply_k_tile(odd, false);
  }
  wait_for_wgmma<0>();
  pin(c);
  release(previous);
  UNROLL for (float& sum : c) sum *= SHRINKS_INT4 ? SHRINK : SUM_FACTOR;
}

// For experts with groups, where a warpgroup unpacks while another has the tensor cores. If a wgmma ran on into
// the next round of the loop, as above, the assembler would keep its A registers alive in the code of every
// width, run out of registers, and serialize. The sums start as zeros.
template <int SUMS>
DEVICE void multiply_unpacking(float (&c)[SUMS], const Tile& tile, int warp, Pipeline& pipeline) {
  for (int k_tile = tile.first_k_tile; k_tile < tile.end_k_tile; k_tile++, pipeline.advance()) {
    u32 a[4][4];
    pipeline.wait_until_filled();
    start_k_tile(c, a, pipeline.buffer(), warp, false);
    wait_for_wgmma<0>();
    release(pipeline.emptied());
  }
  pin(c);
  UNROLL for (float& sum : c) sum *= SHRINKS_INT4 ? SHRINK : SUM_FACTOR;
}

// With block scales, the sums are kept in units of the current k-tile's scale, and converted in place
// between two k-tiles. That needs no second set of accumulators, so tiles keep their full size. The
// other warpgroup has the tensor cores meanwhile.
template <int SUMS>
DEVICE void multiply_rescaling(float (&c)[SUMS], const Tile& tile, int warp, Pipeline& pipeline) {
  auto next_scales = [&] {
    pipeline.wait_until_filled();
    return load_k_tile_scales(pipeline.buffer() + IN_BYTES + WEIGHT_BYTES + warp * K_TILE_SCALE_BYTES);
  };
  u32 unused[4][4];
  float2 scales = next_scales();
  for (int k_tile = tile.first_k_tile; k_tile < tile.end_k_tile; k_tile++) {
    const Barrier emptied = pipeline.emptied();
    start_k_tile(c, unused, pipeline.buffer(), warp, k_tile == tile.first_k_tile);
    pipeline.advance();
    const float2 next = k_tile + 1 < tile.end_k_tile ? next_scales() : float2{1, 1};
    const float factors[2] = {__fdividef(scales.x, next.x), __fdividef(scales.y, next.y)};
    scales = next;
    wait_for_wgmma<0>();
    pin(c);
    release(emptied);
    UNROLL for (int i = 0; i < SUMS; i++) c[i] *= factors[i / 2 % 2];
    pin(c);
  }
}

// Finishes a warpgroup's half of each tile. The sums are [row][token], so they pass through shared
// memory, some tokens at a time, and TMA stores them while the next tile is multiplied.
struct Epilogue {
  static constexpr int TOKENS = STAGED_TOKENS, BOX_TOKENS = GROUPED ? TOKEN_MULTIPLE : TOKENS;
  static constexpr int ROW_BYTES = GATED ? 64 : 128;
  static constexpr int BUFFERS = STAGING_BYTES / 2 / (TOKENS * ROW_BYTES);
  u32 staging;
  float* token_scales;  // [256], in shared memory
  int warp, stored = 0;
  float row_scale[2], bias[2], own_token_scale[2];

  // Loads what the tile will need, before the multiplication so that nobody waits for it.
  DEVICE void prepare(const Params& p, const Tile& tile) {
    UNROLL for (int i = 0; i < 2; i++) {
      const int row = tile.weight_row + warp * 16 + i * 8 + lane_index() / 4;
      bias[i] = p.bias && tile.split == 0 ? p.bias[row] : 0;
      if constexpr (IS_FP8 || IS_NVFP4) row_scale[i] = p.row_scales[row];
      if constexpr (IS_FP8)
        own_token_scale[i] = p.token_scales[tile.token + min(i * 128 + int(threadIdx.x) % 128, tile.tokens - 1)];
    }
  }

  // Two neighbouring tokens' outputs for the upper or lower eight rows of the warp.
  DEVICE float2 linear(const float* c, int token, int half) const {
    const float x = c[token / 2 + half * 2], y = c[token / 2 + half * 2 + 1];
    if constexpr (!IS_FP8) return {x + bias[half], y + bias[half]};
    const float2 scale = *reinterpret_cast<const float2*>(token_scales + token + lane_index() % 4 * 2);
    return {x * row_scale[half] * scale.x + bias[half], y * row_scale[half] * scale.y + bias[half]};
  }

  DEVICE u32 output(const float* c, int token, int half) const {
    const float2 y = linear(c, token, half);
    if constexpr (!GATED) return Act::pack(activate(y.x), activate(y.y));
    const float2 up = linear(c, token, 1);
    return Act::pack(activate(y.x, up.x), activate(y.y, up.y));
  }

  template <int SUMS>
  DEVICE void store(const Params& p, const Tile& tile, const float (&c)[SUMS]) {
    const bool leader = threadIdx.x % 128 == 0;
    const int row = lane_index() % 16, column = (tile.row + warp / 4 * 64) / (GATED ? 2 : 1);
    if constexpr (IS_FP8) {
      UNROLL for (int i = 0; i < 2; i++) token_scales[i * 128 + threadIdx.x % 128] = own_token_scale[i];
    }
    UNROLL for (int first = 0; first < 2 * SUMS; first += TOKENS) {
      const int tokens = min(2 * SUMS - first, TOKENS);
      const u32 buffer = staging + stored++ % BUFFERS * TOKENS * ROW_BYTES;
      if (leader) wait_for_box_sources<BUFFERS - 1>();
      sync_warpgroup(warp / 4);
      UNROLL for (int token = 0; token < tokens; token += 16) {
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
      if (!leader) continue;
      UNROLL for (int box = 0; box < tokens; box += BOX_TOKENS) {
        if (GROUPED && first + box >= tile.tokens) break;
        store_box(p.out_map, column, tile.split * p.split_tokens + tile.token + first + box, buffer + box * ROW_BYTES,
                  !GROUPED && p.output == ADD_TO_RESIDUAL);
      }
      end_box_group();
    }
  }
};

// Takes the narrowest wgmma that covers the tile's tokens.
template <int TOKENS = TOKEN_MULTIPLE>
DEVICE void compute(const Params& p, const Tile& tile, int tokens, int warp, Pipeline& pipeline, Epilogue& epilogue) {
  if constexpr (TOKENS < TILE) {
    if (tokens > TOKENS) return compute<TOKENS + TOKEN_MULTIPLE>(p, tile, tokens, warp, pipeline, epilogue);
  }
  float c[TOKENS / 2];
  // Even where the first wgmma ignores the sums, undefined ones would keep registers in every branch.
  if constexpr (GROUPED)
    UNROLL for (float& sum : c) sum = 0;
  if constexpr (HAS_BLOCK_SCALES) multiply_rescaling(c, tile, warp, pipeline);
  else if constexpr (HAS_GROUPS && GROUPED) multiply_unpacking(c, tile, warp, pipeline);
  else multiply_overlapped(c, tile, warp, pipeline);
  if constexpr (IS_NVFP4) scale_rows(c, epilogue.row_scale[0], epilogue.row_scale[1]);
  if (!GROUPED && p.output == PARTIALS) store_partials(p, tile, warp, c);
  else epilogue.store(p, tile, c);
}

// Small tiles leave registers for the pass that follows, so that it can start early.
constexpr bool NEEDS_ALL_REGISTERS = TILE > 128;
constexpr int LOADER_REGISTERS = GROUPED || HAS_BLOCK_SCALES ? 56 : 40;
constexpr int THREAD_BOUND = NEEDS_ALL_REGISTERS ? 384 : RESIDENT_BLOCKS > 1 ? 320 : 512;

extern "C" __global__ void __cluster_dims__(CLUSTER, 1, 1) __launch_bounds__(THREAD_BOUND, RESIDENT_BLOCKS)
    gemm(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) u8 shared[];  // the ring, staging, token scales, barriers
  constexpr int STAGING = SLOTS * Pipeline::BYTES, SCALES = STAGING + STAGING_BYTES, BARRIERS = SCALES + 2048;
  Pipeline pipeline{shared_address(shared), shared_address(shared) + BARRIERS, SLOTS};
  if ((HAS_GROUPS || HAS_BLOCK_SCALES) && threadIdx.x == 256) prefetch_map(p.weight_map);
  pipeline.init(2, CONSUMER_WARPS * CLUSTER);
  fence_for_async_readers();
  if constexpr (CLUSTER > 1) sync_cluster();
  else __syncthreads();
  let_next_kernel_start_after_routing();

  const int warp = warp_index();
  if (warp >= CONSUMER_WARPS) {
    if constexpr (NEEDS_ALL_REGISTERS) give_up_registers<LOADER_REGISTERS>();
    if (warp == CONSUMER_WARPS && elect_one()) load_weights(p, pipeline);
    if (warp == CONSUMER_WARPS + 1 && elect_one()) load_inputs(p, pipeline);
  } else {
    if constexpr (NEEDS_ALL_REGISTERS) take_registers<(504 - LOADER_REGISTERS) / 2>();
    Epilogue epilogue{shared_address(shared) + STAGING + warp / 4 * (STAGING_BYTES / 2),
                      reinterpret_cast<float*>(shared + SCALES) + warp / 4 * 256, warp};
    wait_for_earlier_kernels();
    for_each_tile(p, [&](const Tile& tile) {
      // The shuffle tells the compiler that a whole warp takes the same wgmma.
      const int tokens = GROUPED ? __shfl_sync(ALL_LANES, tile.tokens, 0) : TILE;
      epilogue.prepare(p, tile);
      compute(p, tile, tokens, warp, pipeline, epilogue);
      __syncwarp();
    });
    wait_for_box_sources<0>();
  }
  // A block's barriers must outlive its partner's last arrival.
  if constexpr (CLUSTER > 1) sync_cluster();
}
