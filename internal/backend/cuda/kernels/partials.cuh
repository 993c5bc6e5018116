// The sums that a matmul leaves for the next kernel to finish.
#pragma once
#include "common.cuh"

struct Partials {
  const void* start;                              // [splits][split_tokens][stride]
  const float *row_scales, *token_scales, *bias;  // may be null
  int splits, split_tokens, stride;

  // Hopper's matmuls leave 16-bit sums, with the scales and the bias applied.
  DEVICE Octet total(int token, int row) const {
    auto offset = [&](int split) { return (u64(split) * split_tokens + token) * stride + row; };
    Octet y{};
    if constexpr (HOPPER) {
      for (int first = 0; first < splits; first += 4) {
        uint4 parts[4] = {};
        UNROLL for (int i = 0; i < 4; i++)
          if (first + i < splits)
            parts[i] = *reinterpret_cast<const uint4*>(static_cast<const u16*>(start) + offset(first + i));
        UNROLL for (int i = 0; i < 4; i++) y = y + Octet::unpack(parts[i]);
      }
    } else {
      for (int split = 0; split < splits; split++)
        y = y + Octet::load(static_cast<const float*>(start) + offset(split));
      if (row_scales) y = y * Octet::load(row_scales + row) * token_scales[token];
      if (bias) y = y + Octet::load(bias + row);
    }
    return y;
  }
};
