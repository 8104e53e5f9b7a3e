// c_api_unified_experimental.h: one piece of code that runs eagerly and is traced.
#include <initializer_list>
#include <vector>
#include "eager.h"
#include "tensorflow/c/eager/c_api_unified_experimental.h"

typedef TF_AbstractTensor* T;
static std::vector<T> made;

static T execute(TF_AbstractOp* o, std::vector<T> inputs) {
  TF_OutputList* outputs = TF_NewOutputList();
  TF_OutputListSetNumOutputs(outputs, 1, st);
  TF_ExecuteOperation(o, inputs.size(), inputs.data(), outputs, st);
  TF_DeleteAbstractOp(o);
  T output = TF_GetCode(st) == TF_OK && TF_OutputListNumOutputs(outputs) == 1 ? TF_OutputListGet(outputs, 0) : NULL;
  if (output) made.push_back(output);
  TF_DeleteOutputList(outputs);
  return output;
}

// Only a traced op has a name.
static TF_AbstractOp* begin(TF_ExecutionContext* context, const char* type, const char* name) {
  TF_AbstractOp* o = TF_NewAbstractOp(context);
  TF_AbstractOpSetOpType(o, type, st); MUST();
  if (name) { TF_AbstractOpSetOpName(o, name, st); MUST(); }
  return o;
}

static T model(TF_ExecutionContext* context, bool is_traced, T x) {
  TF_AbstractOp* cast = begin(context, "Cast", is_traced ? "cast" : NULL);
  TF_AbstractOpSetAttrType(cast, "DstT", TF_INT32, st); MUST();
  return execute(cast, {execute(begin(context, "Mul", is_traced ? "square" : NULL), {x, x})});
}

static void show_abstract(const char* label, T t) { show(label, t ? TF_AbstractTensorGetEagerTensor(t, st) : NULL); }

int main() {
  start();
  TF_SetTracingImplementation("nonsense", st); code("an unknown tracer");
  TF_SetTracingImplementation("graphdef", st); MUST();
  TFE_ContextOptions* options = TFE_NewContextOptions();
  TF_ExecutionContext* eager = TF_NewEagerExecutionContext(options, st); MUST();
  TFE_DeleteContextOptions(options);
  TFE_Context* inner = TF_ExecutionContextGetTFEContext(eager, st); MUST();
  TF_Tensor* t = TENSOR(TF_FLOAT, 2, -1, 1.5, -3);
  T x = TF_CreateAbstractTensorFromEagerTensor(TFE_NewTensorHandleFromTensor(inner, t, st), st); MUST();
  TF_DeleteTensor(t);
  made.push_back(x);
  show_abstract("eager", model(eager, false, x));
  show_abstract("an eager failure", execute(begin(eager, "MatMul", NULL), {x, x}));
  TF_AbstractOp* o = TF_NewAbstractOp(eager);
  TF_AbstractOpSetOpType(o, "Nonsense", st); code("an unknown op");
  TF_AbstractOpSetOpName(o, "name", st); code("naming an eager op");
  TF_DeleteAbstractOp(o);
  EXPECT(!TF_AddFunctionParameter(eager, TF_FLOAT, {-1, NULL}, st)); code("an eager parameter");

  TF_ExecutionContext* tracing = TF_CreateFunction("Model", st); MUST();
  EXPECT(!TF_ExecutionContextGetTFEContext(tracing, st)); code("the TFE_Context of a trace");
  int64_t dims[] = {-1};
  T parameter = TF_AddFunctionParameter(tracing, TF_FLOAT, {1, dims}, st); MUST();
  made.push_back(parameter);
  EXPECT(!TF_AbstractTensorGetEagerTensor(parameter, st)); code("the handle of a parameter");
  o = TF_NewAbstractOp(tracing);
  TF_AbstractOpSetOpName(o, "early", st); code("a name before the type");
  TF_AbstractOpSetOpType(o, "Neg", st); MUST();
  TF_AbstractOpSetOpType(o, "Neg", st); code("a second type");
  TF_AbstractOpSetOpName(o, "negated", st); MUST();
  TF_AbstractOpSetOpType(o, "Neg", st); code("a type after the name");
  TF_AbstractOpSetOpName(o, "negated", st); code("a second name");
  T negated = execute(o, {parameter}); MUST();
  EXPECT(!execute(begin(tracing, "MatMul", "bad"), {parameter, parameter})); code("a traced failure");
  TF_OutputList* outputs = TF_NewOutputList();
  TF_OutputListPushBack(outputs, model(tracing, true, negated), st); MUST();
  TF_AbstractFunction* function = TF_FinalizeFunction(tracing, outputs, st); MUST();
  TF_DeleteOutputList(outputs);

  TF_ExecutionContextRegisterFunction(eager, function, st); MUST();
  TF_DeleteAbstractFunction(function);
  printf("registered %d\n", TFE_ContextHasFunction(inner, "Model"));
  show_abstract("traced", execute(begin(eager, "Model", NULL), {x}));
  for (T tensor : made) TF_DeleteAbstractTensor(tensor);
  TF_DeleteExecutionContext(eager);
  return stop();
}
