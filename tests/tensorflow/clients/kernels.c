/* kernels.h and ops.h: runs the ops of plugins/affine.c, which it starts by hand, and of plugins/probe.c. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include "nodes.h"
#include "plugin.h"
#include "tensorflow/c/tf_tstring.h"

/* Two CPU devices, no thread pool, and no rewriting of the graph, so that each kernel runs once and in its place. */
static const char config[] = "\x0a\x07\x0a\x03" "CPU" "\x10\x02" "\x28\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"
                             "\x52\x12\x1a\x0b\x18\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x52\x03\x98\x01\x01";
static TF_Graph* g;
static TF_Output feed;
static TF_Tensor* fed;

/* Starts a graph that feeds `x`, and in it a node that is named after its op. */
static TF_OperationDescription* begin(const char* op, TF_Tensor* x) {
  feed = placeholder(g = TF_NewGraph(), "x", TF_TensorType(fed = x), -1, NULL);
  return TF_NewOperation(g, op, op);
}
static TF_OperationDescription* apply(const char* op, TF_Tensor* x) {
  TF_OperationDescription* d = begin(op, x);
  TF_AddInput(d, feed);
  return d;
}
/* Finishes the node, gives one of its outputs, and deletes the graph. */
static TF_Tensor* result(TF_OperationDescription* d, int index) {
  TF_Output y = nth(finish(d), index);
  TF_Session* session = y.oper ? open_session(g, config, sizeof config - 1) : NULL;
  TF_Tensor* value = session ? compute(session, feed, fed, y) : (TF_DeleteTensor(fed), NULL);
  TF_Status* other = TF_NewStatus();
  TF_DeleteSession(session, other);
  TF_DeleteStatus(other); TF_DeleteGraph(g);
  return value;
}
static void outcome(const char* label, TF_OperationDescription* d) { show_tensor(label, result(d, 0)); }
#define PAIR TENSOR(TF_FLOAT, 2, -1, 1, -2)
static TF_OperationDescription* affine(TF_Tensor* x) { return apply("TestAffine", x); }
static TF_OperationDescription* sum_list(TF_Tensor* x, int count) {
  TF_OperationDescription* d = begin("TestSumList", x);
  TF_AddInputList(d, (TF_Output[]){feed, feed, feed, constant(g, "c", FLOAT(1))}, count);
  return d;
}
static void infer(const char* op, int rank, int outputs) {
  TF_Graph* graph = TF_NewGraph();
  TF_Output y = finish(describe(graph, op, "y", placeholder(graph, "x", TF_FLOAT, rank, (const int64_t[]){2, -1, 4}), NONE));
  for (int i = 0; i < (y.oper ? outputs : 1); i++) show_shape(op, graph, nth(y, i));
  TF_DeleteGraph(graph);
}

static void started_by_hand(void) {
  void* plugin = dlopen(plugin_path("affine"), RTLD_NOW | RTLD_LOCAL);
  EXPECT(plugin);
  ((void (*)(void))dlsym(plugin, "TF_InitKernel"))();
  outcome("defaults", affine(PAIR));
  outcome("int32", affine(TENSOR(TF_INT32, 3, -1, 1, 2, 3)));
  outcome("empty", affine(TENSOR(TF_FLOAT, 0, 3, 0)));
  const int64_t taps[9] = {10, 20, 30};
  TF_OperationDescription* d = affine(PAIR);
  TF_SetAttrFloat(d, "scale", 0.5f); TF_SetAttrInt(d, "offset", -4);
  TF_SetAttrBool(d, "negate", 1); TF_SetAttrIntList(d, "taps", taps, 3);
  outcome("attrs", d);
  d = affine(PAIR); TF_SetAttrString(d, "mode", "abs", 3); outcome("string attr", d);
  outcome("compute failure", affine(FLOAT(900)));
  d = affine(PAIR); TF_SetAttrFloat(d, "scale", 0); outcome("construction failure", d);
  d = affine(PAIR); TF_SetAttrIntList(d, "taps", taps, 9); outcome("too many taps", d);
  d = affine(PAIR); TF_SetAttrString(d, "mode", "odd", 3); outcome("string not allowed", d);
  outcome("type not allowed", affine(TENSOR(TF_INT64, -1, -1, 1)));
  outcome("kernel without op", apply("TestUnknown", PAIR));
  outcome("sum", sum_list(PAIR, 3));
  show_tensor("count", result(sum_list(PAIR, 3), 1));
  outcome("sizes differ", sum_list(PAIR, 4));
  outcome("list too short", sum_list(PAIR, 1));
  for (int rank = -1; rank <= 3; rank++) infer("TestAffine", rank, 1);
  printf("live kernels: %d\n", *(int*)dlsym(plugin, "live_kernels"));
}

