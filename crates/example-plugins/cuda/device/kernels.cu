// The device code. It includes no header, so NVRTC alone compiles it: `cargo xtask ptx` writes kernels.ptx.
//
// The 16-bit types are computed in float and rounded once, as on the CPU. No kernel uses atomics, so each run gives the
// same bits.

using Size = unsigned long long;

struct Half { unsigned short bits; };
struct BFloat16 { unsigned short bits; };

__device__ inline float widen(float x) { return x; }
__device__ inline double widen(double x) { return x; }
__device__ inline float widen(BFloat16 x) { return __uint_as_float(unsigned(x.bits) << 16); }
__device__ inline float widen(Half x) {
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
}

template <class T> using Wide = decltype(widen(T()));

template <class T> __device__ inline T narrow(Wide<T> x) { return x; }
template <> __device__ inline Half narrow<Half>(float x) {
    Half half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(x));
    return half;
}
// To the nearest, ties to even. The instruction for that would rule out the GPUs before Ampere.
template <> __device__ inline BFloat16 narrow<BFloat16>(float x) {
    unsigned bits = __float_as_uint(x);
    return {static_cast<unsigned short>((x == x ? bits + 0x7fff + (bits >> 16 & 1) : 0x7fffffff) >> 16)};
}

// Packed 16-bit elements stay in pairs until they are used. To split them at once would wait for each load in turn.
template <class T, int N> struct Word { using Type = T; };
template <> struct Word<Half, 8> { using Type = unsigned; };
template <> struct Word<BFloat16, 8> { using Type = unsigned; };

// N neighbours, which one instruction loads or stores.
template <class T, int N> struct alignas(N * sizeof(T)) Pack {
    static constexpr bool IS_PAIRED = sizeof(typename Word<T, N>::Type) > sizeof(T);
    typename Word<T, N>::Type words[IS_PAIRED ? N / 2 : N];

    template <class F> __device__ static Pack of(F element) {
        Pack pack = {};
#pragma unroll
        for (int i = 0; i < N; i++) {
            if constexpr (IS_PAIRED) {
                pack.words[i / 2] |= unsigned(narrow<T>(element(i)).bits) << i % 2 * 16;
            } else {
                pack.words[i] = narrow<T>(element(i));
            }
        }
        return pack;
    }

    __device__ Wide<T> operator[](int i) const {
        if constexpr (IS_PAIRED) {
            return widen(T{static_cast<unsigned short>(words[i / 2] >> i % 2 * 16)});
        } else {
            return widen(words[i]);
        }
    }
};

__device__ inline Size thread_index() { return Size(blockIdx.x) * blockDim.x + threadIdx.x; }

template <class T, int N> __device__ void affine(const Pack<T, N> *x, Pack<T, N> *y, Size packs, T scale, T shift) {
    if (thread_index() >= packs) return;
    Pack<T, N> own = x[thread_index()];
    y[thread_index()] = Pack<T, N>::of([&](int i) { return scale * own[i] + shift; });
}

// A row belongs to the threads of a block that have the same threadIdx.y: either one warp, or the whole block.
__device__ inline Size row_index() { return Size(blockIdx.x) * blockDim.y + threadIdx.y; }

template <class W> __device__ inline W warp_sum(W value) {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
    return value;
}

// Gives each thread of a row the sum over them all. `warps` is shared memory that no other sum uses.
template <class W> __device__ inline W row_sum(W value, W (&warps)[32]) {
    value = warp_sum(value);
    if (blockDim.x == 32) return value;
    unsigned lane = threadIdx.x % 32;
    if (lane == 0) warps[threadIdx.x / 32] = value;
    __syncthreads();
    return warp_sum(lane < blockDim.x / 32 ? warps[lane] : W(0));
}

template <class T, int N> __device__ inline Wide<T> dot(Pack<T, N> a, Pack<T, N> b, Wide<T> sum) {
#pragma unroll
    for (int i = 0; i < N; i++) sum = fma(a[i], b[i], sum);
    return sum;
}

// How many packs of its row a thread keeps in registers between the two passes. It reads any others twice.
constexpr unsigned KEPT = 4;

template <class T, int N>
__device__ void rms_norm(const Pack<T, N> *x, const Pack<T, N> *weight, Pack<T, N> *y, Size rows, Size packs,
                         Wide<T> epsilon) {
    __shared__ Wide<T> warps[32];
    if (row_index() >= rows) return;
    x += row_index() * packs;
    y += row_index() * packs;

    Pack<T, N> kept[KEPT] = {};
    Wide<T> squares = 0;
#pragma unroll
    for (unsigned k = 0; k < KEPT; k++) {
        if (unsigned at = threadIdx.x + k * blockDim.x; at < packs) kept[k] = x[at];
    }
#pragma unroll
    for (unsigned k = 0; k < KEPT; k++) squares = dot(kept[k], kept[k], squares);
#pragma unroll 1
    for (Size at = threadIdx.x + KEPT * blockDim.x; at < packs; at += blockDim.x) squares = dot(x[at], x[at], squares);
    Wide<T> scale = rsqrt(row_sum(squares, warps) / (packs * N) + epsilon);

    auto write = [&](Size at, Pack<T, N> own) {
        Pack<T, N> factor = weight[at];
        y[at] = Pack<T, N>::of([&](int i) { return own[i] * scale * factor[i]; });
    };
#pragma unroll
    for (unsigned k = 0; k < KEPT; k++) {
        if (unsigned at = threadIdx.x + k * blockDim.x; at < packs) write(at, kept[k]);
    }
#pragma unroll 1
    for (Size at = threadIdx.x + KEPT * blockDim.x; at < packs; at += blockDim.x) write(at, x[at]);
}

