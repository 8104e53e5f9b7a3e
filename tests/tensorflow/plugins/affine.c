/* A kernel plugin that registers in TF_InitKernel. Linked to nothing: the host process supplies the TF_ symbols.
 *   TestAffine:  y = scale * x + offset + sum(taps), then negate, then mode "abs"
 *   TestSumList: the sum of N same-sized tensors, and N */
#include "plugin.h"

int live_kernels; /* read by the host with dlsym */
typedef struct { TF_DataType type; float scale; int64_t offset; TF_Bool negate; char mode[16]; } Affine;

static double get(TF_Tensor* t, int64_t i) {
  return TF_TensorType(t) == TF_FLOAT ? (double)((float*)TF_TensorData(t))[i] : ((int32_t*)TF_TensorData(t))[i];
}
static void put(TF_Tensor* t, int64_t i, double v) {
  if (TF_TensorType(t) == TF_FLOAT) ((float*)TF_TensorData(t))[i] = v; else ((int32_t*)TF_TensorData(t))[i] = v;
}
static int dims_of(TF_Tensor* t, int64_t* dims) {
  for (int i = 0; i < TF_NumDims(t); i++) dims[i] = TF_Dim(t, i);
  return TF_NumDims(t);
}
static void* affine_create(TF_OpKernelConstruction* c) {
  Affine* k = calloc(1, sizeof *k);
  TF_Status* s = TF_NewStatus();
  int32_t taps[8], count = 0, bytes = 0;
  TF_OpKernelConstruction_GetAttrType(c, "T", &k->type, s);
  if (!TF_GetCode(s)) TF_OpKernelConstruction_GetAttrFloat(c, "scale", &k->scale, s);
  if (!TF_GetCode(s)) TF_OpKernelConstruction_GetAttrInt64(c, "offset", &k->offset, s);
  if (!TF_GetCode(s)) TF_OpKernelConstruction_GetAttrBool(c, "negate", &k->negate, s);
  if (!TF_GetCode(s)) TF_OpKernelConstruction_GetAttrString(c, "mode", k->mode, sizeof k->mode - 1, s);
  if (!TF_GetCode(s)) TF_OpKernelConstruction_GetAttrSize(c, "taps", &count, &bytes, s);
  if (!TF_GetCode(s) && count > 8) TF_SetStatus(s, TF_RESOURCE_EXHAUSTED, "too many taps");
  if (!TF_GetCode(s)) TF_OpKernelConstruction_GetAttrInt32List(c, "taps", taps, count, s);
  for (int i = 0; !TF_GetCode(s) && i < count; i++) k->offset += taps[i];
  if (!TF_GetCode(s) && TF_OpKernelConstruction_HasAttr(c, "absent", s)) TF_SetStatus(s, TF_INTERNAL, "phantom attr");
  if (!TF_GetCode(s) && k->scale == 0) TF_SetStatus(s, TF_FAILED_PRECONDITION, "zero scale");
  if (TF_GetCode(s)) TF_OpKernelConstruction_Failure(c, s);
  TF_DeleteStatus(s);
  __atomic_add_fetch(&live_kernels, 1, __ATOMIC_SEQ_CST);
  return k;
}
static void affine_delete(void* k) { __atomic_sub_fetch(&live_kernels, 1, __ATOMIC_SEQ_CST); free(k); }
static void affine_compute(void* kernel, TF_OpKernelContext* c) {
  Affine* k = kernel;
  TF_Status* s = TF_NewStatus();
  TF_Tensor *x, *y;
  int64_t dims[8];
  int candidate = 0, forwarded;
  TF_GetInput(c, 0, &x, s);
  int rank = dims_of(x, dims);
  TF_DeleteTensor(x); /* a held reference would rule forwarding out */
  y = TF_ForwardInputOrAllocateOutput(c, &candidate, 1, 0, dims, rank, &forwarded, s);
  if (!TF_GetCode(s)) TF_GetInput(c, 0, &x, s); else x = NULL;
  if (!TF_GetCode(s) && k->type != TF_ExpectedOutputDataType(c, 0)) TF_SetStatus(s, TF_INTERNAL, "wrong T");
  for (int64_t i = 0; !TF_GetCode(s) && i < TF_TensorElementCount(x); i++) {
    double v = (k->scale * get(x, i) + k->offset) * (k->negate ? -1 : 1);
    if (v > 1000) TF_SetStatus(s, TF_OUT_OF_RANGE, "result over 1000");
    put(y, i, v < 0 && !strcmp(k->mode, "abs") ? -v : v);
  }
  if (TF_GetCode(s)) TF_OpKernelContext_Failure(c, s);
  TF_DeleteTensor(x); TF_DeleteTensor(y); TF_DeleteStatus(s);
}
static void sum_compute(void* unused, TF_OpKernelContext* c) {
  TF_Status* s = TF_NewStatus();
  TF_Tensor *x, *sum = NULL, *count = TF_AllocateTensor(TF_INT32, NULL, 0, 4);
  int64_t dims[8];
  for (int j = 0; j < TF_NumInputs(c) && !TF_GetCode(s); j++) {
    TF_GetInput(c, j, &x, s);
    int rank = dims_of(x, dims);
    if (!j) sum = TF_AllocateOutput(c, 0, TF_TensorType(x), dims, rank, TF_TensorByteSize(x), s);
    if (TF_TensorByteSize(x) != TF_TensorByteSize(sum)) TF_SetStatus(s, TF_INVALID_ARGUMENT, "sizes differ");
    for (int64_t i = 0; !TF_GetCode(s) && i < TF_TensorElementCount(x); i++) put(sum, i, (j ? get(sum, i) : 0) + get(x, i));
    TF_DeleteTensor(x);
  }
  put(count, 0, TF_NumInputs(c));
  if (!TF_GetCode(s)) TF_SetOutput(c, TF_NumOutputs(c) - 1, count, s);
  if (TF_GetCode(s)) TF_OpKernelContext_Failure(c, s);
  TF_DeleteTensor(sum); TF_DeleteTensor(count); TF_DeleteStatus(s);
}
/* The output has the input's shape, whose rank is at most 2. */
static void affine_shape(TF_ShapeInferenceContext* c, TF_Status* s) {
  TF_ShapeHandle *in = TF_NewShapeHandle(), *out = TF_NewShapeHandle();
  TF_ShapeInferenceContextGetInput(c, 0, in, s);
  if (!TF_GetCode(s)) TF_ShapeInferenceContextWithRankAtMost(c, in, 2, out, s);
  if (!TF_GetCode(s)) TF_ShapeInferenceContextSetOutput(c, 0, out, s);
  TF_DeleteShapeHandle(in); TF_DeleteShapeHandle(out);
}
static void sum_shape(TF_ShapeInferenceContext* c, TF_Status* s) { TF_ShapeInferenceContextSetUnknownShape(c, s); }

