/* Uses two workers through TensorFlow's eager C API, and prints the nanoseconds that one case takes:
 * tensorflow_remote CASE SERVER_DEF
 * The cases are those of opdock-bench. This client is a server too, which listens on every interface.
 * It is C++ only because the experimental header is. */
#include <stdio.h>
#include <string.h>
#include <tensorflow/c/c_api.h>
#include <tensorflow/c/eager/c_api.h>
#include <tensorflow/c/eager/c_api_experimental.h>

#include "timing.h"

enum { LARGE = 16 << 20, PIPELINED = 1000, MAX_TIMES = 1 << 16 };
static const char *const FIRST = "/job:worker/replica:0/task:0/device:CPU:0";
static const char *const SECOND = "/job:worker/replica:0/task:1/device:CPU:0";

static TF_Status *status;
static TFE_Context *context;
static TF_Tensor *local;
static TFE_TensorHandle *remote;

static void check(void) {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "%s\n", TF_Message(status));
  exit(1);
}

static TFE_TensorHandle *run(const char *name, TFE_TensorHandle *input, const char *device = FIRST) {
  TFE_Op *op = TFE_NewOp(context, name, status);
  check();
  TFE_OpSetDevice(op, device, status);
  TFE_OpAddInput(op, input, status);
  TFE_TensorHandle *output;
  int count = 1;
  TFE_Execute(op, &output, &count, status);
  check();
  TFE_DeleteOp(op);
  return output;
}

/* Only the result of an op on a copy shows that the copy has arrived. */
static TFE_TensorHandle *copied(TFE_TensorHandle *handle, const char *device) {
  TFE_TensorHandle *copy = TFE_TensorHandleCopyToDevice(handle, context, device, status);
  check();
  TFE_TensorHandle *shape = run("Shape", copy, device);
  TF_DeleteTensor(TFE_TensorHandleResolve(shape, status));
  check();
  TFE_DeleteTensorHandle(shape);
  return copy;
}

/* A handle remembers its copies, so each transfer starts from a new one. */
static TFE_TensorHandle *uploaded(void) {
  TFE_TensorHandle *handle = TFE_NewTensorHandle(local, status);
  TFE_TensorHandle *copy = copied(handle, FIRST);
  TFE_DeleteTensorHandle(handle);
  return copy;
}

static void fetch_and_delete(TFE_TensorHandle *handle) {
  TF_Tensor *tensor = TFE_TensorHandleResolve(handle, status);
  check();
  if (((const float *)TF_TensorData(tensor))[TF_TensorElementCount(tensor) - 1] != 1) exit(1);
  TF_DeleteTensor(tensor);
  TFE_DeleteTensorHandle(handle);
}

/* TFE_Execute does not wait for a worker, even in a synchronous context, so only the result shows that the op ran. */
static void round_trip(void) { fetch_and_delete(run("Square", remote)); }

static void pipelined(void) {
  TFE_TensorHandle *last = run("Neg", remote);
  for (int i = 1; i < PIPELINED; i++) {
    TFE_TensorHandle *next = run("Neg", last);
    TFE_DeleteTensorHandle(last);
    last = next;
  }
  fetch_and_delete(last);
}

static void upload(void) { TFE_DeleteTensorHandle(uploaded()); }

static void download(void) { fetch_and_delete(run("Identity", remote)); }

static void across(void) {
  TFE_TensorHandle *fresh = run("Identity", remote);
  TFE_DeleteTensorHandle(copied(fresh, SECOND));
  TFE_DeleteTensorHandle(fresh);
}

static const struct {
  const char *name;
  void (*work)(void);
  int64_t length;
} CASES[] = {{"round-trip", round_trip, 4},
             {"pipelined", pipelined, 4},
             {"upload", upload, LARGE},
             {"download", download, LARGE},
             {"across", across, LARGE}};

int main(int argc, char **argv) {
  size_t index = 0, cases = sizeof CASES / sizeof *CASES;
  while (argc == 3 && index < cases && strcmp(CASES[index].name, argv[1]) != 0) index++;
  FILE *file = argc == 3 && index < cases ? fopen(argv[2], "rb") : NULL;
  if (!file) return 2;
  static char server_def[4096];
  size_t size = fread(server_def, 1, sizeof server_def, file);
  void (*work)(void) = CASES[index].work;
  int64_t length = CASES[index].length;

  status = TF_NewStatus();
  TFE_ContextOptions *options = TFE_NewContextOptions();
  TFE_ContextOptionsSetAsync(options, work == pipelined);
  context = TFE_NewContext(options, status);
  check();
  TFE_ContextSetServerDef(context, 600, server_def, size, status);
  check();
  local = TF_AllocateTensor(TF_FLOAT, &length, 1, length * sizeof(float));
  float *elements = (float *)TF_TensorData(local);
  for (int64_t i = 0; i < length; i++) elements[i] = 1;
  remote = uploaded();

  static double times[MAX_TIMES];
  size_t count = 0;
  work();
  for (double start = now_ns(); count < 5 || (count < MAX_TIMES && now_ns() - start < 0.25e9);) {
    double began = now_ns();
    work();
    times[count++] = now_ns() - began;
  }
  printf("%f\n", median(times, count));
  TFE_DeleteTensorHandle(remote);
  TFE_DeleteContext(context);
  return 0;
}
