// Copies that run before a step. Either side may be pinned host memory.
#include "common.cuh"

struct alignas(16) Segment {
  u32* to;
  u32 first_word, words;
};

struct ScatterParams {
  const Segment* segments;
  const u32* words;
};

// Delivers all that the host has to say about a step, one block for each segment.
extern "C" __global__ void scatter(const __grid_constant__ ScatterParams p) {
  const Segment segment = p.segments[blockIdx.x];
  for (u32 i = threadIdx.x; i < segment.words; i += blockDim.x) segment.to[i] = p.words[segment.first_word + i];
}

struct MoveParams {
  const uint4* from;
  uint4* to;
  u64 from_stride, to_stride;  // between layers; like chunks, in units of 16 bytes
  int chunks;
};

// Copies one KV block. blockIdx.y is the layer.
extern "C" __global__ void move_block(const __grid_constant__ MoveParams p) {
  const int chunk = blockIdx.x * blockDim.x + threadIdx.x;
  if (chunk < p.chunks) p.to[blockIdx.y * p.to_stride + chunk] = p.from[blockIdx.y * p.from_stride + chunk];
}
