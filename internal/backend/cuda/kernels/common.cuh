// Types, number formats and reductions that every kernel uses. Conversions are inline PTX, so that
// compiling needs no CUDA headers.
//
// Constants of every kernel: BF16 (activations are bfloat16, else float16) and HOPPER (wgmma and
// TMA copies may be used).
#pragma once

#define DEVICE __device__ __forceinline__
#define UNROLL _Pragma("unroll")

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

#define INFINITY __int_as_float(0x7f800000)
constexpr u32 ALL_LANES = 0xffffffff;
constexpr float LOG2_E = 1.4426950408889634f;
constexpr float MAX_FP8 = 448;

constexpr int ceil_div(int a, int b) { return (a + b - 1) / b; }

DEVICE int lane_index() { return threadIdx.x % 32; }
// The shuffle tells the compiler that the result is the same in the whole warp, which must call it.
DEVICE int warp_index() { return __shfl_sync(ALL_LANES, threadIdx.x / 32, 0); }

// Half<true> is bfloat16 and Half<false> is float16. A u32 holds a pair, the first in its low bits.
template <bool IS_BF16>
struct Half {
  static constexpr u32 ONES = IS_BF16 ? 0x3f803f80 : 0x3c003c00;

  static DEVICE u32 pack(float first, float second) {
    u32 pair;
    if constexpr (IS_BF16) asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    else asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
    return pair;
  }

  static DEVICE float widen(u16 bits) {
    if constexpr (IS_BF16) return __uint_as_float(u32(bits) << 16);
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }

  static DEVICE float2 unpack(u32 pair) {
    if constexpr (IS_BF16) return {__uint_as_float(pair << 16), __uint_as_float(pair & 0xffff0000)};
    return {widen(pair), widen(pair >> 16)};
  }

  static DEVICE u16 narrow(float x) { return pack(x, 0); }
  static DEVICE float round(float x) { return widen(narrow(x)); }

  static DEVICE u32 fma(u32 a, u32 b, u32 c) {
    u32 d;
    if constexpr (IS_BF16) asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
    else asm("fma.rn.f16x2 %0, %1, %2, %3;" : "=r"(d) : "r"(a), "r"(b), "r"(c));
    return d;
  }
  static DEVICE u32 add(u32 a, u32 b) { return fma(a, ONES, b); }
  static DEVICE u32 multiply(u32 a, u32 b) { return fma(a, b, 0x80008000); }

  // c[16×8] += a[16×16] · b[16×8]
  static DEVICE void mma(float* c, const u32 (&a)[4], u32 b0, u32 b1) {
#define MMA(type)                                                                           \
  asm("mma.sync.aligned." type ".f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};" \
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])                                      \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
    if constexpr (IS_BF16) MMA("m16n8k16.row.col.f32.bf16.bf16");
    else MMA("m16n8k16.row.col.f32.f16.f16");
  }
};

using Act = Half<BF16>;
using F16 = Half<false>;

// FP8 instructions exist from sm_89 on. Kernels for older GPUs never call these.
struct FP8 {
  static DEVICE u32 pack(float x0, float x1, float x2, float x3) {
    u16 low, high;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(low) : "f"(x0), "f"(x1));
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %2, %1;" : "=h"(high) : "f"(x2), "f"(x3));
    return low | u32(high) << 16;
  }

  static DEVICE u32 to_f16(u16 pair) {
    u32 wide;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(wide) : "h"(pair));
    return wide;
  }

  // The conversion can read either half of a register, but the assembler does not see that in a shift.
  static DEVICE uint4 to_f16(uint2 v) {
    u16 pairs[4];
    asm("mov.b32 {%0,%1}, %4; mov.b32 {%2,%3}, %5;"
        : "=h"(pairs[0]), "=h"(pairs[1]), "=h"(pairs[2]), "=h"(pairs[3])
        : "r"(v.x), "r"(v.y));
    return {to_f16(pairs[0]), to_f16(pairs[1]), to_f16(pairs[2]), to_f16(pairs[3])};
  }

  // c[16×8] += a[16×32] · b[32×8]
  static DEVICE void mma(float* c, const u32 (&a)[4], u32 b0, u32 b1) { MMA("m16n8k32.row.col.f32.e4m3.e4m3"); }

  static DEVICE float scale_for(float largest) { return fmaxf(largest, 1e-12f) / MAX_FP8; }
};
#undef MMA

// Of two pairs of 16-bit numbers, the pair of their first numbers, and that of their second.
DEVICE u32 firsts(u32 a, u32 b) { return __byte_perm(a, b, 0x5410); }
DEVICE u32 seconds(u32 a, u32 b) { return __byte_perm(a, b, 0x7632); }

// Eight neighbouring numbers: what one thread loads or stores at a time.
struct Octet {
  float x[8];

