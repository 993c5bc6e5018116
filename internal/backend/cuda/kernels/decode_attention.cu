// Attention for rows of one token, with the rotation and any cache write. A block takes one partition
// of a row's past for up to eight query heads of one KV head, and its warps take tiles in turn.
//
// Each warp streams its tiles through a ring of its own, so the loop has no block-wide barrier.
// Keys and values are the A operand and the heads the B operand. The token's own key and value join
// at the end, which lets the rings fill before the previous kernel has ended.
//
//   Sᵀ = K Qᵀ, [16 positions][8 heads]             Oᵀ += Vᵀ softmax(S)ᵀ, [DIM][8 heads]
//
//   Lane l holds heads 2·(l%4) and the next, for positions l/4 and l/4 + 8 of S and for DIM/8 numbers of O.
//
// Constants: MAX_THREADS, TILE (positions), SLOTS, and those of kv.cuh.
#include "hopper.cuh"
#include "kv.cuh"

struct alignas(16) Partition {
  int token, slot, begin, end;  // positions before the token's own
  int index, count;             // among the row's partitions; a count of 0 is padding
  int first_partial;            // of the row, when it has several partitions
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
  const Partition* partitions;
  Partial* partials;  // [partial][gridDim.x][BATCH]
  u32* finished;      // [partial][gridDim.x], zero between launches
  // Set if a row's token may be the last of a prefill chunk, so that earlier kernels of this step have written its
  // past.
  int fresh_kv;
};

constexpr int PARTS = TILE / 16;
constexpr int RUN = TILE < BLOCK_SIZE ? TILE : BLOCK_SIZE;  // positions that lie together in the cache
constexpr int TILE_BYTES = TILE * KV_ROW_BYTES, RING_BYTES = SLOTS * 2 * TILE_BYTES;
constexpr int WORDS = DIM / 16;  // pairs of a value row that one lane holds; twice as many of a key row

// One lane's share of a row of the cache, which LANES lanes read side by side.
template <int LANES>
struct alignas(16) Share {
  static constexpr int BYTES = KV_ROW_BYTES / LANES, LOAD_BYTES = BYTES < 16 ? BYTES : 16;
  static constexpr int PAIRS_IN_LOAD = LOAD_BYTES / (KV_FP8 ? 2 : 4);
  u32 words[BYTES / 4];

  DEVICE Share(u32 row, int lane) {
    UNROLL for (int i = 0; i < BYTES / LOAD_BYTES; i++) {
      const u32 from = row + (i * LANES + lane) * LOAD_BYTES;
      if constexpr (LOAD_BYTES == 16) reinterpret_cast<uint4*>(words)[i] = load_shared(from);
      else reinterpret_cast<uint2*>(words)[i] = load_shared_half(from);
    }
  }

  DEVICE u32 pair(int i) const {
    if constexpr (KV_FP8) return FP8::to_f16(words[i / 2] >> i % 2 * 16);
    else return words[i];
  }

  // Which pair of the row pair(i) is.
  static DEVICE int place(int lane, int i) {
    return (i / PAIRS_IN_LOAD * LANES + lane) * PAIRS_IN_LOAD + i % PAIRS_IN_LOAD;
  }
};

// Starts copying a tile's keys, and after them its values. A whole warp calls it.
DEVICE void fetch_tile(const Layer& layer, const Partition& partition, int kv_head, int tile, u32 slot,
                       Barrier filled) {
  if (tile >= partition.end) return;
#if HOPPER
  if (lane_index() > 0) return;
  arrive_expecting(filled, 2 * min(partition.end - tile, TILE) * KV_ROW_BYTES);
#endif
  UNROLL for (int run = 0; run < TILE; run += RUN) {
    const int position = tile + run, bytes = min(partition.end - position, RUN) * KV_ROW_BYTES;
    if (bytes <= 0) break;
    const u8* keys = layer.key_row(layer.block_of(partition.slot, position), kv_head, position);
    UNROLL for (int half = 0; half < 2; half++) {
      const u32 to = slot + half * TILE_BYTES + run * KV_ROW_BYTES;
      const u8* from = keys + half * K_TO_V_BYTES;
#if HOPPER
      load_bytes(to, from, bytes, filled, ordinary_policy());
#else
      for (int byte = lane_index() * 16; byte < bytes; byte += 512) copy_async(to + byte, from + byte);
#endif
    }
  }
  if constexpr (!HOPPER) filled.arrive_after_copies();
}

// One warp's running softmax. A lane's sums are for two heads, 2·(lane%4) and the next.
struct Softmax {
  float sums[WORDS][4] = {}, highest[2] = {NO_SCORE, NO_SCORE}, total[2] = {};

