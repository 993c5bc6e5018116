// The up-projections of MLA: a GEMM for each head, with that head's own weights. A block computes ROWS × COLS of one.
//
//   PRODUCT          rows                 input                result
//   ABSORB           listed tokens        q                    absorbed queries
//   PROJECT          listed tokens        sums of latents      the layer's output
//   EXPAND_KEYS      cached positions     latents              keys, with the rotated key copied after each
//   EXPAND_VALUES    cached positions     latents              values
//
// Expanded keys and values are stored as latent_prefill.cu wants them in shared memory, PREFILL_TILE positions at a
// time.
//
// Constants: PRODUCT, ROWS, COLS, SLOTS, PREFILL_TILE, and those of latent.cuh and weights.cuh.
#include "latent.cuh"
#include "weights.cuh"

enum Product { ABSORB, PROJECT, EXPAND_KEYS, EXPAND_VALUES };

// A sequence whose first `end` positions are expanded, into the context tiles from first_tile on.
struct alignas(16) Context {
  int slot, end, first_tile;
};

struct Params {
  Layer layer;
  const u8* weights;
  u8* scratch;  // [listed token][head][PADDED_RANK], or [head - first_head][context tile]
  const int* tokens;
  const Context* contexts;
  int count;  // of tokens or of contexts, which are at most THREADS
  int context_tiles, first_head, heads;
  int weight_rows, panel_bytes;  // of one head's matrix
};

constexpr bool EXPANDS = PRODUCT == EXPAND_KEYS || PRODUCT == EXPAND_VALUES;
// The keys' matrix has a row for each number of the latent, so expansion reads it transposed.
constexpr bool TRANSPOSED = PRODUCT == EXPAND_KEYS;
constexpr int THREADS = 2 * ROWS, DEPTH = PRODUCT == ABSORB ? KEY_DIM : RANK, STEPS = ceil_div(DEPTH, 64);
constexpr int OUTPUTS = PRODUCT == ABSORB        ? PADDED_RANK
                        : PRODUCT == PROJECT     ? VALUE_DIM
                        : PRODUCT == EXPAND_KEYS ? 64 * KEY_PANELS
                                                 : 64 * VALUE_PANELS;
constexpr int COLUMN_TILES = ceil_div(OUTPUTS, COLS), SLOT_BYTES = (ROWS + COLS) * 128;
static_assert(!EXPANDS || ROWS == CONTEXT_TILE);
static_assert(ceil_div(COLS, 64) * ROWS * 128 <= SLOTS * SLOT_BYTES, "the results leave through the slots");

// A thread moves one chunk of each panel of four rows, on their way in and on their way out.
struct Block {
  const Params& p;
  int column, head, tile, chunk;
  const u8* from[4];  // null past the last row
  u8* to[4];

  static DEVICE int row(int i) { return threadIdx.x / 8 + i * (THREADS / 8); }

  DEVICE explicit Block(const Params& p) : p(p), chunk(threadIdx.x % 8) {
    column = blockIdx.x % COLUMN_TILES * COLS;
    head = p.first_head + blockIdx.x / COLUMN_TILES % p.heads;
    tile = blockIdx.x / COLUMN_TILES / p.heads;
    if constexpr (EXPANDS) find_positions();
    else find_tokens();
  }

  DEVICE void find_positions() {
    const Context context =
        p.contexts[__syncthreads_count(threadIdx.x < p.count && p.contexts[threadIdx.x].first_tile <= tile) - 1];
    u8* expanded = p.scratch + (u64(head - p.first_head) * p.context_tiles + tile) * (CONTEXT_TILE * EXPANDED_BYTES);
    UNROLL for (int i = 0; i < 4; i++) {
      const int position = (tile - context.first_tile) * CONTEXT_TILE + row(i);
      from[i] = position < context.end ? p.layer.row(context.slot, position) : nullptr;
      to[i] = expanded + row(i) / PREFILL_TILE * (PREFILL_TILE * EXPANDED_BYTES);
    }
  }

  DEVICE void find_tokens() {
    UNROLL for (int i = 0; i < 4; i++) {
      const int index = tile * ROWS + row(i);
      from[i] = to[i] = nullptr;
      if (index >= p.count) continue;
      u8* absorbed = p.scratch + (u64(index) * HEADS + head) * (2 * PADDED_RANK);
      from[i] = PRODUCT == ABSORB ? reinterpret_cast<const u8*>(p.layer.query(p.tokens[index], head)) : absorbed;
      to[i] = PRODUCT == ABSORB ? absorbed : reinterpret_cast<u8*>(p.layer.result(p.tokens[index], head));
    }
  }

  DEVICE void load_inputs(u32 slot, int step) const {
    const int octet = step * 8 + chunk;
    UNROLL for (int i = 0; i < 4; i++) {
      const bool present = from[i] && octet * 8 < DEPTH;
      copy_async(slot + swizzled(row(i), chunk), present ? from[i] + octet * 16 : p.weights, present);
    }
  }

