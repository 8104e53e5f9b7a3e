// Contexts, their devices, and handles: shapes, copies, ownership, packing and DLPack.
#include <thread>
#include "eager.h"
#include "messages.h"
#include "tensorflow/c/eager/dlpack.h"
#include "tensorflow/c/tf_tstring.h"

struct ManagedTensor {
  void* data;
  int32_t device_type, device_id, ndim;
  uint8_t type_code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
  void* context;
  void (*deleter)(ManagedTensor*);
};

static int freed;
alignas(64) static float memory[] = {1, 2, 3, 4, 5, 6};

static void contexts() {
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TFE_ContextOptionsSetConfig(options, BYTES(GARBAGE), st); code("bad config");
  TFE_ContextOptionsSetDevicePlacementPolicy(options, TFE_DEVICE_PLACEMENT_WARN);
  ctx = TFE_NewContext(options, st); MUST();
  TFE_DeleteContextOptions(options);
  printf("policy %d\n", TFE_ContextGetDevicePlacementPolicy(ctx));
  TFE_ContextSetThreadLocalDevicePlacementPolicy(ctx, TFE_DEVICE_PLACEMENT_EXPLICIT);
  std::thread([] { printf("policy elsewhere %d\n", TFE_ContextGetDevicePlacementPolicy(ctx)); }).join();
  printf("policy here %d\n", TFE_ContextGetDevicePlacementPolicy(ctx));
  TF_Buffer* task = TF_NewBuffer();
  TFE_HostAddressSpace(ctx, task);
  printf("task %.*s\n", TEXT(contents(task)));
  TF_DeleteBuffer(task);
  end_context();
  TFE_DeleteContext(NULL); TFE_DeleteTensorHandle(NULL); TFE_DeleteOp(NULL); TFE_DeleteTensorDebugInfo(NULL);

  new_context(0);
  TF_DeviceList* devices = TFE_ContextListDevices(ctx, st); MUST();
  for (int i = 0; i < TF_DeviceListCount(devices); i++) printf("device %s\n", TF_DeviceListName(devices, i, st));
  TF_DeleteDeviceList(devices);
}

static void describe(const char* label, H h) {
  int rank = TFE_TensorHandleNumDims(h, st); MUST();
  printf("%s: dtype %d, %lld elements,", label, TFE_TensorHandleDataType(h), (long long)TFE_TensorHandleNumElements(h, st));
  for (int i = 0; i < rank; i++) printf(" %lld", (long long)TFE_TensorHandleDim(h, i, st));
  TFE_TensorDebugInfo* info = TFE_TensorHandleTensorDebugInfo(h, st); MUST();
  printf(", on the device");
  for (int i = 0; i < TFE_TensorDebugInfoOnDeviceNumDims(info); i++)
    printf(" %lld", (long long)TFE_TensorDebugInfoOnDeviceDim(info, i));
  TFE_DeleteTensorDebugInfo(info);
  printf(", %s %d, %s in %s\n", TFE_TensorHandleDeviceType(h, st), TFE_TensorHandleDeviceID(h, st),
         TFE_TensorHandleDeviceName(h, st), TFE_TensorHandleBackingDeviceName(h, st));
  TFE_TensorHandleGetStatus(h, st); MUST();
}

static void handles() {
  H x = MATRIX(TF_FLOAT, 2, 3, 1, 2, 3, 4, 5, 6);
  describe("matrix", x);
  describe("scalar", SCALAR(TF_INT64, 7));
  describe("empty", MATRIX(TF_DOUBLE, 0, 3, 0));
  printf("rank of null %d, ", TFE_TensorHandleNumDims(NULL, st)); code("null");
  printf("dim of null %d, ", (int)TFE_TensorHandleDim(NULL, 0, st)); code("null");
  EXPECT(!TFE_TensorHandleDeviceName(NULL, st)); code("device of null");
  EXPECT(!TFE_TensorHandleResolve(NULL, st)); code("contents of null");
  if (on_opdock()) { EXPECT(TFE_TensorHandleDim(x, 2, st) == -1); differs("no such dim", TF_INVALID_ARGUMENT); }

  H same = keep(TFE_TensorHandleCopySharingTensor(x, st)), copy = keep(TFE_TensorHandleCopyToDevice(x, ctx, CPU1, st));
  printf("shared %d, %zu bytes\n", TFE_TensorHandleDevicePointer(same, st) == TFE_TensorHandleDevicePointer(x, st),
         TFE_TensorHandleDeviceMemorySize(x, st));
  drop(x);
  show("outlives the original", same);
  describe("copy", copy);
  show("copy", copy);
  describe("copy by a short name", keep(TFE_TensorHandleCopyToDevice(copy, ctx, "CPU:0", st)));
  EXPECT(!TFE_TensorHandleCopyToDevice(same, ctx, "GPU:0", st)); code("copy to nowhere");
  describe("by request", run(on(op("Neg", same, NULL), CPU1)));

  const int64_t dims[] = {3, 2};
  TF_Tensor* t = TFE_AllocateHostTensor(ctx, TF_FLOAT, dims, 2, st); MUST();
  memcpy(TF_TensorData(t), memory, TF_TensorByteSize(t));
  show("allocated", keep(TFE_NewTensorHandleFromTensor(ctx, t, st)));
  TF_DeleteTensor(t);

  auto count = [](void*, size_t, void*) { freed++; };
  H lent = TFE_NewTensorHandleFromDeviceMemory(ctx, CPU1, TF_FLOAT, dims, 2, memory, sizeof memory, count, NULL, st);
  describe("lent", lent);
  printf("in place %d, freed %d\n", TFE_TensorHandleDevicePointer(lent, st) == memory, freed);
  TFE_DeleteTensorHandle(lent);
  EXPECT(!TFE_NewTensorHandleFromDeviceMemory(ctx, "GPU:0", TF_FLOAT, dims, 2, memory, sizeof memory, count, NULL, st));
  printf("freed %d, ", freed); code("lent to nowhere");
  lent = TFE_NewTensorHandleFromDeviceMemory(ctx, CPU0, TF_FLOAT, NULL, 0, memory + 1, sizeof(float), count, NULL, st);
  printf("off the alignment: in place %d, freed %d\n", TFE_TensorHandleDevicePointer(lent, st) == memory + 1, freed);
  TFE_DeleteTensorHandle(lent);

  t = TF_AllocateTensor(TF_STRING, NULL, 0, sizeof(TF_TString));
  TF_TString* text = (TF_TString*)TF_TensorData(t);
  TF_StringInit(text); TF_StringCopy(text, "word", 4);
  t = TFE_TensorHandleResolve(run(op("Identity", handle(t), NULL)), st); MUST();
  text = (TF_TString*)TF_TensorData(t);
  printf("string %.*s\n", (int)TF_StringGetSize(text), TF_StringGetDataPointer(text));
  TF_DeleteTensor(t);
}

