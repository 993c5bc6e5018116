// Attention for rows of one token, with the rotation and the cache write. A block takes one piece
// of a row's past for up to eight query heads of one KV head, and its warps take tiles in turn.
//
// Keys and values go from memory straight into the A operand, and the heads are the B operand, so
// the loop needs no shared memory and no barrier. The token's own key and value join at the end,
// which lets the first tiles load before the previous kernel has ended.
//
// Constants: MAX_THREADS, and those of kv.cuh.
#include "kv.cuh"

struct alignas(16) Piece {
  int token, slot, begin, end;  // positions before the token's own
  int index, count;             // among the row's pieces; a count of 0 is padding
  int first_partial;            // of the row, when it has several pieces
};

constexpr int BATCH = GROUP < 8 ? GROUP : 8;  // query heads of a block
constexpr int BATCHES = ceil_div(GROUP, BATCH);

// A softmax-weighted sum of values that can still take more terms.
struct alignas(16) Partial {
  float sum[DIM];
  float highest, total;
};

struct Params {
  Layer layer;
  const Piece* pieces;
  Partial* partials;  // [partial][gridDim.x][BATCH]
  u32* finished;      // [partial][gridDim.x], zero between launches
};

constexpr int PARTS = KV_ROW_BYTES <= 128 ? 2 : 1;  // of 16 positions, in a tile
constexpr int TILE = 16 * PARTS;
constexpr int WORDS = DIM / 16;  // pairs of a value row that one lane holds; twice as many of a key row

// One lane's share of a row of the cache, which LANES lanes read side by side.
template <int LANES>
struct Share {
  static constexpr int BYTES = KV_ROW_BYTES / LANES, LOAD_BYTES = BYTES < 16 ? BYTES : 16;
  static constexpr int PAIRS_IN_LOAD = LOAD_BYTES / (KV_FP8 ? 2 : 4);
  u32 words[BYTES / 4];

  DEVICE void load(const u8* row, int lane) {
    UNROLL for (int i = 0; i < BYTES / LOAD_BYTES; i++) {
      const u8* from = row + (i * LANES + lane) * LOAD_BYTES;
      u32* w = words + i * 4;
#define LOAD "ld.global.L1::no_allocate.L2::cache_hint.L2::128B"
      if constexpr (LOAD_BYTES == 16)
        asm volatile(LOAD ".v4.u32 {%0,%1,%2,%3}, [%4], %5;" : "=r"(w[0]), "=r"(w[1]), "=r"(w[2]), "=r"(w[3]) : "l"(from), "l"(read_once_policy()));
      else
        asm volatile(LOAD ".v2.u32 {%0,%1}, [%2], %3;" : "=r"(w[0]), "=r"(w[1]) : "l"(from), "l"(read_once_policy()));
#undef LOAD
    }
  }

  DEVICE u32 pair(int i) const {
    if constexpr (KV_FP8) return FP8::to_f16(words[i / 2] >> i % 2 * 16);
    else return words[i];
  }

  // Which pair of the row pair(i) is.
  static DEVICE int place(int lane, int i) { return (i / PAIRS_IN_LOAD * LANES + lane) * PAIRS_IN_LOAD + i % PAIRS_IN_LOAD; }
};

DEVICE u32 transposed(u32 matrix) {
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(matrix));
  return matrix;
}

// One warp's walk over its tiles. A lane's sums are for two heads, 2·(lane%4) and the next.
struct Walk {
  const Layer& layer;
  const Piece& piece;
  int kv_head;
  int blocks[PARTS];
  Share<4> keys[PARTS][2];
  Share<8> values[PARTS][4];
  float sums[WORDS][4] = {}, highest[2] = {NO_SCORE, NO_SCORE}, total[2] = {};

  DEVICE bool holds(int position) const { return (!WINDOW || position >= piece.begin) && position < piece.end; }

  // A position outside the piece reads one inside it: what the cache holds there may be NaN, which
  // a weight of zero would not cancel.
  DEVICE int inside(int position) const { return min(WINDOW ? max(position, piece.begin) : position, piece.end - 1); }

  DEVICE void look_up(int tile) {
    if (tile >= piece.end) return;
    UNROLL for (int part = 0; part < PARTS; part++) blocks[part] = layer.block_of(piece.slot, inside(tile + part * 16));
  }

  DEVICE const u8* key_row(int tile, int part, int row) const { return layer.key_row(blocks[part], kv_head, inside(tile + part * 16 + row)); }

