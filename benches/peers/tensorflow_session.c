/* Runs a model through TF_SessionRun, writes its result, and prints the nanoseconds per run:
 * tensorflow_session [--once] MODEL CONFIG X Y DIM...
 * MODEL is a GraphDef NAME.pb from x to y, or a folder that Keras has exported. X and Y are files of bare floats. With
 * --once it ends after the first result. */
#include <stdio.h>
#include <string.h>

#include "tensorflow_affine.h"
#include "timing.h"

enum { MAX_BATCHES = 4096 };

static TF_Buffer read_file(const char *path) {
  FILE *file = fopen(path, "rb");
  if (!file || fseek(file, 0, SEEK_END) != 0) abort();
  size_t size = ftell(file);
  void *bytes = malloc(size + 1);
  rewind(file);
  if (fread(bytes, 1, size, file) != size) abort();
  fclose(file);
  return (TF_Buffer){.data = bytes, .length = size};
}

static TF_Tensor *run(TF_Session *session, TF_Output feed, TF_Tensor *x, TF_Output fetch) {
  TF_Tensor *y;
  TF_SessionRun(session, NULL, &feed, &x, 1, &fetch, &y, 1, NULL, 0, NULL, status);
  check();
  return y;
}

int main(int argc, char **argv) {
  int is_once = argc > 1 && strcmp(argv[1], "--once") == 0;
  argc -= is_once;
  argv += is_once;
  int rank = argc - 5;
  if (rank < 0 || rank > MAX_RANK) return 2;
  status = TF_NewStatus();
  register_affine();
  TF_Buffer config = read_file(argv[2]), elements = read_file(argv[3]);
  TF_Graph *graph = TF_NewGraph();
  TF_SessionOptions *options = TF_NewSessionOptions();
  TF_SetConfig(options, config.data, config.length, status);
  check();
  const char *extension = strrchr(argv[1], '.'), *tag = "serve";
  int is_frozen = extension && strcmp(extension, ".pb") == 0;
  if (is_frozen) {
    TF_Buffer def = read_file(argv[1]);
    TF_GraphImportGraphDef(graph, &def, TF_NewImportGraphDefOptions(), status);
    check();
  }
  TF_Session *session = is_frozen ? TF_NewSession(graph, options, status)
                                  : TF_LoadSessionFromSavedModel(options, NULL, argv[1], &tag, 1, graph, NULL, status);
  check();

  int64_t dims[MAX_RANK];
  for (int axis = 0; axis < rank; axis++) dims[axis] = atoi(argv[5 + axis]);
  TF_Tensor *x = TF_AllocateTensor(TF_FLOAT, dims, rank, elements.length);
  memcpy(TF_TensorData(x), elements.data, elements.length);
  TF_Output feed = {TF_GraphOperationByName(graph, is_frozen ? "x" : "serving_default_x"), 0};
  TF_Output fetch = {TF_GraphOperationByName(graph, is_frozen ? "y" : "StatefulPartitionedCall_1"), 0};
  TF_Tensor *y = run(session, feed, x, fetch);
  FILE *result = fopen(argv[4], "wb");
  if (!result || fwrite(TF_TensorData(y), TF_TensorByteSize(y), 1, result) != 1 || fclose(result) != 0) abort();
  if (is_once) return 0;

  static double times[MAX_BATCHES];
  size_t batches = 0;
  int batch = rank == 0 ? 100 : 1;
  TF_DeleteTensor(run(session, feed, x, fetch));
  for (double start = now_ns(); (now_ns() - start < 250e6 || batches < 5) && batches < MAX_BATCHES;) {
    double began = now_ns();
    for (int i = 0; i < batch; i++) TF_DeleteTensor(run(session, feed, x, fetch));
    times[batches++] = (now_ns() - began) / batch;
  }
  printf("%f\n", median(times, batches));
  return 0;
}
