// The recurrence for long rows, a chunk at a time on the tensor cores (arXiv:2412.06464 and 2405.21060). With
// γ the decay since the chunk's start, a token to each row of Q, K, V and U, and q and k normalized:
//
//   U = T (V - γ K S)           T = (I + A)⁻¹ diag(β), with A[i][j] = β[i] γ[i]/γ[j] k[i]·k[j] for j < i
//   O = γ Q S + P U             P[i][j] = γ[i]/γ[j] q[i]·k[j] for j ≤ i
//   S = γ[last] S + Kᵀ (γ[last]/γ U)
//
// In Mamba-2, U is Δ V. T and P do not depend on the state, so factor_chunks computes those of all chunks side by
// side. scan_chunks then goes through a row's chunks in order. It works on the transposes, so that each product's
// accumulator is the A operand of the next, and a warp needs nothing from any other:
//
//   Sᵀ, [16 values][KEY_DIM] ── × Kᵀ ──> [16][CHUNK] ── × Tᵀ ──> Uᵀ ── × Pᵀ ──> Oᵀ
//      ^           └──────────── × Qᵀ ───────────────────────────│──────────────┘
//      └───────────────────────────────────────────── × K ───────┘
//
// Constants: SLOTS, HOST_SLOT_BYTES and HOST_FACTORS_BYTES (what the host has reserved), and those of recurrence.cuh.
#include "recurrence.cuh"

// All that scan_chunks needs of one chunk and head besides q, k and v, which it multiplies as they are. Their
// normalization, and Mamba-2's Δ, are folded into these.
struct alignas(16) Factors {
  u16 t[CHUNK][CHUNK], p[CHUNK][CHUNK];
  struct Scalars {
    float of_keys[CHUNK], of_queries[CHUNK];  // γ, for the products with the state
    float to_end[CHUNK];                      // γ[last]/γ
    float decay[CHUNK];                       // γ
  } scalars;
};

static_assert(sizeof(Factors) == HOST_FACTORS_BYTES);

struct Params {
  const Chunk* chunks;      // of the long rows
  const int* first_chunks;  // of each long row, as an index of chunks
  Factors* factors;         // [chunk][HEADS]
  Recurrence r;
};

constexpr int WARPS = 4, THREADS = 32 * WARPS;
constexpr int TOKEN_TILES = CHUNK / 8;  // of an accumulator

// The products of a chunk's q and k with its k, as two accumulators of 16 rows each.
struct Products {
  float qk[2][4 * TOKEN_TILES] = {}, kk[2][4 * TOKEN_TILES] = {};
  float q_squares[TOKEN_TILES] = {}, k_squares[TOKEN_TILES] = {};  // a lane's terms, for the tokens 8i + lane/4

  // Takes 32 more keys. The order of keys is free, so a lane's 16 bytes of a token are its operands for two steps.
  DEVICE void add(const uint4 (&q)[TOKEN_TILES], const uint4 (&k)[TOKEN_TILES]) {
    auto multiply = [&](float (&c)[2][4 * TOKEN_TILES], const uint4(&a)[TOKEN_TILES]) {
      UNROLL for (int m = 0; m < 2; m++) {
        const uint4 upper = a[2 * m], lower = a[2 * m + 1];
        UNROLL for (int n = 0; n < 2 * m + 2; n++) {
          Act::mma(c[m] + 4 * n, {upper.x, lower.x, upper.y, lower.y}, k[n].x, k[n].y);
          Act::mma(c[m] + 4 * n, {upper.z, lower.z, upper.w, lower.w}, k[n].z, k[n].w);
        }
      }
    };
    multiply(qk, q);
    if constexpr (!DELTA) return;
    multiply(kk, k);
    UNROLL for (int i = 0; i < TOKEN_TILES; i++) {
      q_squares[i] += Octet::unpack(q[i]).dot(Octet::unpack(q[i]));
      k_squares[i] += Octet::unpack(k[i]).dot(Octet::unpack(k[i]));
    }
  }
};

// Returns to lane l the whole sum for token l.
DEVICE float sum_for_own_token(const float (&terms)[TOKEN_TILES]) {
  float own = 0;
  UNROLL for (int i = 0; i < TOKEN_TILES; i++) {
    const float sum = __shfl_sync(ALL_LANES, warp_reduce<4>(terms[i], Sum{}), lane_index() % 8 * 4);
    if (lane_index() / 8 == i) own = sum;
  }
  return own;
}

