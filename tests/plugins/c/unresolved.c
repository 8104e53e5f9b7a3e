// A plugin that calls a function which no library defines, though only from a kernel.

#include "opdock_plugin.h"

OpdockCode vanished_function(void);

static OpdockCode compute(void *state, OpdockCall *call) {
    (void)state, (void)call;
    return vanished_function();
}

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
    OpdockKernelBuilder kernel = opdock_kernel("Unresolved", OPDOCK_DEVICE_CPU);
    opdock_kernel_compute(&kernel, compute);
    return opdock_add_kernel(registrar, &kernel);
}

OPDOCK_EXPORT_PLUGIN("unresolved", NULL, init);
