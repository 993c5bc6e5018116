// The form of gemm.cu for sm_80 and later: cp.async and mma.sync.

DEVICE void fill_slot(const Params& p, const Tile& tile, int k_tile, u32 slot, Barrier filled) {
  for (int chunk = threadIdx.x; chunk < IN_BYTES / 16; chunk += 128) {
    const int token = tile.token + chunk / 8, byte = k_tile * 128 + chunk % 8 * 16;
    const bool present = chunk / 8 < tile.tokens && byte < p.in_stride;
    copy_async(slot + swizzled(chunk / 8, chunk % 8),
               p.in + (present ? u64(p.first_token + token) * p.in_stride + byte : 0), present);
  }
  for (int chunk = threadIdx.x; chunk < WEIGHT_BYTES / 16; chunk += 128) {
    const int panel = chunk / (K_TILE_BYTES / 16);
    copy_k_tile_chunk(slot + IN_BYTES + panel * K_TILE_BYTES,
                      p.weights + u64(tile.weight_row / 16 + panel) * p.panel_bytes, p.panel_bytes, k_tile,
                      chunk % (K_TILE_BYTES / 16));
  }
  filled.arrive_after_copies();
}

// The experts' epilogue. Dense GEMMs leave theirs to row_pass.cu, as cuBLASLt must.
DEVICE void store_finished(const Params& p, const Tile& tile, int warp, const float (&c)[TILE / 2]) {
  const int row = lane_index() / 4, column = (tile.row + warp * 16) / (GATED ? 2 : 1) + row;
  const int weight_row = tile.weight_row + warp * 16 + row;
  const float* row_scales = p.row_scales + weight_row;
  const float2 bias = p.bias ? float2{p.bias[weight_row], p.bias[weight_row + 8]} : float2{};
  UNROLL for (int i = 0; i < TILE / 4; i++) {
    const int token = i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
    if (token >= tile.tokens || column >= p.outputs) continue;
    float upper = c[i / 2 * 4 + i % 2], lower = c[i / 2 * 4 + i % 2 + 2];
    if constexpr (IS_FP8) {
      const float token_scale = p.token_scales[tile.token + token];
      upper *= token_scale * row_scales[0], lower *= token_scale * row_scales[8];
    }
    upper += bias.x, lower += bias.y;
    u16* out = static_cast<u16*>(p.out) + u64(tile.token + token) * p.outputs + column;
    out[0] = Act::narrow(GATED ? activate(upper, lower) : activate(upper));
    if (!GATED && column + 8 < p.outputs) out[8] = Act::narrow(activate(lower));
  }
}

extern "C" __global__ void __launch_bounds__(384, 1) gemm(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) u8 shared[];
  Pipeline pipeline{shared_address(shared), shared_address(shared) + SLOTS * Pipeline::BYTES, SLOTS};
  pipeline.init(128, CONSUMER_WARPS);
  __syncthreads();
  let_next_kernel_start_after_routing();
  wait_for_earlier_kernels();

  const int warp = warp_index() - 4;
  if (warp < 0) {
    produce(p, pipeline,
            [&](const Tile& tile, int k_tile, u32 slot, Barrier filled) { fill_slot(p, tile, k_tile, slot, filled); });
    finish_copies();
    return;
  }
  for_each_tile(p, [&](const Tile& tile) {
    float c[TILE / 2] = {};
    for (int k_tile = tile.first_k_tile; k_tile < tile.end_k_tile; k_tile++, pipeline.advance()) {
      pipeline.wait_until_filled();
      u32 a[4][4];
      load_k_tile(a, pipeline.buffer() + IN_BYTES + warp * K_TILE_BYTES);
      UNROLL for (int step = 0; step < 4; step++) multiply_by_rows<Operand, TILE>(c, a[step], pipeline.buffer(), step);
      __syncwarp();
      if (lane_index() == 0) pipeline.emptied().arrive();
    }
    UNROLL for (float& sum : c) sum *= SUM_FACTOR;
    if constexpr (IS_NVFP4) {
      const float* row_scales = p.row_scales + tile.weight_row + warp * 16 + lane_index() / 4;
      scale_rows(c, row_scales[0], row_scales[8]);
    }
    if constexpr (GROUPED) store_finished(p, tile, warp, c);
    else store_partials(p, tile, warp, c);
    __syncwarp();
  });
}
