// Ends or stalls its process in each way that a plugin can, at each point where it runs.
//
// The variable CRASHY says how to fail while loading, as in `init:segfault` or `constructor:throw`. The op Fail has the
// attrs `how` and `within`, and the scheme crashy:// takes `how` from the path.

#include <signal.h>
#include <unistd.h>

#include <stdexcept>
#include <string>

#include "opdock_plugin.h"

static int descend(int depth) {
    volatile char frame[1024] = {1};
    return depth < 0 ? 0 : descend(depth + 1) + frame[0];
}

static void fail(const std::string &how) {
    if (how == "segfault") *(volatile int *)(uintptr_t)how.size() = 1;
    if (how == "abort") abort();
    if (how == "throw") throw std::runtime_error("thrown by crashy");
    if (how == "exit") exit(3);
    if (how == "exit_well") exit(0);
    if (how == "overflow") descend(0);
    if (how == "stop") raise(SIGSTOP);
    if (how == "announce_and_hang") dprintf(STDOUT_FILENO, "%d\n", getpid());
    for (int descriptor = 3; descriptor < 64; descriptor++) {
        if (how == "close_all") close(descriptor);
        if (how == "write_to_all" && write(descriptor, "stray bytes", 11) < 0) continue;
    }
    // The forked process keeps every socket open.
    if (how == "fork_and_segfault" && fork() != 0) fail("segfault");
    while (how == "hang" || how == "announce_and_hang" || how == "close_all" || how == "fork_and_segfault") pause();
}

static void fail_in(const std::string &point) {
    const std::string plan = getenv("CRASHY") ? getenv("CRASHY") : "";
    if (plan.rfind(point + ":", 0) == 0) fail(plan.substr(point.size() + 1));
}

__attribute__((constructor)) static void construct(void) { fail_in("constructor"); }

static std::string text(OpdockAttrs attrs, const char *name) {
    const OpdockBytes *bytes = (const OpdockBytes *)opdock_attr_find(attrs, name)->values;
    return std::string((const char *)bytes->data, bytes->len);
}

struct Plan {
    std::string how, within;
    void follow(const char *point) const { fail(within == point ? how : ""); }
};

static OpdockCode shape(void *, OpdockShapeCall *call) {
    Plan{text(call->attrs, "how"), text(call->attrs, "within")}.follow("shape");
    return OPDOCK_OK;
}

static OpdockCode create(void *, const OpdockSetup *setup, void **state) {
    Plan *plan = new Plan{text(setup->attrs, "how"), text(setup->attrs, "within")};
    plan->follow("create");
    *state = plan;
    return OPDOCK_OK;
}

static OpdockCode compute(void *state, OpdockCall *call) {
    const Plan *plan = (const Plan *)state;
    plan->follow("compute");
    while (plan->how == "chatter") call->host->log(call->host->handle, OPDOCK_LOG_LEVEL_DEBUG, "still here");
    const OpdockTensor *pid;
    OPDOCK_TRY(opdock_output(call, 0, NULL, 0, &pid));
    *(int32_t *)pid->data = getpid();
    return OPDOCK_OK;
}

static void destroy(void *state) {
    ((Plan *)state)->follow("destroy");
    delete (Plan *)state;
}

// Copies x, and then writes where it must not: into x, and if `late` into the output of the call before.
static OpdockCode scribble(void *, OpdockCall *call) {
    static uint8_t *earlier;
    const OpdockTensor *x = call->inputs[0], *y;
    OPDOCK_TRY(opdock_output_like(call, 0, 0, &y));
    memcpy(y->data, x->data, x->len);
    memset(x->data, 0xff, x->len);
    if (earlier && *(const uint8_t *)call->inputs[1]->data) *earlier = 0xff;
    earlier = (uint8_t *)y->data;
    return OPDOCK_OK;
}

static OpdockCode stat_path(void *, const char *path, OpdockMetadata *out, OpdockErrorSink *) {
    fail(path);
    out->kind = OPDOCK_FILE_KIND_DIRECTORY;
    return OPDOCK_OK;
}

template <typename Out> static OpdockCode refuse(void *, const char *, Out *, OpdockErrorSink *error) {
    return opdock_fail(error, OPDOCK_NOT_FOUND, "there is nothing");
}

static OpdockCode mount(void *, OpdockStrings, OpdockFilesystem *out, OpdockErrorSink *) {
    static OpdockFilesystemTable table;
    table.struct_size = sizeof table;
    table.stat = stat_path;
    table.list = refuse;
    table.open_reader = refuse;
    *out = {&table, NULL};
    return OPDOCK_OK;
}

static OpdockCode init(OpdockRegistrar *registrar, void **) {
    fail_in("init");
    OpdockOpBuilder op = opdock_op("Fail");
    opdock_op_output(&op, "pid: int32");
    opdock_op_attr(&op, "how: string = ''");
    opdock_op_attr(&op, "within: string = 'compute'");
    opdock_op_shape(&op, shape, NULL);
    OPDOCK_TRY(opdock_add_op(registrar, &op));
    OpdockKernelBuilder kernel = opdock_kernel("Fail", OPDOCK_DEVICE_CPU);
    opdock_kernel_create(&kernel, create);
    opdock_kernel_compute(&kernel, compute);
    opdock_kernel_destroy(&kernel, destroy);
    OPDOCK_TRY(opdock_add_kernel(registrar, &kernel));

    op = opdock_op("Scribble");
    opdock_op_input(&op, "x: uint8");
    opdock_op_input(&op, "late: bool");
    opdock_op_output(&op, "y: uint8");
    OPDOCK_TRY(opdock_add_op(registrar, &op));
    kernel = opdock_kernel("Scribble", OPDOCK_DEVICE_CPU);
    opdock_kernel_compute(&kernel, scribble);
    OPDOCK_TRY(opdock_add_kernel(registrar, &kernel));
    return opdock_add_scheme(registrar, "crashy", mount, NULL);
}

static void unload(void *) { fail_in("unload"); }

OPDOCK_EXPORT_PLUGIN_WITH_DESTROY("crashy", "1.0.0", init, unload);
