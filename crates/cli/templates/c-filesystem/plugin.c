// An opdock plugin with the scheme @scheme@://, which keeps its files in a local folder. The host derives copy, rename,
// walk, glob and the recursive operations from the slots here, and puts the URI in front of each message.

#define _XOPEN_SOURCE 700

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

#include "opdock_plugin.h"

// The state of the filesystem is the absolute path of a folder. Below it, `files` has the files, and `staging` those
// that are being written.
typedef char Path[PATH_MAX];

// Reports the error of the last system call.
static OpdockCode fail(OpdockErrorSink *error) {
    const int number = errno;
    OpdockCode code = OPDOCK_UNKNOWN;
    if (number == ENOENT) code = OPDOCK_NOT_FOUND;
    if (number == EEXIST) code = OPDOCK_ALREADY_EXISTS;
    if (number == EACCES || number == EPERM) code = OPDOCK_PERMISSION_DENIED;
    if (number == EISDIR || number == ENOTDIR || number == ENOTEMPTY) code = OPDOCK_FAILED_PRECONDITION;
    if (number == ENOMEM || number == ENOSPC) code = OPDOCK_RESOURCE_EXHAUSTED;
    return opdock_fail(error, code, "%s", strerror(number));
}

static OpdockCode check(int result, OpdockErrorSink *error) { return result < 0 ? fail(error) : OPDOCK_OK; }

// Gives the local path for `path`, which is all that follows the `://`, below one of the two folders.
static OpdockCode locate(const char *root, const char *folder, const char *path, Path out, OpdockErrorSink *error) {
    int depth = 0;
    for (const char *name = path; *(name += strspn(name, "/")); name += strcspn(name, "/")) {
        const size_t length = strcspn(name, "/"), dots = strspn(name, ".");
        depth += length > 2 || dots < length ? 1 : 1 - (int)dots;
        if (depth < 0) return opdock_fail(error, OPDOCK_INVALID_ARGUMENT, "'..' leads outside the filesystem");
    }
    const int length = snprintf(out, sizeof(Path), "%s/%s/%s", root, folder, path);
    if (length >= (int)sizeof(Path)) return opdock_fail(error, OPDOCK_INVALID_ARGUMENT, "the path is too long");
    return OPDOCK_OK;
}

// ---- Reading ----

static int descriptor(void *state) { return (int)(intptr_t)state; }

static void reader_destroy(void *state) { close(descriptor(state)); }

static OpdockCode reader_read(void *state, uint64_t offset, uint8_t *buffer, size_t len, size_t *out,
                              OpdockErrorSink *error) {
    const ssize_t count = offset > INT64_MAX - len ? 0 : pread(descriptor(state), buffer, len, (off_t)offset);
    if (count < 0) return fail(error);
    *out = (size_t)count;
    return OPDOCK_OK;
}

static OpdockCode reader_size(void *state, uint64_t *out, OpdockErrorSink *error) {
    struct stat found;
    OPDOCK_TRY(check(fstat(descriptor(state), &found), error));
    *out = (uint64_t)found.st_size;
    return OPDOCK_OK;
}

static OpdockCode store_stat(void *root, const char *path, OpdockMetadata *out, OpdockErrorSink *error) {
    Path local;
    struct stat found;
    OPDOCK_TRY(locate(root, "files", path, local, error));
    OPDOCK_TRY(check(stat(local, &found), error));
    *out = S_ISDIR(found.st_mode) ? (OpdockMetadata){.kind = OPDOCK_FILE_KIND_DIRECTORY, .size = -1}
                                  : (OpdockMetadata){.kind = OPDOCK_FILE_KIND_FILE, .size = found.st_size};
    return OPDOCK_OK;
}

static OpdockCode store_open_reader(void *root, const char *path, OpdockReadableFile *out, OpdockErrorSink *error) {
    static const OpdockReadableFileTable table = {
        .struct_size = sizeof table, .destroy = reader_destroy, .read = reader_read, .size = reader_size};
    Path local;
    OpdockMetadata found;
    OPDOCK_TRY(store_stat(root, path, &found, error));
    if (found.kind != OPDOCK_FILE_KIND_FILE) return opdock_fail(error, OPDOCK_FAILED_PRECONDITION, "is a directory");
    OPDOCK_TRY(locate(root, "files", path, local, error));
    const int file = open(local, O_RDONLY | O_CLOEXEC);
    *out = (OpdockReadableFile){&table, (void *)(intptr_t)file};
    return check(file, error);
}

// ---- Writing: nothing shows until `close` ----

typedef struct {
    FILE *file;
    Path staged, target;
} Writer;

static OpdockCode writer_append(void *state, OpdockBytes bytes, OpdockErrorSink *error) {
    return bytes.len == 0 || fwrite(bytes.data, bytes.len, 1, ((Writer *)state)->file) == 1 ? OPDOCK_OK : fail(error);
}

static void writer_abort(void *state) {
    Writer *writer = state;
    fclose(writer->file);
    unlink(writer->staged);
    free(writer);
}