void TF_InitKernel(void) {
  TF_Status* s = TF_NewStatus();
  const char* attrs[] = {"T: {float, double, int32}", "scale: float = 2.0", "offset: int = 1", "negate: bool = false",
                         "mode: {'plain', 'abs'} = 'plain'", "taps: list(int) = []"};
  TF_OpDefinitionBuilder* b = TF_NewOpDefinitionBuilder("TestAffine");
  TF_OpDefinitionBuilderAddInput(b, "x: T");
  TF_OpDefinitionBuilderAddOutput(b, "y: T");
  for (int i = 0; i < 6; i++) TF_OpDefinitionBuilderAddAttr(b, attrs[i]);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(b, affine_shape);
  TF_RegisterOpDefinition(b, s);
  if (TF_GetCode(s)) abort();

  b = TF_NewOpDefinitionBuilder("TestSumList");
  TF_OpDefinitionBuilderAddInput(b, "items: N * T");
  TF_OpDefinitionBuilderAddOutput(b, "sum: T");
  TF_OpDefinitionBuilderAddOutput(b, "count: int32");
  TF_OpDefinitionBuilderAddAttr(b, "N: int >= 2");
  TF_OpDefinitionBuilderAddAttr(b, "T: type");
  TF_OpDefinitionBuilderSetIsCommutative(b, true);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(b, sum_shape);
  TF_RegisterOpDefinition(b, s);
  if (TF_GetCode(s)) abort();

  for (int i = 0; i < 4; i++) { /* both ops for float and int32; double has no kernel */
    TF_KernelBuilder* k = i < 2 ? TF_NewKernelBuilder("TestAffine", "CPU", affine_create, affine_compute, affine_delete)
                                : TF_NewKernelBuilder("TestSumList", "CPU", NULL, sum_compute, NULL);
    TF_KernelBuilder_TypeConstraint(k, "T", i % 2 ? TF_INT32 : TF_FLOAT, s);
    TF_RegisterKernelBuilder(i < 2 ? "AffineKernel" : "SumKernel", k, s);
    if (TF_GetCode(s)) abort();
  }
  /* TensorFlow accepts a kernel for an op and a device that it has never heard of. */
  TF_RegisterKernelBuilder("Stray", TF_NewKernelBuilder("TestUnknown", "NOWHERE", NULL, sum_compute, NULL), s);
  if (TF_GetCode(s)) abort();
  TF_DeleteStatus(s);
}
