// A filesystem with a thread that never stops, in a library with a static destructor. Unloading the library, or calling
// into it after that destructor, ends the process with a signal.

#include <pthread.h>
#include <sched.h>

#include "echo.h"

static int finished;

__attribute__((destructor)) static void finish(void) { finished = 1; }

static void *spin(void *unused) {
    for (;;) sched_yield();
    return unused;
}

static OpdockCode create(void *data, OpdockStrings options, OpdockFilesystem *out, OpdockErrorSink *error) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, spin, NULL) != 0) return opdock_fail(error, OPDOCK_INTERNAL, "no thread");
    pthread_detach(thread);
    return echo_create(data, options, out, error);
}

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
    return opdock_add_scheme(registrar, "background", create, "busy");
}

static void destroy(void *instance) {
    (void)instance;
    if (finished) abort();
}

OPDOCK_EXPORT_PLUGIN_WITH_DESTROY("background", NULL, init, destroy);
