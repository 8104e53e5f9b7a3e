// A custom device that prints what it is asked for, and hands each op on to CPU:0.
#include <string>
#include <vector>
#include "eager.h"

#define LOG0 "/job:localhost/replica:0/task:0/device:LOG:0"
#define LOG1 "/job:localhost/replica:0/task:0/device:LOG:1"
static int live;

static H wrap(TFE_Context* context, H inner, void* name, TF_Status* s) {
  if (TF_GetCode(s) != TF_OK) return NULL;
  TFE_CustomDeviceTensorHandleMethods methods;
  methods.num_dims = [](void* h, TF_Status* s) { return TFE_TensorHandleNumDims((H)h, s); };
  methods.dim = [](void* h, int i, TF_Status* s) { return TFE_TensorHandleDim((H)h, i, s); };
  methods.deallocator = [](void* h) { live--; TFE_DeleteTensorHandle((H)h); };
  live++;
  return TFE_NewCustomDeviceTensorHandle(context, (char*)name, TFE_TensorHandleDataType(inner), inner, methods, s);
}

static H unwrap(H h, TF_Status* s) {
  return strcmp(TFE_TensorHandleDeviceType(h, s), "LOG") ? h : (H)TFE_TensorHandleDevicePointer(h, s);
}

static void execute(const TFE_Op* outer, int* count, H* outputs, TF_Status* s, void* name) {
  TFE_Context* context = TFE_OpGetContext(outer, s);
  printf("  execute %s, requested on '%s'\n", TFE_OpGetName(outer, s), strcmp((char*)name, LOG1) ? TFE_OpGetDevice(outer, s) : "?");
  TFE_Op* inner = TFE_NewOp(context, TFE_OpGetName(outer, s), s);
  TFE_OpAddAttrs(inner, TFE_OpGetAttrs(outer));
  TFE_OpSetDevice(inner, CPU0, s);
  for (int i = 0; i < TFE_OpGetFlatInputCount(outer, s); i++) TFE_OpAddInput(inner, unwrap(TFE_OpGetFlatInput(outer, i, s), s), s);
  TFE_Execute(inner, outputs, count, s);
  TFE_DeleteOp(inner);
  for (int i = 0; TF_GetCode(s) == TF_OK && i < *count; i++) outputs[i] = wrap(context, outputs[i], name, s);
}

static TFE_CustomDevice logging() {
  TFE_CustomDevice device;
  device.copy_tensor_to_device = [](TFE_Context* context, H h, TF_Status* s, void* name) {
    printf("  copy in\n");
    return wrap(context, TFE_TensorHandleCopyToDevice(h, context, CPU0, s), name, s);
  };
  device.copy_tensor_from_device = [](TFE_Context* context, H h, const char* target, TF_Status* s, void*) {
    printf("  copy out to %s\n", target);
    return TFE_TensorHandleCopyToDevice(unwrap(h, s), context, target, s);
  };
  device.execute = execute;
  device.delete_device = [](void* name) { printf("deleted %s\n", strstr((char*)name, "LOG") ? "a LOG" : (char*)name); };
  return device;
}

int main() {
  start();
  new_context(0);
  TFE_RegisterCustomDevice(ctx, logging(), LOG0, (void*)LOG0, st); MUST();
  for (const char* name : {LOG0, CPU0, "LOG:2"}) { TFE_RegisterCustomDevice(ctx, logging(), name, (void*)name, st); code(name); }
  printf("custom: %d %d\n", TFE_IsCustomDevice(ctx, LOG0), TFE_IsCustomDevice(ctx, CPU0));
  TF_DeviceList* devices = TFE_ContextListDevices(ctx, st);
  printf("%d devices\n", TF_DeviceListCount(devices));
  TF_DeleteDeviceList(devices);

  H plain = MATRIX(TF_FLOAT, 1, 2, 3, 4), x = keep(TFE_TensorHandleCopyToDevice(plain, ctx, LOG0, st));
  show_device("copied", x);
  printf("rank %d, columns %d\n", TFE_TensorHandleNumDims(x, st), (int)TFE_TensorHandleDim(x, 1, st));
  TFE_Op* o = op("MatMul", x, plain);
  TFE_OpSetAttrBool(o, "transpose_b", 1);
  H y = run(o);
  show_device("by input", y);
  show("contents", y);
  show_device("by request", run(on(op("Neg", plain, NULL), LOG0)));
  show_device("requested elsewhere", run(on(op("Neg", x, NULL), CPU1)));
  show_device("copied off", keep(TFE_TensorHandleCopyToDevice(x, ctx, CPU1, st)));
  int one = 1;
  TFE_Execute(o = op("Neg", x, NULL), &y, &one, st); MUST();
  EXPECT(TFE_OpGetFlatInputCount(o, st) == !on_opdock());
  TFE_DeleteOp(o); keep(y);
  show("a failure", run(op("MatMul", x, x)));
  H two[] = {x, x};
  show("a list", run(list_op("AddN", two, 2)));
  add_function(square_function("Square2"));
  show("a call", run(op("Square2", x, NULL)));
  H v = variable("v", LOG0);
  assign(v, SCALAR(TF_FLOAT, 5)); MUST();
  show("a variable", read_var(v));
  int count = 2;
  EXPECT(!TFE_CreatePackedTensorHandle(ctx, two, &count, st)); code("no pack");
  EXPECT(!wrap(ctx, TFE_TensorHandleCopySharingTensor(plain, st), (void*)LOG1, st)); code("a handle on no device");

  TFE_CustomDevice shy = logging();
  shy.shall_pin_to_this_device = [](const TFE_Op* o, TF_Status* s) { return strcmp(TFE_OpGetName(o, s), "Neg") != 0; };
  shy.pack = [](TFE_Context*, H* handles, int count, TF_Status* s, void*) {
    printf("  pack %d\n", count);
    return TFE_TensorHandleCopySharingTensor(handles[count - 1], s);
  };
  TFE_RegisterCustomDevice(ctx, shy, LOG1, (void*)LOG1, st); MUST();
  H other = two[0] = two[1] = keep(TFE_TensorHandleCopyToDevice(plain, ctx, LOG1, st));
  show_device("pinned", run(op("Square", other, NULL)));
  show_device("turned away", run(op("Neg", other, NULL)));
  show_device("pinned against a request", run(on(op("Identity", other, NULL), CPU1)));
  show_device("packed", keep(TFE_CreatePackedTensorHandle(ctx, two, &count, st)));
  show("inputs on two", run(op("AddV2", x, other)));
  show("inputs on two, one of which picks its ops", run(op("AddV2", other, x)));
  end_context();
  printf("live handles %d\n", live);

  new_context(0);
  static H cached;
  TFE_CustomDevice tidy = logging();
  tidy.delete_device = [](void*) {
    TFE_DeleteTensorHandle(cached);
    TFE_DeleteOp(TFE_NewOp(ctx, "NoOp", st)); code("an op while the device is deleted");
  };
  TFE_RegisterCustomDevice(ctx, tidy, LOG0, (void*)LOG0, st); MUST();
  cached = TFE_TensorHandleCopyToDevice(SCALAR(TF_FLOAT, 1), ctx, LOG0, st); MUST();
  end_context();
  printf("live handles %d\n", live);
  return stop();
}
