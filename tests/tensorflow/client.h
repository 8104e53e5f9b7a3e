/* Shared by every client; valid as C and as C++.
 *
 * A client prints only values, shapes and status codes, which have to be the same on both libraries. A line that starts
 * with "quirk:" shows what TensorFlow gets wrong and is not compared: EXPECT states what opdock does there.
 * CLIENT_VERBOSE=1 sends the messages to stderr. */
#ifndef CLIENT_H
#define CLIENT_H
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "tensorflow/c/eager/c_api.h"

#define CPU0 "/job:localhost/replica:0/task:0/device:CPU:0"
#define CPU1 "/job:localhost/replica:0/task:0/device:CPU:1"
typedef TFE_TensorHandle* H;
static TF_Status* st;
static TFE_Context* ctx;

static inline void start(void) { setvbuf(stdout, NULL, _IOLBF, 0); st = TF_NewStatus(); }
/* Whether the library is opdock's, for steps at which TensorFlow would abort. */
static inline int on_opdock(void) { return getenv("CLIENT_ON_OPDOCK") != NULL; }
#define EXPECT(condition) do { if (!(condition)) { \
  fprintf(stderr, "%s:%d: not so: %s (status: %s)\n", __FILE__, __LINE__, #condition, TF_Message(st)); exit(1); } } while (0)
/* The library built from tests/tensorflow/plugins/NAME.c, or one of opdock's examples. Valid until the next call. */
static inline const char* plugin_path(const char* name) {
  static char path[4096];
  snprintf(path, sizeof path, "%s/lib%s.so", getenv("CLIENT_PLUGINS"), name);
  return path;
}
/* A set-up step that must succeed. */
#define MUST() do { if (TF_GetCode(st) != TF_OK) { \
  fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, TF_Message(st)); exit(1); } } while (0)
/* Prints the status code, then clears it. */
static inline void code(const char* label) {
  printf("%s: code %d\n", label, (int)TF_GetCode(st));
  if (getenv("CLIENT_VERBOSE") && TF_GetCode(st)) fprintf(stderr, "    %.900s\n", TF_Message(st));
  TF_SetStatus(st, TF_OK, "");
}
/* Where TensorFlow gives another code, checks that of opdock. */
static inline void differs(const char *label, TF_Code ours) {
  EXPECT(!on_opdock() || TF_GetCode(st) == ours);
  printf("quirk: ");
  code(label);
}
/* A tensor of rank 0, 1 or 2: pass -1 for an absent dimension. */
static inline TF_Tensor* tensor(TF_DataType type, int64_t rows, int64_t cols, const double* v) {
  int64_t dims[2] = {rows, cols}, n = (rows < 0 ? 1 : rows) * (cols < 0 ? 1 : cols);
  TF_Tensor* t = TF_AllocateTensor(type, dims, (rows >= 0) + (cols >= 0), n * TF_DataTypeSize(type));
  for (int64_t i = 0; i < n; i++) {
    if (type == TF_FLOAT) ((float*)TF_TensorData(t))[i] = (float)v[i];
    if (type == TF_DOUBLE) ((double*)TF_TensorData(t))[i] = v[i];
    if (type == TF_INT32) ((int32_t*)TF_TensorData(t))[i] = (int32_t)v[i];
    if (type == TF_INT64) ((int64_t*)TF_TensorData(t))[i] = (int64_t)v[i];
  }
  return t;
}
/* `handle` and `run` keep what they give until `drop` or `stop`. */
static H kept[4096];
static int num_kept;
static inline H keep(H h) { EXPECT(num_kept < 4096); return kept[num_kept++] = h; }
static inline void drop(H h) {
  for (int i = num_kept - 1; i >= 0; i--) if (kept[i] == h) { kept[i] = NULL; break; }
  TFE_DeleteTensorHandle(h);
}
/* Deletes the kept handles, and then the context. */
static inline void end_context(void) {
  for (; num_kept; kept[num_kept] = NULL) if (kept[--num_kept]) TFE_DeleteTensorHandle(kept[num_kept]);
  if (ctx) TFE_DeleteContext(ctx);
  ctx = NULL;
}
/* The end of `main`. */
static inline int stop(void) { end_context(); TF_DeleteStatus(st); return 0; }
static inline H handle(TF_Tensor* t) { H h = TFE_NewTensorHandle(t, st); MUST(); TF_DeleteTensor(t); return keep(h); }
#define TENSOR(type, rows, cols, ...) ({ const double v_[] = {__VA_ARGS__}; tensor(type, rows, cols, v_); })
#define SCALAR(type, x) handle(TENSOR(type, -1, -1, x))
#define VECTOR(type, n, ...) handle(TENSOR(type, n, -1, __VA_ARGS__))
#define MATRIX(type, rows, cols, ...) handle(TENSOR(type, rows, cols, __VA_ARGS__))

