/* A kernel plugin that registers in a static constructor, and prints what the API tells it. */
#include <pthread.h>
#include "plugin.h"
#include "tensorflow/c/tf_tstring.h"

static void report(const char* label, TF_Status* s) { printf("  %s: code %d\n", label, TF_GetCode(s)); TF_SetStatus(s, TF_OK, ""); }
static void print_view(const char* label, TF_StringView view) { printf("  %s: %.*s\n", label, (int)view.len, view.data); }
static float* floats(TF_Tensor* t) { return TF_TensorData(t); }
static TF_Tensor* input(TF_OpKernelContext* c, TF_Status* s) { TF_Tensor* x; TF_GetInput(c, 0, &x, s); return x; }
static void put_scalar(TF_OpKernelContext* c, float value) {
  TF_Status* s = TF_NewStatus();
  TF_Tensor* y = TF_AllocateOutput(c, 0, TF_FLOAT, NULL, 0, 4, s);
  *floats(y) = value;
  TF_DeleteTensor(y); TF_DeleteStatus(s);
}
static int contains(TF_Buffer* b, const char* text) {
  int found = 0;
  for (size_t i = 0; i + strlen(text) <= b->length; i++) found |= !memcmp((const char*)b->data + i, text, strlen(text));
  TF_DeleteBuffer(b);
  return found;
}

static void* attrs_create(TF_OpKernelConstruction* c) {
  TF_Status* s = TF_NewStatus();
  const char* names[] = {"big", "ints", "names", "name", "shape", "unknown", "shapes", "tensors", "floats", "absent"};
  for (int i = 0; i < 10; i++) {
    int32_t count, total;
    TF_OpKernelConstruction_GetAttrSize(c, names[i], &count, &total, s);
    printf("  size %d %d,", count, total); report(names[i], s);
  }
  int32_t small = 0; int64_t ints[3] = {0}; float reals[2]; TF_Bool flags[2]; TF_DataType types[2];
  TF_OpKernelConstruction_GetAttrInt32(c, "N", &small, s); printf("  %d,", small); report("int32", s);
  TF_OpKernelConstruction_GetAttrInt32(c, "big", &small, s); report("too big", s);
  TF_OpKernelConstruction_GetAttrInt32(c, "ints", &small, s); report("a list as one", s);
  TF_OpKernelConstruction_GetAttrFloat(c, "big", reals, s); report("wrong kind", s);
  TF_OpKernelConstruction_GetAttrInt64(c, "absent", ints, s); report("absent", s);
  TF_OpKernelConstruction_GetAttrInt64List(c, "ints", ints, 2, s);
  TF_OpKernelConstruction_GetAttrFloatList(c, "floats", reals, 2, s);
  TF_OpKernelConstruction_GetAttrBoolList(c, "flags", flags, 2, s);
  TF_OpKernelConstruction_GetAttrTypeList(c, "Ts", types, 2, s);
  printf("  lists: %d %d %d, %g %g, %d %d, %d %d\n", (int)ints[0], (int)ints[1], (int)ints[2], reals[0], reals[1], flags[0], flags[1], types[0], types[1]);
  char storage[8] = {0}, *strings[2];
  size_t lengths[2];
  TF_OpKernelConstruction_GetAttrString(c, "name", storage, 3, s); printf("  cut short: %s\n", storage);
  TF_OpKernelConstruction_GetAttrStringList(c, "names", strings, lengths, 2, storage, 4, s); report("too little storage", s);
  TF_OpKernelConstruction_GetAttrStringList(c, "names", strings, lengths, 2, storage, 5, s);
  printf("  strings: %.*s %.*s\n", (int)lengths[0], strings[0], (int)lengths[1], strings[1]);
  TF_Tensor* t[2] = {NULL, NULL};
  TF_OpKernelConstruction_GetAttrTensor(c, "t", &t[0], s); printf("  tensor: %d\n", ((int32_t*)TF_TensorData(t[0]))[1]);
  TF_OpKernelConstruction_GetAttrTensorList(c, "tensors", &t[1], 1, s); printf("  %d,", !t[1]); report("no tensors", s);
  TF_DeleteTensor(t[0]);
  printf("  function: %d\n", contains(TF_OpKernelConstruction_GetAttrFunction(c, "f", s), "Callee"));
  printf("  node: %d\n", contains(TF_OpKernelConstruction_GetNodeDef(c, s), "hello"));
  print_view("name", TF_OpKernelConstruction_GetName(c));
  TF_DeleteStatus(s);
  return NULL;
}
static void attrs_compute(void* unused, TF_OpKernelContext* c) {
  TF_Status* s = TF_NewStatus();
  TF_InputRange_Args range = {.struct_size = TF_InputRange_Args_STRUCT_SIZE, .status = s};
  TF_InputRange(c, "items", &range); printf("  %d to %d,", range.start, range.stop); report("range", s);
  TF_InputRange(c, "absent", &range); report("no range", s);
  printf("  type %d\n", TF_InputDatatype(c, 2));
  int on_host = TF_IsHostMemoryInput(c, 0, s) + TF_IsHostMemoryOutput(c, 0, s);
  printf("quirk: on the host: %d\n", on_host);
  if (getenv("CLIENT_ON_OPDOCK") && on_host != 2) abort();
  TF_IsHostMemoryInput(c, 3, s); report("no such input", s);
  printf("  frame %d, pass %d, device %d\n", (int)TF_GetFrameId(c), (int)TF_GetIterId(c), TF_GetDeviceId(c));
  printf("  has a version: %d\n", TF_GetGraphDefVersion(c) > 1000);
  print_view("device", TF_GetDeviceName(c));
  print_view("kernel", TF_GetOpKernelName(c));
  print_view("container", TF_GetResourceMgrDefaultContainerName(c));
  put_scalar(c, 1);
  TF_DeleteStatus(s);
}

