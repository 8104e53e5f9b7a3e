// An op for each mistake with the kinds of input and of rule that ABI 1.1 has. With -DMENDED each one is right.

#include <signal.h>

#include "opdock_plugin.h"

#ifdef MENDED
#define FLAWED 0
#else
#define FLAWED 1
#endif

static float *floats(const OpdockCall *call, size_t input) { return call->inputs[input]->data; }

static size_t row_len(const OpdockTensor *x) { return x->rank ? x->dims[x->rank - 1] : 1; }

static float *element(const OpdockTensor *x, size_t index) {
    const ptrdiff_t step = x->rank ? opdock_stride(x, x->rank - 1) : 1;
    return (float *)x->data + opdock_row_offset(x, index / row_len(x)) + (ptrdiff_t)(index % row_len(x)) * step;
}

static OpdockCode refuse(OpdockCall *call, const char *why) {
    return opdock_fail(call->error, OPDOCK_INVALID_ARGUMENT, "%s", why);
}

static int are_alike(const OpdockTensor *a, const OpdockTensor *b) {
    return a->rank == b->rank && (a->rank == 0 || memcmp(a->dims, b->dims, a->rank * sizeof *a->dims) == 0);
}

// Gives the output y, of the shape of the input x, in which element i is `value`.
#define RETURN_EACH(value)                                                 \
    const OpdockTensor *x = call->inputs[0], *y;                           \
    OPDOCK_TRY(opdock_output_like(call, 0, 0, &y));                        \
    for (size_t i = 0; i < x->len; i++) ((float *)y->data)[i] = (value);   \
    return OPDOCK_OK

#define KERNEL(name) static OpdockCode name(void *state __attribute__((unused)), OpdockCall *call)

KERNEL(writes_to_input) {
    if (!are_alike(call->inputs[0], call->inputs[1])) return refuse(call, "the shapes differ");
    for (size_t i = 0; i < call->inputs[0]->len; i++) floats(call, 0)[i] += floats(call, 1)[i];
    if (FLAWED && call->inputs[1]->len) floats(call, 1)[0] = 0;
    return OPDOCK_OK;
}

KERNEL(writes_past_mut) {
    const size_t len = call->inputs[0]->len;
    for (size_t i = 0; i < len + (FLAWED && len); i++) floats(call, 0)[i] = 1;
    return OPDOCK_OK;
}

KERNEL(ignores_strides) { RETURN_EACH(FLAWED ? floats(call, 0)[i] : *element(x, i)); }

KERNEL(ignores_last_stride) { RETURN_EACH(FLAWED ? element(x, i - i % row_len(x))[i % row_len(x)] : *element(x, i)); }

// It takes all axes before the last for one.
KERNEL(merges_axes) {
    const int merges = FLAWED && call->inputs[0]->rank > 2;
    const ptrdiff_t step = merges ? opdock_stride(call->inputs[0], call->inputs[0]->rank - 2) : 0;
    RETURN_EACH(merges ? element(x, i % row_len(x))[(ptrdiff_t)(i / row_len(x)) * step] : *element(x, i));
}

// It clears all from the first element to the last.
KERNEL(writes_between) {
    const OpdockTensor *x = call->inputs[0];
    for (size_t i = 0; i < x->len; i++) *element(x, i) = 0;
    if (FLAWED && x->len) for (float *place = element(x, 0); place < element(x, x->len - 1); place++) *place = 0;
    return OPDOCK_OK;
}

KERNEL(needs_bias) {
    const int has_bias = call->input_count > 1;
    if (FLAWED && !has_bias) raise(SIGSEGV);
    if (has_bias && !are_alike(call->inputs[0], call->inputs[1])) return refuse(call, "the shapes differ");
    RETURN_EACH(floats(call, 0)[i] + (has_bias ? floats(call, 1)[i] : 0));
}

KERNEL(overreads_bias) {
    const int has_bias = call->input_count > 1;
    if (has_bias && !are_alike(call->inputs[0], call->inputs[1])) return refuse(call, "the shapes differ");
    RETURN_EACH(floats(call, 0)[i] + (has_bias ? floats(call, 1)[i + FLAWED] : 0));
}

typedef struct {
    double gain;
    int has_gain;
} State;

static OpdockCode create(void *data, const OpdockSetup *setup, void **state) {
    (void)data, (void)setup;
    *state = calloc(1, sizeof(State));
    return OPDOCK_OK;
}

