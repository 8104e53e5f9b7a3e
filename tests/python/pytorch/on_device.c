// Kernels for the device in second_device.cc, whose memory the host can read.

#include <dlfcn.h>

#include "opdock_plugin.h"

// Doubles `x` by way of scratch memory, and reports what the call was given.
static OpdockCode twice(void *state, OpdockCall *call) {
    const OpdockTensor *x = call->inputs[0], *y, *facts;
    int (*current_device)(void) = dlsym(NULL, "get_current_device");
    size_t count = 4;
    void *scratch;
    OPDOCK_TRY(call->host->scratch(call, x->len * sizeof(float), &scratch, call->error));
    OPDOCK_TRY(opdock_output_like(call, 0, 0, &y));
    OPDOCK_TRY(opdock_output(call, 1, &count, 1, &facts));
    for (size_t i = 0; i < x->len; i++) ((float *)scratch)[i] = 2 * ((const float *)x->data)[i];
    memcpy(y->data, scratch, x->len * sizeof(float));
    int64_t found[] = {call->device_index, current_device(), (intptr_t)call->stream, (intptr_t)x->data};
    memcpy(facts->data, found, sizeof found);
    return OPDOCK_OK;
}

static OpdockCode twice_grad(void *state, OpdockCall *call) {
    const OpdockTensor *dx;
    OPDOCK_TRY(opdock_output_like(call, 0, 0, &dx));
    for (size_t i = 0; i < dx->len; i++) ((float *)dx->data)[i] = 2 * ((const float *)call->inputs[0]->data)[i];
    return OPDOCK_OK;
}

static OpdockCode add_times(void *state, OpdockCall *call) {
    const OpdockTensor *total = call->inputs[0], *x = call->inputs[1];
    int64_t times = *(const int64_t *)call->inputs[2]->data;
    for (size_t i = 0; i < total->len; i++) ((float *)total->data)[i] += times * ((const float *)x->data)[i];
    return OPDOCK_OK;
}

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    OpdockOpBuilder op = opdock_op("Twice");
    OpdockKernelBuilder kernel = opdock_kernel("Twice", OPDOCK_DEVICE_EXTENSION);
    opdock_op_input(&op, "x: float"), opdock_op_output(&op, "y: float"), opdock_op_output(&op, "facts: int64");
    opdock_op_gradient(&op, "TwiceGrad"), opdock_op_gradient_input(&op, "grad(y)"), opdock_op_gradient_output(&op, "x");
    opdock_kernel_compute(&kernel, twice), opdock_kernel_host_memory(&kernel, "facts");
    OPDOCK_TRY(opdock_add_op(registrar, &op));
    OPDOCK_TRY(opdock_add_kernel(registrar, &kernel));

    op = opdock_op("TwiceGrad"), kernel = opdock_kernel("TwiceGrad", OPDOCK_DEVICE_EXTENSION);
    opdock_op_input(&op, "dy: float"), opdock_op_output(&op, "dx: float");
    opdock_kernel_compute(&kernel, twice_grad);
    OPDOCK_TRY(opdock_add_op(registrar, &op));
    OPDOCK_TRY(opdock_add_kernel(registrar, &kernel));

    op = opdock_op("AddTimes"), kernel = opdock_kernel("AddTimes", OPDOCK_DEVICE_EXTENSION);
    opdock_op_input(&op, "total: mut float"), opdock_op_input(&op, "x: float"), opdock_op_input(&op, "times: scalar int64");
    opdock_kernel_compute(&kernel, add_times);
    OPDOCK_TRY(opdock_add_op(registrar, &op));
    return opdock_add_kernel(registrar, &kernel);
}

OPDOCK_EXPORT_PLUGIN("on_device", "0.1.0", init);
