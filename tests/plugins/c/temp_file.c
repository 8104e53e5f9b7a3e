// Uses the host's files from `init`: writes a file in a temporary folder and logs its path, then registers a kernel.

#include <unistd.h>

#include "sum.h"

static OpdockCode choose_path(OpdockStringStream folders, char *path, size_t size, OpdockErrorSink *error) {
    OpdockBatch batch;
    do {
        OPDOCK_TRY(folders.table->next(folders.state, &batch, error));
    } while (batch.count == 0 && batch.more);
    if (batch.count == 0) return opdock_fail(error, OPDOCK_NOT_FOUND, "the host has no temporary folder");
    const int length = snprintf(path, size, "%s/opdock-test-%ld.txt", batch.entries[0].name, (long)getpid());
    return (size_t)length < size ? OPDOCK_OK : opdock_fail(error, OPDOCK_OUT_OF_RANGE, "the path is too long");
}

static OpdockCode write_file(OpdockFilesystem files, const char *path, OpdockErrorSink *error) {
    OpdockWritableFile file;
    OPDOCK_TRY(files.table->open_writer(files.state, path, OPDOCK_WRITE_MODE_REPLACE, &file, error));
    const OpdockCode code = file.table->append(file.state, opdock_text("written from C"), error);
    if (code == OPDOCK_OK) return file.table->close(file.state, error);
    file.table->abort(file.state);
    return code;
}

static OpdockCode init(OpdockRegistrar *registrar, void **instance) {
    (void)instance;
    const OpdockHost *host = registrar->host;
    char path[4096];
    OpdockStringStream folders;
    host->temp_dirs(host->handle, &folders);
    OpdockCode code = choose_path(folders, path, sizeof path, registrar->error);
    folders.table->destroy(folders.state);
    OPDOCK_TRY(code);

    OpdockFilesystem files;
    host->files(host->handle, &files);
    code = write_file(files, path, registrar->error);
    files.table->destroy(files.state);
    OPDOCK_TRY(code);

    host->log(host->handle, OPDOCK_LOG_LEVEL_INFO, path);
    return add_sum(registrar, "Sum");
}

OPDOCK_EXPORT_PLUGIN("temp_file", NULL, init);