KERNEL(keeps_scalar) {
    State *kept = state;
    const double gain = opdock_scalar_float(call->inputs[1]);
    if (FLAWED && !kept->has_gain) kept->gain = gain, kept->has_gain = 1;
    RETURN_EACH(floats(call, 0)[i] * (float)(FLAWED ? kept->gain : gain));
}

KERNEL(lacks_a_branch) {
    const int negates = opdock_scalar_bool(call->inputs[1]);
    if (FLAWED && !negates) return opdock_fail(call->error, OPDOCK_INTERNAL, "unreachable");
    RETURN_EACH(negates ? -floats(call, 0)[i] : floats(call, 0)[i]);
}

// It takes the elements for halves.
KERNEL(widens_float8) { RETURN_EACH(((const uint8_t *)x->data)[FLAWED ? 2 * i : i]); }

KERNEL(square) { RETURN_EACH(floats(call, 0)[i] * floats(call, 0)[i]); }

KERNEL(square_slope) {
    if (!are_alike(call->inputs[0], call->inputs[1])) return refuse(call, "the shapes differ");
    RETURN_EACH((FLAWED ? 1 : 2) * floats(call, 0)[i] * floats(call, 1)[i]);
}

// It gives each element seven times, so no made-up call fits its gradient op.
KERNEL(spread) {
    const OpdockTensor *x = call->inputs[0], *y;
    const size_t dims[] = {x->len, 7};
    OPDOCK_TRY(opdock_output(call, 0, dims, 2, &y));
    for (size_t i = 0; i < y->len; i++) ((float *)y->data)[i] = floats(call, 0)[i / 7];
    return OPDOCK_OK;
}

KERNEL(spread_gradient) {
    if (call->inputs[1]->len != 7 * call->inputs[0]->len) return refuse(call, "the shapes differ");
    const float *dy = floats(call, 1);
    RETURN_EACH(dy[7 * i] + dy[7 * i + 1] + dy[7 * i + 2] + dy[7 * i + 3] + dy[7 * i + 4] + dy[7 * i + 5] + dy[7 * i + 6]);
}

// It subtracts the first element of all, not that of the row.
KERNEL(mixes_rows) { RETURN_EACH(floats(call, 0)[i] - floats(call, 0)[FLAWED ? 0 : i - i % row_len(x)]); }

KERNEL(takes_one_batch_axis) {
    if (FLAWED && call->inputs[0]->rank > 2) return refuse(call, "x is no matrix");
    RETURN_EACH(floats(call, 0)[i]);
}

// The element of a table at each index.
KERNEL(takes_one_past_the_end) {
    const int64_t *indices = call->inputs[0]->data, len = (int64_t)call->inputs[1]->len;
    for (size_t i = 0; i < call->inputs[0]->len; i++) {
        if (indices[i] < 0 || indices[i] >= len + (FLAWED && len > 3 && len != 100)) return refuse(call, "a bad index");
    }
    RETURN_EACH(floats(call, 1)[indices[i]]);
}

static OpdockCode alike(void *data, OpdockShapeCall *call) {
    const OpdockShape a = call->inputs[0].shape, b = call->inputs[1].shape;
    int differs = a.rank >= 0 && b.rank >= 0 && a.rank != b.rank;
    for (int64_t axis = 0; a.rank == b.rank && axis < a.rank; axis++) {
        differs |= a.dims[axis] >= 0 && b.dims[axis] >= 0 && a.dims[axis] != b.dims[axis];
    }
    if (differs) return opdock_fail(call->error, OPDOCK_INVALID_ARGUMENT, "the shapes differ");
    return opdock_shape_like_first_input(data, call);
}

// It compares the numbers of elements, which keeps it within its inputs, and not the shapes.
static int fits(const OpdockCall *call) {
    return FLAWED ? call->inputs[0]->len == call->inputs[1]->len : are_alike(call->inputs[0], call->inputs[1]);
}

KERNEL(claims_too_much) {
    if (!fits(call)) return refuse(call, "the shapes differ");
    RETURN_EACH(floats(call, 0)[i] + floats(call, 1)[i]);
}

KERNEL(claims_without_outputs) { return fits(call) ? OPDOCK_OK : refuse(call, "the shapes differ"); }

