// What the kernels of recurrent layers share: a step's chunks, and the state.
//
// A layer's block is float32. It holds the convolution's last inputs as [tap][column], and then the matrices
// transposed, as [value column][key]. A selective scan's state is [key][column].
#pragma once
#include "shared_memory.cuh"

constexpr int CHUNK = 32;
constexpr int WRITE_ENTRY = 1;  // op.WriteEntry

// A run of a row's tokens. A short row is one chunk, and the others are cut every CHUNK tokens.
struct alignas(16) Chunk {
  int token, count;  // a count of 0 is padding
  int row_count;     // of the whole row in its first chunk, and 0 in the others
  int slot;
  int entry;  // of the block table, which the row starts from, or -1 for zeros
};

struct State {
  float* blocks;
  const int* tables;  // [slot][2]
  int block_floats;

  DEVICE float* block(int slot, int entry) const {
    return blocks + u64(__ldg(tables + 2 * slot + entry)) * block_floats;
  }
  DEVICE const float* before(const Chunk& row) const { return row.entry < 0 ? nullptr : block(row.slot, row.entry); }
  DEVICE float* after(const Chunk& row) const { return block(row.slot, WRITE_ENTRY); }
};

// Some of a value's columns.
struct View {
  const u16* start;
  int stride;

  DEVICE const u16* at(int token, int column) const { return start + u64(token) * stride + column; }
  DEVICE float number(int token, int column) const { return Act::widen(*at(token, column)); }
  DEVICE uint4 octet(int token, int column) const { return *reinterpret_cast<const uint4*>(at(token, column)); }
};

DEVICE float logistic(float x) { return __fdividef(1, 1 + fast_exp2(-LOG2_E * x)); }

DEVICE Octet silu(Octet y) {
  UNROLL for (float& x : y.x) x *= logistic(x);
  return y;
}
