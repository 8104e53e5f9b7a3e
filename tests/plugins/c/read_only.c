// shelf://FLAW/PATH, a fixed tree that cannot be written. The first name in a path chooses a flaw, or is "none".

#define _POSIX_C_SOURCE 200809L

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "opdock_plugin.h"

// A directory has the size -1.
typedef struct {
    const char *path, *parent, *name;
    int64_t size;
} Member;

static const Member MEMBERS[] = {
    {"", NULL, "", -1},           {"d", "", "d", -1},         {"d/empty", "d", "empty", 0},
    {"d/large", "d", "large", 200000}, {"d/small", "d", "small", 700}, {"hollow", "", "hollow", -1},
};
enum { COUNT = sizeof MEMBERS / sizeof *MEMBERS };

static int has(const char *path, const char *flaw) { return strncmp(path, flaw, strlen(flaw)) == 0; }

static OpdockCode find(const char *path, const Member **out, OpdockErrorSink *error) {
    const char *rest = path + strcspn(path, "/");
    rest += strspn(rest, "/");
    size_t len = strlen(rest);
    while (len && rest[len - 1] == '/') len--;
    for (*out = MEMBERS; *out < MEMBERS + COUNT; ++*out) {
        if (strncmp((*out)->path, rest, len) == 0 && (!(*out)->path[len] || has(path, "matches_prefixes"))) return OPDOCK_OK;
    }
    return opdock_fail(error, OPDOCK_NOT_FOUND, "no such member");
}

static OpdockMetadata metadata(const Member *member) {
    return (OpdockMetadata){.size = member->size, .kind = member->size < 0 ? OPDOCK_FILE_KIND_DIRECTORY : OPDOCK_FILE_KIND_FILE};
}

static OpdockCode describe(void *state, const char *path, OpdockMetadata *out, OpdockErrorSink *error) {
    (void)state;
    const Member *member;
    OPDOCK_TRY(find(path, &member, error));
    *out = metadata(member);
    return OPDOCK_OK;
}

typedef struct {
    size_t count;
    OpdockEntry entries[2 * COUNT];
} Listing;

static OpdockCode next(void *state, OpdockBatch *out, OpdockErrorSink *error) {
    (void)error;
    Listing *listing = state;
    *out = (OpdockBatch){.entries = listing->entries, .count = listing->count};
    return OPDOCK_OK;
}

static OpdockCode list(void *state, const char *path, OpdockStringStream *out, OpdockErrorSink *error) {
    static const OpdockStringStreamTable table = {.struct_size = sizeof table, .destroy = free, .next = next};
    (void)state;
    const Member *directory;
    OPDOCK_TRY(find(path, &directory, error));
    if (directory->size >= 0 && !has(path, "lists_files")) return opdock_fail(error, OPDOCK_FAILED_PRECONDITION, "it is a file");
    Listing *listing = calloc(1, sizeof *listing);
    for (const Member *member = MEMBERS + 1; member < MEMBERS + COUNT; member++) {
        if (strcmp(member->parent, directory->path) != 0) continue;
        OpdockEntry entry = {member->name, metadata(member)};
        if (member->size > 0 && has(path, "lists_wrong_sizes")) entry.metadata.size++;
        listing->entries[listing->count++] = entry;
        if (has(path, "lists_twice")) listing->entries[listing->count++] = entry;
    }
    *out = (OpdockStringStream){&table, listing};
    return OPDOCK_OK;
}

typedef struct {
    char flaw[32];
    const Member *member;
    _Atomic uint64_t position;
} Reader;

static const Member *_Atomic last_opened;

static OpdockCode read_at(void *state, uint64_t offset, uint8_t *buffer, size_t len, size_t *out, OpdockErrorSink *error) {
    (void)error;
    Reader *reader = state;
    const Member *member = has(reader->flaw, "shares_a_reader") ? last_opened : reader->member;
    uint64_t size = member->size + has(reader->flaw, "reads_past_the_end") - (member->size && has(reader->flaw, "ends_early"));
    *out = offset >= size ? 0 : size - offset < len ? size - offset : len;
    if (has(reader->flaw, "ignores_the_offset")) offset = 0;
    if (has(reader->flaw, "wraps_large_offsets")) offset = (uint16_t)offset;
    if (has(reader->flaw, "shares_a_position")) {
        reader->position = offset;
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        offset = reader->position;
    }
    for (size_t at = 0; at < *out; at++) buffer[at] = (uint8_t)((offset + at + member->size) * 2654435761u >> 13);
    return OPDOCK_OK;
}

static OpdockCode open_reader(void *state, const char *path, OpdockReadableFile *out, OpdockErrorSink *error) {
    static const OpdockReadableFileTable table = {.struct_size = sizeof table, .destroy = free, .read = read_at};
    (void)state;
    const Member *member;
    OPDOCK_TRY(find(path, &member, error));
    if (member->size < 0) return opdock_fail(error, OPDOCK_FAILED_PRECONDITION, "it is a directory");
    Reader *reader = calloc(1, sizeof *reader);
    strncat(reader->flaw, path, sizeof reader->flaw - 1);
    reader->member = member;
    if (has(path, "shares_a_reader")) last_opened = member;
    *out = (OpdockReadableFile){&table, reader};
    return OPDOCK_OK;
}

static OpdockCode capabilities(void *state, const char *path, OpdockCapabilities *out, OpdockErrorSink *error) {
    (void)state, (void)path, (void)error;
    *out = OPDOCK_CAPABILITIES_DIRECTORIES;
    return OPDOCK_OK;
}

static OpdockCode create(void *data, OpdockStrings options, OpdockFilesystem *out, OpdockErrorSink *error) {
    static const OpdockFilesystemTable table = {
        .struct_size = sizeof table, .capabilities = capabilities, .stat = describe, .list = list, .open_reader = open_reader};
    (void)data, (void)options, (void)error;
    *out = (OpdockFilesystem){&table, NULL};
    return OPDOCK_OK;
}

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
    return opdock_add_scheme(registrar, "shelf", create, NULL);
}

OPDOCK_EXPORT_PLUGIN("read_only", "0.1.0", init);
