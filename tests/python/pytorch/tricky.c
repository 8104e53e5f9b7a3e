// Ops on floats whose shapes and gradients mislead a framework that guesses. -DKEPT='"y"' makes a wrong gradient.

#include "opdock_plugin.h"

#ifndef KEPT
#define KEPT "x"
#endif

typedef int64_t Rule(int64_t first, int64_t last);

static int64_t head(int64_t n, int64_t _) { return n < 262144 ? n : 262144; }
static int64_t spike(int64_t n, int64_t _) { return n == 1237 ? 5 : n; }
static int64_t half(int64_t n, int64_t _) { return n % 2 ? -1 : n / 2; }
static int64_t joined(int64_t m, int64_t n) { return m + n; }
static int64_t longer(int64_t m, int64_t n) { return m > n ? m : n; }
static int64_t paired(int64_t m, int64_t n) { return m == n ? n : -1; }

// A vector whose length a rule gives from those of the first and the last input. A negative one refuses them.
static OpdockCode ruled_shape(void *rule, OpdockShapeCall *call) {
    OpdockShape first = call->inputs[0].shape, last = call->inputs[call->input_count - 1].shape;
    int64_t len = -1;
    if (first.rank == 1 && last.rank == 1 && first.dims[0] >= 0 && last.dims[0] >= 0) {
        len = ((Rule *)rule)(first.dims[0], last.dims[0]);
        if (len < 0) return opdock_fail(call->error, OPDOCK_INVALID_ARGUMENT, "the lengths do not fit");
    }
    return call->set_output(call, 0, (OpdockShape){&len, 1}, call->error);
}

static OpdockCode keep_rule(void *rule, const OpdockSetup *setup, void **state) {
    *state = rule;
    return OPDOCK_OK;
}

static OpdockCode ones(void *rule, OpdockCall *call) {
    const OpdockTensor *y;
    size_t len = ((Rule *)rule)(call->inputs[0]->len, call->inputs[call->input_count - 1]->len);
    OPDOCK_TRY(opdock_output(call, 0, &len, 1, &y));
    for (size_t i = 0; i < len; i++) ((float *)y->data)[i] = 1;
    return OPDOCK_OK;
}

// The product of the first and the last input, times `factor`.
static OpdockCode product(OpdockCall *call, size_t output, float factor) {
    const OpdockTensor *y;
    const float *a = call->inputs[0]->data, *b = call->inputs[call->input_count - 1]->data;
    OPDOCK_TRY(opdock_output_like(call, output, 0, &y));
    for (size_t i = 0; i < y->len; i++) ((float *)y->data)[i] = factor * a[i] * b[i];
    return OPDOCK_OK;
}

static OpdockCode once(void *state, OpdockCall *call) { return product(call, 0, 1); }
static OpdockCode twice(void *state, OpdockCall *call) { return product(call, 0, 2); }

// Stands for dropout: its n-th call multiplies by n, and gives that factor as its mask.
static OpdockCode noisy(void *state, OpdockCall *call) {
    static int calls;
    const OpdockTensor *y, *mask;
    OPDOCK_TRY(opdock_output_like(call, 0, 0, &y));
    OPDOCK_TRY(opdock_output_like(call, 1, 0, &mask));
    calls++;
    for (size_t i = 0; i < y->len; i++) {
        ((float *)mask->data)[i] = calls;
        ((float *)y->data)[i] = calls * ((const float *)call->inputs[0]->data)[i];
    }
    return OPDOCK_OK;
}

// Writes the number of this call into its input.
static OpdockCode stamp(void *state, OpdockCall *call) {
    static int calls;
    *(float *)call->inputs[0]->data = ++calls;
    return OPDOCK_OK;
}

static OpdockOpBuilder declare(const char *name, const char *second_input) {
    OpdockOpBuilder op = opdock_op(name);
    opdock_op_input(&op, "x: float");
    if (second_input) opdock_op_input(&op, second_input);
    opdock_op_output(&op, "y: float");
    opdock_op_shape(&op, opdock_shape_like_first_input, NULL);
    return op;
}

static void differentiate(OpdockOpBuilder *op, const char *by, const char *kept) {
    opdock_op_gradient(op, by);
    opdock_op_gradient_input(op, kept);
    opdock_op_gradient_input(op, "grad(y)");
    opdock_op_gradient_output(op, "x");
}

static OpdockCode add(OpdockRegistrar *registrar, OpdockOpBuilder *op, OpdockCode (*compute)(void *, OpdockCall *), Rule *rule) {
    OpdockKernelBuilder kernel = opdock_kernel(op->def.name, OPDOCK_DEVICE_CPU);
    opdock_kernel_compute(&kernel, compute);
    if (rule) {
        opdock_op_shape(op, ruled_shape, (void *)rule);
        opdock_kernel_create(&kernel, keep_rule);
        opdock_kernel_data(&kernel, (void *)rule);
    }
    OPDOCK_TRY(opdock_add_op(registrar, op));
    return opdock_add_kernel(registrar, &kernel);
}

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    const struct { const char *name, *second_input; Rule *rule; } ruled[] = {
        {"Head", NULL, head}, {"Spike", NULL, spike}, {"Half", NULL, half},
        {"Joined", "z: float", joined}, {"Longer", "z: float", longer}, {"Paired", "z: float", paired},
    };
    for (size_t i = 0; i < sizeof ruled / sizeof *ruled; i++) {
        OpdockOpBuilder op = declare(ruled[i].name, ruled[i].second_input);
        OPDOCK_TRY(add(registrar, &op, ones, ruled[i].rule));
    }

    OpdockOpBuilder stamping = opdock_op("Stamp");
    opdock_op_input(&stamping, "x: mut float");
    opdock_op_flags(&stamping, OPDOCK_OP_FLAGS_STATEFUL);
    OPDOCK_TRY(add(registrar, &stamping, stamp, NULL));

    // The gradient of `Gated` leaves `gate` out.
    OpdockOpBuilder gated = declare("Gated", "gate: float"), gated_grad = declare("GatedGrad", "dy: float");
    OpdockOpBuilder squared = declare("Squared", NULL), squared_grad = declare("SquaredGrad", "dy: float");
    OpdockOpBuilder random = declare("Noisy", NULL);
    differentiate(&gated, "GatedGrad", "gate");
    differentiate(&squared, "SquaredGrad", KEPT);
    differentiate(&random, "GatedGrad", "mask");
    opdock_op_output(&random, "mask: float");
    opdock_op_flags(&random, OPDOCK_OP_FLAGS_STATEFUL);
    OPDOCK_TRY(add(registrar, &gated, once, NULL));
    OPDOCK_TRY(add(registrar, &gated_grad, once, NULL));
    OPDOCK_TRY(add(registrar, &squared, once, NULL));
    OPDOCK_TRY(add(registrar, &squared_grad, twice, NULL));
    return add(registrar, &random, noisy, NULL);
}

OPDOCK_EXPORT_PLUGIN("tricky", "0.1.0", init);
