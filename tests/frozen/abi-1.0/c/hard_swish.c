// HardSwish: one op, with a kernel for each of two element types.

#include "example.h"

// Comparisons, unlike a product with a clamp, give 0 at minus infinity. NaN fails both and comes through.
#define DEFINE_COMPUTE(name, T)                                                        \
    static OpdockCode name(void *state, OpdockCall *call) {                            \
        (void)state;                                                                   \
        const OpdockTensor *output;                                                    \
        OPDOCK_TRY(opdock_output_reusing(call, 0, 0, &output));                        \
        const T *x = call->inputs[0]->data;                                            \
        T *y = output->data;                                                           \
        for (size_t i = 0; i < output->len; i++) {                                     \
            y[i] = x[i] <= -3 ? 0 : x[i] >= 3 ? x[i] : x[i] * (x[i] + 3) / 6;          \
        }                                                                              \
        return OPDOCK_OK;                                                              \
    }

DEFINE_COMPUTE(compute_float, float)
DEFINE_COMPUTE(compute_double, double)

static OpdockCode add_kernel(OpdockRegistrar *registrar, OpdockDType type,
                             OpdockCode (*compute)(void *, OpdockCall *)) {
    OpdockKernelBuilder kernel = opdock_kernel("HardSwish", OPDOCK_DEVICE_CPU);
    opdock_kernel_constrain(&kernel, "T", type);
    opdock_kernel_compute(&kernel, compute);
    return opdock_add_kernel(registrar, &kernel);
}

OpdockCode example_add_hard_swish(OpdockRegistrar *registrar) {
    OpdockOpBuilder op = opdock_op("HardSwish");
    opdock_op_doc(&op, "Computes x * min(max(x + 3, 0), 6) / 6 for each element.");
    opdock_op_input(&op, "x: T");
    opdock_op_output(&op, "y: T");
    opdock_op_attr(&op, "T: {float, double}");
    opdock_op_shape(&op, opdock_shape_like_first_input, NULL);
    OPDOCK_TRY(opdock_add_op(registrar, &op));
    OPDOCK_TRY(add_kernel(registrar, OPDOCK_DTYPE_F32, compute_float));
    return add_kernel(registrar, OPDOCK_DTYPE_F64, compute_double);
}