  DEVICE void load_keys(int tile) {
    if (tile >= piece.end) return;
    UNROLL for (int part = 0; part < PARTS; part++)
      UNROLL for (int i = 0; i < 2; i++) keys[part][i].load(key_row(tile, part, i * 8 + lane_index() / 4), lane_index() % 4);
  }

  DEVICE void load_values(int tile) {
    if (tile >= piece.end) return;
    UNROLL for (int part = 0; part < PARTS; part++)
      UNROLL for (int i = 0; i < 4; i++)
        values[part][i].load(key_row(tile, part, i / 2 * 8 + lane_index() % 4 * 2 + i % 2) + K_TO_V_BYTES, lane_index() / 4);
  }

  DEVICE void score(float (&scores)[PARTS][4], const u32 (&q)[2 * WORDS], int tile) const {
    UNROLL for (int part = 0; part < PARTS; part++) {
      const auto& [upper, lower] = keys[part];
      UNROLL for (int i = 0; i < 2 * WORDS; i += 2)
        Operand::mma(scores[part], {upper.pair(i), lower.pair(i), upper.pair(i + 1), lower.pair(i + 1)}, q[i], q[i + 1]);
      UNROLL for (int i = 0; i < 4; i++)
        scores[part][i] = holds(tile + part * 16 + i / 2 * 8 + lane_index() / 4) ? capped(scores[part][i]) : -INFINITY;
    }
  }

  DEVICE void accumulate(float (&scores)[PARTS][4]) {
    UNROLL for (int head = 0; head < 2; head++) {
      float top = highest[head];
      UNROLL for (int part = 0; part < PARTS; part++) top = fmaxf(top, fmaxf(scores[part][head], scores[part][head + 2]));
      top = warp_reduce<8, 4>(top, Max{});
      const float decay = weight_of(highest[head], top);
      highest[head] = top;
      total[head] *= decay;
      UNROLL for (int i = 0; i < 2 * WORDS; i++) sums[i / 2][i % 2 * 2 + head] *= decay;
      UNROLL for (int i = 0; i < 2 * PARTS; i++) {
        float& score = scores[i / 2][i % 2 * 2 + head];
        total[head] += score = weight_of(score, top);
      }
    }
    UNROLL for (int part = 0; part < PARTS; part++) {
      const u32 upper = transposed(Operand::pack(scores[part][0], scores[part][1]));
      const u32 lower = transposed(Operand::pack(scores[part][2], scores[part][3]));
      UNROLL for (int i = 0; i < WORDS; i++) {
        const u32 v0 = values[part][0].pair(i), v1 = values[part][1].pair(i), v2 = values[part][2].pair(i), v3 = values[part][3].pair(i);
        Operand::mma(sums[i], {__byte_perm(v0, v1, 0x5410), __byte_perm(v0, v1, 0x7632), __byte_perm(v2, v3, 0x5410), __byte_perm(v2, v3, 0x7632)},
                     upper, lower);
      }
    }
  }

  DEVICE void store(Partial* to) const {
    UNROLL for (int i = 0; i < 2; i++) {
      const int head = lane_index() % 4 * 2 + i;
      const float whole = warp_reduce<8, 4>(total[i], Sum{});
      if (head >= BATCH) continue;
      UNROLL for (int word = 0; word < WORDS; word++)
        reinterpret_cast<float2*>(to[head].sum)[Share<8>::place(lane_index() / 4, word)] = {sums[word][i], sums[word][i + 2]};
      to[head].highest = highest[i];
      to[head].total = whole;
    }
  }
};

// One octet of the merger of several Partials.
struct Merger {
  Octet sum{};
  float highest = NO_SCORE, total = 0;

  DEVICE void add(const Octet& other_sum, float other_highest, float other_total) {
    const float top = fmaxf(highest, other_highest), own = weight_of(highest, top), other = weight_of(other_highest, top);
    sum = sum * own + other_sum * other;
    total = total * own + other_total * other;
    highest = top;
  }

  DEVICE void add(const Partial& partial, int octet) { add(Octet::load(partial.sum + octet * 8), partial.highest, partial.total); }
  DEVICE uint4 result() const { return (sum * (1 / total)).pack(); }
};

// Calls visit(index, octet, is real) for the octets of `count` heads, by whole warps.
template <class Visit>
DEVICE void for_each_octet(int count, Visit visit) {
  for (int i = threadIdx.x; i - lane_index() < count * OCTETS; i += blockDim.x)
    visit(min(i / OCTETS, count - 1), i % OCTETS, i < count * OCTETS);
}

// Reports whether this block is the last of its row's pieces to get here.
DEVICE bool finishes_last(u32* finished, int pieces) {
  __threadfence();
  __syncthreads();
  const bool last = __syncthreads_or(threadIdx.x == 0 && atomicInc(finished, pieces - 1) == pieces - 1);
  __threadfence();
  return last;
}

