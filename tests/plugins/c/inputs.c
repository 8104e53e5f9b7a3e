// Each kind of input and of rule in C, and ops that lean on the host's checks.

#include <signal.h>
#include <unistd.h>

#include "opdock_plugin.h"

#ifndef STEP
#define STEP 1
#endif

typedef struct {
    size_t bias, gain, crash;
} Places;

static OpdockCode create_shift(void *data, const OpdockSetup *setup, void **state) {
    (void)data;
    Places *places = *state = malloc(sizeof *places);
    if (!places) return opdock_fail(setup->error, OPDOCK_RESOURCE_EXHAUSTED, "out of memory");
    *places = (Places){opdock_input_index(setup, "bias"), opdock_input_index(setup, "gain"),
                       opdock_input_index(setup, "crash")};
    return OPDOCK_OK;
}

// x = x * gain + bias, where the bias is one number or else STEP.
static OpdockCode shift(void *state, OpdockCall *call) {
    const Places *places = state;
    const OpdockTensor *x = call->inputs[0];
    const float bias = places->bias == OPDOCK_ABSENT ? STEP : *(const float *)call->inputs[places->bias]->data;
    const float gain = (float)opdock_scalar_float(call->inputs[places->gain]);
    const size_t width = x->dims[x->rank - 1];
    for (size_t i = 0; i < x->len; i++) {
        float *value = (float *)x->data + opdock_row_offset(x, i / width) + (ptrdiff_t)(i % width) * opdock_stride(x, x->rank - 1);
        *value = *value * gain + bias;
    }
    if (opdock_scalar_bool(call->inputs[places->crash])) raise(SIGKILL);
    return OPDOCK_OK;
}

static int64_t shape_runs;

// It takes two vectors of one size, and an index into them.
static OpdockCode pick_shape(void *data, OpdockShapeCall *call) {
    (void)data;
    const OpdockShape a = call->inputs[0].shape, b = call->inputs[1].shape, scalar = {NULL, 0};
    const OpdockTensor *index = call->inputs[2].value;
    __atomic_add_fetch(&shape_runs, 1, __ATOMIC_RELAXED);
    if (a.rank != 1 || b.rank != 1 || a.dims[0] != b.dims[0]) {
        return opdock_fail(call->error, OPDOCK_INVALID_ARGUMENT, "the shapes differ");
    }
    if (index && (index->len != 1 || (uint64_t)opdock_scalar_int(index) >= (uint64_t)a.dims[0])) {
        return opdock_fail(call->error, OPDOCK_OUT_OF_RANGE, "there is no such index");
    }
    OPDOCK_TRY(call->set_output(call, 0, scalar, call->error));
    return call->set_output(call, 1, scalar, call->error);
}

// Checks nothing. Its second output is how often the shape function has run.
static OpdockCode pick(void *state, OpdockCall *call) {
    (void)state;
    const OpdockTensor *sum, *runs;
    const int64_t index = opdock_scalar_int(call->inputs[2]);
    OPDOCK_TRY(opdock_output(call, 0, NULL, 0, &sum));
    OPDOCK_TRY(opdock_output(call, 1, NULL, 0, &runs));
    *(float *)sum->data = ((const float *)call->inputs[0]->data)[index] + ((const float *)call->inputs[1]->data)[index];
    *(int64_t *)runs->data = __atomic_load_n(&shape_runs, __ATOMIC_RELAXED);
    return OPDOCK_OK;
}

static OpdockCode create_tick(void *data, const OpdockSetup *setup, void **state) {
    (void)data;
    *state = calloc(1, sizeof(int64_t));
    return *state ? OPDOCK_OK : opdock_fail(setup->error, OPDOCK_RESOURCE_EXHAUSTED, "out of memory");
}

static OpdockCode tick(void *state, OpdockCall *call) {
    const OpdockTensor *count;
    OPDOCK_TRY(opdock_output(call, 0, NULL, 0, &count));
    *(int64_t *)count->data = __atomic_add_fetch((int64_t *)state, 1, __ATOMIC_RELAXED);
    return OPDOCK_OK;
}

// Polls for cancellation for some hundredths of a second, after it has sent its own process a SIGINT.
static OpdockCode interrupted(void *state, OpdockCall *call) {
    (void)state;
    const OpdockTensor *polls;
    OPDOCK_TRY(opdock_output(call, 0, NULL, 0, &polls));
    for (*(int64_t *)polls->data = 0; *(int64_t *)polls->data < opdock_scalar_int(call->inputs[0]); usleep(10000)) {
        if (call->host->is_cancelled(call)) return opdock_fail(call->error, OPDOCK_CANCELLED, "it was cancelled");
        if (++*(int64_t *)polls->data == 10) kill(getpid(), SIGINT);
    }
    return OPDOCK_OK;
}

static OpdockCode scalar_shape(void *data, OpdockShapeCall *call) {
    (void)data;
    return call->set_output(call, 0, (OpdockShape){NULL, 0}, call->error);
}

static OpdockCode add(OpdockRegistrar *registrar, const OpdockOpBuilder *op,
                      OpdockCode (*create)(void *, const OpdockSetup *, void **),
                      OpdockCode (*compute)(void *, OpdockCall *)) {
    OPDOCK_TRY(opdock_add_op(registrar, op));
    OpdockKernelBuilder kernel = opdock_kernel(op->def.name, OPDOCK_DEVICE_CPU);
    opdock_kernel_create(&kernel, create);
    opdock_kernel_compute(&kernel, compute);
    opdock_kernel_destroy(&kernel, free);
    return opdock_add_kernel(registrar, &kernel);
}

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
#ifndef NO_NAMESPACE
    OPDOCK_TRY(opdock_namespace(registrar, "in_c"));
#endif
    OpdockOpBuilder op = opdock_op("Shift");
    opdock_op_input(&op, "x: mut strided float");
    opdock_op_input(&op, "bias: optional float");
    opdock_op_input(&op, "gain: scalar double");
    opdock_op_input(&op, "crash: scalar bool");
    opdock_op_batch(&op, "x: 1");
    opdock_op_tangent(&op, "Elsewhere");
    opdock_op_tangent_input(&op, "tangent(x)");
    opdock_op_tangent_output(&op, "x");
#ifdef FLAGS
    opdock_op_flags(&op, FLAGS);
#endif
    OPDOCK_TRY(add(registrar, &op, create_shift, shift));

    op = opdock_op("Pick");
    opdock_op_input(&op, "a: float");
    opdock_op_input(&op, "b: float");
    opdock_op_input(&op, "index: int64");
    opdock_op_output(&op, "sum: float");
    opdock_op_output(&op, "runs: int64");
    opdock_op_shape(&op, pick_shape, NULL);
    OPDOCK_TRY(add(registrar, &op, NULL, pick));

    op = opdock_op("Tick");
    opdock_op_output(&op, "count: int64");
    opdock_op_attr(&op, "id: int = 0");
    opdock_op_attr(&op, "rate: float = 1");
    opdock_op_flags(&op, OPDOCK_OP_FLAGS_STATEFUL);
    OPDOCK_TRY(add(registrar, &op, create_tick, tick));

    op = opdock_op("Interrupted");
    opdock_op_input(&op, "most: scalar int64");
    opdock_op_output(&op, "polls: int64");
    opdock_op_shape(&op, scalar_shape, NULL);
    return add(registrar, &op, NULL, interrupted);
}

OPDOCK_EXPORT_PLUGIN("in_c", "0.1.0", init);