/* Prints and deletes a tensor, or prints the failure code. */
static inline void show_tensor(const char* label, TF_Tensor* t) {
  if (TF_GetCode(st) != TF_OK) { code(label); return; }
  TF_DataType type = TF_TensorType(t);
  void* p = TF_TensorData(t);
  printf("%s: dtype %d [", label, (int)type);
  for (int i = 0; i < TF_NumDims(t); i++) printf(i ? ",%lld" : "%lld", (long long)TF_Dim(t, i));
  printf("]");
  for (int64_t i = 0; i < TF_TensorElementCount(t); i++)
    printf(" %.5g", type == TF_FLOAT ? ((float*)p)[i] : type == TF_DOUBLE ? ((double*)p)[i] :
                    type == TF_INT32 ? ((int32_t*)p)[i] : (double)((int64_t*)p)[i]);
  printf("\n");
  TF_DeleteTensor(t);
}
static inline void show(const char* label, H h) {
  show_tensor(label, TF_GetCode(st) == TF_OK ? TFE_TensorHandleResolve(h, st) : NULL);
}
/* Sets the global context: two CPU devices. */
static inline void new_context(int async) {
  static const char two_cpus[] = "\x0a\x07\x0a\x03" "CPU" "\x10\x02"; /* ConfigProto.device_count */
  TFE_ContextOptions* o = TFE_NewContextOptions();
  TFE_ContextOptionsSetConfig(o, two_cpus, sizeof two_cpus - 1, st); MUST();
  TFE_ContextOptionsSetAsync(o, async);
  ctx = TFE_NewContext(o, st); MUST();
  TFE_DeleteContextOptions(o);
}
/* An op with up to two inputs. */
static inline TFE_Op* op(const char* name, H a, H b) {
  TFE_Op* o = TFE_NewOp(ctx, name, st); MUST();
  if (a) { TFE_OpAddInput(o, a, st); MUST(); }
  if (b) { TFE_OpAddInput(o, b, st); MUST(); }
  return o;
}
/* Executes and deletes the op; returns its only output, or NULL. */
static inline H run(TFE_Op* o) {
  H out = NULL;
  int n = 1;
  TFE_Execute(o, &out, &n, st);
  TFE_DeleteOp(o);
  return TF_GetCode(st) == TF_OK && n == 1 ? keep(out) : NULL;
}
static inline TFE_Op* typed(TFE_Op* o, TF_DataType type) { TFE_OpSetAttrType(o, "dtype", type); return o; }
static inline TFE_Op* on(TFE_Op* o, const char* device) { TFE_OpSetDevice(o, device, st); MUST(); return o; }
/* An unassigned float scalar variable. */
static inline H variable(const char* name, const char* device) {
  TFE_Op* o = typed(op("VarHandleOp", NULL, NULL), TF_FLOAT);
  TFE_OpSetAttrShape(o, "shape", NULL, 0, st); MUST();
  TFE_OpSetAttrString(o, "shared_name", name, strlen(name));
  H h = run(on(o, device)); MUST();
  return h;
}
static inline void assign(H var, H value) {
  TFE_Op* o = typed(op("AssignVariableOp", var, value), TF_FLOAT);
  int n = 0; /* a remote op rejects spare room for outputs */
  TFE_Execute(o, NULL, &n, st);
  TFE_DeleteOp(o);
}
static inline H read_var(H var) { return run(typed(op("ReadVariableOp", var, NULL), TF_FLOAT)); }

/* Graph building. The result's .oper is NULL on failure. */
static inline TF_Output finish(TF_OperationDescription* d) { TF_Output o = {TF_FinishOperation(d, st), 0}; return o; }
static inline TF_Output placeholder(TF_Graph* g, const char* name, TF_DataType type, int rank, const int64_t* dims) {
  TF_OperationDescription* d = TF_NewOperation(g, "Placeholder", name);
  TF_SetAttrType(d, "dtype", type);
  if (rank >= 0) TF_SetAttrShape(d, "shape", dims, rank);
  return finish(d);
}
static inline TF_Output binary(TF_Graph* g, const char* type, const char* name, TF_Output a, TF_Output b) {
  TF_OperationDescription* d = TF_NewOperation(g, type, name);
  TF_AddInput(d, a);
  TF_AddInput(d, b);
  return finish(d);
}
static inline void show_shape(const char* label, TF_Graph* g, TF_Output o) {
  if (TF_GetCode(st) != TF_OK) { code(label); return; }
  int64_t dims[8];
  int rank = TF_GraphGetTensorNumDims(g, o, st); MUST();
  if (rank > 0) { TF_GraphGetTensorShape(g, o, dims, rank, st); MUST(); }
  printf("%s: rank %d", label, rank);
  for (int i = 0; i < rank; i++) printf(" %lld", (long long)dims[i]);
  printf("\n");
}
#endif