static void variables() {
  H both[] = {variable("v", CPU0), variable("v", CPU1)};
  show("unassigned", read_var(both[0]));
  assign(both[0], SCALAR(TF_FLOAT, 1)); assign(both[1], SCALAR(TF_FLOAT, 20)); MUST();
  show("by its shared name", read_var(variable("v", CPU1)));
  show_device("a read", read_var(both[1]));

  int count = 2;
  H packed = keep(TFE_CreatePackedTensorHandle(ctx, both, &count, st));
  show_device("packed", packed);
  const char* devices[] = {CPU0, CPU1};
  add_function(total_function("Total", 2, devices));
  show("total", run(op("Total", packed, NULL)));
  H numbers[] = {read_var(both[0]), read_var(both[1])};
  show("an op on a packed handle", run(op("Neg", keep(TFE_CreatePackedTensorHandle(ctx, numbers, &count, st)), NULL)));
  H unlike[] = {both[0], SCALAR(TF_FLOAT, 1)};
  if (on_opdock()) { TFE_CreatePackedTensorHandle(ctx, unlike, &count, st); differs("two types", TF_INVALID_ARGUMENT); }
}

static void dlpack() {
  using namespace tensorflow;
  H x = MATRIX(TF_INT32, 2, 2, 1, 2, 3, 4);
  int32_t* device = (int32_t*)TFE_GetDLDevice(x, st); MUST();
  printf("DLDevice %d %d\n", device[0], device[1]);
  free(device);
  auto* out = (ManagedTensor*)TFE_HandleToDLPack(x, st); MUST();
  printf("exported: shared %d, type %d/%d, rank %d, rows %d\n", out->data == TFE_TensorHandleDevicePointer(x, st),
         out->type_code, out->bits, out->ndim, (int)out->shape[0]);
  TFE_CallDLManagedTensorDeleter(TFE_HandleToDLPack(x, st));
  drop(x);
  show("round trip", keep(TFE_HandleFromDLPack(out, st, ctx)));
  H second = run(on(op("Neg", VECTOR(TF_FLOAT, 2, 1, 2), NULL), CPU1));
  device = (int32_t*)TFE_GetDLDevice(second, st); MUST();
  out = (ManagedTensor*)TFE_HandleToDLPack(second, st); MUST();
  printf("of CPU:1: DLDevice %d %d, exported on %d\n", device[0], device[1], out->device_id);
  free(device);
  show_device("back from CPU:1", keep(TFE_HandleFromDLPack(out, st, ctx)));
  H unplaced = run(op("Neg", second, NULL));
  EXPECT(!on_opdock() || strcmp(TFE_TensorHandleDeviceName(unplaced, st), CPU1) == 0);
  show_device("quirk: an op without a device", unplaced);
  if (on_opdock()) { EXPECT(!TFE_HandleToDLPack(variable("w", CPU0), st)); differs("a resource", TF_INVALID_ARGUMENT); }

  int64_t shape[] = {2, 3}, transposed[] = {1, 2};
  ManagedTensor in = {memory, 1, 0, 2, 2, 32, 1, shape, NULL, 0, NULL, [](ManagedTensor*) { freed++; }};
  freed = 0;
  H h = TFE_HandleFromDLPack(&in, st, ctx);
  show("imported", h);
  printf("shared %d, freed %d\n", TFE_TensorHandleDevicePointer(h, st) == memory, freed);
  TFE_DeleteTensorHandle(h);
  in.bits = 24;
  EXPECT(!TFE_HandleFromDLPack(&in, st, ctx));
  printf("freed %d\n", freed); differs("an unknown type", TF_UNIMPLEMENTED);
  in.bits = 32, in.strides = transposed;
  h = TFE_HandleFromDLPack(&in, st, ctx);
  EXPECT(!on_opdock() || (((float*)TFE_TensorHandleDevicePointer(h, st))[1] == 3 && freed == 2));
  differs("strides", TF_OK);
  TFE_DeleteTensorHandle(h);
}

int main() {
  start();
  contexts();
  handles();
  variables();
  dlpack();
  return stop();
}