static void* mode_create(TF_OpKernelConstruction* c) {
  TF_Status* s = TF_NewStatus();
  char* mode = calloc(16, 1);
  TF_OpKernelConstruction_GetAttrString(c, "mode", mode, 15, s);
  TF_DeleteStatus(s);
  return mode;
}
static void outputs_compute(void* mode, TF_OpKernelContext* c) {
  TF_Status* s = TF_NewStatus();
  TF_Tensor *x = input(c, s), *y = NULL;
  int64_t n = TF_Dim(x, 0);
  int candidate = 0, forwarded;
  if (!strcmp(mode, "forward")) {
    TF_DeleteTensor(x);
    y = TF_ForwardInputOrAllocateOutput(c, &candidate, 1, 0, &n, 1, &forwarded, s);
    printf("  forwarded: %d\n", forwarded);
    x = input(c, s);
    for (int i = 0; i < n; i++) floats(y)[i] = -floats(x)[i];
  } else if (!strcmp(mode, "replace") || !strcmp(mode, "twice")) {
    TF_DeleteTensor(TF_AllocateOutput(c, 0, TF_FLOAT, &n, 1, 4 * n, s));
    if (!strcmp(mode, "twice")) y = TF_AllocateOutput(c, 0, TF_FLOAT, &n, 1, 4 * n, s); else TF_SetOutput(c, 0, x, s);
  } else if (!strcmp(mode, "set")) {
    TF_SetOutput(c, 0, x, s);
  } else if (!strcmp(mode, "temp")) {
    TF_AllocatorAttributes attrs = {TF_ALLOCATOR_ATTRIBUTES_STRUCT_SIZE, 1};
    TF_Tensor* temp = TF_AllocateTemp(c, TF_FLOAT, NULL, 0, &attrs, s);
    TF_SetOutput(c, 0, temp, s);
    TF_DeleteTensor(temp);
    *floats(y = TF_GetMutableOutput(c, 0, s)) = 9;
  } else if (!strcmp(mode, "defer")) {
    TF_IncNumDeferredOps(c); put_scalar(c, 3); TF_DecNumDeferredOps(c);
  } else if (!strcmp(mode, "bad index")) {
    TF_GetInput(c, 1, &y, s); report("input 1", s);
    TF_GetMutableOutput(c, -1, s); report("output -1", s);
    TF_SetOutput(c, 1, x, s);
  } else if (!strcmp(mode, "bad type")) {
    y = TF_AllocateOutput(c, 0, TF_DOUBLE, &n, 1, 8 * n, s);
  }
  if (TF_GetCode(s)) TF_OpKernelContext_Failure(c, s);
  TF_DeleteTensor(x); TF_DeleteTensor(y); TF_DeleteStatus(s);
}

static void* finish_later(void* data) {
  void** job = data;
  TF_Status* s = TF_NewStatus();
  TF_Tensor* x = input(job[0], s);
  if (*floats(x) < 0) { TF_SetStatus(s, TF_DATA_LOSS, "negative"); TF_OpKernelContext_Failure(job[0], s); }
  else put_scalar(job[0], *floats(x) + 100);
  TF_AsyncOpKernelDoneCallback* done = job[1];
  TF_DeleteTensor(x); TF_DeleteStatus(s); free(job);
  TF_RunAsyncOpKernelDoneCallback(done);
  return NULL;
}
static void async_compute(void* unused, TF_OpKernelContext* c, TF_AsyncOpKernelDoneCallback* done) {
  void** job = malloc(2 * sizeof *job);
  job[0] = c; job[1] = done;
  pthread_t thread;
  pthread_create(&thread, NULL, finish_later, job);
  /* Only opdock promises that `done` outlasts this function. */
  if (getenv("CLIENT_ON_OPDOCK")) pthread_detach(thread); else pthread_join(thread, NULL);
}

