// One token's activations, spread over the registers of a block, or of any one warp.
#pragma once
#include "shared_memory.cuh"

enum NormKind { NO_NORM, RMS_NORM, LAYER_NORM };

struct Norm {
  const float *gain, *bias;  // bias may be null
  float epsilon;
};

template <int ROW_WIDTH, int ROW_THREADS>
struct Row {
  static constexpr int OCTETS = ROW_WIDTH / 8, SHARE = ceil_div(OCTETS, ROW_THREADS);
  uint4 packed[SHARE];

  static DEVICE int thread() { return ROW_THREADS == 32 ? lane_index() : threadIdx.x; }

  // Calls visit(index, column) for each octet of this thread's share.
  template <class Visit>
  static DEVICE void each_place(Visit visit) {
    UNROLL for (int i = 0; i < SHARE; i++) {
      const int octet = i * ROW_THREADS + thread();
      if (OCTETS % ROW_THREADS == 0 || octet < OCTETS) visit(i, octet * 8);
    }
  }

  template <class Visit>
  DEVICE void each(Visit visit) {
    each_place([&](int i, int column) { visit(packed[i], column); });
  }

  // A norm's gain, which can be loaded before the row exists.
  struct Gain {
    Octet octets[SHARE];

    DEVICE void load(const Norm& norm) {
      each_place([&](int i, int column) { octets[i] = Octet::load(norm.gain + column); });
    }
  };

  DEVICE void load(const u16* from) {
    each([&](uint4& v, int column) { v = *reinterpret_cast<const uint4*>(from + column); });
  }

  DEVICE void store(void* to) {
    each([&](uint4& v, int column) { static_cast<uint4*>(to)[column / 8] = v; });
  }

  DEVICE void add(const Row& other) {
    each_place([&](int i, int) {
      const uint4 v = packed[i], w = other.packed[i];
      packed[i] = {Act::add(v.x, w.x), Act::add(v.y, w.y), Act::add(v.z, w.z), Act::add(v.w, w.w)};
    });
  }

  DEVICE void add_and_scale(const Row& other, float scale) {
    each_place(
        [&](int i, int) { packed[i] = ((Octet::unpack(packed[i]) + Octet::unpack(other.packed[i])) * scale).pack(); });
  }

  template <int KIND>
  DEVICE void normalize(const Norm& norm, const Gain& gain) {
    float mean = 0, squares = 0;
    if constexpr (KIND == LAYER_NORM) {
      each([&](uint4& v, int) { mean += Octet::unpack(v).dot(Octet{} + 1); });
      mean = block_reduce<ROW_THREADS>(mean, Sum{}) / ROW_WIDTH;
    }
    auto centered = [&](uint4 v) { return KIND == LAYER_NORM ? Octet::unpack(v) + -mean : Octet::unpack(v); };
    each([&](uint4& v, int) { squares += centered(v).dot(centered(v)); });
    const float factor = rsqrtf(block_reduce<ROW_THREADS>(squares, Sum{}) / ROW_WIDTH + norm.epsilon);
    each_place([&](int i, int column) {
      Octet y = centered(packed[i]) * factor * gain.octets[i];
      if (norm.bias) y = y + Octet::load(norm.bias + column);
      packed[i] = y.pack();
    });
  }

  DEVICE float fp8_scale() {
    float largest = 0;
    each([&](uint4& v, int) { largest = fmaxf(largest, Octet::unpack(v).largest()); });
    return FP8::scale_for(block_reduce<ROW_THREADS>(largest, Max{}));
  }

  // Pads the row with zeros to whole 16 bytes.
  DEVICE void store_fp8(void* to, float scale) {
    const float inverse = 1 / scale;
    each([&](uint4& v, int column) { static_cast<uint2*>(to)[column / 8] = (Octet::unpack(v) * inverse).pack_fp8(); });
    if (OCTETS % 2 && thread() == 0) static_cast<uint2*>(to)[OCTETS] = {};
  }

  // Stores the row as FP8, and returns its scale.
  DEVICE float quantize(void* to) {
    const float scale = fp8_scale();
    store_fp8(to, scale);
    return scale;
  }
};
