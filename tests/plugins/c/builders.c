// Uses each part of opdock_plugin.h, in ops that report what they were given. With INPUTS or CONSTRAINTS it also puts
// that many entries in a builder.

#include "opdock_plugin.h"

enum { TEXT_SIZE = 256 };

static OpdockCode report(void *text, OpdockCall *call) {
    const OpdockTensor *output;
    OPDOCK_TRY(opdock_output(call, 0, NULL, 0, &output));
    return call->host->set_string(call, 0, 0, opdock_text(text), call->error);
}

static OpdockCode describe_attrs(void *data, const OpdockSetup *setup, void **state) {
    (void)data;
    int64_t i;
    double f;
    uint8_t b;
    OpdockBytes s, function;
    const OpdockTensor *tensor;
    OpdockDType type;
    OpdockShape shape;
    const int64_t *items;
    size_t count;
    OPDOCK_TRY(opdock_attr_int(setup->attrs, "i", &i, setup->error));
    OPDOCK_TRY(opdock_attr_float(setup->attrs, "f", &f, setup->error));
    OPDOCK_TRY(opdock_attr_bool(setup->attrs, "b", &b, setup->error));
    OPDOCK_TRY(opdock_attr_string(setup->attrs, "s", &s, setup->error));
    OPDOCK_TRY(opdock_attr_type(setup->attrs, "t", &type, setup->error));
    OPDOCK_TRY(opdock_attr_shape(setup->attrs, "shape", &shape, setup->error));
    OPDOCK_TRY(opdock_attr_tensor(setup->attrs, "tensor", &tensor, setup->error));
    OPDOCK_TRY(opdock_attr_function(setup->attrs, "body", &function, setup->error));
    OPDOCK_TRY(opdock_attr_int_list(setup->attrs, "items", &items, &count, setup->error));
    if (!(*state = malloc(TEXT_SIZE))) return opdock_fail(setup->error, OPDOCK_RESOURCE_EXHAUSTED, "out of memory");
    snprintf(*state, TEXT_SIZE, "i=%d f=%g b=%d s=%.*s double=%d rank=%d %.*s(%g) count=%zu last=%d", (int)i, f, b,
             (int)s.len, (const char *)s.data, type == OPDOCK_DTYPE_F64, (int)shape.rank, (int)function.len,
             (const char *)function.data, *(const double *)tensor->data, count, count ? (int)items[count - 1] : 0);
    return OPDOCK_OK;
}

static OpdockCode add_describe(OpdockRegistrar *registrar) {
    const char *attrs[] = {"i: int = -7", "f: float = 0.5", "b: bool = true", "s: string = 'hi'", "t: type",
                           "shape: shape", "tensor: tensor", "body: func", "items: list(int) = [1, 2, 3]"};
    OpdockOpBuilder op = opdock_op("Describe");
    opdock_op_output(&op, "text: string");
    for (size_t i = 0; i < sizeof attrs / sizeof *attrs; i++) opdock_op_attr(&op, attrs[i]);
    opdock_op_flags(&op, OPDOCK_OP_FLAGS_STATEFUL);
    opdock_op_flags(&op, OPDOCK_OP_FLAGS_NOT_DIFFERENTIABLE);
    OPDOCK_TRY(opdock_add_op(registrar, &op));
    OpdockKernelBuilder kernel = opdock_kernel("Describe", OPDOCK_DEVICE_CPU);
    opdock_kernel_create(&kernel, describe_attrs);
    opdock_kernel_compute(&kernel, report);
    opdock_kernel_destroy(&kernel, free);
    return opdock_add_kernel(registrar, &kernel);
}

// Reads as a float the attribute that `name` names.
static OpdockCode misread(void *data, const OpdockSetup *setup, void **state) {
    (void)data, (void)state;
    OpdockBytes bytes;
    char name[1024];
    double value;
    OPDOCK_TRY(opdock_attr_string(setup->attrs, "name", &bytes, setup->error));
    snprintf(name, sizeof name, "%.*s", (int)bytes.len, (const char *)bytes.data);
    return opdock_attr_float(setup->attrs, name, &value, setup->error);
}

