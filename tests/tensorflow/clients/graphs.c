/* Building a graph, asking about its nodes and shapes, and changing it. */
#include "nodes.h"

static TF_Graph *g;
static TF_Output x, two, sum, parts;

static void show_consumers(const char *label, TF_Output output) {
  TF_Input consumers[8];
  TF_Operation *opers[8];
  int length = TF_OperationOutputConsumers(output, consumers, 8), indices = 0;
  for (int i = 0; i < length; i++) opers[i] = consumers[i].oper, indices += consumers[i].index;
  printf("%s: %d of %d, indices add up to %d:", label, length, TF_OperationOutputNumConsumers(output), indices);
  show_names("", opers, length);
  printf("; waiting %d:", TF_OperationNumControlOutputs(output.oper));
  show_names("", opers, TF_OperationGetControlOutputs(output.oper, opers, 8));
  printf("\n");
}

static void build(void) {
  printf("empty: %d nodes, found %d\n", graph_size(g), find(g, "x").oper != NULL);
  x = placeholder(g, "x", TF_FLOAT, 2, (int64_t[]){2, -1});
  two = constant(g, "two", FLOAT(2));
  TF_OperationDescription *d = TF_NewOperationLocked(g, "AddN", "scope/sum");
  TF_AddInputList(d, (TF_Output[]){x, x, x}, 3);
  TF_AddControlInput(d, two.oper);
  TF_AddControlInput(d, two.oper);
  TF_SetDevice(d, "/device:CPU:0");
  sum.oper = TF_FinishOperationLocked(d, st);
  MUST();
  parts = unpack(g, "parts", sum, 2);
  node(g, "Mul", "product", nth(parts, 1), two);
  show_graph("built", g);
  printf("found again: %d\n", find(g, "scope/sum").oper == sum.oper);
}

static void ask(void) {
  printf("counts: %d %d %d\n", TF_OperationNumInputs(sum.oper), TF_OperationNumOutputs(parts.oper),
         TF_OperationNumControlInputs(sum.oper));
  printf("types: %d %d\n", TF_OperationOutputType(nth(parts, 1)), TF_OperationInputType((TF_Input){sum.oper, 2}));
  printf("lists: %d", TF_OperationInputListLength(sum.oper, "inputs", st));
  printf(" %d", TF_OperationOutputListLength(parts.oper, "output", st));
  printf(" %d\n", TF_OperationInputListLength(parts.oper, "value", st));
  printf("%d ", TF_OperationInputListLength(sum.oper, "nothing", st));
  code("no such input");
  printf("%d ", TF_OperationOutputListLength(sum.oper, "nothing", st));
  code("no such output");
  TF_Output inputs[3] = {0};
  TF_OperationAllInputs(sum.oper, inputs, 2);
  printf("two of three inputs: %d %d\n", inputs[1].oper == x.oper, inputs[2].oper == NULL);
  printf("input out of range: %d\n", TF_OperationInput((TF_Input){sum.oper, 3}).oper == NULL);
  show_consumers("x", x);
  show_consumers("two", two);
  show_consumers("parts:0", parts);
  printf("no room: %d %d %d\n", TF_OperationOutputConsumers(x, NULL, 0),
         TF_OperationGetControlInputs(sum.oper, NULL, 0), TF_OperationGetControlOutputs(two.oper, NULL, 0));

  TF_Buffer *def = TF_NewBuffer();
  TF_OperationToNodeDef(find(g, "product").oper, def, st);
  show_node_def("node def", contents(def));
  show_bytes("its T", field(named(contents(def), 5, "T"), 2));
  TF_OperationToNodeDef(sum.oper, def, st);
  code("into a full buffer");
  TF_DeleteBuffer(def);
  TF_GraphVersions(g, def = TF_NewBuffer(), st);
  printf("producer: %d\n", (int)field(contents(def), 1).number);
  TF_DeleteBuffer(def);
}

static void refuse(void) {
  int size = graph_size(g);
  TF_Output integer = constant(g, "integer", TENSOR(TF_INT32, 3, -1, 1, 2, 3));
  attempt("unknown op", TF_NewOperation(g, "Nothing", "a"));
  attempt("name taken", describe(g, "Neg", "x", x, NONE));
  attempt("too few inputs", describe(g, "Mul", "a", x, NONE));
  attempt("too many inputs", describe(g, "Neg", "a", x, x));
  attempt("mixed types", describe(g, "Mul", "a", x, integer));
  attempt("type not allowed", describe(g, "Sqrt", "a", integer, NONE));
  attempt("attr missing", TF_NewOperation(g, "Placeholder", "a"));
  attempt("no such output", describe(g, "Neg", "a", nth(x, 1), NONE));
  attempt("shapes clash", describe(g, "MatMul", "a", x, two));
  attempt("tensors for a list", describe(g, "AddN", "a", x, x));
  TF_OperationDescription *d = TF_NewOperation(g, "Mul", "a");
  TF_AddInputList(d, (TF_Output[]){x, x}, 2);
  attempt("a list for tensors", d);
  d = TF_NewOperation(g, "AddN", "a");
  TF_AddInputList(d, NULL, 0);
  attempt("list too short", d);
  printf("added meanwhile: %d\n", graph_size(g) - size);
}