static TF_OperationDescription* in_mode(const char* mode, TF_OperationDescription* d) {
  TF_SetAttrString(d, "mode", mode, strlen(mode));
  return d;
}
static void loaded(void) {
  TF_Library* library = TF_LoadLibrary(plugin_path("probe"), st); code("load");
  TF_Buffer ops = TF_GetOpList(library);
  printf("its ops are listed: %d %d\n", !!memmem(ops.data, ops.length, "TestShapes", 10), !!memmem(ops.data, ops.length, "TestAffine", 10));
  TF_DeleteLibraryHandle(library);
  TF_DeleteLibraryHandle(TF_LoadLibrary(plugin_path("probe"), st)); code("load again");
  TF_LoadLibrary(plugin_path("absent"), st); code("load a missing file");
  TF_LoadLibrary("libabsent.so", st); code("load a missing name");

  TF_OperationDescription* d = apply("TestAttrs", PAIR);
  TF_AddInputList(d, (TF_Output[]){feed, constant(g, "c", TENSOR(TF_INT32, -1, -1, 7))}, 2);
  TF_SetAttrFuncName(d, "f", "Callee", 6);
  TF_Tensor* t = TENSOR(TF_INT32, 2, -1, 5, 6);
  TF_SetAttrTensor(d, "t", t, st); MUST();
  TF_DeleteTensor(t);
  outcome("attrs and context", d);

  const char* modes[] = {"forward", "set", "temp", "twice", "missing", "defer", "bad index"};
  for (int i = 0; i < 7; i++) outcome(modes[i], in_mode(modes[i], apply("TestOutputs", PAIR)));
  d = in_mode("forward", begin("TestOutputs", tensor(TF_FLOAT, 17, -1, (const double[17]){1, -2})));
  TF_AddInput(d, node(g, "AddV2", "held_by_nothing_else", feed, feed));
  outcome("in place", d);
  outcome("async", apply("TestAsync", PAIR));
  outcome("async failure", apply("TestAsync", FLOAT(-1)));
  for (TF_DataType type = TF_FLOAT; type <= TF_INT32; type++) outcome("chosen", apply("TestChoice", TENSOR(type, -1, -1, 0)));

  const char* words[] = {"short", "a string that is too long to be kept inline"};
  t = TF_AllocateTensor(TF_STRING, (const int64_t[]){2}, 1, 2 * sizeof(TF_TString));
  TF_TString* elements = TF_TensorData(t);
  for (int i = 0; i < 2; i++) { TF_StringInit(&elements[i]); TF_StringAssignView(&elements[i], words[i], strlen(words[i])); }
  t = result(apply("TestRepeat", t), 0); MUST();
  elements = TF_TensorData(t);
  for (int i = 0; i < 2; i++) printf("repeated: %.*s\n", (int)TF_StringGetSize(&elements[i]), TF_StringGetDataPointer(&elements[i]));
  TF_DeleteTensor(t);
  for (int rank = -1; rank <= 3; rank += 2) infer("TestShapes", rank, 4);
}

/* TensorFlow ends the process, or breaks the op. */
static void refused(void) {
  EXPECT(!result(in_mode("bad type", apply("TestOutputs", PAIR)), 0) && TF_GetCode(st) == TF_INVALID_ARGUMENT);
  EXPECT(number(result(in_mode("replace", apply("TestOutputs", PAIR)), 0)) == 1);
  TF_OpDefinitionBuilder* bad = TF_NewOpDefinitionBuilder("TestBad");
  TF_OpDefinitionBuilderAddAttr(bad, "a: nonsense");
  TF_RegisterOpDefinition(bad, st); EXPECT(TF_GetCode(st) == TF_INVALID_ARGUMENT);
  TF_RegisterOpDefinition(TF_NewOpDefinitionBuilder("TestAffine"), st); EXPECT(TF_GetCode(st) == TF_ALREADY_EXISTS);
  TF_RegisterKernelBuilder("Empty", TF_NewKernelBuilder("TestAffine", "CPU", NULL, NULL, NULL), st);
  EXPECT(TF_GetCode(st) == TF_INVALID_ARGUMENT);
}

int main(void) {
  start();
  started_by_hand();
  loaded();
  if (on_opdock()) refused();
  return stop();
}