static void repeat_compute(void* unused, TF_OpKernelContext* c) {
  TF_Status* s = TF_NewStatus();
  TF_Tensor* x = input(c, s);
  int64_t n = TF_TensorElementCount(x);
  TF_Tensor* y = TF_AllocateOutput(c, 0, TF_STRING, &n, 1, n * sizeof(TF_TString), s);
  TF_TString *from = TF_TensorData(x), *to = TF_TensorData(y);
  for (int i = 0; i < 2 * n; i++) TF_TString_Append(&to[i / 2], &from[i / 2]);
  TF_DeleteTensor(x); TF_DeleteTensor(y); TF_DeleteStatus(s);
}
static void give_1(void* unused, TF_OpKernelContext* c) { put_scalar(c, 1); }
static void give_2(void* unused, TF_OpKernelContext* c) { put_scalar(c, 2); }
static void give_3(void* unused, TF_OpKernelContext* c) { put_scalar(c, 3); }

static void shapes(TF_ShapeInferenceContext* c, TF_Status* s) {
  TF_ShapeHandle *x = TF_NewShapeHandle(), *y = TF_NewShapeHandle();
  TF_ShapeHandle *scalar = TF_ShapeInferenceContextScalar(c), *vector = TF_ShapeInferenceContextVectorFromSize(c, 7);
  TF_DimensionHandle* dim = TF_NewDimensionHandle();
  TF_DataType type;
  TF_ShapeInferenceContextGetInput(c, 1, x, s); report("shape of input 1", s);
  TF_ShapeInferenceContextSetOutput(c, 4, scalar, s); report("shape of output 4", s);
  TF_ShapeInferenceContext_GetAttrType(c, "absent", &type, s); report("absent type", s);
  TF_ShapeInferenceContext_GetAttrType(c, "T", &type, s);
  TF_ShapeInferenceContextGetInput(c, 0, x, s);
  int rank = TF_ShapeInferenceContextRank(c, x);
  printf("  %d inputs, type %d, rank %d, known %d\n", (int)TF_ShapeInferenceContextNumInputs(c), type, rank, TF_ShapeInferenceContextRankKnown(c, x));
  for (int i = -rank; i < rank; i++) {
    TF_ShapeInferenceContextDim(c, x, i, dim);
    printf("  dim %d: %d %d\n", i, TF_DimensionHandleValueKnown(dim), (int)TF_DimensionHandleValue(dim));
  }
  TF_ShapeInferenceContextSubshape(c, x, 2, 1, y, s); report("backwards", s);
  TF_ShapeInferenceContextSubshape(c, x, -9, 1, y, s); report("before the start", s);
  TF_ShapeInferenceContextWithRankAtLeast(c, x, 2, y, s); report("at least 2", s);
  TF_ShapeInferenceContextSetOutput(c, 0, scalar, s);
  TF_ShapeInferenceContextConcatenateShapes(c, vector, x, y, s); TF_ShapeInferenceContextSetOutput(c, 1, y, s);
  TF_ShapeInferenceContextWithRank(c, x, 3, x, s);
  if (!TF_GetCode(s)) {
    TF_ShapeInferenceContextSetOutput(c, 2, x, s);
    TF_ShapeInferenceContextSubshape(c, x, -2, 99, y, s); TF_ShapeInferenceContextSetOutput(c, 3, y, s);
  }
  TF_DeleteShapeHandle(x); TF_DeleteShapeHandle(y); TF_DeleteShapeHandle(scalar); TF_DeleteShapeHandle(vector);
  TF_DeleteDimensionHandle(dim);
}

static TF_OpDefinitionBuilder* declare(const char* name, const char* input, const char* output, const char* attr) {
  TF_OpDefinitionBuilder* b = TF_NewOpDefinitionBuilder(name);
  TF_OpDefinitionBuilderAddInput(b, input);
  TF_OpDefinitionBuilderAddOutput(b, output);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(b, strcmp(name, "TestShapes") ? TF_ShapeInferenceContextSetUnknownShape : shapes);
  if (attr) TF_OpDefinitionBuilderAddAttr(b, attr);
  return b;
}
static TF_KernelBuilder* choice(void (*compute)(void*, TF_OpKernelContext*), TF_DataType type, int priority, TF_Status* s) {
  TF_KernelBuilder* k = TF_NewKernelBuilder("TestChoice", "CPU", NULL, compute, NULL);
  TF_KernelBuilder_TypeConstraint(k, "T", type, s);
  TF_KernelBuilder_Priority(k, priority);
  TF_KernelBuilder_HostMemory(k, "x");
  return k;
}

