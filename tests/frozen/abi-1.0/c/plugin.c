// A plugin as one wrote it for ABI 1.0: the example kernel and filesystem of that release.

#include "example.h"

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
    OPDOCK_TRY(example_add_hard_swish(registrar));
    return example_add_scratch(registrar);
}

OPDOCK_EXPORT_PLUGIN("frozen_c", "1.0.0", init);
