// A read-only filesystem in which every file holds the string that the scheme was registered with.

#include "opdock_plugin.h"

static inline OpdockCode echo_stat(void *state, const char *path, OpdockMetadata *out, OpdockErrorSink *error) {
    (void)path, (void)error;
    *out = (OpdockMetadata){.kind = OPDOCK_FILE_KIND_FILE, .size = (int64_t)strlen(state)};
    return OPDOCK_OK;
}

static inline OpdockCode echo_list(void *state, const char *path, OpdockStringStream *out, OpdockErrorSink *error) {
    (void)state, (void)path, (void)out;
    return opdock_fail(error, OPDOCK_FAILED_PRECONDITION, "not a directory");
}

static inline OpdockCode echo_read(void *state, uint64_t offset, uint8_t *buffer, size_t len, size_t *out,
                                   OpdockErrorSink *error) {
    (void)error;
    const char *text = state;
    for (*out = 0; *out < len && offset + *out < strlen(text); ++*out) buffer[*out] = (uint8_t)text[offset + *out];
    return OPDOCK_OK;
}

static inline OpdockCode echo_open(void *state, const char *path, OpdockReadableFile *out, OpdockErrorSink *error) {
    static const OpdockReadableFileTable table = {.struct_size = sizeof table, .read = echo_read};
    (void)path, (void)error;
    *out = (OpdockReadableFile){&table, state};
    return OPDOCK_OK;
}

static inline OpdockCode echo_create(void *data, OpdockStrings options, OpdockFilesystem *out, OpdockErrorSink *error) {
    static const OpdockFilesystemTable table = {
        .struct_size = sizeof table, .stat = echo_stat, .list = echo_list, .open_reader = echo_open};
    (void)options, (void)error;
    *out = (OpdockFilesystem){&table, data};
    return OPDOCK_OK;
}
