// An op that adds two float tensors, for the plugins whose point lies elsewhere. Valid as C and as C++.

#include "opdock_plugin.h"

static inline OpdockCode sum(void *state, OpdockCall *call) {
    (void)state;
    const OpdockTensor *a = call->inputs[0], *b = call->inputs[1], *c;
    if (a->len != b->len) return opdock_fail(call->error, OPDOCK_INVALID_ARGUMENT, "a and b differ in size");
    OPDOCK_TRY(opdock_output_like(call, 0, 0, &c));
    for (size_t i = 0; i < c->len; i++) ((float *)c->data)[i] = ((float *)a->data)[i] + ((float *)b->data)[i];
    return OPDOCK_OK;
}

static inline OpdockCode add_sum_kernel(OpdockRegistrar *registrar, const char *name) {
    OpdockKernelBuilder kernel = opdock_kernel(name, OPDOCK_DEVICE_CPU);
    opdock_kernel_compute(&kernel, sum);
    return opdock_add_kernel(registrar, &kernel);
}

static inline OpdockCode add_sum(OpdockRegistrar *registrar, const char *name) {
    OpdockOpBuilder op = opdock_op(name);
    opdock_op_input(&op, "a: float");
    opdock_op_input(&op, "b: float");
    opdock_op_output(&op, "c: float");
    OPDOCK_TRY(opdock_add_op(registrar, &op));
    return add_sum_kernel(registrar, name);
}
