/* env.h: files, directories, string streams, time and threads. Works in a fresh temporary directory. */
#include <time.h>
#include <unistd.h>
#include "client.h"
#include "tensorflow/c/env.h"

static int by_name(const void* a, const void* b) { return strcmp(a, b); }
static void children(const char* dir) {
  char names[8][64];
  const char* name;
  int n = 0;
  TF_StringStream* s = TF_GetChildren(dir, st);
  if (TF_GetCode(st) != TF_OK) { printf("children of "); code(dir); return; }
  while (n < 8 && TF_StringStreamNext(s, &name)) snprintf(names[n++], 64, "%s", name);
  printf("children of %s (more %d):", dir, TF_StringStreamNext(s, &name));
  TF_StringStreamDone(s);
  qsort(names, n, 64, by_name);
  for (int i = 0; i < n; i++) printf(" %s", names[i]);
  printf("\n");
}
static void stat_of(const char* path) {
  TF_FileStatistics s;
  TF_FileStat(path, &s, st);
  printf("stat ");
  if (TF_GetCode(st) != TF_OK) code(path);
  else if (s.is_directory) printf("%s: directory\n", path);
  else printf("%s: %lld bytes, recent %d\n", path, (long long)s.length,
              llabs((int64_t)TF_NowSeconds() - s.mtime_nsec / 1000000000) < 60);
}
static void write_file(const char* path, const char* text) {
  TF_WritableFileHandle* f;
  TF_NewWritableFile(path, &f, st);
  if (TF_GetCode(st) == TF_OK) { TF_AppendWritableFile(f, text, strlen(text), st); MUST(); TF_CloseWritableFile(f, st); }
  printf("write "); code(path);
}
static void delete_tree(const char* path) {
  int64_t files = -1, dirs = -1;
  TF_DeleteRecursively(path, &files, &dirs, st);
  printf("delete tree (left %lld files, %lld dirs) ", (long long)files, (long long)dirs); code(path);
}
static void in_a_plugin(const char* root) {
  char uri[4200];
#define IN(path) (snprintf(uri, sizeof uri, "posix://ignored%s/%s", root, path), uri)
  TF_CreateDir(IN("p"), st); code("before its plugin");
  TF_RegisterFilesystemPlugin(plugin_path("absent"), st); code("missing plugin");
  TF_RegisterFilesystemPlugin(plugin_path("posix"), st); code("plugin");
  TF_CreateDir(IN("p"), st); code("plugin mkdir");
  TF_CreateDir(IN("p"), st); code("plugin mkdir again");
  TF_WritableFileHandle* f;
  TF_NewWritableFile(IN("p//./x/../a"), &f, st); code("plugin open");
  TF_AppendWritableFile(f, "abc", 3, st); MUST();
  TF_FlushWritableFile(f, st); code("plugin flush");
  stat_of("p/a");
  TF_SyncWritableFile(f, st); code("plugin sync");
  TF_CloseWritableFile(f, st); code("plugin close");
  TF_FileStatistics found;
  TF_FileStat(IN("p/a"), &found, st); printf("plugin stat: %d bytes\n", (int)found.length);
  const char* name;
  TF_StringStream* names = TF_GetChildren(IN("p"), st); MUST();
  while (TF_StringStreamNext(names, &name)) printf("plugin lists %s\n", name);
  TF_StringStreamDone(names);
  TF_DeleteDir(IN("p"), st); code("plugin rmdir non-empty");
  int64_t files, dirs;
  TF_DeleteRecursively(IN("p"), &files, &dirs, st); code("plugin delete tree");
  children(".");
}
static void what_tensorflow_loses(void) {
  TF_WritableFileHandle* f;
  int64_t files, dirs;
  TF_CreateDir("kept", st); MUST();
  TF_CreateDir("doomed", st); MUST();
  TF_NewWritableFile("kept/x", &f, st); MUST();
  TF_CloseWritableFile(f, st); MUST();
  EXPECT(!symlink("../kept", "doomed/link"));
  TF_DeleteRecursively("doomed", &files, &dirs, st); MUST();
  EXPECT(!access("kept/x", F_OK));
  TF_DeleteRecursively("kept", &files, &dirs, st); MUST();

  TF_NewWritableFile("/dev/full", &f, st); MUST();
  TF_AppendWritableFile(f, "x", 1, st);
  TF_FlushWritableFile(f, st); EXPECT(TF_GetCode(st) == TF_RESOURCE_EXHAUSTED);
  TF_CloseWritableFile(f, st); EXPECT(TF_GetCode(st) == TF_RESOURCE_EXHAUSTED);
  TF_CreateDir(NULL, st); EXPECT(TF_GetCode(st) == TF_INVALID_ARGUMENT);
}
static void work(void* p) { *(int*)p = 42; }