static OpdockCode writer_close(void *state, OpdockErrorSink *error) {
    Writer *writer = state;
    if (fflush(writer->file) || fsync(fileno(writer->file)) || rename(writer->staged, writer->target)) {
        const OpdockCode code = fail(error);
        writer_abort(writer);
        return code;
    }
    fclose(writer->file);
    free(writer);
    return OPDOCK_OK;
}

// The mode is always REPLACE, unless a `capabilities` slot declares more.
static OpdockCode store_open_writer(void *root, const char *path, OpdockWriteMode mode, OpdockWritableFile *out,
                                    OpdockErrorSink *error) {
    static const OpdockWritableFileTable table = {
        .struct_size = sizeof table, .append = writer_append, .close = writer_close, .abort = writer_abort};
    (void)mode;
    Writer writer;
    OPDOCK_TRY(locate(root, "files", path, writer.target, error));
    OPDOCK_TRY(locate(root, "staging", "XXXXXX", writer.staged, error));
    const int file = mkstemp(writer.staged);
    OPDOCK_TRY(check(file, error));
    Writer *state = malloc(sizeof writer);
    if (!state || !(writer.file = fdopen(file, "w"))) {
        const OpdockCode code = fail(error);
        close(file);
        unlink(writer.staged);
        free(state);
        return code;
    }
    *state = writer;
    *out = (OpdockWritableFile){&table, state};
    return OPDOCK_OK;
}

// ---- Directories ----

typedef struct {
    DIR *directory;
    OpdockEntry entry;
} Listing;

static void listing_destroy(void *state) {
    closedir(((Listing *)state)->directory);
    free(state);
}

// Gives at most one name at a time. The host asks `stat` for what it needs to know besides.
static OpdockCode listing_next(void *state, OpdockBatch *out, OpdockErrorSink *error) {
    Listing *listing = state;
    errno = 0;
    const struct dirent *found = readdir(listing->directory);
    if (!found && errno) return fail(error);
    const int is_listed = found && strcmp(found->d_name, ".") != 0 && strcmp(found->d_name, "..") != 0;
    listing->entry = (OpdockEntry){found ? found->d_name : NULL, {.size = -1}};
    *out = (OpdockBatch){.entries = &listing->entry, .count = is_listed, .more = found != NULL};
    return OPDOCK_OK;
}

static OpdockCode store_list(void *root, const char *path, OpdockStringStream *out, OpdockErrorSink *error) {
    static const OpdockStringStreamTable table = {
        .struct_size = sizeof table, .destroy = listing_destroy, .next = listing_next};
    Path local;
    OPDOCK_TRY(locate(root, "files", path, local, error));
    Listing *listing = malloc(sizeof *listing);
    if (!listing || !(listing->directory = opendir(local))) {
        const OpdockCode code = fail(error);
        free(listing);
        return code;
    }
    *out = (OpdockStringStream){&table, listing};
    return OPDOCK_OK;
}

static int make_directory(const char *local) { return mkdir(local, 0777); }

static OpdockCode apply(int (*call)(const char *), const char *root, const char *path, OpdockErrorSink *error) {
    Path local;
    OPDOCK_TRY(locate(root, "files", path, local, error));
    return check(call(local), error);
}

static OpdockCode store_create_dir(void *root, const char *path, OpdockErrorSink *error) {
    return apply(make_directory, root, path, error);
}

static OpdockCode store_delete_file(void *root, const char *path, OpdockErrorSink *error) {
    return apply(unlink, root, path, error);
}

static OpdockCode store_delete_dir(void *root, const char *path, OpdockErrorSink *error) {
    return apply(rmdir, root, path, error);
}

// ---- The plugin ----

// Runs when the scheme is first used. Each option is KEY=VALUE.
static OpdockCode store_create(void *data, OpdockStrings options, OpdockFilesystem *out, OpdockErrorSink *error) {
    static const OpdockFilesystemTable table = {
        .struct_size = sizeof table,
        .destroy = free,
        .stat = store_stat,
        .list = store_list,
        .open_reader = store_open_reader,
        .open_writer = store_open_writer,
        .create_dir = store_create_dir,
        .delete_file = store_delete_file,
        .delete_dir = store_delete_dir,
    };
    (void)data;
    const char *root = "store";
    for (size_t i = 0; i < options.count; i++) {
        if (strncmp(options.items[i], "root=", 5) != 0) {
            return opdock_fail(error, OPDOCK_INVALID_ARGUMENT, "the only option is root, but got %s", options.items[i]);
        }
        root = options.items[i] + 5;
    }
    if (!*root) return opdock_fail(error, OPDOCK_INVALID_ARGUMENT, "the option root is empty");
    const char *const folders[] = {"", "files", "staging"};
    for (size_t i = 0; i < 3; i++) {
        Path local;
        OPDOCK_TRY(locate(root, folders[i], "", local, error));
        if (make_directory(local) < 0 && errno != EEXIST) return fail(error);
    }
    *out = (OpdockFilesystem){&table, realpath(root, NULL)};
    return out->state ? OPDOCK_OK : fail(error);
}

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
    return opdock_add_scheme(registrar, "@scheme@", store_create, NULL);
}

OPDOCK_EXPORT_PLUGIN("@name@", "0.1.0", init);
