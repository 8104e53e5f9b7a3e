// A plugin from before the later fields of each table existed. Poison lies where those fields would be, so a host that
// reads one follows a wild pointer.

#include "echo.h"
#include "sum.h"

#define END_BEFORE(Type, table, field)                                                        \
    ((table).struct_size = offsetof(Type, field),                                             \
     memset((char *)&(table) + offsetof(Type, field), 0xA5, sizeof(Type) - offsetof(Type, field)))

static OpdockFilesystemTable filesystem;
static OpdockReadableFileTable readable;

static OpdockCode open_reader(void *state, const char *path, OpdockReadableFile *out, OpdockErrorSink *error) {
    (void)path, (void)error;
    *out = (OpdockReadableFile){&readable, state};
    return OPDOCK_OK;
}

static OpdockCode create(void *data, OpdockStrings options, OpdockFilesystem *out, OpdockErrorSink *error) {
    (void)options, (void)error;
    *out = (OpdockFilesystem){&filesystem, data};
    return OPDOCK_OK;
}

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
    const char *inputs[] = {"a: float", "b: float"}, *outputs[] = {"c: float"};
    OpdockOpDef op = {.name = "Sum", .inputs = {inputs, 2}, .outputs = {outputs, 1}};
    END_BEFORE(OpdockOpDef, op, attrs);
    OPDOCK_TRY(registrar->add_op(registrar, &op, registrar->error));
    OpdockKernelDef kernel = {.op = "Sum", .device = OPDOCK_DEVICE_CPU, .compute = sum};
    END_BEFORE(OpdockKernelDef, kernel, destroy);
    OPDOCK_TRY(registrar->add_kernel(registrar, &kernel, registrar->error));
    return opdock_add_scheme(registrar, "short", create, "old");
}

__attribute__((constructor)) static void fill_tables(void) {
    filesystem = (OpdockFilesystemTable){.stat = echo_stat, .list = echo_list, .open_reader = open_reader};
    END_BEFORE(OpdockFilesystemTable, filesystem, open_writer);
    readable = (OpdockReadableFileTable){.read = echo_read};
    END_BEFORE(OpdockReadableFileTable, readable, size);
}

OPDOCK_EXPORT_PLUGIN("short_tables", NULL, init);
