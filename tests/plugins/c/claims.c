// A plugin called NAME that registers the op `Own` and the scheme `own` under its name, and then whichever of OP,
// KERNEL (for somebody else's op) and SCHEME are defined. With FAIL it then fails; with CARRY_ON it ignores a refusal.

#include "echo.h"
#include "sum.h"

static OpdockCode claim(OpdockRegistrar *registrar) {
    OPDOCK_TRY(add_sum(registrar, "Own" NAME));
    OPDOCK_TRY(opdock_add_scheme(registrar, "own" NAME, echo_create, NAME));
#ifdef OP
    OPDOCK_TRY(add_sum(registrar, OP));
#endif
#ifdef KERNEL
    OPDOCK_TRY(add_sum_kernel(registrar, KERNEL));
#endif
#ifdef SCHEME
    OPDOCK_TRY(opdock_add_scheme(registrar, SCHEME, echo_create, NAME));
#endif
#ifdef FAIL
    OPDOCK_TRY(opdock_fail(registrar->error, OPDOCK_UNAVAILABLE, "the licence server is down"));
#endif
    return OPDOCK_OK;
}

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
#ifdef CARRY_ON
    claim(registrar);
    return OPDOCK_OK;
#else
    return claim(registrar);
#endif
}

OPDOCK_EXPORT_PLUGIN(NAME, NULL, init);
