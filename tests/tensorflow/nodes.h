/* Builds, prints and runs graphs. */
#ifndef NODES_H
#define NODES_H
#include "messages.h"

#define NONE ((TF_Output){NULL, 0})

/* Starts a node with up to two inputs. */
static inline TF_OperationDescription *describe(TF_Graph *g, const char *type, const char *name, TF_Output a,
                                                TF_Output b) {
  TF_OperationDescription *d = TF_NewOperation(g, type, name);
  if (a.oper) TF_AddInput(d, a);
  if (b.oper) TF_AddInput(d, b);
  return d;
}

/* Adds a node that has to be accepted. */
static inline TF_Output added(TF_OperationDescription *d) {
  TF_Output output = {TF_FinishOperation(d, st), 0};
  MUST();
  return output;
}

static inline TF_Output node(TF_Graph *g, const char *type, const char *name, TF_Output a, TF_Output b) {
  return added(describe(g, type, name, a, b));
}

/* Prints whether the node is accepted. */
static inline void attempt(const char *label, TF_OperationDescription *d) {
  TF_Operation *oper = TF_FinishOperation(d, st);
  EXPECT(!oper == (TF_GetCode(st) != TF_OK));
  code(label);
}

/* Deletes `value`. */
static inline TF_Output constant(TF_Graph *g, const char *name, TF_Tensor *value) {
  TF_OperationDescription *d = TF_NewOperation(g, "Const", name);
  TF_SetAttrType(d, "dtype", TF_TensorType(value));
  TF_SetAttrTensor(d, "value", value, st);
  TF_DeleteTensor(value);
  return added(d);
}

#define FLOAT(x) TENSOR(TF_FLOAT, -1, -1, x)
static inline TF_Output input(TF_Graph *g, const char *name) { return placeholder(g, name, TF_FLOAT, -1, NULL); }
static inline TF_Output nth(TF_Output output, int index) { return (TF_Output){output.oper, index}; }
static inline TF_Output find(TF_Graph *g, const char *name) { return (TF_Output){TF_GraphOperationByName(g, name), 0}; }

static inline TF_Output unpack(TF_Graph *g, const char *name, TF_Output value, int num) {
  TF_OperationDescription *d = describe(g, "Unpack", name, value, NONE);
  TF_SetAttrInt(d, "num", num);
  return added(d);
}

/* A float scalar variable, and an op on it. */
static inline TF_Output graph_variable(TF_Graph *g, const char *name) {
  TF_OperationDescription *d = TF_NewOperation(g, "VarHandleOp", name);
  TF_SetAttrType(d, "dtype", TF_FLOAT);
  TF_SetAttrShape(d, "shape", NULL, 0);
  TF_SetAttrString(d, "shared_name", name, strlen(name));
  return added(d);
}

static inline TF_Output on_variable(TF_Graph *g, const char *type, const char *name, TF_Output var, TF_Output value) {
  TF_OperationDescription *d = describe(g, type, name, var, value);
  TF_SetAttrType(d, "dtype", TF_FLOAT);
  return added(d);
}

static inline int by_name(const void *a, const void *b) {
  return strcmp(TF_OperationName(*(TF_Operation *const *)a), TF_OperationName(*(TF_Operation *const *)b));
}

/* Prints names in order, where the API promises none. */
static inline void show_names(const char *prefix, TF_Operation **opers, int length) {
  qsort(opers, length, sizeof *opers, by_name);
  for (int i = 0; i < length; i++) printf(" %s%s", prefix, TF_OperationName(opers[i]));
}

static inline void show_node(TF_Operation *oper) {
  printf("  %s = %s(", TF_OperationName(oper), TF_OperationOpType(oper));
  for (int i = 0; i < TF_OperationNumInputs(oper); i++) {
    TF_Output source = TF_OperationInput((TF_Input){oper, i});
    printf(" %s:%d", TF_OperationName(source.oper), source.index);
  }
  TF_Operation *controls[8];
  show_names("^", controls, TF_OperationGetControlInputs(oper, controls, 8));
  printf(" ) on '%s'\n", TF_OperationDevice(oper));
}

static inline int graph_size(TF_Graph *g) {
  int size = 0;
  for (size_t position = 0; TF_GraphNextOperation(g, &position);) size++;
  return size;
}

static inline void show_graph(const char *label, TF_Graph *g) {
  TF_Operation *opers[64];
  int size = 0;
  for (size_t position = 0; (opers[size] = TF_GraphNextOperation(g, &position));) size++;
  qsort(opers, size, sizeof *opers, by_name);
  printf("%s:\n", label);
  for (int i = 0; i < size; i++) show_node(opers[i]);
}

static inline TF_Buffer *exported(TF_Graph *g) {
  TF_Buffer *def = TF_NewBuffer();
  TF_GraphToGraphDef(g, def, st);
  MUST();
  return def;
}

static inline TF_Session *open_session(TF_Graph *g, const char *config, size_t length) {
  TF_SessionOptions *options = TF_NewSessionOptions();
  TF_SetConfig(options, config, length, st);
  MUST();
  TF_Session *session = TF_NewSession(g, options, st);
  TF_DeleteSessionOptions(options);
  return session;
}

static inline void end_session(TF_Session *session) {
  TF_CloseSession(session, st);
  MUST();
  TF_DeleteSession(session, st);
  MUST();
}

/* Gives one fetch, with one feed or none. Deletes `value`. */
static inline TF_Tensor *compute(TF_Session *session, TF_Output feed, TF_Tensor *value, TF_Output output) {
  /* After some failures, TensorFlow leaves it as it was. */
  TF_Tensor *result = on_opdock() ? (TF_Tensor *)&result : NULL;
  TF_SessionRun(session, NULL, &feed, &value, value != NULL, &output, &result, 1, NULL, 0, NULL, st);
  EXPECT(!result == (TF_GetCode(st) != TF_OK));
  TF_DeleteTensor(value);
  return result;
}

/* Gives a float scalar, which it deletes. */
static inline float number(TF_Tensor *scalar) {
  MUST();
  float value = *(float *)TF_TensorData(scalar);
  TF_DeleteTensor(scalar);
  return value;
}

static inline void fetch(const char *label, TF_Session *session, TF_Output feed, TF_Tensor *value, TF_Output output) {
  show_tensor(label, compute(session, feed, value, output));
}

/* The same in a session of its own. */
static inline void evaluate(const char *label, TF_Graph *g, TF_Output feed, TF_Tensor *value, TF_Output output) {
  TF_Session *session = open_session(g, "", 0);
  MUST();
  fetch(label, session, feed, value, output);
  end_session(session);
}
#endif