// One warp for each chunk and head. Wherever a value belongs to a token, lane l has that of token l.
extern "C" __global__ void __launch_bounds__(THREADS) factor_chunks(const __grid_constant__ Params p) {
  __shared__ __align__(16) float as[WARPS][CHUNK][CHUNK + 4];
  const Recurrence& r = p.r;
  const Chunk chunk = p.chunks[blockIdx.x];
  const int lane = lane_index(), warp = warp_index(), head = blockIdx.y * WARPS + warp;
  let_next_kernel_start();
  wait_for_earlier_kernels();
  if (head >= HEADS) return;
  Factors& factors = p.factors[blockIdx.x * HEADS + head];

  const Gates gates = lane < chunk.count ? r.gates(chunk.token + lane, head) : Gates{};
  Products products;
  UNROLL for (int first = 0; first < KEY_DIM; first += 32) {
    uint4 q[TOKEN_TILES] = {}, k[TOKEN_TILES] = {};
    UNROLL for (int i = 0; i < TOKEN_TILES; i++) {
      const int token = 8 * i + lane / 4, key = first + lane % 4 * 8;
      if (token >= chunk.count || key >= KEY_DIM) continue;
      q[i] = r.q.octet(chunk.token + token, r.first_key(head) + key);
      k[i] = r.k.octet(chunk.token + token, r.first_key(head) + key);
    }
    products.add(q, k);
  }

  float log2_decay = gates.log2_decay;  // since the chunk's start
  UNROLL for (int step = 1; step < CHUNK; step *= 2)
    if (const float earlier = __shfl_up_sync(ALL_LANES, log2_decay, step); lane >= step) log2_decay += earlier;
  const float q_scale = query_scale(sum_for_own_token(products.q_squares));
  const float k_scale = key_scale(sum_for_own_token(products.k_squares));
  const float weight = DELTA ? k_scale : gates.strength, decay = fast_exp2(log2_decay);
  factors.scalars.of_keys[lane] = decay * k_scale;
  factors.scalars.of_queries[lane] = decay * q_scale;
  factors.scalars.to_end[lane] = fast_exp2(__shfl_sync(ALL_LANES, log2_decay, CHUNK - 1) - log2_decay) * weight;
  factors.scalars.decay[lane] = decay;

  auto of = [](int token, float x) { return __shfl_sync(ALL_LANES, x, token); };
  UNROLL for (int tile = 0; tile < TOKEN_TILES; tile++) {
    const int i = 8 * tile + lane / 4;
    const float own_decay = of(i, log2_decay), of_p = of(i, q_scale), of_a = of(i, gates.strength * k_scale);
    UNROLL for (int n = 0; n < TOKEN_TILES; n++) {
      float ps[2];
      UNROLL for (int half = 0; half < 2; half++) {
        const int j = 8 * n + lane % 4 * 2 + half, index = 4 * n + tile % 2 * 2 + half;
        const float factor =
            fast_exp2(own_decay - of(j, log2_decay)) * of(j, weight);  // may overflow past the diagonal
        ps[half] = j <= i ? of_p * factor * products.qk[tile / 2][index] : 0;
        if (DELTA) as[warp][i][j] = j < i ? of_a * factor * products.kk[tile / 2][index] : 0;
      }
      *reinterpret_cast<u32*>(&factors.p[i][8 * n + lane % 4 * 2]) = Act::pack(ps[0], ps[1]);
    }
  }
  if constexpr (!DELTA) return;

  // Forward substitution, with a column of T in each lane.
  __syncwarp();
  float t[CHUNK];
  UNROLL for (int i = 0; i < CHUNK; i++) {
    t[i] = i == lane ? gates.strength : 0;
    UNROLL for (int j = 0; j < i; j++) t[i] -= as[warp][i][j] * t[j];
    factors.t[i][lane] = Act::narrow(t[i]);
  }
}

constexpr int KEYS = ceil_div(KEY_DIM, 16) * 16;  // padded with zeros
constexpr int BLOCK_VALUES = 16 * WARPS;

// CHUNK rows of 16-bit numbers in shared memory. The padding puts eight rows into different banks.
template <int COLUMNS>
struct Tile {
  static constexpr int OCTETS = COLUMNS / 8, STRIDE = 2 * COLUMNS + 16;
  alignas(16) u8 bytes[CHUNK * STRIDE];

  DEVICE u32 address(int row, int octet) const { return shared_address(bytes) + row * STRIDE + octet * 16; }