int main(void) {
  start();
  char root[4096];
  const char* temp;
  TF_StringStream* dirs = TF_GetLocalTempDirectories();
  if (!TF_StringStreamNext(dirs, &temp)) return 1;
  printf("temp directory ends in a slash: %d\n", temp[strlen(temp) - 1] == '/');
  snprintf(root, sizeof root, "%s/client-XXXXXX", temp);
  TF_StringStreamDone(dirs);
  if (!mkdtemp(root) || chdir(root)) return 1;

  TF_CreateDir("d", st); code("mkdir");
  TF_CreateDir("d", st); code("mkdir again");
  TF_CreateDir("no/parent", st); code("mkdir without parent");
  TF_CreateDir("d/sub", st); MUST();
  TF_WritableFileHandle* f;
  TF_NewWritableFile("d/a", &f, st); code("open");
  TF_AppendWritableFile(f, "ab\0cd", 5, st); code("append");
  TF_FlushWritableFile(f, st); code("flush");
  stat_of("d/a");
  TF_AppendWritableFile(f, "ef", 2, st); MUST();
  TF_SyncWritableFile(f, st); code("sync");
  TF_CloseWritableFile(f, st); code("close");
  char bytes[16];
  FILE* in = fopen("d/a", "rb");
  printf("contents match: %d\n", fread(bytes, 1, 16, in) == 7 && !memcmp(bytes, "ab\0cdef", 7));
  fclose(in);

  write_file("d/a", "x"); /* truncates */
  write_file("d/.hidden", "");
  write_file("d/sub/b", "hello");
  write_file("no/file", "");
  write_file("d/sub", "");
  write_file("d/a/under", "");
  stat_of("d/a"); stat_of("d/sub"); stat_of("gone");
  children("d"); children("gone"); children("d/a");
  TF_DeleteDir("d/sub", st); code("rmdir non-empty");
  TF_DeleteDir("gone", st); code("rmdir missing");
  TF_DeleteFile("d/sub", st); code("unlink directory");
  TF_DeleteFile("d/a", st); code("unlink");
  TF_DeleteFile("d/a", st); code("unlink again");
  delete_tree("d/.hidden"); delete_tree("d"); delete_tree("d");
  children(".");
  in_a_plugin(root);
  if (on_opdock()) what_tensorflow_loses();
  if (chdir("/")) return 1;
  TF_DeleteDir(root, st); code("rmdir");

  int answer = 0;
  TF_ThreadOptions options;
  TF_DefaultThreadOptions(&options);
  TF_JoinThread(TF_StartThread(&options, "worker", work, &answer));
  printf("thread wrote: %d\n", answer);
  printf("default options: %zu %zu %d\n", options.stack_size, options.guard_size, options.numa_node);

  printf("clocks agree: %d %d\n", llabs((int64_t)(TF_NowNanos() / 1000000000) - time(NULL)) < 60,
         llabs((int64_t)(TF_NowMicros() / 1000000) - time(NULL)) < 60);
  char *one = TF_GetTempFileName("txt"), *two = TF_GetTempFileName("txt");
  printf("temp names: differ %d, end in %s, exist %d\n", strcmp(one, two) != 0, strrchr(one, '.'), !unlink(one) && !unlink(two));
  free(one); free(two);

  void* libm = TF_LoadSharedLibrary("libm.so.6", st); code("load a library");
  printf("cos(0) = %g\n", ((double (*)(double))TF_GetSymbolFromLibrary(libm, "cos", st))(0));
  TF_GetSymbolFromLibrary(libm, "absent", st); code("missing symbol");
  TF_LoadSharedLibrary("libabsent.so", st); code("missing library");
  return stop();
}
