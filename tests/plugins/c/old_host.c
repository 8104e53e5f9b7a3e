// A host of ABI 1.0, to be built against that version's header: old_host LIBRARY [OP]
//
// It prints why the plugin does not load, or else what the kernel of OP for floats gives for [1, 2]. Each struct that it
// lends ends where the accessible memory does, so a plugin that reads a newer field crashes.

#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include "opdock_plugin.h"

static void *at_the_edge(const void *value, size_t size) {
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED || mprotect(pages + page, page, PROT_NONE) != 0) abort();
    return memcpy(pages + page - size, value, size);
}

#define AT_THE_EDGE(Type, ...) (Type *)at_the_edge(&(Type){sizeof(Type), __VA_ARGS__}, sizeof(Type))

static const char *wanted;
static OpdockKernelDef kernel;
static float x[] = {1, 2}, y[2];
static const size_t dims[] = {2};

static void print(OpdockErrorSink *sink, const char *message) { puts(message); }
static OpdockCode add_op(OpdockRegistrar *registrar, const OpdockOpDef *op, OpdockErrorSink *error) { return OPDOCK_OK; }
static OpdockCode add_scheme(OpdockRegistrar *registrar, const OpdockSchemeDef *def, OpdockErrorSink *error) { return OPDOCK_OK; }

static OpdockCode add_kernel(OpdockRegistrar *registrar, const OpdockKernelDef *def, OpdockErrorSink *error) {
    if (wanted && strcmp(def->op, wanted) == 0 && def->constraints[0].types[0] == OPDOCK_DTYPE_F32) kernel = *def;
    return OPDOCK_OK;
}

static const OpdockTensor *tensor(float *data) {
    return AT_THE_EDGE(OpdockTensor, data, 2, dims, 1, OPDOCK_DTYPE_F32, OPDOCK_DEVICE_CPU);
}

static OpdockCode output(OpdockCall *call, size_t index, const size_t *own_dims, size_t rank, uint64_t reuse,
                         const OpdockTensor **out, OpdockErrorSink *error) {
    *out = tensor(y);
    return OPDOCK_OK;
}

int main(int argc, char **argv) {
    wanted = argv[2];
    const OpdockPluginDef *(*entry)(void) = dlsym(dlopen(argv[1], RTLD_NOW), "opdock_plugin_v1");
    OpdockErrorSink *error = AT_THE_EDGE(OpdockErrorSink, print);
    OpdockHost *host = AT_THE_EDGE(OpdockHost, OPDOCK_ABI_MAJOR, OPDOCK_ABI_MINOR, .output = output);
    void *instance, *state;
    if (entry()->init(AT_THE_EDGE(OpdockRegistrar, host, error, add_op, add_kernel, add_scheme), &instance) != OPDOCK_OK) return 0;

    const OpdockDType type = OPDOCK_DTYPE_F32;
    const double factor = 3;
    const OpdockAttr attr = {"factor", OPDOCK_ATTR_KIND_FLOAT, 0, &factor, 1};
    const OpdockArg in = {"x", &type, 1}, out = {"y", &type, 1};
    const OpdockTensor *input = tensor(x);
    OPDOCK_TRY(kernel.create(kernel.data, AT_THE_EDGE(OpdockSetup, {&attr, 1}, &in, 1, &out, 1, error), &state));
    OPDOCK_TRY(kernel.compute(state, AT_THE_EDGE(OpdockCall, host, &input, 1, 1, error, NULL, OPDOCK_DEVICE_CPU, .threads = 1)));
    printf("%g %g\n", y[0], y[1]);
}