  DEVICE void load_weights(u32 slot, int step) const {
    const u32 weights = slot + ROWS * 128;
    UNROLL for (int i = 0; i < COLS * 8 / THREADS; i++) {
      const int own = TRANSPOSED ? row(i) % 64 : row(i), panel = TRANSPOSED ? column / 64 + row(i) / 64 : step;
      const int matrix_row = head * p.weight_rows + (TRANSPOSED ? step * 64 : column) + own;
      const bool present = !TRANSPOSED || panel < KEY_PANELS;
      copy_async(weights + swizzled(row(i), chunk),
                 p.weights + (present ? chunk_offset(matrix_row, panel * 8 + chunk, p.panel_bytes) : 0), present);
    }
  }

  // Stores 16 bytes of one of the thread's rows. The rows past a context's end get their zeros, as masking needs.
  DEVICE void store(int i, int octet, uint4 v) const {
    if constexpr (EXPANDS) *reinterpret_cast<uint4*>(to[i] + place<PREFILL_TILE>(row(i) % PREFILL_TILE, octet)) = v;
    else if (to[i]) reinterpret_cast<uint4*>(to[i])[octet] = v;
  }
};

DEVICE void multiply(float (&sums)[COLS / 2], u32 slot, int warp) {
  const u32 weights = slot + ROWS * 128;
#if HOPPER
  pin(sums);
  begin_wgmma();
  UNROLL for (int k = 0; k < 4; k++)
    wgmma_tile(sums, tile_descriptor(slot + warp / 4 * 64 * 128) + k * 2,
               TRANSPOSED ? tile_descriptor(weights, 64 * 128) + k * 128 : tile_descriptor(weights) + k * 2, true);
  commit_wgmma();
  wait_for_wgmma<0>();
  pin(sums);
#else
  UNROLL for (int k = 0; k < 4; k++) {
    u32 a[4];
    load_a_operand(a, slot + warp * 16 * 128, k);
    if constexpr (TRANSPOSED) {
      UNROLL for (int octet = 0; octet < COLS / 8; octet += 2) {
        u32 b[4];
        load_matrices_transposed(b, weights + place<64>(k * 16 + lane_index() % 16, octet + lane_index() / 16));
        Act::mma(sums + octet * 4, a, b[0], b[1]);
        Act::mma(sums + octet * 4 + 4, a, b[2], b[3]);
      }
    } else {
      multiply_by_rows<Act, COLS>(sums, a, weights, k);
    }
  }
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) latent_gemm(const __grid_constant__ Params p) {
  extern __shared__ __align__(1024) u8 shared[];
  const u32 slots = shared_address(shared);
  const int warp = warp_index(), lane = lane_index();
  const Block block(p);
  UNROLL for (int step = 0; step < SLOTS; step++) block.load_weights(slots + step * SLOT_BYTES, step);
  wait_for_earlier_kernels();
  let_next_kernel_start();  // only now, so that attention may read the whole cache before it waits
  UNROLL for (int step = 0; step < SLOTS; step++) {
    block.load_inputs(slots + step * SLOT_BYTES, step);
    end_copy_group();
  }
  if (PRODUCT == EXPAND_KEYS && block.column == 0) {
    UNROLL for (int i = 0; i < 4; i++) {
      const uint4* key = reinterpret_cast<const uint4*>(block.from[i]) + PADDED_RANK / 8 + block.chunk;
      block.store(i, KEY_PANELS * 8 + block.chunk, block.from[i] ? __ldcg(key) : uint4{});
    }
  }

  float sums[COLS / 2] = {};
  UNROLL for (int step = 0; step < STEPS; step++) {
    const u32 slot = slots + step % SLOTS * SLOT_BYTES;
    wait_for_copy_groups<SLOTS - 1>();
    fence_for_async_readers();
    __syncthreads();
    multiply(sums, slot, warp);
    if (step + SLOTS < STEPS) {
      __syncthreads();
      block.load_weights(slot, step + SLOTS);
      block.load_inputs(slot, step + SLOTS);
    }
    end_copy_group();
  }

  __syncthreads();
  UNROLL for (int i = 0; i < COLS / 2; i += 2)
    store_shared(slots + place<ROWS>(warp * 16 + i / 2 % 2 * 8 + lane / 4, i / 4) + lane % 4 * 4,
                 Act::pack(sums[i], sums[i + 1]));
  __syncthreads();
  constexpr int FIRST_OCTET = PRODUCT == EXPAND_VALUES ? (KEY_PANELS + 1) * 8 : 0;
  for (int octet = block.chunk; octet < COLS / 8 && block.column + octet * 8 < OUTPUTS; octet += 8)
    UNROLL for (int i = 0; i < 4; i++)
      block.store(i, FIRST_OCTET + block.column / 8 + octet, load_shared(slots + place<ROWS>(Block::row(i), octet)));
}
