// scratch://, a tree of files in memory under one lock. It fills only the basic slots: the host derives copy, rename,
// walk, glob and the recursive operations from them, and puts the URI in front of each message.

#include <pthread.h>

#include "example.h"

// ---- The tree ----

typedef struct Scratch Scratch;

// The bytes of a file. They never change once written, so a reader keeps its snapshot and reads without the lock.
typedef struct {
    Scratch *scratch;
    size_t references; // Under the lock.
    uint8_t *data;
    size_t size;
} Contents;

typedef struct Node {
    struct Node *parent, *sibling, *children;
    Contents *contents; // Null for a directory.
    char name[];
} Node;

struct Scratch {
    pthread_mutex_t mutex;
    Node *root;
};

// Where a path leads: to `node`, or if that is null, to a free name in `parent`.
typedef struct {
    Node *node, *parent;
    const char *name;
    size_t length;
} Place;

static Node *lock(Scratch *scratch) {
    pthread_mutex_lock(&scratch->mutex);
    return scratch->root;
}

static OpdockCode unlock(Scratch *scratch, OpdockCode code) {
    pthread_mutex_unlock(&scratch->mutex);
    return code;
}

static OpdockCode out_of_memory(OpdockErrorSink *error) {
    return opdock_fail(error, OPDOCK_RESOURCE_EXHAUSTED, "out of memory");
}

static OpdockCode conflict(OpdockErrorSink *error, const char *why) {
    return opdock_fail(error, OPDOCK_FAILED_PRECONDITION, "%s", why);
}

static int is_named(const Place *place, const char *name) {
    return strncmp(name, place->name, place->length) == 0 && name[place->length] == '\0';
}

// Follows a path, of which only the last name may be missing.
static OpdockCode locate(Node *root, const char *path, Place *place, OpdockErrorSink *error) {
    *place = (Place){.node = root};
    while (*(path += strspn(path, "/"))) {
        Node *parent = place->node;
        if (!parent) return opdock_fail(error, OPDOCK_NOT_FOUND, "a parent directory does not exist");
        if (parent->contents) return conflict(error, "a parent is not a directory");
        *place = (Place){parent->children, parent, path, strcspn(path, "/")};
        path += place->length;
        if (is_named(place, ".")) {
            place->node = parent;
        } else if (is_named(place, "..")) {
            if (parent == root) return opdock_fail(error, OPDOCK_INVALID_ARGUMENT, "'..' leads outside the filesystem");
            place->node = parent->parent;
        } else {
            while (place->node && !is_named(place, place->node->name)) place->node = place->node->sibling;
        }
    }
    return OPDOCK_OK;
}

static OpdockCode find(Node *root, const char *path, Node **node, OpdockErrorSink *error) {
    Place place;
    const OpdockCode code = locate(root, path, &place, error);
    *node = place.node;
    return code != OPDOCK_OK || *node ? code : opdock_fail(error, OPDOCK_NOT_FOUND, "no such file or directory");
}

static OpdockCode insert(Place *place, OpdockErrorSink *error) {
    Node *node = calloc(1, sizeof *node + place->length + 1);
    if (!node) return out_of_memory(error);
    memcpy(node->name, place->name, place->length);
    node->parent = place->parent;
    node->sibling = place->parent->children;
    place->node = place->parent->children = node;
    return OPDOCK_OK;
}

static void release(Contents *contents) {
    if (!contents || --contents->references > 0) return;
    free(contents->data);
    free(contents);
}

// Frees a node that has no children, and gives its parent.
static Node *erase(Node *node) {
    Node *parent = node->parent, **link = &parent->children;
    while (*link != node) link = &(*link)->sibling;
    *link = node->sibling;
    release(node->contents);
    free(node);
    return parent;
}

static OpdockMetadata describe(const Node *node) {
    if (!node->contents) return (OpdockMetadata){.kind = OPDOCK_FILE_KIND_DIRECTORY, .size = -1};
    return (OpdockMetadata){.kind = OPDOCK_FILE_KIND_FILE, .size = (int64_t)node->contents->size};
}

// ---- Reading ----

static OpdockCode reader_read(void *state, uint64_t offset, uint8_t *buffer, size_t len, size_t *out,
                              OpdockErrorSink *error) {
    (void)error;
    const Contents *contents = state;
    const size_t left = offset < contents->size ? contents->size - offset : 0;
    *out = len < left ? len : left;
    if (*out > 0) memcpy(buffer, contents->data + offset, *out);
    return OPDOCK_OK;
}

