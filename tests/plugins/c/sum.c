// A healthy plugin with one op, which logs each `init`. Valid as C and as C++.

#ifdef __cplusplus
#include <string>
#endif

#include "sum.h"

#ifndef OP
#define OP "Sum"
#endif

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
#ifdef __cplusplus
    // The type that libstdc++'s ABI flag changes.
    const std::string name(OP);
    OPDOCK_TRY(add_sum(registrar, name.c_str()));
#elif defined(KERNEL_ONLY)
    OPDOCK_TRY(add_sum_kernel(registrar, OP));
#else
    OPDOCK_TRY(add_sum(registrar, OP));
#endif
    registrar->host->log(registrar->host->handle, OPDOCK_LOG_LEVEL_INFO, "init");
    return OPDOCK_OK;
}

OPDOCK_EXPORT_PLUGIN("adder", "1.2.3", init);
