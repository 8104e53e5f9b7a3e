// A plugin whose descriptor is spoilt by the statement CHANGE, which may also return. Its `init` must never run.

#include "opdock_plugin.h"

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)registrar, (void)instance;
    abort();
}

const OpdockPluginDef *opdock_plugin_v1(void) {
    static OpdockPluginDef def = {sizeof def, OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR, 0, 0, "spoilt", NULL, init, NULL};
    CHANGE;
    return &def;
}