static OpdockCode add_misread(OpdockRegistrar *registrar) {
    OpdockOpBuilder op = opdock_op("Misread");
    opdock_op_output(&op, "text: string");
    opdock_op_attr(&op, "name: string");
    opdock_op_attr(&op, "items: list(float) = []");
    OPDOCK_TRY(opdock_add_op(registrar, &op));
    OpdockKernelBuilder kernel = opdock_kernel("Misread", OPDOCK_DEVICE_CPU);
    opdock_kernel_create(&kernel, misread);
    opdock_kernel_compute(&kernel, report);
    return opdock_add_kernel(registrar, &kernel);
}

// Takes the dims of the input after the last, in the way that `data` says.
static OpdockCode overreach(void *data, OpdockCall *call) {
    const OpdockTensor *output;
    return (data ? opdock_output_reusing : opdock_output_like)(call, 0, call->input_count, &output);
}

static OpdockCode add_overreach(OpdockRegistrar *registrar, const char *name, void *data) {
    OpdockOpBuilder op = opdock_op(name);
    opdock_op_input(&op, "x: float");
    opdock_op_output(&op, "y: float");
    OPDOCK_TRY(opdock_add_op(registrar, &op));
    OpdockKernelBuilder kernel = opdock_kernel(name, OPDOCK_DEVICE_CPU);
    opdock_kernel_data(&kernel, data);
    opdock_kernel_compute(&kernel, overreach);
    return opdock_add_kernel(registrar, &kernel);
}

static OpdockCode add_choose(OpdockRegistrar *registrar) {
    OpdockOpBuilder op = opdock_op("Choose");
    opdock_op_input(&op, "a: A");
    opdock_op_input(&op, "b: B");
    opdock_op_output(&op, "text: string");
    opdock_op_attr(&op, "A: type");
    opdock_op_attr(&op, "B: type");
    opdock_op_gradient(&op, "ChooseGrad");
    opdock_op_gradient_input(&op, "b");
    opdock_op_gradient_output(&op, "a");
    OPDOCK_TRY(opdock_add_op(registrar, &op));

    OpdockKernelBuilder kernel = opdock_kernel("Choose", OPDOCK_DEVICE_CPU);
    opdock_kernel_data(&kernel, "general");
    opdock_kernel_compute(&kernel, report);
    OPDOCK_TRY(opdock_add_kernel(registrar, &kernel));
    opdock_kernel_data(&kernel, "special");
    opdock_kernel_priority(&kernel, 1);
    opdock_kernel_host_memory(&kernel, "b");
    opdock_kernel_constrain(&kernel, "A", OPDOCK_DTYPE_F32);
    opdock_kernel_constrain(&kernel, "B", OPDOCK_DTYPE_I32);
    opdock_kernel_constrain(&kernel, "A", OPDOCK_DTYPE_F64);
#ifdef CONSTRAINTS
    for (int i = 3; i < CONSTRAINTS; i++) opdock_kernel_constrain(&kernel, "A", OPDOCK_DTYPE_F32);
#endif
    return opdock_add_kernel(registrar, &kernel);
}

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
#ifdef INPUTS
    char specs[INPUTS][32];
    OpdockOpBuilder op = opdock_op("Wide");
    for (int i = 0; i < INPUTS; i++) {
        snprintf(specs[i], sizeof specs[i], "x%d: float", i);
        opdock_op_input(&op, specs[i]);
    }
    OPDOCK_TRY(opdock_add_op(registrar, &op));
#endif
    OPDOCK_TRY(add_describe(registrar));
    OPDOCK_TRY(add_misread(registrar));
    OPDOCK_TRY(add_overreach(registrar, "OverreachLike", NULL));
    OPDOCK_TRY(add_overreach(registrar, "OverreachReusing", "reusing"));
    return add_choose(registrar);
}

OPDOCK_EXPORT_PLUGIN("builders", NULL, init);
