// A plugin whose instance counts the calls to its op, and logs the total when it is destroyed.

#include "opdock_plugin.h"

typedef struct {
    const OpdockHost *host;
    int64_t calls;
} Counter;

static OpdockCode compute(void *state, OpdockCall *call) {
    const OpdockTensor *count;
    OPDOCK_TRY(opdock_output(call, 0, NULL, 0, &count));
    *(int64_t *)count->data = __atomic_add_fetch(&((Counter *)state)->calls, 1, __ATOMIC_RELAXED);
    return OPDOCK_OK;
}

static OpdockCode add_count(OpdockRegistrar *registrar, Counter *counter) {
    OpdockOpBuilder op = opdock_op("Count");
    opdock_op_output(&op, "count: int64");
    opdock_op_flags(&op, OPDOCK_OP_FLAGS_STATEFUL);
    OPDOCK_TRY(opdock_add_op(registrar, &op));
    OpdockKernelBuilder kernel = opdock_kernel("Count", OPDOCK_DEVICE_CPU);
    opdock_kernel_data(&kernel, counter);
    opdock_kernel_compute(&kernel, compute);
    return opdock_add_kernel(registrar, &kernel);
}

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    Counter *counter = *instance = malloc(sizeof *counter);
    if (!counter) return opdock_fail(registrar->error, OPDOCK_RESOURCE_EXHAUSTED, "out of memory");
    *counter = (Counter){registrar->host, 0};
    const OpdockCode code = add_count(registrar, counter);
    if (code != OPDOCK_OK) free(counter);
    return code;
}

static void destroy(void *instance) {
    Counter *counter = instance;
    char message[64];
    snprintf(message, sizeof message, "destroyed at %lld", (long long)counter->calls);
    counter->host->log(counter->host->handle, OPDOCK_LOG_LEVEL_INFO, message);
    free(counter);
}

OPDOCK_EXPORT_PLUGIN_WITH_DESTROY("counter", NULL, init, destroy);
