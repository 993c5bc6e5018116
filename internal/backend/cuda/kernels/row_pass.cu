// All that happens to a token between two products, in one pass: finish the sums of the first, add
// to the residual stream, normalize, and quantize for the second. One block for each token.
//
// Constants: WIDTH, THREADS, FINISH, ADD, NORM (a NormKind), QUANTIZE, and those of activation.cuh.
#include "activation.cuh"
#include "row.cuh"

struct Params {
  // With FINISH the row is made from sums[splits][split_tokens][sum_stride].
  const void* sums;
  const float *row_scales, *sum_token_scales, *bias;  // may be null
  const u16 *in, *add;
  u16* sum;  // gets the row before the norm, unless null
  Norm norm;
  u8* out;
  float* token_scales;
  int splits, split_tokens, sum_stride, out_stride;
};

// Hopper's products leave 16-bit sums, with the scales and the bias applied.
DEVICE Octet total(const Params& p, int token, int row) {
  auto offset = [&](int split) { return (u64(split) * p.split_tokens + token) * p.sum_stride + row; };
  Octet y{};
  if constexpr (HOPPER) {
    for (int first = 0; first < p.splits; first += 4) {
      uint4 parts[4] = {};
      UNROLL for (int i = 0; i < 4; i++)
        if (first + i < p.splits)
          parts[i] = *reinterpret_cast<const uint4*>(static_cast<const u16*>(p.sums) + offset(first + i));
      UNROLL for (int i = 0; i < 4; i++) y = y + Octet::unpack(parts[i]);
    }
  } else {
    for (int split = 0; split < p.splits; split++)
      y = y + Octet::load(static_cast<const float*>(p.sums) + offset(split));
    if (p.row_scales) y = y * Octet::load(p.row_scales + row) * p.sum_token_scales[token];
    if (p.bias) y = y + Octet::load(p.bias + row);
  }
  return y;
}

extern "C" __global__ void __launch_bounds__(THREADS) row_pass(const __grid_constant__ Params p) {
  // Last token first: the kernel before wrote it last, so it is the likeliest to be in L2.
  const int token = gridDim.x - 1 - blockIdx.x;
  const u64 start = u64(token) * WIDTH;
  Row<WIDTH, THREADS> row, addend;
  decltype(row)::Gain gain;
  let_next_kernel_start();
  if constexpr (NORM != NO_NORM) gain.load(p.norm);
  wait_for_earlier_kernels();

  if constexpr (ADD) addend.load(p.add + start);
  if constexpr (FINISH) {
    row.each([&](uint4& v, int column) {
      Octet y = total(p, token, GATED ? 2 * column : column);
      UNROLL for (int i = 0; i < 8; i++) y.x[i] = activate(y.x[i]);
      if constexpr (GATED) y = y * total(p, token, 2 * column + 8);
      v = y.pack();
    });
  } else {
    row.load(p.in + start);
  }
  if constexpr (ADD) row.add(addend);
  if (p.sum) row.store(p.sum + start);
  if constexpr (NORM != NO_NORM) row.normalize<NORM>(p.norm, gain);

  u8* out = p.out + u64(token) * p.out_stride;
  if constexpr (QUANTIZE) {
    const float scale = row.quantize(out);
    if (threadIdx.x == 0) p.token_scales[token] = scale;
  } else if constexpr (NORM != NO_NORM) {
    row.store(out);
  }
}
