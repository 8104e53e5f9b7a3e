/* Nothing is changed or dropped in silence: a float's bits, an unknown attr, a cancellation, a kernel's state. */
#include "own.h"

/* Runs an op with one output, deletes it, and copies that output's bytes. */
static void finish(TFE_Op* op, void* result) {
  TFE_TensorHandle* handle;
  int count = 1;
  TFE_Execute(op, &handle, &count, status);
  TFE_DeleteOp(op);
  if (TF_GetCode(status) != TF_OK) return;
  TF_Tensor* tensor = TFE_TensorHandleResolve(handle, status);
  memcpy(result, TF_TensorData(tensor), TF_TensorByteSize(tensor));
  TF_DeleteTensor(tensor);
  TFE_DeleteTensorHandle(handle);
}

static TFE_Op* on_one(TFE_Context* context, const char* name) {
  TF_Tensor* one = TF_AllocateTensor(TF_DOUBLE, NULL, 0, sizeof(double));
  *(double*)TF_TensorData(one) = 1;
  TFE_TensorHandle* handle = TFE_NewTensorHandle(one, status);
  TFE_Op* op = TFE_NewOp(context, name, status);
  TFE_OpAddInput(op, handle, status);
  TFE_DeleteTensorHandle(handle);
  TF_DeleteTensor(one);
  return op;
}

static void eager_floats(TFE_Context* context) {
  double y = 0;
  TFE_Op* op = on_one(context, "Affine");
  TFE_OpSetAttrFloat(op, "scale", 0.1f);
  finish(op, &y);
  EXPECT(y == 0.1);
  op = on_one(context, "Affine");
  TFE_OpSetAttrFloat(op, "scale", 0);
  TFE_OpSetAttrString(op, "opdock_exact_scale", "1e-50", 5);
  finish(op, &y);
  EXPECT(y == 1e-50);
}

/* Also leaves the function `Tiny` in the context. */
static void graph_floats(TFE_Context* context) {
  TF_Graph* graph = TF_NewGraph();
  TF_OperationDescription* node = TF_NewOperation(graph, "Placeholder", "x");
  TF_SetAttrType(node, "dtype", TF_DOUBLE);
  TF_Output x = {TF_FinishOperation(node, status), 0};
  node = TF_NewOperation(graph, "Affine", "y");
  TF_AddInput(node, x);
  TF_SetAttrFloat(node, "scale", 0);
  TF_SetAttrString(node, "opdock_exact_scale", "1e-50", 5);
  TF_Output y = {TF_FinishOperation(node, status), 0};
  float scale;
  TF_OperationGetAttrFloat(y.oper, "scale", &scale, status);
  EXPECT(TF_GetCode(status) == TF_INVALID_ARGUMENT && strstr(TF_Message(status), "1e-50"));

  TF_Function* function = TF_GraphToFunction(graph, "Tiny", 0, -1, NULL, 1, &x, 1, &y, NULL, NULL, NULL, status);
  TFE_ContextAddFunction(context, function, status);
  double result = 0;
  finish(on_one(context, "Tiny"), &result);
  EXPECT(result == 1e-50);
  TF_DeleteFunction(function);
  TF_DeleteGraph(graph);
}

static void an_attr_on_a_function(TFE_Context* context) {
  double result;
  TFE_Op* op = on_one(context, "Tiny");
  TFE_OpSetAttrFloat(op, "scale", 0);
  finish(op, &result);
  EXPECT(TF_GetCode(status) == TF_INVALID_ARGUMENT && strstr(TF_Message(status), "no attr 'scale'"));
}

static void count_runs(const TFE_Op* op, int* count, TFE_TensorHandle** outputs, TF_Status* outcome, void* runs) {
  ++*(int*)runs;
  *count = 0;
}

static void a_cancelled_op(TFE_Context* context) {
  const char* name = "/job:localhost/replica:0/task:0/device:CUSTOM:0";
  static int runs;
  TFE_CustomDevice device = {.version = TFE_CUSTOM_DEVICE_VERSION, .execute = count_runs};
  TFE_RegisterCustomDevice(context, device, name, &runs, status);
  TFE_CancellationManager* manager = TFE_NewCancellationManager();
  TFE_Op* op = TFE_NewOp(context, "NoOp", status);
  TFE_OpSetDevice(op, name, status);
  TFE_OpSetCancellationManager(op, manager, status);
  int count = 0;
  TFE_Execute(op, NULL, &count, status);
  EXPECT(TF_GetCode(status) == TF_OK && runs == 1);
  TFE_CancellationManagerStartCancel(manager);
  TFE_Execute(op, NULL, &count, status);
  EXPECT(TF_GetCode(status) == TF_CANCELLED && runs == 1);
  TFE_DeleteOp(op);
  TFE_DeleteCancellationManager(manager);
}

static int32_t next_count(TFE_Context* context) {
  int32_t count = 0;
  finish(TFE_NewOp(context, "Count", status), &count);
  return count;
}

static void a_state_is_its_contexts_own(TFE_Context* context) {
  load_test_plugin("libsampler.so");
  TFE_Context* other = new_context();
  EXPECT(next_count(context) == 1 && next_count(context) == 2 && next_count(other) == 1);
  TFE_ContextClearCaches(other);
  EXPECT(next_count(other) == 1 && next_count(context) == 3);
  TFE_DeleteContext(other);
  EXPECT(next_count(context) == 4);
}

int main(void) {
  status = TF_NewStatus();
  char path[4096];
  snprintf(path, sizeof path, "%s/libopdock_example_kernels.so", getenv("CLIENT_PLUGINS"));
  TF_DeleteLibraryHandle(TF_LoadLibrary(path, status));
  TFE_Context* context = new_context();
  eager_floats(context);
  graph_floats(context);
  an_attr_on_a_function(context);
  a_cancelled_op(context);
  a_state_is_its_contexts_own(context);
  TFE_DeleteContext(context);
  TF_DeleteStatus(status);
  return 0;
}
