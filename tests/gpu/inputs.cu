// Each kind of input, on a GPU. Both ops compute total += factor * x + bias for vectors.
//
// Update takes `total` dense and `factor` on the host. UpdateAnywhere takes strides, and `factor` on the device too.

#include "opdock_plugin.h"

struct Vector {
    float *data;
    ptrdiff_t stride;

    __device__ float &operator[](size_t i) const { return data[ptrdiff_t(i) * stride]; }
};

__global__ void update(Vector total, Vector x, const float *bias, const double *on_device, double on_host, size_t len) {
    size_t i = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
    if (i < len) total[i] += (on_device ? *on_device : on_host) * x[i] + (bias ? bias[i] : 0);
}

static OpdockCode compute(void *, OpdockCall *call) {
    const OpdockTensor *total = call->inputs[0], *x = call->inputs[1], *factor = call->inputs[2];
    const OpdockTensor *bias = call->input_count > 3 ? call->inputs[3] : nullptr;
    if (total->rank != 1 || x->rank != 1 || x->len != total->len || (bias && bias->len != total->len)) {
        return opdock_fail(call->error, OPDOCK_INVALID_ARGUMENT, "the inputs must be vectors of one length");
    }
    if (total->len == 0) return OPDOCK_OK;
    auto vector = [](const OpdockTensor *tensor) { return Vector{(float *)tensor->data, opdock_stride(tensor, 0)}; };
    bool is_on_host = factor->device == OPDOCK_DEVICE_CPU;
    cudaSetDevice(int(call->device_index));
    update<<<(total->len + 255) / 256, 256, 0, cudaStream_t(call->stream)>>>(
        vector(total), vector(x), bias ? (const float *)bias->data : nullptr,
        is_on_host ? nullptr : (const double *)factor->data, is_on_host ? opdock_scalar_float(factor) : 0, total->len);
    cudaError_t status = cudaGetLastError();
    return status ? opdock_fail(call->error, OPDOCK_INTERNAL, "%s", cudaGetErrorString(status)) : OPDOCK_OK;
}

static OpdockCode add(OpdockRegistrar *registrar, const char *name, const char *total, OpdockKernelFlags flags) {
    OpdockOpBuilder op = opdock_op(name);
    opdock_op_input(&op, total);
    opdock_op_input(&op, "x: strided float");
    opdock_op_input(&op, "factor: scalar double");
    opdock_op_input(&op, "bias: optional float");
    OPDOCK_TRY(opdock_add_op(registrar, &op));

    OpdockKernelBuilder kernel = opdock_kernel(name, OPDOCK_DEVICE_CUDA);
    opdock_kernel_flags(&kernel, flags);
    opdock_kernel_compute(&kernel, compute);
    return opdock_add_kernel(registrar, &kernel);
}

static OpdockCode init(OpdockRegistrar *registrar, void **) {
    OPDOCK_TRY(add(registrar, "Update", "total: mut float", 0));
    return add(registrar, "UpdateAnywhere", "total: mut strided float", OPDOCK_KERNEL_FLAGS_TAKES_DEVICE_SCALARS);
}

OPDOCK_EXPORT_PLUGIN("gpu_inputs", "0.1.0", init);