  // Starts copying the first rows and columns of a matrix, and zeros in place of the rest.
  DEVICE void fetch(const u16* from, int stride, int rows, int columns) const {
    UNROLL for (int first = 0; first < CHUNK * OCTETS; first += THREADS) {
      const int i = first + threadIdx.x, row = i / OCTETS, octet = i % OCTETS;
      const bool present = row < rows && octet * 8 < columns;
      if (CHUNK * OCTETS % THREADS == 0 || i < CHUNK * OCTETS)
        copy_async(address(row, octet), present ? from + row * stride + octet * 8 : from, present);
    }
  }

  // c[16][CHUNK] += a · tileᵀ, for the 16 columns of one step. Rows before first_row are known to be zero there.
  DEVICE void multiply_by_rows(float (&c)[4 * TOKEN_TILES], const u32 (&a)[4], int step, int first_row = 0) const {
    const int lane = lane_index();
    UNROLL for (int row = 0; row < CHUNK; row += 16) {
      if (row < first_row) continue;
      u32 b[4];
      load_matrices(b, address(row + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
      Act::mma(c + row / 2, a, b[0], b[1]);
      Act::mma(c + row / 2 + 4, a, b[2], b[3]);
    }
  }
};

struct Slot {
  Tile<KEYS> q, k;
  Tile<BLOCK_VALUES> v;
  Tile<CHUNK> t, p;
  alignas(16) Factors::Scalars scalars;
};
static_assert(sizeof(Slot) == HOST_SLOT_BYTES);

// The A operand for 16 columns of an accumulator.
DEVICE void narrow(u32 (&a)[4], const float* c) {
  UNROLL for (int i = 0; i < 4; i++) a[i] = Act::pack(c[2 * i], c[2 * i + 1]);
}

// Multiplies each token's column of an accumulator by its factor.
DEVICE void scale_tokens(float (&c)[4 * TOKEN_TILES], const float* factors) {
  UNROLL for (int n = 0; n < TOKEN_TILES; n++) {
    const float2 pair = *reinterpret_cast<const float2*>(factors + 8 * n + lane_index() % 4 * 2);
    UNROLL for (int i = 0; i < 4; i++) c[4 * n + i] *= i % 2 ? pair.y : pair.x;
  }
}

// Takes a warp's 16 rows of Sᵀ past one chunk, and computes its part of Oᵀ.
DEVICE void advance(float (&state)[KEYS / 2], float (&out)[4 * TOKEN_TILES], const Slot& slot, int warp, float skip) {
  const int lane = lane_index();
  float u[4 * TOKEN_TILES], recalled[4 * TOKEN_TILES] = {};
  u32 a[4];
  UNROLL for (int step = 0; step < KEYS / 16; step++) {
    narrow(a, state + 8 * step);
    if (DELTA) slot.k.multiply_by_rows(recalled, a, step);
    slot.q.multiply_by_rows(out, a, step);
  }
  scale_tokens(out, slot.scalars.of_queries);

  UNROLL for (int step = 0; step < CHUNK / 16; step++) {
    load_matrices_transposed(a, slot.v.address(16 * step + lane / 16 * 8 + lane % 8, 2 * warp + lane / 8 % 2));
    UNROLL for (int i = 0; i < 4; i++) {
      const float2 pair = Act::unpack(a[i]);
      u[8 * step + 2 * i] = pair.x, u[8 * step + 2 * i + 1] = pair.y;
    }
  }
  UNROLL for (int i = 0; i < 4 * TOKEN_TILES; i++) out[i] += skip * u[i];
  if constexpr (DELTA) {
    scale_tokens(recalled, slot.scalars.of_keys);
    UNROLL for (int i = 0; i < 4 * TOKEN_TILES; i++) recalled[i] = u[i] - recalled[i], u[i] = 0;
    UNROLL for (int step = 0; step < CHUNK / 16; step++) {
      narrow(a, recalled + 8 * step);
      slot.t.multiply_by_rows(u, a, step, 16 * step);
    }
  }
  UNROLL for (int step = 0; step < CHUNK / 16; step++) {
    narrow(a, u + 8 * step);
    slot.p.multiply_by_rows(out, a, step, 16 * step);
  }

  scale_tokens(u, slot.scalars.to_end);
  const float decay = slot.scalars.decay[CHUNK - 1];
  UNROLL for (float& x : state) x *= decay;
  UNROLL for (int step = 0; step < CHUNK / 16; step++) {
    narrow(a, u + 8 * step);
    UNROLL for (int keys = 0; keys < KEYS / 16; keys++) {
      u32 b[4];
      load_matrices_transposed(b, slot.k.address(16 * step + lane % 16, 2 * keys + lane / 16));
      Act::mma(state + 8 * keys, a, b[0], b[1]);
      Act::mma(state + 8 * keys + 4, a, b[2], b[3]);
    }
  }
}

// One block for each long row and each BLOCK_VALUES of a head's values.
extern "C" __global__ void __launch_bounds__(THREADS) scan_chunks(const __grid_constant__ Params p) {
  extern __shared__ __align__(16) u8 shared[];
  Slot* const slots = reinterpret_cast<Slot*>(shared);
  constexpr int BLOCKS_IN_HEAD = ceil_div(VALUE_DIM, BLOCK_VALUES);
  const Recurrence& r = p.r;
  const int first_chunk = p.first_chunks[blockIdx.y];
  const Chunk row = p.chunks[first_chunk];
  const int head = blockIdx.x / BLOCKS_IN_HEAD, first_value = blockIdx.x % BLOCKS_IN_HEAD * BLOCK_VALUES;
  const int lane = lane_index(), warp = warp_index(), chunks = ceil_div(row.row_count, CHUNK);
  const int own_values = VALUE_DIM - first_value - 16 * warp, column = head * VALUE_DIM + first_value + 16 * warp;

  float state[KEYS / 2] = {};
  // Calls visit(a pair of the state's numbers, its place in the block).
  auto each_pair = [&](auto visit) {
    UNROLL for (int i = 0; i < KEYS / 2; i += 2) {
      const int value = i / 2 % 2 * 8 + lane / 4, key = i / 4 * 8 + lane % 4 * 2;
      if (value < own_values && key < KEY_DIM) visit(state + i, (column + value) * KEY_DIM + key);
    }
  };
  if (const float* before = r.state.before(row))
    each_pair([&](float* pair, int place) {
      const float2 stored = *reinterpret_cast<const float2*>(before + place);
      pair[0] = stored.x, pair[1] = stored.y;
    });
  const float skip = r.skip_of(head);
  let_next_kernel_start();
  wait_for_earlier_kernels();

  auto fetch = [&](int chunk) {
    if (chunk < chunks) {
      const Slot& slot = slots[chunk % SLOTS];
      const Factors& factors = p.factors[(first_chunk + chunk) * HEADS + head];
      const int token = row.token + chunk * CHUNK, count = row.row_count - chunk * CHUNK;
      slot.q.fetch(r.q.at(token, r.first_key(head)), r.q.stride, count, KEY_DIM);
      slot.k.fetch(r.k.at(token, r.first_key(head)), r.k.stride, count, KEY_DIM);
      slot.v.fetch(r.v.at(token, head * VALUE_DIM + first_value), r.v.stride, count, VALUE_DIM - first_value);
      if (DELTA) slot.t.fetch(factors.t[0], CHUNK, CHUNK, CHUNK);
      slot.p.fetch(factors.p[0], CHUNK, CHUNK, CHUNK);
      if (threadIdx.x < sizeof(Factors::Scalars) / 16)
        copy_async(shared_address(&slot.scalars) + 16 * threadIdx.x,
                   reinterpret_cast<const uint4*>(&factors.scalars) + threadIdx.x);
    }
    end_copy_group();
  };
  for (int chunk = 0; chunk < SLOTS - 1; chunk++) fetch(chunk);
  for (int chunk = 0; chunk < chunks; chunk++) {
    wait_for_copy_groups<SLOTS - 2>();
    __syncthreads();
    fetch(chunk + SLOTS - 1);
    float out[4 * TOKEN_TILES] = {};
    advance(state, out, slots[chunk % SLOTS], warp, skip);
    UNROLL for (int i = 0; i < 4 * TOKEN_TILES; i += 2) {
      const u32 pair = transposed(Act::pack(out[i], out[i + 1]));
      const int token = chunk * CHUNK + i / 4 * 8 + lane / 4, value = i / 2 % 2 * 8 + lane % 4 * 2;
      if (token < row.row_count && value < own_values)
        *reinterpret_cast<u32*>(r.out + u64(row.token + token) * VALUES + column + value) = pair;
    }
  }
  float* const after = r.state.after(row);
  each_pair([&](float* pair, int place) { *reinterpret_cast<float2*>(after + place) = {pair[0], pair[1]}; });
}
