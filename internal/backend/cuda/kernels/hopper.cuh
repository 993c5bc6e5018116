// Instructions of sm_90a: TMA, clusters and the frame around wgmma. The wgmma
// functions themselves come from wgmma.go, since each shape has its own list of operands.
#pragma once
#include "shared_memory.cuh"

struct alignas(64) TensorMap {
  u64 opaque[16];
};

// Keeps the compiler from moving ordinary uses of the sums across the asynchronous ones.
template <int N>
DEVICE void pin(float (&sums)[N]) {
  UNROLL for (int i = 0; i < N; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

// Orders this thread's view of shared memory before later TMA copies and wgmma.
DEVICE void fence_for_async_readers() {
  if constexpr (HOPPER) asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// Hopper's warpgroups can pass registers to each other.
template <int REGISTERS>
DEVICE void give_up_registers() {
  if constexpr (HOPPER) asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS>
DEVICE void take_registers() {
  if constexpr (HOPPER) asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

#if HOPPER
// Orders the set-up of barriers, and no other memory.
DEVICE void sync_cluster() {
  __syncwarp();
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  asm volatile("barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;" ::: "memory");
}

// True in one lane of a warp, all of which must call it. Unlike a test of the lane's index, it tells the
// assembler that TMA instructions need no loop over the lanes.
DEVICE bool elect_one() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xffffffff; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

DEVICE void arrive_in_block(Barrier barrier, int block_in_cluster) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
      "mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(barrier.address),
      "r"(block_in_cluster)
      : "memory");
}

DEVICE void arrive_expecting(Barrier barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(barrier.address), "r"(bytes) : "memory");
}

DEVICE void prefetch_map(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

DEVICE void load_box(u32 to, const TensorMap& map, int column, int row, Barrier done, u64 policy) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(done.address), "l"(policy)
      : "memory");
}

DEVICE void load_bytes(u32 to, const void* from, int bytes, Barrier done, u64 policy) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [%0], [%1], %2, [%3], %4;" ::
          "r"(to),
      "l"(from), "r"(bytes), "r"(done.address), "l"(policy)
      : "memory");
}

// Loads one box to the same place in the first `blocks` blocks of the cluster.
DEVICE void broadcast_box(u32 to, const TensorMap& map, int column, int row, Barrier done, int blocks) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(to),
      "l"(&map), "r"(column), "r"(row), "r"(done.address), "h"(u16((1 << blocks) - 1))
      : "memory");
}

DEVICE void store_box(const TensorMap& map, int column, int row, u32 from, bool add) {
#define BOX " [%0, {%1, %2}], [%3];" ::"l"(&map), "r"(column), "r"(row), "r"(from) : "memory"
  if (add) asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group" BOX);
  else asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group" BOX);
#undef BOX
}

DEVICE void end_box_group() { asm volatile("cp.async.bulk.commit_group;"); }

// Waits until all but PENDING of this thread's groups of store_box calls have read their source.
template <int PENDING>
DEVICE void wait_for_box_sources() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}

// Stores two 8×8 matrices transposed. Lane l names where column l%8 of matrix l/8 goes.
DEVICE void store_matrices_transposed(u32 row, u32 first, u32 second) {
  asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1,%2};" ::"r"(row), "r"(first), "r"(second));
}

// Describes a swizzled tile to wgmma. A transposed operand goes on, after 64 columns, in a panel
// that lies panel_bytes further.
DEVICE u64 tile_descriptor(u32 tile, int panel_bytes = 16) {
  constexpr u64 SWIZZLE_128 = 1ull << 62, EIGHT_ROWS = u64(1024 / 16) << 32;
  return SWIZZLE_128 | EIGHT_ROWS | u32(panel_bytes / 16) << 16 | tile % (1 << 18) / 16;
}

DEVICE void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int PENDING>
DEVICE void wait_for_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}
#endif