static OpdockCode reader_size(void *state, uint64_t *out, OpdockErrorSink *error) {
    (void)error;
    *out = ((const Contents *)state)->size;
    return OPDOCK_OK;
}

static void reader_destroy(void *state) {
    Scratch *scratch = ((Contents *)state)->scratch;
    lock(scratch);
    release(state);
    unlock(scratch, OPDOCK_OK);
}

static OpdockCode scratch_open_reader(void *state, const char *path, OpdockReadableFile *out, OpdockErrorSink *error) {
    static const OpdockReadableFileTable table = {
        .struct_size = sizeof table, .destroy = reader_destroy, .read = reader_read, .size = reader_size};
    Node *node;
    const OpdockCode code = find(lock(state), path, &node, error);
    if (code != OPDOCK_OK) return unlock(state, code);
    if (!node->contents) return unlock(state, conflict(error, "is a directory"));
    node->contents->references++;
    *out = (OpdockReadableFile){&table, node->contents};
    return unlock(state, OPDOCK_OK);
}

// ---- Writing ----

// Fills contents of its own, which go into the tree at `close`. The tree may change meanwhile, so it keeps a path.
typedef struct {
    Contents *contents;
    size_t capacity;
    char path[];
} Writer;

static OpdockCode locate_file(Node *root, const char *path, Place *place, OpdockErrorSink *error) {
    OPDOCK_TRY(locate(root, path, place, error));
    return place->node && !place->node->contents ? conflict(error, "is a directory") : OPDOCK_OK;
}

static OpdockCode writer_append(void *state, OpdockBytes bytes, OpdockErrorSink *error) {
    Writer *writer = state;
    Contents *contents = writer->contents;
    if (bytes.len > writer->capacity - contents->size) {
        const size_t capacity = 2 * contents->size + bytes.len;
        uint8_t *data = realloc(contents->data, capacity);
        if (!data) return out_of_memory(error);
        contents->data = data;
        writer->capacity = capacity;
    }
    if (bytes.len > 0) memcpy(contents->data + contents->size, bytes.data, bytes.len);
    contents->size += bytes.len;
    return OPDOCK_OK;
}

static void writer_abort(void *state) {
    release(((Writer *)state)->contents);
    free(state);
}

static OpdockCode writer_close(void *state, OpdockErrorSink *error) {
    Writer *writer = state;
    Scratch *scratch = writer->contents->scratch;
    Place place;
    OpdockCode code = locate_file(lock(scratch), writer->path, &place, error);
    if (code == OPDOCK_OK && !place.node) code = insert(&place, error);
    if (code == OPDOCK_OK) {
        release(place.node->contents);
        place.node->contents = writer->contents;
        writer->contents = NULL;
    }
    writer_abort(writer);
    return unlock(scratch, code);
}

static OpdockCode scratch_open_writer(void *state, const char *path, OpdockWriteMode mode, OpdockWritableFile *out,
                                      OpdockErrorSink *error) {
    static const OpdockWritableFileTable table = {
        .struct_size = sizeof table, .append = writer_append, .close = writer_close, .abort = writer_abort};
    if (mode != OPDOCK_WRITE_MODE_REPLACE) return opdock_fail(error, OPDOCK_UNIMPLEMENTED, "can only replace files");
    Place place;
    OPDOCK_TRY(unlock(state, locate_file(lock(state), path, &place, error)));

    Writer *writer = calloc(1, sizeof *writer + strlen(path) + 1);
    if (!writer || !(writer->contents = malloc(sizeof(Contents)))) {
        free(writer);
        return out_of_memory(error);
    }
    *writer->contents = (Contents){.scratch = state, .references = 1};
    strcpy(writer->path, path);
    *out = (OpdockWritableFile){&table, writer};
    return OPDOCK_OK;
}

// ---- Listing ----

// A snapshot of a directory in one block: the entries, and after them their names.
typedef struct {
    size_t count;
    OpdockEntry entries[];
} Listing;

static OpdockCode listing_next(void *state, OpdockBatch *out, OpdockErrorSink *error) {
    (void)error;
    const Listing *listing = state;
    *out = (OpdockBatch){.entries = listing->entries, .count = listing->count, .more = 0};
    return OPDOCK_OK;
}

