// An opdock plugin with one op.

#include "opdock_plugin.h"

typedef struct {
    float alpha;
} State;

// Runs once for each set of attributes.
static OpdockCode create(void *data, const OpdockSetup *setup, void **out) {
    (void)data;
    double alpha;
    OPDOCK_TRY(opdock_attr_float(setup->attrs, "alpha", &alpha, setup->error));
    State *state = *out = malloc(sizeof *state);
    if (!state) return opdock_fail(setup->error, OPDOCK_RESOURCE_EXHAUSTED, "out of memory");
    state->alpha = (float)alpha;
    return OPDOCK_OK;
}

// Runs on many threads at once, and writes all of each output.
static OpdockCode compute(void *state, OpdockCall *call) {
    const OpdockTensor *output;
    OPDOCK_TRY(opdock_output_like(call, 0, 0, &output));
    const float alpha = ((const State *)state)->alpha, *x = call->inputs[0]->data;
    float *y = output->data;
    for (size_t i = 0; i < output->len; i++) y[i] = x[i] > 0 ? x[i] : alpha * x[i];
    return OPDOCK_OK;
}

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
    // Keeps its ops apart from those of other plugins.
    OPDOCK_TRY(opdock_namespace(registrar, "@name@"));

    OpdockOpBuilder op = opdock_op("@Op@");
    opdock_op_doc(&op, "Keeps positive elements, and multiplies the others by alpha.");
    opdock_op_input(&op, "x: float");
    opdock_op_output(&op, "y: float");
    opdock_op_attr(&op, "alpha: float = 0.25");
    opdock_op_shape(&op, opdock_shape_like_first_input, NULL);
    OPDOCK_TRY(opdock_add_op(registrar, &op));

    OpdockKernelBuilder kernel = opdock_kernel("@Op@", OPDOCK_DEVICE_CPU);
    opdock_kernel_create(&kernel, create);
    opdock_kernel_compute(&kernel, compute);
    opdock_kernel_destroy(&kernel, free);
    return opdock_add_kernel(registrar, &kernel);
}

OPDOCK_EXPORT_PLUGIN("@name@", "0.1.0", init);
