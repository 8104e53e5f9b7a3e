/* Registers an op whose kernel writes through env.h, and one whose kernel crashes. With BAD_SPEC set, a bad op too. */
#include "plugin.h"
#include "tensorflow/c/env.h"

static void crash(void* unused, TF_OpKernelContext* c) { abort(); }
static void make_dir(void* unused, TF_OpKernelContext* c) {
  TF_Status* s = TF_NewStatus();
  TF_CreateDir(getenv("NEW_DIR"), s);
  TF_OpKernelContext_Failure(c, s);
  TF_DeleteStatus(s);
}

void TF_InitKernel(void) {
  TF_Status* s = TF_NewStatus();
  TF_RegisterOpDefinition(TF_NewOpDefinitionBuilder("Crash"), s);
  TF_RegisterKernelBuilder("Crash", TF_NewKernelBuilder("Crash", "CPU", NULL, crash, NULL), s);
  TF_RegisterOpDefinition(TF_NewOpDefinitionBuilder("MakeDir"), s);
  TF_RegisterKernelBuilder("MakeDir", TF_NewKernelBuilder("MakeDir", "CPU", NULL, make_dir, NULL), s);
  if (getenv("BAD_SPEC")) {
    TF_OpDefinitionBuilder* b = TF_NewOpDefinitionBuilder("Bad");
    TF_OpDefinitionBuilderAddInput(b, "x: nonsense");
    TF_RegisterOpDefinition(b, s);
  }
  TF_DeleteStatus(s);
}

/* Calling it from here as well is common, so that either way of loading works. */
__attribute__((constructor)) static void early(void) { TF_InitKernel(); }
