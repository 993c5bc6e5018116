// What shrink.cu and expand.cu share. The first computes low = in · Aᵀ before a matmul, and the
// second adds low · Bᵀ after it. Both take a group of rows with one adapter as the tensor cores' A
// operand, and work through the rank in panels.
//
// Constants: the weight's COLS, PARTS and PART_STARTS (their first rows, and the end of the last),
// and MAX_RANK, a multiple of PANEL.
#pragma once
#include "common.cuh"

constexpr int GROUP_ROWS = 16, PANEL = 16, WARPS = 8, THREADS = 32 * WARPS;
static_assert(THREADS == GROUP_ROWS * PANEL);

// A block of shrink takes a slice of the columns, and expand adds the slices up.
constexpr int SLICE_COLS = 1024, SLICES = ceil_div(COLS, SLICE_COLS);

struct Group {
  int lora_slot;  // 0 for rows without an adapter
  int count;      // 0 for padding
  int rows[GROUP_ROWS];

  // Returns -1 past the last.
  DEVICE int row(int i) const { return i < count ? rows[i] : -1; }
};

__device__ constexpr int FIRST_ROW[PARTS + 1] = {PART_STARTS};
DEVICE int rows_of(int part) { return FIRST_ROW[part + 1] - FIRST_ROW[part]; }

// A LoRA slot has room for each part's term at the highest rank: this header, A[rank][COLS] and B[rows][rank].
struct TermHeader {
  int rank;  // padded with zeros to whole panels
  float scale;
};
constexpr int HEADER_BYTES = 256;

DEVICE u64 term_offset(int part) { return part * HEADER_BYTES + u64(2 * MAX_RANK) * (part * COLS + FIRST_ROW[part]); }

struct Term : TermHeader {
  const u16 *a, *b;
};

struct Adapted {
  const Group* groups;
  const u8* lora_slots;
  float* low;  // [row][PARTS][SLICES][MAX_RANK]

  DEVICE Term term(int lora_slot, int part) const {
    if (lora_slot == 0) return {};
    const u8* start = lora_slots + (lora_slot - 1) * term_offset(PARTS) + term_offset(part);
    const TermHeader header = *reinterpret_cast<const TermHeader*>(start);
    const u16* a = reinterpret_cast<const u16*>(start + HEADER_BYTES);
    return {header, a, a + header.rank * COLS};
  }

  DEVICE float* low_at(int row, int part, int slice) const {
    return low + ((u64(row) * PARTS + part) * SLICES + slice) * MAX_RANK;
  }
};