  static DEVICE Octet load(const float* from) {
    const float4 a = reinterpret_cast<const float4*>(from)[0], b = reinterpret_cast<const float4*>(from)[1];
    return {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w};
  }

  DEVICE void store(float* to) const {
    reinterpret_cast<float4*>(to)[0] = {x[0], x[1], x[2], x[3]};
    reinterpret_cast<float4*>(to)[1] = {x[4], x[5], x[6], x[7]};
  }

  template <class H = Act>
  static DEVICE Octet unpack(uint4 pairs) {
    const float2 a = H::unpack(pairs.x), b = H::unpack(pairs.y), c = H::unpack(pairs.z), d = H::unpack(pairs.w);
    return {a.x, a.y, b.x, b.y, c.x, c.y, d.x, d.y};
  }

  template <class H = Act>
  DEVICE uint4 pack() const {
    return {H::pack(x[0], x[1]), H::pack(x[2], x[3]), H::pack(x[4], x[5]), H::pack(x[6], x[7])};
  }

  DEVICE uint2 pack_fp8() const { return {FP8::pack(x[0], x[1], x[2], x[3]), FP8::pack(x[4], x[5], x[6], x[7])}; }

  DEVICE float largest() const {
    float largest = 0;
    UNROLL for (int i = 0; i < 8; i++) largest = fmaxf(largest, fabsf(x[i]));
    return largest;
  }

  DEVICE float dot(const Octet& other) const {
    float sum = 0;
    UNROLL for (int i = 0; i < 8; i++) sum += x[i] * other.x[i];
    return sum;
  }

#define ELEMENTWISE(op)                                               \
  DEVICE Octet operator op(const Octet& other) const {                \
    Octet out;                                                        \
    UNROLL for (int i = 0; i < 8; i++) out.x[i] = x[i] op other.x[i]; \
    return out;                                                       \
  }                                                                   \
  DEVICE Octet operator op(float y) const { return *this op Octet{y, y, y, y, y, y, y, y}; }
  ELEMENTWISE(+)
  ELEMENTWISE(*)
#undef ELEMENTWISE
};

DEVICE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Output n of the SplitMix64 generator.
DEVICE u64 split_mix(u64 state, u64 n) {
  u64 z = state + (n + 1) * 0x9e3779b97f4a7c15;
  z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
  z = (z ^ z >> 27) * 0x94d049bb133111eb;
  return z ^ z >> 31;
}

struct Sum {
  template <class T>
  DEVICE T operator()(T a, T b) const {
    return a + b;
  }
};
struct Max {
  template <class T>
  DEVICE T operator()(T a, T b) const {
    return max(a, b);
  }
};

// Combines x over each set of LANES lanes that lie STRIDE apart. Every lane gets the result.
template <int LANES = 32, int STRIDE = 1, class T, class Op>
DEVICE T warp_reduce(T x, Op op) {
  UNROLL for (int step = STRIDE; step < LANES * STRIDE; step *= 2) x = op(x, __shfl_xor_sync(ALL_LANES, x, step));
  return x;
}

// Synchronizes the first threads of a block, which may have others that only load.
template <int COUNT>
DEVICE void sync_threads() {
  asm volatile("bar.sync 3, %0;" ::"n"(COUNT) : "memory");
}

// Combines x over the first threads of a block, in a fixed order. Each of them gets the result.
template <int THREADS_IN_BLOCK, class T, class Op>
DEVICE T block_reduce(T x, Op op) {
  __shared__ T of_warp[THREADS_IN_BLOCK / 32];
  x = warp_reduce(x, op);
  if constexpr (THREADS_IN_BLOCK == 32) return x;
  sync_threads<THREADS_IN_BLOCK>();
  if (lane_index() == 0) of_warp[threadIdx.x / 32] = x;
  sync_threads<THREADS_IN_BLOCK>();
  if constexpr (THREADS_IN_BLOCK == 1024) return warp_reduce(of_warp[lane_index()], op);
  x = of_warp[0];
  UNROLL for (int warp = 1; warp < THREADS_IN_BLOCK / 32; warp++) x = op(x, of_warp[warp]);
  return x;
}

// Reports whether this block is the last of so many to get here, and so sees what they all wrote.
// The counter is zero before the first and after the last.
DEVICE bool finishes_last(u32* finished, int blocks) {
  __threadfence();
  __syncthreads();
  const bool last = __syncthreads_or(threadIdx.x == 0 && atomicInc(finished, blocks - 1) == blocks - 1);
  __threadfence();
  return last;
}

// With dependent launch a kernel starts while earlier ones still run. Until it has waited, it may
// read only weights, the step's lists and what earlier steps wrote. Some block of every kernel must
// wait, since that is what orders the kernel after it.
DEVICE void wait_for_earlier_kernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once every block has called this or ended.
DEVICE void let_next_kernel_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}
