/* Registers a kernel, runs it once on 4 floats in a session, prints the result and exits. */
#include <string.h>

#include "tensorflow_affine.h"

int main(void) {
  status = TF_NewStatus();
  register_affine();
  TF_Graph *graph = TF_NewGraph();
  TF_OperationDescription *node = TF_NewOperation(graph, "Placeholder", "x");
  TF_SetAttrType(node, "dtype", TF_FLOAT);
  TF_Output feed = {TF_FinishOperation(node, status), 0};
  node = TF_NewOperation(graph, "Affine", "y");
  TF_AddInput(node, feed);
  TF_SetAttrFloat(node, "scale", 2);
  TF_Output fetch = {TF_FinishOperation(node, status), 0};
  TF_Session *session = TF_NewSession(graph, TF_NewSessionOptions(), status);
  check();
  const float values[] = {1, 2, 3, 4};
  TF_Tensor *x = TF_AllocateTensor(TF_FLOAT, (int64_t[]){4}, 1, sizeof values), *result;
  memcpy(TF_TensorData(x), values, sizeof values);
  TF_SessionRun(session, NULL, &feed, &x, 1, &fetch, &result, 1, NULL, 0, NULL, status);
  check();
  const float *y = TF_TensorData(result);
  printf("%g %g %g %g\n", y[0], y[1], y[2], y[3]);
  return 0;
}
