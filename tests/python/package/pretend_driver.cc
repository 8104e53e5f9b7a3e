// A CUDA driver with two GPUs, which runs the example's device code on the CPU and prints each launch.
//
// The threads of a block are coroutines. Each runs until it shuffles or meets a barrier, and then the next one does.

#include <ucontext.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <functional>
#include <map>
#include <string>
#include <utility>

static struct { unsigned x, y; } threadIdx, blockIdx, blockDim;

static struct Thread {
    ucontext_t context;
    bool is_done;
    double offered;
    char stack[1 << 14];
} threads[1024], *running;
static ucontext_t scheduler;

static void __syncthreads() { swapcontext(&running->context, &scheduler); }

template <class T> static T __shfl_xor_sync(unsigned, T value, int distance) {
    running->offered = value;
    __syncthreads();
    value = threads[(running - threads) ^ distance].offered;
    __syncthreads();
    return value;
}

// These two stand for the inline PTX.
static void convert(float &to, unsigned short from) { to = std::bit_cast<_Float16>(from); }
static void convert(unsigned short &to, float from) { to = std::bit_cast<unsigned short>(_Float16(from)); }

template <class T> static T rsqrt(T x) { return 1 / std::sqrt(x); }
#define __float_as_uint std::bit_cast<unsigned>
#define __uint_as_float std::bit_cast<float>
#define __device__
#define __global__
#define __launch_bounds__(threads)
#define __shared__ static

using Kernel = std::function<void(void **)>;

template <class... Params> static Kernel unpacking(void (*entry)(Params...)) {
    return [entry](void **params) { std::apply(entry, std::tuple<Params...>{*static_cast<Params *>(*params++)...}); };
}

// The test writes this: kernels.cu, and the map `kernels` with the entry points of the PTX.
#include "device_code.h"

static void run_block(const Kernel &kernel, void **params) {
    static std::function<void()> work;
    work = [&] { kernel(params), running->is_done = true; };
    Thread *end = threads + blockDim.x * blockDim.y;
    for (running = threads; running < end; running++) {
        getcontext(&running->context);
        running->context.uc_stack = {running->stack, 0, sizeof running->stack};
        running->context.uc_link = &scheduler;
        running->is_done = false;
        makecontext(&running->context, [] { work(); }, 0);
    }
    for (bool is_busy = true; std::exchange(is_busy, false);) {
        for (running = threads; running < end; running++) {
            if (running->is_done) continue;
            threadIdx = {unsigned(running - threads) % blockDim.x, unsigned(running - threads) / blockDim.x};
            is_busy = true;
            swapcontext(&scheduler, &running->context);
        }
    }
}

enum { SUCCESS = 0, INVALID_VALUE = 1, INVALID_CONTEXT = 201, NOT_FOUND = 500 };
using Entry = decltype(kernels)::value_type;

// The context of GPU n is 100 + n.
static intptr_t current;

extern "C" {
int cuInit(unsigned) { return SUCCESS; }
int cuDriverGetVersion(int *version) { return *version = 12000, SUCCESS; }
int cuGetErrorString(int, const char **text) { return *text = "it is only pretending", SUCCESS; }
int cuDeviceGetCount(int *count) { return *count = 2, SUCCESS; }
int cuDeviceGet(int *device, int index) { return *device = index, SUCCESS; }
int cuDevicePrimaryCtxRetain(intptr_t *context, int device) { return *context = 100 + device, SUCCESS; }
int cuCtxGetCurrent(intptr_t *context) { return *context = current, SUCCESS; }
int cuCtxPushCurrent_v2(intptr_t context) { return std::exchange(current, context) ? INVALID_CONTEXT : SUCCESS; }
int cuCtxPopCurrent_v2(intptr_t *context) { return *context = std::exchange(current, 0), SUCCESS; }

int cuLibraryLoadData(const char **library, const char *code, void *, void *, unsigned, void *, void *, unsigned) {
    return *library = code, SUCCESS;
}

int cuLibraryGetKernel(Entry **entry, const char *, const char *name) {
    return kernels.contains(name) ? (*entry = &*kernels.find(name), SUCCESS) : NOT_FOUND;
}

int cuLaunchKernel(Entry *entry, unsigned blocks, unsigned, unsigned, unsigned x, unsigned y, unsigned, unsigned,
                   intptr_t stream, void **params, void **) {
    if (blocks == 0 || x * y == 0 || x * y > std::size(threads)) return INVALID_VALUE;
    printf("%s context %ld stream %ld\n", entry->first.c_str(), long(current), long(stream));
    blockDim = {x, y};
    for (blockIdx.x = 0; blockIdx.x < blocks; blockIdx.x++) run_block(entry->second, params);
    return SUCCESS;
}
}