extern "C" __global__ void __launch_bounds__(MAX_THREADS, 1) generation_attention(const __grid_constant__ Params p) {
  extern __shared__ Partial of_warp[];       // [warp][BATCH]
  __shared__ uint4 own[BATCH + 2][OCTETS];  // the token's q, k and v
  const Layer& layer = p.layer;
  const Piece piece = p.pieces[blockIdx.y];
  Trace trace;
  let_next_kernel_start();
  if (piece.count == 0) return;
  const int kv_head = blockIdx.x / BATCHES, first_head = kv_head * GROUP + blockIdx.x % BATCHES * BATCH;
  const int heads = min(BATCH, (kv_head + 1) * GROUP - first_head), warps = blockDim.x / 32, stride = warps * TILE;
  const bool has_own = piece.index == piece.count - 1;

  Walk walk{layer, piece, kv_head};
  int tile = piece.begin / 16 * 16 + warp_index() * TILE;
  const int own_block = has_own ? layer.block_of(piece.slot, piece.end) : 0;
  walk.look_up(tile);
  walk.load_keys(tile);
  walk.load_values(tile);
  walk.look_up(tile + stride);
#if PREFETCH_TILES > 0
  if (gridDim.y <= 64) {
    for (int position = piece.begin + stride + threadIdx.x; position < min(piece.end, piece.begin + PREFETCH_TILES * 16); position += blockDim.x) {
      const u8* row = layer.key_row(layer.block_of(piece.slot, position), kv_head, position);
      UNROLL for (int byte = 0; byte < KV_ROW_BYTES; byte += 64) prefetch(row + byte), prefetch(row + K_TO_V_BYTES + byte);
    }
  }
#endif

  wait_for_earlier_kernels();
  trace.mark(1);
  for_each_octet(BATCH + 2, [&](int index, int octet, bool real) {
    const int head = index < BATCH ? first_head + min(index, heads - 1) : HEADS + (index - BATCH) * KV_HEADS + kv_head;
    const Octet y = prepare_octet(layer, piece.token, head, octet);
    if (real && index < BATCH) own[index][octet] = y.pack<Operand>();
    else if (real && has_own)
      own[index][octet] = write_octet(layer.key_row(own_block, kv_head, piece.end) + (index - BATCH) * K_TO_V_BYTES, octet, y);
  });
  __syncthreads();

  trace.mark(2);
  u32 q[2 * WORDS];
  UNROLL for (int i = 0; i < 2 * WORDS; i++)
    q[i] = reinterpret_cast<const u32*>(own[min(lane_index() / 4, BATCH - 1)])[Share<4>::place(lane_index() % 4, i)];
  for (; tile < piece.end; tile += stride) {
    float scores[PARTS][4] = {};
    walk.score(scores, q, tile);
    walk.load_keys(tile + stride);
    walk.accumulate(scores);
    walk.load_values(tile + stride);
    walk.look_up(tile + 2 * stride);
  }
  walk.store(of_warp + warp_index() * BATCH);
  __syncthreads();

  trace.mark(3);
  auto partial = [&](int index, int head) -> Partial& {
    return p.partials[((piece.first_partial + index) * gridDim.x + blockIdx.x) * BATCH + head];
  };
  for_each_octet(heads, [&](int head, int octet, bool real) {
    Merger merger;
    if (has_own) {
      const float score = Octet::unpack<Operand>(own[head][octet]).dot(Octet::unpack<Operand>(own[BATCH][octet]));
      merger = {Octet::unpack<Operand>(own[BATCH + 1][octet]), capped(warp_reduce<OCTETS>(score, Sum{})), 1};
    }
    for (int warp = 0; warp < warps; warp++) merger.add(of_warp[warp * BATCH + head], octet);
    if (!real) return;
    if (piece.count == 1) return store_output(layer, piece.token, first_head + head, octet, merger.result());
    Partial& to = partial(piece.index, head);
    merger.sum.store(to.sum + octet * 8);
    to.highest = merger.highest;
    to.total = merger.total;
  });

  trace.end(3, layer.cache);
  if (piece.count == 1 || !finishes_last(p.finished + piece.first_partial * gridDim.x + blockIdx.x, piece.count)) return;
  for_each_octet(heads, [&](int head, int octet, bool real) {
    Merger merger;
#pragma unroll 8
    for (int index = 0; index < piece.count; index++) merger.add(partial(index, head), octet);
    if (real) store_output(layer, piece.token, first_head + head, octet, merger.result());
  });
}
