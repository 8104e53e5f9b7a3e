// Ops, variables and functions on stock workers, of which task 1 has opdock's example plugins.
#include <unistd.h>
#include <set>
#include <string>
#include "eager.h"
#include "cluster.h"

#define FIRST TASK0 "/device:CPU:0"
#define SECOND TASK1 "/device:CPU:0"

static void list_devices() {
  TF_DeviceList* devices = TFE_ContextListDevices(ctx, st); MUST();
  std::set<std::string> sorted;
  for (int i = 0; i < TF_DeviceListCount(devices); i++) sorted.insert(TF_DeviceListName(devices, i, st));
  for (auto& name : sorted) printf("device %s\n", name.c_str());
  TF_DeleteDeviceList(devices);
}

int main(int argc, char** argv) {
  start();
  new_context(argc > 1);
  Message one = server_def(1), two = server_def(2);
  if (on_opdock()) { TFE_ContextUpdateServerDef(ctx, 60, one.bytes, one.length, st); differs("an early update", TF_INVALID_ARGUMENT); }
  TFE_ContextSetServerDef(ctx, 60, "\xff\xff", 2, st); code("a bad ServerDef");
  TFE_ContextSetServerDef(ctx, 60, one.bytes, one.length, st); MUST();
  list_devices();
  printf("alive %d\n", TFE_ContextCheckAlive(ctx, TASK0, st)); MUST();

  H x = MATRIX(TF_FLOAT, 2, 2, 1, 2, 3, 4), product = run(on(op("MatMul", x, x), FIRST));
  show_device("product", product);
  printf("rank %d\n", TFE_TensorHandleNumDims(product, st));
  show("product", product);
  show("no such task yet", run(on(op("Neg", x, NULL), SECOND)));
  H both[] = {variable("v", FIRST), NULL};
  assign(both[0], SCALAR(TF_FLOAT, 1)); MUST();
  TFE_ContextAsyncWait(ctx, st); MUST();

  TFE_ContextUpdateServerDef(ctx, 60, two.bytes, two.length, st); MUST();
  list_devices();
  show("kept through the update", read_var(both[0]));
  show("between workers", run(on(op("Neg", run(on(op("Square", x, NULL), FIRST)), NULL), SECOND)));
  H sent = keep(TFE_TensorHandleCopyToDevice(x, ctx, SECOND, st));
  show_device("sent", sent);
  show("fetched", keep(TFE_TensorHandleCopyToDevice(sent, ctx, "/job:client/replica:0/task:0/device:CPU:0", st)));
  add_function(square_function("Square2"));
  show("a call", run(on(op("Square2", sent, NULL), SECOND)));

  assign(both[1] = variable("v", SECOND), SCALAR(TF_FLOAT, 20)); MUST();
  TFE_ContextAsyncWait(ctx, st); MUST();
  const char* devices[] = {FIRST, SECOND};
  int count = 2;
  add_function(total_function("Total", 2, devices));
  show("packed", run(op("Total", keep(TFE_CreatePackedTensorHandle(ctx, both, &count, st)), NULL)));
  show("a failure", run(on(op("AddV2", x, VECTOR(TF_FLOAT, 3, 1, 2, 3)), FIRST)));
  // TensorFlow cannot shut down the server that it has started for the client.
  if (!on_opdock()) _exit(0);
  return stop();
}
