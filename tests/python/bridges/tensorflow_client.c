// A program on TensorFlow's C API that opens the bridge named by its argument, and then uses the C example plugin.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tensorflow/c/c_api.h"
#include "tensorflow/c/eager/c_api.h"

static TF_Status *status;

static void check(void) {
    if (TF_GetCode(status) != TF_OK) {
        fprintf(stderr, "%s\n", TF_Message(status));
        exit(1);
    }
}

static TF_Tensor *text(const char *value) {
    TF_Tensor *tensor = TF_AllocateTensor(TF_STRING, NULL, 0, sizeof(TF_TString));
    TF_StringInit(TF_TensorData(tensor));
    TF_StringCopy(TF_TensorData(tensor), value, strlen(value));
    return tensor;
}

// Gives the op's output, if it has one. `second` may be null.
static TF_Tensor *run(TFE_Context *context, const char *name, TF_Tensor *first, TF_Tensor *second) {
    TFE_Op *op = TFE_NewOp(context, name, status);
    check();
    TFE_OpAddInput(op, TFE_NewTensorHandle(first, status), status);
    if (second) TFE_OpAddInput(op, TFE_NewTensorHandle(second, status), status);
    TFE_TensorHandle *output;
    int count = 1;
    TFE_Execute(op, &output, &count, status);
    check();
    return count ? TFE_TensorHandleResolve(output, status) : NULL;
}

int main(int argc, char **argv) {
    status = TF_NewStatus();
    TF_LoadLibrary(argv[argc - 1], status);
    check();
    TFE_Context *context = TFE_NewContext(TFE_NewContextOptions(), status);
    check();

    const float values[] = {-4, 0, 4};
    TF_Tensor *x = TF_AllocateTensor(TF_FLOAT, (int64_t[]){3}, 1, sizeof values);
    memcpy(TF_TensorData(x), values, sizeof values);
    const float *y = TF_TensorData(run(context, "HardSwish", x, NULL));
    printf("%d %d %d\n", (int)y[0], (int)y[1], (int)y[2]);

    run(context, "WriteFile", text("scratch://notes/first"), text("hello"));
    const TF_TString *read = TF_TensorData(run(context, "ReadFile", text("scratch://notes/first"), NULL));
    printf("%.*s\n", (int)TF_StringGetSize(read), TF_StringGetDataPointer(read));
    return 0;
}
