// All that happens to a token between two GEMMs, in one pass: finish the split-K partials of the first
// or combine its experts, normalize that branch, add it to the residual stream, normalize, and quantize for the second.
// One block for each token.
//
// Constants: WIDTH, THREADS, FINISH, TOP_K (0 unless it combines), ADD, SCALED, BRANCH_NORM and NORM (NormKinds),
// QUANTIZE, and those of activation.cuh.
#include "activation.cuh"
#include "routes.cuh"
#include "row.cuh"
#include "partials.cuh"

struct Params {
  Partials partials;    // which the row is made from, with FINISH
  const Route* routes;  // with TOP_K: the rows of `in` to combine
  const u16 *in, *add;
  u16* sum;  // gets the row before the norm, unless null
  Norm branch_norm, norm;
  u8* out;  // null if the pass ends with sum
  float* token_scales;
  int out_stride;
  const float* scales;  // with SCALED: one for each expert if it combines, and else one for the sum
};

extern "C" __global__ void __launch_bounds__(THREADS) row_pass(const __grid_constant__ Params p) {
  // Last token first: the kernel before wrote it last, so it is the likeliest to be in L2.
  const int token = gridDim.x - 1 - blockIdx.x;
  const u64 start = u64(token) * WIDTH;
  Row<WIDTH, THREADS> row, addend;
  decltype(row)::Gain branch_gain, gain;
  let_next_kernel_start();
  if constexpr (BRANCH_NORM != NO_NORM) branch_gain.load(p.branch_norm);
  if constexpr (NORM != NO_NORM) gain.load(p.norm);
  Route routes[TOP_K ? TOP_K : 1];
  UNROLL for (int i = 0; i < TOP_K; i++) routes[i] = load_routed(p.routes[token * TOP_K + i]);
  if constexpr (SCALED && TOP_K > 0)
    UNROLL for (Route& route : routes) route.weight *= __ldg(p.scales + route.expert);
  const float scale = SCALED && TOP_K == 0 ? __ldg(p.scales) : 1;
  wait_for_earlier_kernels();

  if constexpr (ADD) addend.load(p.add + start);
  if constexpr (FINISH) {
    row.each([&](uint4& v, int column) {
      const Octet y = p.partials.total(token, GATED ? 2 * column : column);
      v = activate(y, GATED ? p.partials.total(token, 2 * column + 8) : y).pack();
    });
  } else if constexpr (TOP_K > 0) {
    row.each([&](uint4& v, int column) {
      Octet y{};
      UNROLL for (const Route& route : routes)
        y = y + Octet::unpack(*reinterpret_cast<const uint4*>(p.in + u64(route.row) * WIDTH + column)) * route.weight;
      v = y.pack();
    });
  } else {
    row.load(p.in + start);
  }
  if constexpr (BRANCH_NORM != NO_NORM) row.normalize<BRANCH_NORM>(p.branch_norm, branch_gain);
  if constexpr (SCALED && TOP_K == 0) row.add_and_scale(addend, scale);
  else if constexpr (ADD) row.add(addend);
  if (p.sum) row.store(p.sum + start);
  if (!p.out) return;
  if constexpr (NORM != NO_NORM) row.normalize<NORM>(p.norm, gain);

  u8* out = p.out + u64(token) * p.out_stride;
  if constexpr (QUANTIZE) {
    const float scale = row.quantize(out);
    if (threadIdx.x == 0) p.token_scales[token] = scale;
  } else if constexpr (NORM != NO_NORM) {
    row.store(out);
  }
}
