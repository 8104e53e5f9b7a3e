/* Loops, conditionals and tensor lists, in a session and one op at a time. */
#include "nodes.h"

#define INT(x) TENSOR(TF_INT32, -1, -1, x)
#define TIMEOUT_100_MS "\x10\x64" /* RunOptions.timeout_in_ms */

/* NAME(x, limit) gives TYPE(x, limit), or with `is_body` TYPE(x, x) and the limit. */
static TF_Function *function(const char *name, const char *type, int is_body) {
  TF_Graph *g = TF_NewGraph();
  TF_Output inputs[] = {input(g, "x"), input(g, "limit")};
  TF_Output outputs[] = {node(g, type, "y", inputs[0], inputs[!is_body]), inputs[1]};
  TF_Function *f = TF_GraphToFunction(g, name, 0, -1, NULL, 2, inputs, 1 + is_body, outputs, NULL, NULL, NULL, st); MUST();
  TF_DeleteGraph(g);
  return f;
}

static void add_functions(TF_Graph *g) {
  TF_Function *all[] = {function("below", "Less", 0), function("doubled", "AddV2", 1), function("squared", "Mul", 1)};
  for (int i = 0; i < 3; i++) {
    TF_GraphCopyFunction(g, all[i], NULL, st); MUST();
    TFE_ContextAddFunction(ctx, all[i], st); MUST();
    TF_DeleteFunction(all[i]);
  }
}

static void set_function(TF_OperationDescription *d, const char *attr, const char *name) {
  TF_SetAttrFuncName(d, attr, name, strlen(name));
}

static void in_a_session(TF_Graph *g) {
  TF_Output x = input(g, "x"), limit = constant(g, "limit", FLOAT(100)), variables[] = {x, limit};
  TF_OperationDescription *d = TF_NewOperation(g, "While", "loop");
  TF_AddInputList(d, variables, 2);
  set_function(d, "cond", "below");
  set_function(d, "body", "doubled");
  TF_Output loop = added(d);

  d = describe(g, "If", "choice", node(g, "Less", "small", x, limit), NONE);
  TF_AddInputList(d, variables, 2);
  TF_SetAttrTypeList(d, "Tout", (TF_DataType[]){TF_FLOAT, TF_FLOAT}, 2);
  set_function(d, "then_branch", "doubled");
  set_function(d, "else_branch", "squared");
  TF_Output choice = added(d);

  TF_Session *session = open_session(g, "", 0); MUST();
  fetch("six iterations", session, x, FLOAT(3), loop);
  fetch("no iteration", session, x, FLOAT(300), loop);
  fetch("then", session, x, FLOAT(3), choice);
  fetch("else", session, x, FLOAT(300), choice);
  end_session(session);

  if (on_opdock()) {
    session = open_session(g, "", 0); MUST();
    TF_Tensor *zero = FLOAT(0), *result;
    TF_SessionRun(session, BUFFER(TIMEOUT_100_MS), &x, &zero, 1, &loop, &result, 1, NULL, 0, NULL, st);
    differs("a loop without an end", TF_DEADLINE_EXCEEDED);
    TF_DeleteTensor(zero);
    end_session(session);

    TF_Output gradient;
    TF_AddGradients(g, &loop, 1, &x, 1, NULL, st, &gradient);
    EXPECT(strstr(TF_Message(st), "While (node 'loop')"));
    differs("a gradient", TF_UNIMPLEMENTED);
  }
}

static void a_list_between_runs(TF_Graph *g) {
  TF_Output rows = input(g, "rows"), any = constant(g, "any", INT(-1));
  TF_Output list = node(g, "TensorListFromTensor", "list", rows, any);
  TF_OperationDescription *d = describe(g, "TensorListStack", "stacked", node(g, "TensorListPushBack", "longer", list, find(g, "limit")), any);
  TF_SetAttrType(d, "element_dtype", TF_FLOAT);
  TF_Output stacked = added(d);
  TF_Session *session = open_session(g, "", 0); MUST();
  fetch("appended", session, rows, TENSOR(TF_FLOAT, 2, -1, 1, 2), stacked);
  fetch("of another shape", session, rows, TENSOR(TF_FLOAT, 1, 2, 1, 2), stacked);
  if (on_opdock()) {
    TF_Tensor *fetched = compute(session, rows, TENSOR(TF_FLOAT, 1, -1, 5), list); MUST();
    EXPECT(TF_TensorType(fetched) == TF_VARIANT && TF_NumDims(fetched) == 0);
    TF_Tensor *result = compute(session, list, fetched, stacked); MUST();
    EXPECT(TF_TensorElementCount(result) == 2 && *(float *)TF_TensorData(result) == 5);
    TF_DeleteTensor(result);
  }
  end_session(session);
}

static void eagerly(void) {
  H variables[] = {SCALAR(TF_FLOAT, 3), SCALAR(TF_FLOAT, 100)}, results[2];
  TFE_Op *o = op("While", NULL, NULL);
  TFE_OpAddInputList(o, variables, 2, st); MUST();
  TFE_OpSetAttrFunctionName(o, "cond", BYTES("below"));
  TFE_OpSetAttrFunctionName(o, "body", BYTES("squared"));
  int count = 2;
  TFE_Execute(o, results, &count, st); MUST();
  TFE_DeleteOp(o);
  for (int i = 0; i < count; i++) show("an eager loop", keep(results[i]));

  H list = run(op("TensorListFromTensor", VECTOR(TF_FLOAT, 3, 1, 2, 3), SCALAR(TF_INT32, -1))); MUST();
  H longer = run(op("TensorListPushBack", run(op("Identity", list, NULL)), variables[0])); MUST();
  show("the longer list", run(op("TensorListLength", longer, NULL)));
  show("the first list", run(op("TensorListLength", list, NULL)));
}

int main(void) {
  start();
  new_context(0);
  TF_Graph *g = TF_NewGraph();
  add_functions(g);
  in_a_session(g);
  a_list_between_runs(g);
  eagerly();
  TF_DeleteGraph(g);
  return stop();
}
