// paged://, whose directories hold 2501 names in pages of 1000. The third page is empty, but is not the last.
// In the directory "broken", the second page fails.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "opdock_plugin.h"

#ifndef SCHEME
#define SCHEME "paged"
#endif

enum { PAGE = 1000, TOTAL = 2501 };

typedef struct {
    int is_broken, pages, cursor;
    OpdockEntry entries[PAGE];
    char names[PAGE][16];
} Pages;

static OpdockCode next(void *state, OpdockBatch *out, OpdockErrorSink *error) {
    Pages *pages = state;
    if (++pages->pages == 2 && pages->is_broken) return opdock_fail(error, OPDOCK_UNAVAILABLE, "page two failed");
    size_t count = 0;
    for (; pages->pages != 3 && count < PAGE && pages->cursor < TOTAL; count++) {
        snprintf(pages->names[count], sizeof pages->names[count], "%d", pages->cursor++);
        pages->entries[count] = (OpdockEntry){pages->names[count], {.kind = OPDOCK_FILE_KIND_FILE}};
    }
    *out = (OpdockBatch){.entries = pages->entries, .count = count, .more = pages->cursor < TOTAL};
    return OPDOCK_OK;
}

static OpdockCode list(void *state, const char *path, OpdockStringStream *out, OpdockErrorSink *error) {
    static const OpdockStringStreamTable table = {.struct_size = sizeof table, .destroy = free, .next = next};
    (void)state;
    Pages *pages = calloc(1, sizeof *pages);
    if (!pages) return opdock_fail(error, OPDOCK_RESOURCE_EXHAUSTED, "out of memory");
    pages->is_broken = strcmp(path, "broken") == 0;
    *out = (OpdockStringStream){&table, pages};
    return OPDOCK_OK;
}

static OpdockCode describe(void *state, const char *path, OpdockMetadata *out, OpdockErrorSink *error) {
    (void)state, (void)path, (void)out;
    return opdock_fail(error, OPDOCK_UNIMPLEMENTED, "it only lists");
}

static OpdockCode open_reader(void *state, const char *path, OpdockReadableFile *out, OpdockErrorSink *error) {
    (void)state, (void)path, (void)out;
    return opdock_fail(error, OPDOCK_UNIMPLEMENTED, "it only lists");
}

static OpdockCode create(void *data, OpdockStrings options, OpdockFilesystem *out, OpdockErrorSink *error) {
    static const OpdockFilesystemTable table = {
        .struct_size = sizeof table, .stat = describe, .list = list, .open_reader = open_reader};
    (void)data, (void)options, (void)error;
    *out = (OpdockFilesystem){&table, NULL};
    return OPDOCK_OK;
}

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
    return opdock_add_scheme(registrar, SCHEME, create, NULL);
}

OPDOCK_EXPORT_PLUGIN("paged", "0.1.0", init);
