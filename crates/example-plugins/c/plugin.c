// One library with a kernel and a filesystem. From the root of the repository:
//
//     cc -std=c99 -O2 -shared -fPIC -pthread -Iinclude crates/example-plugins/c/*.c -o libopdock_example_c.so

#include "example.h"

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
    OPDOCK_TRY(example_add_hard_swish(registrar));
    return example_add_scratch(registrar);
}

OPDOCK_EXPORT_PLUGIN("opdock_example_c", "0.1.0", init);