__attribute__((constructor)) static void register_all(void) {
  TF_Status* s = TF_NewStatus();
  const char* attrs[] = {
      "N: int = 4", "big: int = 5000000000", "ints: list(int) = [1, 2, 3]", "floats: list(float) = [0.5, -2]",
      "flags: list(bool) = [true, false]", "name: string = 'hello'", "names: list(string) = ['ab', 'cde']", "t: tensor",
      "shape: shape = { dim { size: 2 } dim { size: -1 } }", "unknown: shape = { unknown_rank: true }", "f: func",
      "shapes: list(shape) = [{ dim { size: 1 } }, { dim { size: 2 } dim { size: 3 } }]", "tensors: list(tensor) = []"};
  TF_OpDefinitionBuilder* b = declare("TestAttrs", "x: float", "y: float", "Ts: list(type)");
  TF_OpDefinitionBuilderAddInput(b, "items: Ts");
  for (int i = 0; i < 13; i++) TF_OpDefinitionBuilderAddAttr(b, attrs[i]);
  TF_OpDefinitionBuilderSetIsStateful(b, true);
  TF_OpDefinitionBuilderSetAllowsUninitializedInput(b, true);
  TF_OpDefinitionBuilderSetIsAggregate(b, false);
  TF_RegisterOpDefinition(b, s);
  TF_RegisterKernelBuilder("Attrs", TF_NewKernelBuilder("TestAttrs", "CPU", attrs_create, attrs_compute, NULL), s);

  TF_RegisterOpDefinition(declare("TestOutputs", "x: float", "y: float", "mode: string"), s);
  TF_RegisterKernelBuilder("Outputs", TF_NewKernelBuilder("TestOutputs", "CPU", mode_create, outputs_compute, free), s);
  TF_RegisterOpDefinition(declare("TestAsync", "x: float", "y: float", NULL), s);
  TF_RegisterKernelBuilder("Async", TF_NewAsyncKernelBuilder("TestAsync", "CPU", NULL, async_compute, NULL), s);
  b = declare("TestRepeat", "x: string", "y: string", NULL);
  TF_OpDefinitionBuilderDeprecated(b, 1000000, "use Tile");
  TF_RegisterOpDefinition(b, s);
  TF_RegisterKernelBuilder("Repeat", TF_NewKernelBuilder("TestRepeat", "DEFAULT", NULL, repeat_compute, NULL), s);

  TF_RegisterOpDefinition(declare("TestChoice", "x: T", "y: float", "T: {float, double, int32, qint8}"), s);
  TF_RegisterKernelBuilder("Low", choice(give_1, TF_FLOAT, 0, s), s);
  TF_RegisterKernelBuilder("High", choice(give_2, TF_FLOAT, 5, s), s);
  TF_RegisterKernelBuilder("Int", choice(give_1, TF_INT32, 0, s), s);
  TF_RegisterKernelBuilder("Quantised", choice(give_1, TF_QINT8, 0, s), s);
  TF_KernelBuilder* labelled = choice(give_3, TF_INT32, 9, s);
  TF_KernelBuilder_Label(labelled, "special");
  TF_RegisterKernelBuilder("Labelled", labelled, s);
  /* op, device_type, and the constraint that T is double */
  const char* def = "\x0a\x0aTestChoice\x12\x03" "CPU\x1a\x0a\x0a\x01T\x12\x05\x0a\x03\x32\x01\x02";
  TF_RegisterKernelBuilderWithKernelDef(def, "Double", TF_NewKernelBuilder("Other", "GPU", NULL, give_3, NULL), s);

  b = declare("TestShapes", "x: T", "scalar: T", "T: type");
  const char* outputs[] = {"longer: T", "cube: T", "tail: T"};
  for (int i = 0; i < 3; i++) TF_OpDefinitionBuilderAddOutput(b, outputs[i]);
  TF_RegisterOpDefinition(b, s);
  TF_RegisterOpDefinition(declare("TestVariant", "x: variant", "y: float", NULL), s);

  TF_DeleteOpDefinitionBuilder(TF_NewOpDefinitionBuilder("TestDropped"));
  TF_DeleteKernelBuilder(choice(give_3, TF_FLOAT, 99, s));
  TF_DeleteStatus(s);
}
