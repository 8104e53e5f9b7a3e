/* The parallel device, which TensorFlow's C library cannot register. */
#include "own.h"

static TFE_Context* ctx;

static TFE_Op* begin(const char* name, const char* device, int count, TFE_TensorHandle** inputs) {
  TFE_Op* op = TFE_NewOp(ctx, name, status);
  TFE_OpSetDevice(op, device, status);
  for (int i = 0; i < count; i++) TFE_OpAddInput(op, inputs[i], status);
  EXPECT(TF_GetCode(status) == TF_OK);
  return op;
}

/* Deletes the op, and replaces its inputs in `handles` by its outputs. */
static void replace(TFE_Op* op, TFE_TensorHandle** handles, int count) {
  for (int i = 0; i < TFE_OpGetFlatInputCount(op, status); i++) TFE_DeleteTensorHandle(handles[i]);
  TFE_Execute(op, handles, &count, status);
  EXPECT(TF_GetCode(status) == TF_OK);
  TFE_DeleteOp(op);
}

int main(void) {
  status = TF_NewStatus();
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_ContextOptionsSetConfig(options, "\x0a\x07\x0a\x03" "CPU" "\x10\x02", 9, status);
  ctx = TFE_NewContext(options, status);
  TFE_DeleteContextOptions(options);
  opdock_register_parallel_device(ctx, "BOTH:0", (const char*[]){"CPU:0", "CPU:2"}, 2, status);
  EXPECT(TF_GetCode(status) == TF_INVALID_ARGUMENT && strstr(TF_Message(status), "CPU:2"));
  opdock_register_parallel_device(ctx, "BOTH:0", (const char*[]){"CPU:0", "CPU:1"}, 2, status);
  EXPECT(TFE_IsCustomDevice(ctx, "/job:localhost/replica:0/task:0/device:BOTH:0"));

  TFE_TensorHandle* h[2];
  for (int i = 0; i < 2; i++) {
    TF_Tensor* t = TF_AllocateTensor(TF_FLOAT, NULL, 0, sizeof(float));
    *(float*)TF_TensorData(t) = 3 + i;
    h[i] = TFE_NewTensorHandle(t, status);
    TF_DeleteTensor(t);
  }
  replace(begin("TPUReplicatedInput", "BOTH:0", 2, h), h, 1);
  EXPECT(TFE_TensorHandleNumDims(h[0], status) == 0);
  EXPECT(!TFE_TensorHandleResolve(h[0], status) && TF_GetCode(status) == TF_UNIMPLEMENTED);
  replace(begin("Square", "", 1, h), h, 1);
  TFE_Op* op = begin("CollectiveReduce", "", 1, h);
  TFE_OpSetAttrInt(op, "group_size", 2); TFE_OpSetAttrInt(op, "group_key", 0); TFE_OpSetAttrInt(op, "instance_key", 0);
  TFE_OpSetAttrString(op, "merge_op", "Add", 3); TFE_OpSetAttrString(op, "final_op", "Id", 2);
  replace(op, h, 1);
  op = begin("TPUReplicatedOutput", "", 1, h);
  TFE_OpSetAttrInt(op, "num_replicas", 2);
  replace(op, h, 2);
  for (int i = 0; i < 2; i++) {
    EXPECT(TFE_TensorHandleDeviceID(h[i], status) == i && *(float*)TFE_TensorHandleDevicePointer(h[i], status) == 25);
    TFE_DeleteTensorHandle(h[i]);
  }
  TFE_DeleteContext(ctx);
  TF_DeleteStatus(status);
  return 0;
}
