/* Prints the time from TFE_NewOp to TFE_DeleteOp, with the output deleted, of the op argv[1] on four floats. */
#include <string.h>
#include "tensorflow_affine.h"
#include "timing.h"
#include <tensorflow/c/eager/c_api.h>

enum { BATCH = 1000, BATCHES = 101 };

static TFE_TensorHandle *run(TFE_Context *context, const char *name, TFE_TensorHandle *x) {
  TFE_TensorHandle *y;
  int count = 1;
  TFE_Op *op = TFE_NewOp(context, name, status);
  TFE_OpAddInput(op, x, status);
  TFE_Execute(op, &y, &count, status);
  TFE_DeleteOp(op);
  check();
  return y;
}

int main(int argc, char **argv) {
  if (argc != 2) return 2;
  status = TF_NewStatus();
  register_affine();
  TFE_Context *context = TFE_NewContext(TFE_NewContextOptions(), status);
  check();
  const float values[] = {1, 2, 3, 4};
  TF_Tensor *tensor = TF_AllocateTensor(TF_FLOAT, (const int64_t[]){4}, 1, sizeof values);
  memcpy(TF_TensorData(tensor), values, sizeof values);
  TFE_TensorHandle *x = TFE_NewTensorHandle(tensor, status);
  float last = ((float *)TF_TensorData(TFE_TensorHandleResolve(run(context, argv[1], x), status)))[3];
  if (last != (strcmp(argv[1], "Neg") ? 4 : -4)) abort();

  double times[BATCHES];
  for (int batch = 0; batch < BATCHES; batch++) {
    double began = now_ns();
    for (int i = 0; i < BATCH; i++) TFE_DeleteTensorHandle(run(context, argv[1], x));
    times[batch] = (now_ns() - began) / BATCH;
  }
  printf("%f\n", median(times, BATCHES));
  return 0;
}
