/* Calls Affine on four floats through TVM-FFI's C API: tvm_client MODULE once|prepared|into.
 * `once` prints the result, and the others the nanoseconds per call. */
#include <stdio.h>
#include <string.h>
#include <tvm/ffi/c_api.h>

#include "timing.h"

enum { BATCH = 20000, MAX_BATCHES = 4096 };

static TVMFFIAny call(void *function, TVMFFIAny *args, int count) {
  TVMFFIAny result = {.type_index = kTVMFFINone};
  if (TVMFFIFunctionCall(function, args, count, &result) != 0) abort();
  return result;
}

static TVMFFIAny call_global(const char *name, TVMFFIAny *args, int count) {
  TVMFFIObjectHandle function;
  if (TVMFFIFunctionGetGlobal(&(TVMFFIByteArray){name, strlen(name)}, &function) != 0) abort();
  return call(function, args, count);
}

static TVMFFIAny text(const char *value) { return (TVMFFIAny){.type_index = kTVMFFIRawStr, .v_c_str = value}; }
static TVMFFIAny real(double value) { return (TVMFFIAny){.type_index = kTVMFFIFloat, .v_float64 = value}; }
static TVMFFIAny tensor(DLTensor *value) { return (TVMFFIAny){.type_index = kTVMFFIDLTensorPtr, .v_ptr = value}; }

int main(int argc, char **argv) {
  if (argc != 3) return 2;
  int is_into = strcmp(argv[2], "into") == 0;
  TVMFFIAny module = call_global("ffi.ModuleLoadFromFile", (TVMFFIAny[]){text(argv[1])}, 1);
  TVMFFIAny query[] = {module, text(is_into ? "affine_into" : "affine"), {.type_index = kTVMFFIBool}};
  void *function = call_global("ffi.ModuleGetFunction", query, 3).v_obj;

  float inputs[4] = {1, 2, 3, 4}, outputs[4];
  int64_t shape = 4, stride = 1;
  DLTensor x = {inputs, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &shape, &stride, 0}, y = x;
  y.data = outputs;
  TVMFFIAny args[] = {tensor(&x), real(2), real(1)}, args_into[] = {tensor(&x), tensor(&y), real(2), real(1)};

  if (strcmp(argv[2], "once") == 0) {
    const float *result = ((DLTensor *)(call(function, args, 3).v_obj + 1))->data;
    printf("[%g, %g, %g, %g]\n", result[0], result[1], result[2], result[3]);
    return 0;
  }
  static double times[MAX_BATCHES];
  size_t batches = 0;
  for (double start = now_ns(); now_ns() - start < 250e6 && batches < MAX_BATCHES;) {
    double began = now_ns();
    if (is_into) {
      for (int i = 0; i < BATCH; i++) call(function, args_into, 4);
    } else {
      for (int i = 0; i < BATCH; i++) TVMFFIObjectDecRef(call(function, args, 3).v_obj);
    }
    times[batches++] = (now_ns() - began) / BATCH;
  }
  printf("%f\n", median(times, batches));
  return 0;
}
