// A filesystem plugin over local files, under two schemes: `posix` has today's table, and `old` the longer one from the
// time of transactions. The options `limit` (an int) and `root` (a string) show that settings arrive.
#include <dirent.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <vector>

#include "tensorflow/c/experimental/filesystem/filesystem_interface.h"

namespace {
struct State { std::string root; int64_t limit = INT64_MAX; };
struct File { int fd; int64_t room; };
struct Region { void* data; size_t length; };
using FS = const TF_Filesystem*;
using W = const TF_WritableFile*;

State& state(FS fs) { return *static_cast<State*>(fs->plugin_filesystem); }
std::string local(FS fs, const char* path) { return state(fs).root + path; }
File& file(const void* handle) { return **static_cast<File* const*>(handle); }
int64_t checked(int64_t result, TF_Status* s) { TF_SetStatusFromIOError(s, result < 0 ? errno : 0, "posix"); return result; }
void* open_file(FS fs, const char* path, int flags, TF_Status* s) {
  int fd = checked(open(local(fs, path).c_str(), flags, 0666), s);
  return fd < 0 ? nullptr : new File{fd, state(fs).limit};
}
template <typename T> void cleanup(T* handle) { close(file(handle).fd); delete &file(handle); }
template <typename T> T* allocate(size_t size = sizeof(T)) { return static_cast<T*>(calloc(1, size)); }

void configure(FS fs, const TF_Filesystem_Option* options, int count, TF_Status* s) {
  for (const auto* option = options; option < options + count; option++) {
    const auto& value = option->value->values[0];
    if (!strcmp(option->name, "limit") && option->value->type_tag == TF_Filesystem_Option_Type_Int)
      state(fs).limit = value.int_val;
    else if (!strcmp(option->name, "root") && option->value->type_tag == TF_Filesystem_Option_Type_Buffer)
      state(fs).root.assign(value.buffer_val.buf, value.buffer_val.buf_length);
    else
      TF_SetStatus(s, TF_NOT_FOUND, "no such setting");
  }
}

void describe(TF_FilesystemPluginOps* ops, const char* scheme, size_t size) {
  TF_SetFilesystemVersionMetadata(ops);
  ops->scheme = strdup(scheme);
  auto* reader = ops->random_access_file_ops = allocate<TF_RandomAccessFileOps>();
  reader->cleanup = cleanup;
  reader->read = [](const TF_RandomAccessFile* f, uint64_t offset, size_t n, char* buffer, TF_Status* s) {
    int64_t count = checked(pread(file(f).fd, buffer, n, offset), s);
    if (count >= 0 && size_t(count) < n) TF_SetStatus(s, TF_OUT_OF_RANGE, "the end");
    return count;
  };
  auto* writer = ops->writable_file_ops = allocate<TF_WritableFileOps>();
  writer->cleanup = cleanup;
  writer->append = [](W f, const char* bytes, size_t n, TF_Status* s) {
    if ((file(f).room -= n) < 0) TF_SetStatus(s, TF_RESOURCE_EXHAUSTED, "over the limit");
    else checked(write(file(f).fd, bytes, n), s);
  };
  writer->tell = [](W f, TF_Status* s) { return checked(lseek(file(f).fd, 0, SEEK_END), s); };
  writer->sync = [](W f, TF_Status* s) { checked(fsync(file(f).fd), s); };
  writer->close = [](W, TF_Status*) {};
  auto* region = ops->read_only_memory_region_ops = allocate<TF_ReadOnlyMemoryRegionOps>();
  region->data = [](const TF_ReadOnlyMemoryRegion* r) -> const void* { return static_cast<Region*>(r->plugin_memory_region)->data; };
  region->length = [](const TF_ReadOnlyMemoryRegion* r) -> uint64_t { return static_cast<Region*>(r->plugin_memory_region)->length; };
  region->cleanup = [](TF_ReadOnlyMemoryRegion* r) {
    auto* own = static_cast<Region*>(r->plugin_memory_region);
    munmap(own->data, own->length);
    delete own;
  };

  auto* t = ops->filesystem_ops = allocate<TF_FilesystemOps>(ops->filesystem_ops_size = size);
  t->init = [](TF_Filesystem* fs, TF_Status*) { fs->plugin_filesystem = new State; };
  t->cleanup = [](TF_Filesystem* fs) { delete &state(fs); };
  t->new_random_access_file = [](FS fs, const char* p, TF_RandomAccessFile* f, TF_Status* s) { f->plugin_file = open_file(fs, p, O_RDONLY, s); };
  t->new_writable_file = [](FS fs, const char* p, TF_WritableFile* f, TF_Status* s) { f->plugin_file = open_file(fs, p, O_WRONLY | O_CREAT | O_TRUNC, s); };
  t->new_appendable_file = [](FS fs, const char* p, TF_WritableFile* f, TF_Status* s) { f->plugin_file = open_file(fs, p, O_WRONLY | O_CREAT | O_APPEND, s); };
  t->new_read_only_memory_region_from_file = [](FS fs, const char* p, TF_ReadOnlyMemoryRegion* r, TF_Status* s) {
    int fd = checked(open(local(fs, p).c_str(), O_RDONLY), s);
    if (fd < 0) return;
    size_t length = lseek(fd, 0, SEEK_END);
    r->plugin_memory_region = new Region{mmap(nullptr, length, PROT_READ, MAP_PRIVATE, fd, 0), length};
    close(fd);
  };
  t->create_dir = [](FS fs, const char* p, TF_Status* s) { checked(mkdir(local(fs, p).c_str(), 0777), s); };
  t->delete_file = [](FS fs, const char* p, TF_Status* s) { checked(unlink(local(fs, p).c_str()), s); };
  t->delete_dir = [](FS fs, const char* p, TF_Status* s) { checked(rmdir(local(fs, p).c_str()), s); };
  t->rename_file = [](FS fs, const char* a, const char* b, TF_Status* s) { checked(rename(local(fs, a).c_str(), local(fs, b).c_str()), s); };
  t->path_exists = [](FS fs, const char* p, TF_Status* s) { checked(access(local(fs, p).c_str(), F_OK), s); };
  t->stat = [](FS fs, const char* p, TF_FileStatistics* out, TF_Status* s) {
    struct stat found;
    if (!checked(stat(local(fs, p).c_str(), &found), s)) *out = {found.st_size, found.st_mtime * 1000000000, S_ISDIR(found.st_mode)};
  };
  t->get_children = [](FS fs, const char* p, char*** entries, TF_Status* s) -> int {
    DIR* dir = opendir(local(fs, p).c_str());
    if (!dir) return checked(-1, s);
    std::vector<char*> names;
    while (dirent* entry = readdir(dir))
      if (strcmp(entry->d_name, ".") && strcmp(entry->d_name, "..")) names.push_back(strdup(entry->d_name));
    closedir(dir);
    std::copy(names.begin(), names.end(), *entries = allocate<char*>(names.size() * sizeof(char*)));
    return names.size();
  };
  auto* slots = reinterpret_cast<void**>(t);
  if (size == sizeof *t) {
    t->set_filesystem_configuration = configure;
  } else {
    for (int transaction = 22; transaction < 28; transaction++) slots[transaction] = reinterpret_cast<void*>(abort);
    slots[29] = reinterpret_cast<void*>(configure);
    t->translate_name = [](FS, const char* uri) { return strdup(uri + strlen("old://")); };
    t->rename_file = nullptr;
  }
}
}  // namespace

void TF_InitPlugin(TF_FilesystemPluginInfo* info) {
  *info = {2, allocate<TF_FilesystemPluginOps>(2 * sizeof *info->ops), malloc, free};
  describe(&info->ops[0], "posix", TF_FILESYSTEM_OPS_SIZE);
  describe(&info->ops[1], "old", 264);
}
