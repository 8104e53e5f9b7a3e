/* Optional and mut inputs, 8-bit floats and namespaces, as a TensorFlow program sees them. */
#include "own.h"

static TFE_Context* context;

static TF_Tensor* scalar(float value) {
  TF_Tensor* tensor = TF_AllocateTensor(TF_FLOAT, NULL, 0, sizeof value);
  *(float*)TF_TensorData(tensor) = value;
  return tensor;
}

static TFE_TensorHandle* handle(TF_Tensor* tensor) {
  TFE_TensorHandle* made = TFE_NewTensorHandle(tensor, status);
  TF_DeleteTensor(tensor);
  return made;
}

/* Runs an op with one output, and deletes it. */
static TFE_TensorHandle* finish(TFE_Op* op) {
  TFE_TensorHandle* output;
  int count = 1;
  TFE_Execute(op, &output, &count, status);
  EXPECT(TF_GetCode(status) == TF_OK && count == 1);
  TFE_DeleteOp(op);
  return output;
}

static float contents(TFE_TensorHandle* value) { return *(float*)TFE_TensorHandleDevicePointer(value, status); }

static void a_mut_input_is_a_value(void) {
  TFE_TensorHandle *total = handle(scalar(1)), *x = handle(scalar(2));
  TFE_Op* op = TFE_NewOp(context, "Inputs>Accumulate", status);
  TFE_OpAddInput(op, total, status);
  TFE_OpAddInput(op, x, status);
  EXPECT(TFE_OpGetOutputLength(op, "total_out", status) == 1);
  TFE_TensorHandle* next = finish(op);
  EXPECT(contents(total) == 1 && contents(next) == 3);

  void* address = TFE_TensorHandleDevicePointer(next, status);
  op = TFE_NewOp(context, "Accumulate", status);
  TFE_OpAddInput(op, next, status);
  TFE_OpAddInput(op, x, status);
  TFE_DeleteTensorHandle(next);
  next = finish(op);
  EXPECT(contents(next) == 5 && TFE_TensorHandleDevicePointer(next, status) == address);
  TFE_DeleteTensorHandle(next);

  op = TFE_NewOp(context, "Negate", status);
  TFE_OpAddInput(op, x, status);
  next = finish(op);
  EXPECT(contents(next) == -2 && contents(x) == 2);
  TFE_DeleteTensorHandle(next);
  TFE_DeleteTensorHandle(total);
  TFE_DeleteTensorHandle(x);
}

static void an_empty_list_is_an_absent_input(void) {
  TFE_TensorHandle *x = handle(scalar(2)), *factor = handle(scalar(5));
  TFE_Op* op = TFE_NewOp(context, "Mix", status);
  TFE_OpAddInput(op, x, status);
  TFE_OpAddInputList(op, NULL, 0, status);
  TFE_OpAddInput(op, factor, status);
  EXPECT(TFE_OpGetInputLength(op, "bias", status) == 0 && TFE_OpGetInputLength(op, "factor", status) == 1);
  TFE_TensorHandle* y = finish(op);
  EXPECT(contents(y) == 10);
  TFE_DeleteTensorHandle(y);
  TFE_DeleteTensorHandle(x);
  TFE_DeleteTensorHandle(factor);
}

static void a_float_of_8_bits(void) {
  TF_Tensor* tensor = TF_AllocateTensor(TF_FLOAT8_E4M3FN, NULL, 0, 1);
  *(unsigned char*)TF_TensorData(tensor) = 0x7e;
  TFE_TensorHandle* x = handle(tensor);
  TFE_Op* op = TFE_NewOp(context, "Widen", status);
  TFE_OpAddInput(op, x, status);
  TFE_TensorHandle* y = finish(op);
  EXPECT(contents(y) == 448);
  TFE_DeleteTensorHandle(y);
  TFE_DeleteTensorHandle(x);
}

static void in_a_graph(void) {
  TF_Graph* graph = TF_NewGraph();
  TF_OperationDescription* node = TF_NewOperation(graph, "Placeholder", "x");
  TF_SetAttrType(node, "dtype", TF_FLOAT);
  TF_Output x = {TF_FinishOperation(node, status), 0};
  node = TF_NewOperation(graph, "Negate", "negated");
  TF_AddInput(node, x);
  TF_Output negated = {TF_FinishOperation(node, status), 0};
  EXPECT(!strcmp(TF_OperationOpType(negated.oper), "Inputs>Negate") && TF_OperationNumOutputs(negated.oper) == 1);
  EXPECT(TF_OperationOutputListLength(negated.oper, "b_out", status) == 0);
  node = TF_NewOperation(graph, "Inputs>Mix", "y");
  TF_AddInput(node, x);
  TF_AddInputList(node, NULL, 0);
  TF_AddInputList(node, &negated, 1);
  TF_Output y = {TF_FinishOperation(node, status), 0};

  TF_SessionOptions* options = TF_NewSessionOptions();
  TF_Session* session = TF_NewSession(graph, options, status);
  TF_Tensor *feed = scalar(3), *result;
  TF_SessionRun(session, NULL, &x, &feed, 1, &y, &result, 1, NULL, 0, NULL, status);
  EXPECT(TF_GetCode(status) == TF_OK && *(float*)TF_TensorData(result) == -9 && *(float*)TF_TensorData(feed) == 3);
  TF_DeleteTensor(result);
  TF_DeleteTensor(feed);
  TF_DeleteSession(session, status);
  TF_DeleteSessionOptions(options);
  TF_DeleteGraph(graph);
}

int main(void) {
  status = TF_NewStatus();
  load_test_plugin("libinputs.so");
  context = new_context();
  a_mut_input_is_a_value();
  an_empty_list_is_an_absent_input();
  a_float_of_8_bits();
  in_a_graph();
  TFE_DeleteContext(context);
  TF_DeleteStatus(status);
  return 0;
}
