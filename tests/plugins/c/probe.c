// Built against a later header, in which each table ends with the slot `appended`. Logs which slots the host has.

#include "sum.h"

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
    const OpdockHost *host = registrar->host;
    char message[64];
    snprintf(message, sizeof message, "last=%d appended=%d registrar=%d", OPDOCK_HOST_HAS(host, variable_update),
             OPDOCK_HOST_HAS(host, appended), OPDOCK_HAS_SLOT(OpdockRegistrar, registrar, appended));
    host->log(host->handle, OPDOCK_LOG_LEVEL_INFO, message);
    return add_sum(registrar, "Sum");
}

OPDOCK_EXPORT_PLUGIN("probe", NULL, init);