static void shapes(void) {
  TF_Output any = input(g, "any");
  show_shape("unknown", g, any);
  show_shape("scalar", g, two);
  show_shape("inferred", g, nth(parts, 1));
  TF_GraphSetTensorShape(g, any, NULL, -1, st);
  show_shape("still unknown", g, any);
  int64_t dims[3] = {7, 7, 7};
  TF_GraphGetTensorShape(g, any, dims, -1, st);
  code("dims of an unknown rank");
  TF_GraphSetTensorShape(g, any, (int64_t[]){-1, 3}, 2, st);
  TF_GraphSetTensorShape(g, any, (int64_t[]){4, -1}, 2, st);
  show_shape("merged", g, any);
  show_shape("passed on", g, node(g, "Neg", "negated", any, NONE));
  TF_GraphSetTensorShape(g, any, (int64_t[]){5, 3}, 2, st);
  code("another size");
  TF_GraphSetTensorShape(g, any, (int64_t[]){4}, 1, st);
  code("another rank");
  TF_GraphSetTensorShape(g, nth(any, 1), NULL, 0, st);
  code("shape for no output");
  TF_GraphGetTensorShape(g, any, dims, 3, st);
  code("wrong number of dims");
  printf("untouched: %d\n", (int)dims[0]);
  TF_Output to = constant(g, "to", TENSOR(TF_INT32, 2, -1, 2, -1));
  show_shape("from a constant", g, node(g, "Reshape", "reshaped", any, to));
  TF_Graph *other = TF_NewGraph();
  printf("%d ", TF_GraphGetTensorNumDims(other, any, st));
  code("rank in another graph");
  finish(describe(other, "NoOp", "a b", NONE, NONE));
  differs("a name with a space", TF_INVALID_ARGUMENT);
  if (on_opdock()) { /* TensorFlow corrupts the graph, or crashes */
    EXPECT(!finish(describe(other, "Neg", "foreign", any, NONE)).oper && TF_GetCode(st) == TF_INVALID_ARGUMENT);
    EXPECT(!finish(TF_NewOperation(NULL, "NoOp", "a")).oper && !finish(TF_NewOperation(other, NULL, "a")).oper);
    EXPECT(TF_OperationOutputType(nth(any, 1)) == 0 && TF_OperationNumInputs(NULL) == 0);
    TF_SetStatus(st, TF_OK, "");
  }
  TF_DeleteGraph(other);
}

static void fold(const char *label, TF_Output output) {
  TF_Tensor *value = NULL;
  if (TF_TryEvaluateConstant(g, output, &value, st)) return show_tensor(label, value);
  printf("not constant, ");
  code(label);
}

static void constants(void) {
  fold("constant", two);
  fold("computed", node(g, "Mul", "four", two, two));
  fold("known shape", node(g, "Shape", "shape", find(g, "any"), NONE));
  fold("fed", sum);
  fold("stateful", on_variable(g, "ReadVariableOp", "read", graph_variable(g, "v"), NONE));
}

static void change(void) {
  TF_Output three = constant(g, "three", FLOAT(3)), y = node(g, "Sub", "y", two, two);
  TF_UpdateEdge(g, three, (TF_Input){y.oper, 0}, st);
  code("update edge");
  show_node(y.oper);
  show_consumers("three", three);
  show_consumers("two", two);
  TF_UpdateEdge(g, x, (TF_Input){y.oper, 0}, st);
  code("edge of another shape");
  TF_UpdateEdge(g, three, (TF_Input){y.oper, 2}, st);
  code("edge to no input");
  TF_UpdateEdge(g, nth(three, 1), (TF_Input){y.oper, 1}, st);
  code("edge from no output");

  TF_AddOperationControlInput(g, y.oper, find(g, "four").oper);
  TF_SetRequestedDevice(g, y.oper, "/device:CPU:0");
  show_node(y.oper);
  show_consumers("four", find(g, "four"));
  TF_RemoveAllControlInputs(g, y.oper);
  show_node(y.oper);
  show_consumers("four", find(g, "four"));

  TF_Output m = constant(g, "m", TENSOR(TF_FLOAT, 2, 2, 1, 2, 3, 4)), square = node(g, "MatMul", "square", m, m);
  TF_SetAttr(g, square.oper, "transpose_a", BUFFER("\x28\x01"), st);
  code("set attr");
  TF_SetAttr(g, square.oper, "transpose_b", BUFFER(GARBAGE), st);
  code("set attr to garbage");
  TF_SetAttr(g, square.oper, "_note", BUFFER("\x18\x07"), st);
  int64_t note;
  TF_OperationGetAttrInt(square.oper, "_note", &note, st);
  printf("note: %d\n", (int)note);
  TF_ClearAttr(g, square.oper, "_note", st);
  code("clear attr");
  TF_OperationGetAttrInt(square.oper, "_note", &note, st);
  code("cleared");
  evaluate("transposed", g, NONE, NULL, square);

  TF_Session *session = open_session(g, "", 0);
  fetch("after the update", session, NONE, NULL, y);
  TF_UpdateEdge(g, three, (TF_Input){y.oper, 1}, st);
  if (on_opdock()) EXPECT(number(compute(session, NONE, NULL, y)) == 0); /* TensorFlow's session keeps the old edge */
  end_session(session);
  TF_UpdateEdge(g, y, (TF_Input){y.oper, 1}, st);
  differs("edge that makes a cycle", TF_INVALID_ARGUMENT);
  TF_UpdateEdge(g, constant(g, "one", TENSOR(TF_INT32, -1, -1, 1)), (TF_Input){y.oper, 1}, st);
  differs("edge of another type", TF_INVALID_ARGUMENT);
}

int main(void) {
  start();
  g = TF_NewGraph();
  build();
  ask();
  refuse();
  shapes();
  constants();
  change();
  TF_DeleteGraph(g);
  TF_DeleteGraph(NULL);
  return stop();
}