static OpdockCode scratch_list(void *state, const char *path, OpdockStringStream *out, OpdockErrorSink *error) {
    static const OpdockStringStreamTable table = {.struct_size = sizeof table, .destroy = free, .next = listing_next};
    Node *node;
    const OpdockCode code = find(lock(state), path, &node, error);
    if (code != OPDOCK_OK) return unlock(state, code);
    if (node->contents) return unlock(state, conflict(error, "not a directory"));

    size_t count = 0, text = 0;
    for (const Node *child = node->children; child; child = child->sibling, count++) text += strlen(child->name) + 1;
    Listing *listing = calloc(1, sizeof *listing + count * sizeof(OpdockEntry) + text);
    if (!listing) return unlock(state, out_of_memory(error));
    char *name = (char *)(listing->entries + count);
    for (const Node *child = node->children; child; child = child->sibling, name += strlen(name) + 1) {
        listing->entries[listing->count++] = (OpdockEntry){strcpy(name, child->name), describe(child)};
    }
    *out = (OpdockStringStream){&table, listing};
    return unlock(state, OPDOCK_OK);
}

// ---- The filesystem ----

static OpdockCode scratch_stat(void *state, const char *path, OpdockMetadata *out, OpdockErrorSink *error) {
    Node *node;
    const OpdockCode code = find(lock(state), path, &node, error);
    if (code == OPDOCK_OK) *out = describe(node);
    return unlock(state, code);
}

static OpdockCode scratch_create_dir(void *state, const char *path, OpdockErrorSink *error) {
    Place place;
    const OpdockCode code = locate(lock(state), path, &place, error);
    if (code != OPDOCK_OK) return unlock(state, code);
    if (place.node) return unlock(state, opdock_fail(error, OPDOCK_ALREADY_EXISTS, "already exists"));
    return unlock(state, insert(&place, error));
}

static OpdockCode scratch_delete_file(void *state, const char *path, OpdockErrorSink *error) {
    Node *node;
    const OpdockCode code = find(lock(state), path, &node, error);
    if (code != OPDOCK_OK) return unlock(state, code);
    if (!node->contents) return unlock(state, conflict(error, "is a directory"));
    erase(node);
    return unlock(state, OPDOCK_OK);
}

static OpdockCode scratch_delete_dir(void *state, const char *path, OpdockErrorSink *error) {
    Node *node;
    const OpdockCode code = find(lock(state), path, &node, error);
    if (code != OPDOCK_OK) return unlock(state, code);
    if (node->contents) return unlock(state, conflict(error, "not a directory"));
    if (node->children) return unlock(state, conflict(error, "the directory is not empty"));
    if (!node->parent) return unlock(state, conflict(error, "the root cannot be deleted"));
    erase(node);
    return unlock(state, OPDOCK_OK);
}

static OpdockCode scratch_capabilities(void *state, const char *path, OpdockCapabilities *out, OpdockErrorSink *error) {
    (void)state, (void)path, (void)error;
    *out = OPDOCK_CAPABILITIES_DIRECTORIES | OPDOCK_CAPABILITIES_REPLACE | OPDOCK_CAPABILITIES_TRANSIENT;
    return OPDOCK_OK;
}

// A loop, since a deep tree would overflow the stack of a recursion.
static void scratch_destroy(void *state) {
    Scratch *scratch = state;
    for (Node *node = scratch->root; scratch->root->children;) node = node->children ? node->children : erase(node);
    pthread_mutex_destroy(&scratch->mutex);
    free(scratch->root);
    free(scratch);
}

static OpdockCode scratch_create(void *data, OpdockStrings options, OpdockFilesystem *out, OpdockErrorSink *error) {
    static const OpdockFilesystemTable table = {
        .struct_size = sizeof table,
        .destroy = scratch_destroy,
        .capabilities = scratch_capabilities,
        .stat = scratch_stat,
        .list = scratch_list,
        .open_reader = scratch_open_reader,
        .open_writer = scratch_open_writer,
        .create_dir = scratch_create_dir,
        .delete_file = scratch_delete_file,
        .delete_dir = scratch_delete_dir,
    };
    (void)data;
    if (options.count > 0) {
        return opdock_fail(error, OPDOCK_INVALID_ARGUMENT, "scratch takes no options, but got %s", options.items[0]);
    }
    Scratch *scratch = malloc(sizeof *scratch);
    Node *root = calloc(1, sizeof *root + 1);
    if (!scratch || !root || pthread_mutex_init(&scratch->mutex, NULL) != 0) {
        free(scratch);
        free(root);
        return out_of_memory(error);
    }
    scratch->root = root;
    *out = (OpdockFilesystem){&table, scratch};
    return OPDOCK_OK;
}

OpdockCode example_add_scratch(OpdockRegistrar *registrar) {
    return opdock_add_scheme(registrar, "scratch", scratch_create, NULL);
}
