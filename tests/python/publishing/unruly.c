// Ops whose names, attrs and doc strings would break Python source that held them as they are.

#include "opdock_plugin.h"

static const char *const DOC = "Quotes \"\"\" and ''' \\N{x} \\\n"
                               "# mypy: ignore-errors\n"
                               "\"\"\"; raise SystemExit('ran')  # caf\xc3\xa9 \xe2\x80\xae \x1b[0m \\\"";

static OpdockCode compute(void *state, OpdockCall *call) {
    (void)state;
    const OpdockTensor *output;
    OPDOCK_TRY(opdock_output_like(call, 0, 0, &output));
    for (size_t i = 0; i < output->len; i++) ((float *)output->data)[i] = -((const float *)call->inputs[0]->data)[i];
    return OPDOCK_OK;
}

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
    const char *const names[] = {"Import", "Torch", "Torch_", "LibraryPath", "Float", "Str", "Int", "Any", "_Package"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        OpdockOpBuilder op = opdock_op(names[i]);
        opdock_op_doc(&op, DOC);
        opdock_op_input(&op, "lambda: float");
        opdock_op_output(&op, "y: float");
        opdock_op_attr(&op, "out: int = -3");
        opdock_op_attr(&op, "limit: float = inf");
        opdock_op_attr(&op, "mode: {'a\"b', 'c\\\\'} = 'a\"b'");
        opdock_op_attr(&op, "class: list(int) = [1]");
        opdock_op_shape(&op, opdock_shape_like_first_input, NULL);
        OPDOCK_TRY(opdock_add_op(registrar, &op));
        OpdockKernelBuilder kernel = opdock_kernel(names[i], OPDOCK_DEVICE_CPU);
        opdock_kernel_compute(&kernel, compute);
        OPDOCK_TRY(opdock_add_kernel(registrar, &kernel));
    }
    return OPDOCK_OK;
}

OPDOCK_EXPORT_PLUGIN("un\"\"\"ruly\n", "1.0.0-rc.1", init);
