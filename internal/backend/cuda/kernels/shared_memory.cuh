// Moving tiles into and out of shared memory, which is addressed by 32-bit offsets.
#pragma once
#include "common.cuh"

DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Tiles have rows of 128 bytes whose 16-byte chunks are permuted by row, so that a column of chunks
// covers all banks. TMA copies and wgmma call this the 128-byte swizzle.
DEVICE u32 swizzled(int row, int chunk) { return row * 128 + (chunk ^ row % 8) * 16; }

DEVICE uint4 load_shared(u32 from) {
  uint4 v;
  asm volatile("ld.shared.v4.u32 {%0,%1,%2,%3}, [%4];" : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "r"(from));
  return v;
}

DEVICE uint2 load_shared_half(u32 from) {
  uint2 v;
  asm volatile("ld.shared.v2.u32 {%0,%1}, [%2];" : "=r"(v.x), "=r"(v.y) : "r"(from));
  return v;
}

DEVICE u32 load_shared_word(u32 from) {
  u32 v;
  asm volatile("ld.shared.u32 %0, [%1];" : "=r"(v) : "r"(from));
  return v;
}

DEVICE void store_shared(u32 to, uint4 v) {
  asm volatile("st.shared.v4.u32 [%0], {%1,%2,%3,%4};" ::"r"(to), "r"(v.x), "r"(v.y), "r"(v.z), "r"(v.w));
}

DEVICE void store_shared(u32 to, uint2 v) {
  asm volatile("st.shared.v2.u32 [%0], {%1,%2};" ::"r"(to), "r"(v.x), "r"(v.y));
}

DEVICE void store_shared(u32 to, u32 v) { asm volatile("st.shared.u32 [%0], %1;" ::"r"(to), "r"(v)); }

// Loads four 8×8 matrices. Lane l names row l%8 of matrix l/8.
DEVICE void load_matrices(u32 (&m)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(row));
}

DEVICE void load_matrices_transposed(u32 (&m)[4], u32 row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(m[0]), "=r"(m[1]), "=r"(m[2]), "=r"(m[3])
               : "r"(row));
}

// Transposes an 8×8 matrix that a warp holds as a pair of numbers in each lane.
DEVICE u32 transposed(u32 matrix) {
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(matrix));
  return matrix;
}

// The A operand for one 32-byte step along 16 rows of a swizzled tile.
DEVICE void load_a_operand(u32 (&a)[4], u32 tile, int step) {
  load_matrices(a, tile + swizzled(lane_index() % 16, 2 * step + lane_index() / 16));
}

// c[16×N] += a · bᵀ for one 32-byte step along the N rows of a swizzled tile b.
template <class Number, int N>
DEVICE void multiply_by_rows(float (&c)[N / 2], const u32 (&a)[4], u32 tile, int step) {
  const int lane = lane_index();
  UNROLL for (int row = 0; row < N; row += 16) {
    u32 b[4];
    load_matrices(b, tile + swizzled(row + lane / 16 * 8 + lane % 8, 2 * step + lane / 8 % 2));
    Number::mma(c + row / 2, a, b[0], b[1]);
    Number::mma(c + row / 2 + 4, a, b[2], b[3]);
  }
}

// Cache policies. What is read once must not push code and activations out of L2.
DEVICE u64 read_once_policy() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}

DEVICE u64 ordinary_policy() {
  u64 policy;
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(policy));
  return policy;
}

// Starts a copy of 16 bytes, or of zeros when the source is not present.
DEVICE void copy_async(u32 to, const void* from, bool present = true) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(present ? 16 : 0));
}

DEVICE void end_copy_group() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits until at most the last PENDING of this thread's groups are unfinished.
template <int PENDING>
DEVICE void wait_for_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}

DEVICE void finish_copies() { asm volatile("cp.async.wait_all;" ::: "memory"); }

// Synchronizes the four warps of one warpgroup.
DEVICE void sync_warpgroup(int warpgroup) { asm volatile("bar.sync %0, 128;" ::"r"(warpgroup + 1) : "memory"); }

struct Barrier {
  u32 address;

  DEVICE void init(int arrivals) const {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(address), "r"(arrivals));
  }

  DEVICE void arrive() const {
    asm volatile("{ .reg .b64 state; mbarrier.arrive.shared.b64 state, [%0]; }" ::"r"(address) : "memory");
  }

  // Arrives when this thread's copy_async calls have finished.
  DEVICE void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(address) : "memory");
  }

  // A wait of about 20 seconds becomes a fault, which the host reports, instead of a hang. The fault
  // is a store to address 0, since a trap makes the assembler ignore setmaxnreg's extra registers.
  DEVICE void wait(int parity) const {
#if __CUDA_ARCH__ >= 900
#define POLL "mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @p bra passed;"
#else
#define POLL "mbarrier.test_wait.parity.shared.b64 p, [%0], %1; @p bra passed;"
#endif
    asm volatile("{ .reg .pred p; .reg .b32 start, waited;" POLL
                 "mov.u32 start, %%clock_hi;"
                 "again:" POLL
                 "mov.u32 waited, %%clock_hi; sub.u32 waited, waited, start; setp.gt.u32 p, waited, 8;"
                 "@p st.global.u32 [%2], waited; bra again; passed: }" ::"r"(address),
                 "r"(parity), "l"(0ull)
                 : "memory");
#undef POLL
  }
};

// One thread's place in a ring of buffers that producers fill and consumers empty.
template <int SLOT_BYTES>
struct Ring {
  static constexpr int BYTES = SLOT_BYTES;
  u32 buffers, barriers;  // 16 bytes of barriers for each slot
  int slots, slot = 0, parity = 0;

  DEVICE u32 buffer() const { return buffers + slot * SLOT_BYTES; }
  DEVICE Barrier filled() const { return {barriers + slot * 16}; }
  DEVICE Barrier emptied() const { return {barriers + slot * 16 + 8}; }
  DEVICE void wait_until_filled() const { filled().wait(parity); }
  DEVICE void wait_until_empty() const { emptied().wait(parity ^ 1); }

  DEVICE void advance() {
    if (++slot == slots) slot = 0, parity ^= 1;
  }

  // The block must synchronize before it uses the ring.
  DEVICE void init(int producers, int consumers) const {
    if (threadIdx.x >= slots) return;
    const Ring own{buffers, barriers, slots, int(threadIdx.x)};
    own.filled().init(producers);
    own.emptied().init(consumers);
  }
};
