// A plugin with a stateful op whose state is in its kernel: each call gives the next number.

#include "opdock_plugin.h"

static OpdockCode create(void *data, const OpdockSetup *setup, void **state) {
    (void)data;
    *state = calloc(1, sizeof(float));
    return *state ? OPDOCK_OK : opdock_fail(setup->error, OPDOCK_RESOURCE_EXHAUSTED, "out of memory");
}

static OpdockCode compute(void *state, OpdockCall *call) {
    const OpdockTensor *step;
    OPDOCK_TRY(opdock_output(call, 0, NULL, 0, &step));
    *(float *)step->data = ++*(float *)state;
    return OPDOCK_OK;
}

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
    OpdockOpBuilder op = opdock_op("NextStep");
    opdock_op_output(&op, "step: float");
    opdock_op_flags(&op, OPDOCK_OP_FLAGS_STATEFUL);
    OPDOCK_TRY(opdock_add_op(registrar, &op));
    OpdockKernelBuilder kernel = opdock_kernel("NextStep", OPDOCK_DEVICE_CPU);
    opdock_kernel_create(&kernel, create);
    opdock_kernel_compute(&kernel, compute);
    opdock_kernel_destroy(&kernel, free);
    return opdock_add_kernel(registrar, &kernel);
}

OPDOCK_EXPORT_PLUGIN("stepper", NULL, init);
