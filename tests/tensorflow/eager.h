/* Shared by the clients of eager/c_api_experimental.h; valid as C and as C++. */
#ifndef EAGER_H
#define EAGER_H
#include "client.h"

#ifdef __cplusplus
#include "tensorflow/c/eager/c_api_experimental.h"
#endif

static inline void show_device(const char* label, H h) {
  if (TF_GetCode(st) != TF_OK) { code(label); return; }
  printf("%s: on %s\n", label, TFE_TensorHandleDeviceName(h, st));
}

static inline TFE_Op* list_op(const char* name, H* items, int count) {
  TFE_Op* o = op(name, NULL, NULL);
  TFE_OpAddInputList(o, items, count, st); MUST();
  return o;
}

/* Makes a function from the inputs to one output, and deletes the graph. */
static inline TF_Function* function_of(TF_Graph* g, const char* name, int count, const TF_Output* inputs, TF_Output y) {
  const char* output_name = "result";
  TF_Function* f = TF_GraphToFunction(g, name, 0, -1, NULL, count, inputs, 1, &y, &output_name, NULL, NULL, st); MUST();
  TF_DeleteGraph(g);
  return f;
}

/* NAME(x) = x * x */
static inline TF_Function* square_function(const char* name) {
  TF_Graph* g = TF_NewGraph();
  TF_Output x = placeholder(g, "x", TF_FLOAT, -1, NULL);
  return function_of(g, name, 1, &x, binary(g, "Mul", "y", x, x));
}

static inline void add_function(TF_Function* f) {
  TFE_ContextAddFunction(ctx, f, st); MUST();
  TF_DeleteFunction(f);
}

/* NAME(v) = the sum of what a packed variable holds on each of the devices */
static inline TF_Function* total_function(const char* name, int count, const char* const* devices) {
  TF_Graph* g = TF_NewGraph();
  TF_Output v = placeholder(g, "v", TF_RESOURCE, -1, NULL), sum = v;
  for (int i = 0; i < count; i++) {
    const char read[] = {'r', (char)('0' + i), 0}, add[] = {'a', (char)('0' + i), 0};
    TF_OperationDescription* d = TF_NewOperation(g, "ReadVariableOp", read);
    TF_AddInput(d, v);
    TF_SetAttrType(d, "dtype", TF_FLOAT);
    TF_SetDevice(d, devices[i]);
    TF_Output value = finish(d); MUST();
    sum = i ? binary(g, "AddV2", add, sum, value) : value;
  }
  return function_of(g, name, 1, &v, sum);
}
#endif