  // Takes the rows of a tile from `first` to `last`. Any other is replaced by one of those before it
  // is masked: it may hold NaN, which a weight of zero would not cancel.
  DEVICE void add_tile(const u32 (&q)[2 * WORDS], u32 slot, int first, int last) {
    const int lane = lane_index();
    auto inside = [&](int row) { return min(WINDOW ? max(row, first) : row, last); };
    auto keys_at = [&](int row) { return slot + inside(row) * KV_ROW_BYTES; };

    float scores[PARTS][4] = {};
    UNROLL for (int part = 0; part < PARTS; part++) {
      const int row = part * 16 + lane / 4;
      const Share<4> upper(keys_at(row), lane % 4), lower(keys_at(row + 8), lane % 4);
      UNROLL for (int i = 0; i < 2 * WORDS; i += 2)
        Operand::mma(scores[part], {upper.pair(i), lower.pair(i), upper.pair(i + 1), lower.pair(i + 1)}, q[i],
                     q[i + 1]);
      UNROLL for (int i = 0; i < 4; i++)
        scores[part][i] = inside(row + i / 2 * 8) == row + i / 2 * 8 ? capped(scores[part][i]) : -INFINITY;
    }
    weigh(scores);
    UNROLL for (int part = 0; part < PARTS; part++) {
      const u32 upper = transposed(Operand::pack(scores[part][0], scores[part][1]));
      const u32 lower = transposed(Operand::pack(scores[part][2], scores[part][3]));
      auto values_at = [&](int row) {
        return Share<8>(keys_at(part * 16 + lane % 4 * 2 + row) + TILE_BYTES, lane / 4);
      };
      const Share<8> rows[] = {values_at(0), values_at(1), values_at(8), values_at(9)};
      UNROLL for (int i = 0; i < WORDS; i++) {
        const u32 v0 = rows[0].pair(i), v1 = rows[1].pair(i), v2 = rows[2].pair(i), v3 = rows[3].pair(i);
        Operand::mma(sums[i], {firsts(v0, v1), seconds(v0, v1), firsts(v2, v3), seconds(v2, v3)}, upper, lower);
      }
    }
  }