// With g = dy * weight and n = x * scale, dx = scale * (g - n * mean(g * n)). It leaves each row's scale in `scales`.
template <class T, int N>
__device__ void rms_norm_dx(const Pack<T, N> *x, const Pack<T, N> *weight, const Pack<T, N> *dy, Pack<T, N> *dx,
                            Wide<T> *scales, Size rows, Size packs, Wide<T> epsilon) {
    __shared__ Wide<T> warps[2][32];
    if (row_index() >= rows) return;
    Size start = row_index() * packs;

    Wide<T> squares = 0, products = 0;
#pragma unroll 1
    for (Size at = threadIdx.x; at < packs; at += blockDim.x) {
        Pack<T, N> own = x[start + at], seed = dy[start + at], factor = weight[at];
        squares = dot(own, own, squares);
#pragma unroll
        for (int i = 0; i < N; i++) products = fma(seed[i] * factor[i], own[i], products);
    }
    Wide<T> scale = rsqrt(row_sum(squares, warps[0]) / (packs * N) + epsilon);
    Wide<T> mean = row_sum(products, warps[1]) * scale / (packs * N);
    if (threadIdx.x == 0) scales[row_index()] = scale;
#pragma unroll 1
    for (Size at = threadIdx.x; at < packs; at += blockDim.x) {
        Pack<T, N> own = x[start + at], seed = dy[start + at], factor = weight[at];
        dx[start + at] = Pack<T, N>::of([&](int i) { return scale * (seed[i] * factor[i] - own[i] * scale * mean); });
    }
}

// Row p of `sums` is the sum of x * scale * dy over the rows p, p + parts, and so on. A thread has one pack of it.
template <class T, int N>
__device__ void rms_norm_parts(const Pack<T, N> *x, const Pack<T, N> *dy, const Wide<T> *scales, Pack<Wide<T>, N> *sums,
                               Size rows, Size packs, Size parts) {
    if (thread_index() >= parts * packs) return;
    Pack<Wide<T>, N> sum = {};
#pragma unroll 2
    for (Size row = thread_index() / packs, at = thread_index(); row < rows; row += parts, at += parts * packs) {
        Pack<T, N> own = x[at], seed = dy[at];
        sum = sum.of([&](int i) { return fma(own[i] * scales[row], seed[i], sum[i]); });
    }
    sums[thread_index()] = sum;
}

// Adds up the rows of `sums`, in blocks of 32 x 32 threads that each take 32 columns.
template <class T> __device__ void rms_norm_dweight(const Wide<T> *sums, T *dweight, Size parts, Size width) {
    __shared__ double tile[32][33];
    Size first = Size(blockIdx.x) * 32;
    double sum = 0;
#pragma unroll 1
    for (Size part = threadIdx.y; part < parts && first + threadIdx.x < width; part += 32) {
        sum += sums[part * width + first + threadIdx.x];
    }
    tile[threadIdx.y][threadIdx.x] = sum;
    __syncthreads();
    sum = warp_sum(tile[threadIdx.x][threadIdx.y]);
    if (threadIdx.x == 0 && first + threadIdx.y < width) dweight[first + threadIdx.y] = narrow<T>(sum);
}

// The entry points, such as rms_norm_bfloat16_8: a name, opdock's name for the type, and the size of a pack.
#define ENTRY extern "C" __global__ __launch_bounds__(1024) void

#define AFFINE(name, T, N) \
    ENTRY affine_##name##_##N(const Pack<T, N> *x, Pack<T, N> *y, Size packs, T scale, T shift) { \
        affine(x, y, packs, scale, shift); \
    }

#define RMS_NORM_IN_PACKS(name, T, N) \
    ENTRY rms_norm_##name##_##N(const Pack<T, N> *x, const Pack<T, N> *weight, Pack<T, N> *y, Size rows, Size packs, \
                                Wide<T> epsilon) { \
        rms_norm(x, weight, y, rows, packs, epsilon); \
    } \
    ENTRY rms_norm_dx_##name##_##N(const Pack<T, N> *x, const Pack<T, N> *weight, const Pack<T, N> *dy, \
                                   Pack<T, N> *dx, Wide<T> *scales, Size rows, Size packs, Wide<T> epsilon) { \
        rms_norm_dx(x, weight, dy, dx, scales, rows, packs, epsilon); \
    } \
    ENTRY rms_norm_parts_##name##_##N(const Pack<T, N> *x, const Pack<T, N> *dy, const Wide<T> *scales, \
                                      Pack<Wide<T>, N> *sums, Size rows, Size packs, Size parts) { \
        rms_norm_parts(x, dy, scales, sums, rows, packs, parts); \
    }

#define RMS_NORM(name, T, N) \
    RMS_NORM_IN_PACKS(name, T, 1) \
    RMS_NORM_IN_PACKS(name, T, N) \
    ENTRY rms_norm_dweight_##name##_1(const Wide<T> *sums, T *dweight, Size parts, Size width) { \
        rms_norm_dweight(sums, dweight, parts, width); \
    }

AFFINE(float, float, 1)
AFFINE(float, float, 4)
AFFINE(double, double, 1)
AFFINE(double, double, 2)
RMS_NORM(half, Half, 8)
RMS_NORM(bfloat16, BFloat16, 8)
RMS_NORM(float, float, 4)
RMS_NORM(double, double, 2)
