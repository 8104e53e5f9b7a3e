/* Affine as a kernel on TensorFlow's C API, which works in place where it can. */
#include <stdio.h>
#include <stdlib.h>

/* ops.h uses these names, and declares only the tags. */
typedef struct TF_DimensionHandle TF_DimensionHandle;
typedef struct TF_OpDefinitionBuilder TF_OpDefinitionBuilder;
typedef struct TF_ShapeHandle TF_ShapeHandle;
typedef struct TF_ShapeInferenceContext TF_ShapeInferenceContext;
#include <tensorflow/c/c_api.h>
#include <tensorflow/c/kernels.h>
#include <tensorflow/c/ops.h>

enum { MAX_RANK = 8 };

/* The graphs with Affine run on one thread, so one status serves all. */
static TF_Status *status;

static void check(void) {
  if (TF_GetCode(status) == TF_OK) return;
  fprintf(stderr, "%s\n", TF_Message(status));
  exit(1);
}

static void *create_affine(TF_OpKernelConstruction *construction) {
  float *attrs = malloc(2 * sizeof *attrs);
  TF_OpKernelConstruction_GetAttrFloat(construction, "scale", &attrs[0], status);
  TF_OpKernelConstruction_GetAttrFloat(construction, "shift", &attrs[1], status);
  return attrs;
}

static void compute_affine(void *state, TF_OpKernelContext *context) {
  TF_Tensor *x;
  TF_GetInput(context, 0, &x, status);
  int64_t dims[MAX_RANK], len = TF_TensorElementCount(x);
  int rank = TF_NumDims(x), candidate = 0, forwarded;
  for (int axis = 0; axis < rank; axis++) dims[axis] = TF_Dim(x, axis);
  const float *attrs = state, *inputs = TF_TensorData(x);
  /* The context keeps the elements alive, and a second handle would rule out working in place. */
  TF_DeleteTensor(x);
  TF_Tensor *y = TF_ForwardInputOrAllocateOutput(context, &candidate, 1, 0, dims, rank, &forwarded, status);
  float *outputs = TF_TensorData(y);
  for (int64_t i = 0; i < len; i++) outputs[i] = attrs[0] * inputs[i] + attrs[1];
  TF_DeleteTensor(y);
}

static void register_affine(void) {
  TF_OpDefinitionBuilder *op = TF_NewOpDefinitionBuilder("Affine");
  TF_OpDefinitionBuilderAddInput(op, "x: T");
  TF_OpDefinitionBuilderAddOutput(op, "y: T");
  TF_OpDefinitionBuilderAddAttr(op, "T: {float}");
  TF_OpDefinitionBuilderAddAttr(op, "scale: float = 1");
  TF_OpDefinitionBuilderAddAttr(op, "shift: float = 0");
  TF_OpDefinitionBuilderSetShapeInferenceFunction(op, TF_ShapeInferenceContextSetUnknownShape);
  TF_RegisterOpDefinition(op, status);
  check();
  TF_RegisterKernelBuilder("Affine", TF_NewKernelBuilder("Affine", "CPU", create_affine, compute_affine, free), status);
  check();
}
