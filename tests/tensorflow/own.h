/* Shared by the programs that use opdock's own header. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "opdock_tensorflow.h"

static TF_Status* status;

#define EXPECT(condition) do { if (!(condition)) { \
  fprintf(stderr, "line %d: not so: %s (status: %s)\n", __LINE__, #condition, TF_Message(status)); exit(1); } } while (0)

static inline TFE_Context* new_context(void) {
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_Context* context = TFE_NewContext(options, status);
  TFE_DeleteContextOptions(options);
  return context;
}

/* Loads an example of tests/plugins/rust. */
static inline void load_test_plugin(const char* name) {
  char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("TEST_PLUGINS"), name);
  TF_DeleteLibraryHandle(TF_LoadLibrary(path, status));
  EXPECT(TF_GetCode(status) == TF_OK);
}