static const struct {
    const char *name, *inputs[2];
    OpdockCode (*compute)(void *, OpdockCall *);
    int has_output, checks_shapes;
    const char *batch, *tangent, *gradient;
} OPS[] = {
#define OP(op, kernel, first, second, ...) {.name = op, .compute = kernel, .inputs = {first, second}, __VA_ARGS__}
    OP("WritesToInput", writes_to_input, "total: mut float", "x: float", .has_output = 0),
    OP("WritesPastMut", writes_past_mut, "x: mut float", NULL, .has_output = 0),
    OP("IgnoresStrides", ignores_strides, "x: strided float", NULL, .has_output = 1),
    OP("IgnoresLastStride", ignores_last_stride, "x: strided float", NULL, .has_output = 1),
    OP("MergesAxes", merges_axes, "x: strided float", NULL, .has_output = 1),
    OP("WritesBetween", writes_between, "x: mut strided float", NULL, .has_output = 0),
    OP("NeedsBias", needs_bias, "x: float", "bias: optional float", .has_output = 1),
    OP("OverreadsBias", overreads_bias, "x: float", "bias: optional float", .has_output = 1),
    OP("KeepsScalar", keeps_scalar, "x: float", "gain: scalar double", .has_output = 1),
    OP("LacksABranch", lacks_a_branch, "x: float", "negate: scalar bool", .has_output = 1),
    OP("WidensFloat8", widens_float8, "x: float8_e4m3fn", NULL, .has_output = 1),
    OP("Square", square, "x: float", NULL, .has_output = 1, .tangent = "SquareSlope"),
    OP("SquareSlope", square_slope, "x: float", "dx: float", .has_output = 1),
    OP("Spread", spread, "x: float", NULL, .has_output = 1, .gradient = "SpreadGrad"),
    OP("SpreadGrad", spread_gradient, "x: float", "dy: float", .has_output = 1),
    OP("MixesRows", mixes_rows, "x: float", NULL, .has_output = 1, .batch = "x: 1"),
    OP("TakesOneBatchAxis", takes_one_batch_axis, "x: float", NULL, .has_output = 1, .batch = "x: 1"),
    OP("TakesOnePastTheEnd", takes_one_past_the_end, "indices: int64", "table: float", .has_output = 1),
    OP("ClaimsTooMuch", claims_too_much, "a: float", "b: float", .has_output = 1, .checks_shapes = 1),
    OP("ClaimsWithoutOutputs", claims_without_outputs, "a: float", "b: float", .checks_shapes = 1),
};

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
    OPDOCK_TRY(opdock_namespace(registrar, "flawed"));
    for (size_t i = 0; i < sizeof OPS / sizeof *OPS; i++) {
        OpdockOpBuilder op = opdock_op(OPS[i].name);
        for (size_t input = 0; input < 2 && OPS[i].inputs[input]; input++) opdock_op_input(&op, OPS[i].inputs[input]);
        if (OPS[i].has_output) opdock_op_output(&op, "y: float");
        if (!OPS[i].gradient) opdock_op_shape(&op, OPS[i].checks_shapes ? alike : opdock_shape_like_first_input, NULL);
        if (OPS[i].batch) opdock_op_batch(&op, OPS[i].batch);
        if (OPS[i].gradient) {
            opdock_op_gradient(&op, OPS[i].gradient);
            opdock_op_gradient_input(&op, "x");
            opdock_op_gradient_input(&op, "grad(y)");
            opdock_op_gradient_output(&op, "x");
        }
        if (OPS[i].tangent) {
            opdock_op_tangent(&op, OPS[i].tangent);
            opdock_op_tangent_input(&op, "x");
            opdock_op_tangent_input(&op, "tangent(x)");
            opdock_op_tangent_output(&op, "y");
        }
        OPDOCK_TRY(opdock_add_op(registrar, &op));

        OpdockKernelBuilder kernel = opdock_kernel(OPS[i].name, OPDOCK_DEVICE_CPU);
        opdock_kernel_create(&kernel, create);
        opdock_kernel_compute(&kernel, OPS[i].compute);
        opdock_kernel_destroy(&kernel, free);
        if (OPS[i].checks_shapes) opdock_kernel_flags(&kernel, OPDOCK_KERNEL_FLAGS_CHECKS_SHAPES);
        OPDOCK_TRY(opdock_add_kernel(registrar, &kernel));
    }
    return OPDOCK_OK;
}

OPDOCK_EXPORT_PLUGIN("flawed_inputs", "1.0", init);