  // Turns scores into weights, and rescales what has been summed if they hold a new maximum.
  DEVICE void weigh(float (&scores)[PARTS][4]) {
    UNROLL for (int head = 0; head < 2; head++) {
      float top = highest[head];
      UNROLL for (int part = 0; part < PARTS; part++)
        top = fmaxf(top, fmaxf(scores[part][head], scores[part][head + 2]));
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
  }

  DEVICE void store(Partial* to) const {
    UNROLL for (int i = 0; i < 2; i++) {
      const int head = lane_index() % 4 * 2 + i;
      const float whole = warp_reduce<8, 4>(total[i], Sum{});
      if (head >= BATCH) continue;
      UNROLL for (int word = 0; word < WORDS; word++)
        reinterpret_cast<float2*>(to[head].sum)[Share<8>::place(lane_index() / 4, word)] = {sums[word][i],
                                                                                            sums[word][i + 2]};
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
    const float top = fmaxf(highest, other_highest), own = weight_of(highest, top),
                other = weight_of(other_highest, top);
    sum = sum * own + other_sum * other;
    total = total * own + other_total * other;
    highest = top;
  }

  DEVICE void add(const Partial& partial, int octet) {
    add(Octet::load(partial.sum + octet * 8), partial.highest, partial.total);
  }
  DEVICE uint4 result(const Layer& layer, int head) const {
    return (sum * layer.output_scale(head, total, highest * EXPONENT)).pack();
  }
};

// Calls visit(index, octet, is real) for the octets of `count` heads, by whole warps.
template <class Visit>
DEVICE void for_each_octet(int count, Visit visit) {
  for (int i = threadIdx.x; i - lane_index() < count * OCTETS; i += blockDim.x)
    visit(min(i / OCTETS, count - 1), i % OCTETS, i < count * OCTETS);
}

extern "C" __global__ void __launch_bounds__(MAX_THREADS, 1) decode_attention(const __grid_constant__ Params p) {
  extern __shared__ __align__(128) u8 rings[];  // a warp leaves its Partials in its own
  __shared__ uint4 own[BATCH + 2][OCTETS];      // the token's q, k and v
  __shared__ uint4 barriers[MAX_THREADS / 32][SLOTS];
  const Layer& layer = p.layer;
  const Partition partition = p.partitions[blockIdx.y];
  let_next_kernel_start();
  if (partition.count == 0) return;
  const int kv_head = blockIdx.x / BATCHES, first_head = kv_head * GROUP + blockIdx.x % BATCHES * BATCH;
  const int heads = min(BATCH, (kv_head + 1) * GROUP - first_head), warps = blockDim.x / 32, stride = warps * TILE;
  const bool has_own = partition.index == partition.count - 1;
  const int warp = warp_index();
  auto partials_of = [&](int warp) { return reinterpret_cast<Partial*>(rings + warp * RING_BYTES); };

  Ring<2 * TILE_BYTES> ring{shared_address(partials_of(warp)), shared_address(barriers[warp]), SLOTS};
  int tile = (partition.begin < partition.end ? partition.begin / RUN * RUN : partition.end) + warp * TILE;
  const int own_block = has_own ? layer.block_of(partition.slot, partition.end) : 0;
  for (auto ahead = ring; ahead.parity == 0; ahead.advance())
    if (lane_index() == 0) ahead.filled().init(HOPPER ? 1 : 32);
  fence_for_async_readers();
  __syncwarp();
  if (!WRITES_KV && p.fresh_kv) wait_for_earlier_kernels();
  for (auto ahead = ring; ahead.parity == 0; ahead.advance())
    fetch_tile(layer, partition, kv_head, tile + ahead.slot * stride, ahead.buffer(), ahead.filled());

  wait_for_earlier_kernels();
  auto own_row = [&](int part) { return layer.key_row(own_block, kv_head, partition.end) + part * K_TO_V_BYTES; };
  for_each_octet(WRITES_KV ? BATCH + 2 : BATCH, [&](int index, int octet, bool real) {
    const int head = index < BATCH ? first_head + min(index, heads - 1) : HEADS + (index - BATCH) * KV_HEADS + kv_head;
    const Octet y = prepare_octet(layer, partition.token, head, octet, index > BATCH);
    if (real && index < BATCH) own[index][octet] = y.pack<Operand>();
    else if (real && has_own) own[index][octet] = write_octet(own_row(index - BATCH), octet, y);
  });
  if (!WRITES_KV && has_own)
    for_each_octet(2, [&](int part, int octet, bool real) {
      if (real) own[BATCH + part][octet] = read_octet(own_row(part), octet);
    });
  __syncthreads();

  u32 q[2 * WORDS];
  UNROLL for (int i = 0; i < 2 * WORDS; i++)
    q[i] = reinterpret_cast<const u32*>(own[min(lane_index() / 4, BATCH - 1)])[Share<4>::place(lane_index() % 4, i)];
  Softmax softmax;
  for (; tile < partition.end; tile += stride, ring.advance()) {
    ring.wait_until_filled();
    softmax.add_tile(q, ring.buffer(), partition.begin - tile, min(partition.end - tile, TILE) - 1);
    __syncwarp();
    fetch_tile(layer, partition, kv_head, tile + SLOTS * stride, ring.buffer(), ring.filled());
    __syncwarp();
  }
  softmax.store(partials_of(warp));
  __syncthreads();

  auto partial = [&](int index, int head) -> Partial& {
    return p.partials[((partition.first_partial + index) * gridDim.x + blockIdx.x) * BATCH + head];
  };
  for_each_octet(heads, [&](int head, int octet, bool real) {
    Merger merger;
    if (has_own) {
      auto term = [&](int i) {
        return Octet::unpack<Operand>(own[head][i]).dot(Octet::unpack<Operand>(own[BATCH][i]));
      };
      const float score = WIDE ? term(octet) + term(twin_of(octet)) : term(octet);
      merger = {Octet::unpack<Operand>(own[BATCH + 1][octet]), capped(warp_reduce<HEAD_LANES>(score, Sum{})), 1};
    }
    for (int from = 0; from < warps; from++) merger.add(partials_of(from)[head], octet);
    if (!real) return;
    if (partition.count == 1)
      return store_output(layer, partition.token, first_head + head, octet, merger.result(layer, first_head + head));
    Partial& to = partial(partition.index, head);
    merger.sum.store(to.sum + octet * 8);
    to.highest = merger.highest;
    to.total = merger.total;
  });

  if (partition.count == 1 ||
      !finishes_last(p.finished + partition.first_partial * gridDim.x + blockIdx.x, partition.count))
    return;
  for_each_octet(heads, [&](int head, int octet, bool real) {
    Merger merger;
#pragma unroll 8
    for (int index = 0; index < partition.count; index++) merger.add(partial(index, head), octet);
    if (real) store_output(layer, partition.token, first_head + head, octet, merger.result(layer, first_head + head));
  });
}
