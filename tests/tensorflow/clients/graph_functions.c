/* Functions out of graphs and messages, calls of them, and gradients. */
#include "nodes.h"

static TF_Graph *body;
static TF_Output a, b, product, parts;

static TF_Function *make(const char *name, int hash, int ninputs, TF_Output *inputs, int noutputs, TF_Output *outputs,
                         const char **names) {
  return TF_GraphToFunction(body, name, hash, -1, NULL, ninputs, inputs, noutputs, outputs, names, NULL, "Words.", st);
}

static TF_Function *of_both(const char *name, int hash, TF_Output output) {
  return make(name, hash, 2, (TF_Output[]){a, b}, 1, &output, NULL);
}

static TF_Buffer *def_of(TF_Function *function) {
  TF_Buffer *def = TF_NewBuffer();
  TF_FunctionToFunctionDef(function, def, st);
  MUST();
  return def;
}

/* Prints the signature or the failure, and deletes the function. */
static void show_function(const char *label, TF_Function *function) {
  if (!function) return code(label);
  TF_Buffer *def = def_of(function);
  show_op_def(label, field(contents(def), 1));
  printf("  described as '%.*s'\n", TEXT(field(field(contents(def), 1), 6)));
  TF_DeleteBuffer(def);
  TF_DeleteFunction(function);
}

static void define(void) {
  body = TF_NewGraph();
  a = input(body, "Scope/A");
  b = input(body, "b");
  product = node(body, "Mul", "Product", a, b);
  parts = unpack(body, "parts", product, 2);
  TF_Output both[] = {a, b};
  show_function("default names", of_both("F", 0, product));
  const char *names[] = {"p", "q", "r"};
  show_function("given names", make("F", 0, 2, both, 3, (TF_Output[]){nth(parts, 1), a, a}, names));
  const TF_Operation *only[] = {parts.oper};
  show_function("a part", TF_GraphToFunction(body, "F", 0, 1, only, 1, &product, 1, &parts, names, NULL, NULL, st));
  show_function("input missing", TF_GraphToFunction(body, "F", 0, 1, only, 1, &a, 1, &parts, NULL, NULL, NULL, st));
  show_function("no body", TF_GraphToFunction(body, "F", 0, 0, NULL, 2, both, 1, &product, NULL, NULL, NULL, st));
  show_function("input twice", make("F", 0, 3, (TF_Output[]){a, b, a}, 1, &product, NULL));
  show_function("no such input", make("F", 0, 1, (TF_Output[]){nth(a, 1)}, 1, &product, NULL));
  show_function("no such output", of_both("F", 0, nth(product, 1)));
  show_function("null output", of_both("F", 0, NONE));
  show_function("one of two outputs as an input", make("F", 0, 1, &parts, 1, &parts, NULL));
  show_function("one name twice", make("F", 0, 2, both, 2, both, (const char *[]){"p", "p"}));
  TF_DeleteFunction(make("F", 0, 1, &a, 1, &product, NULL));
  differs("a placeholder that is no input", TF_INVALID_ARGUMENT);

  TF_Function *hashed[] = {of_both("F", 1, product), of_both("F", 1, product), of_both("F", 1, parts)};
  const char *name = TF_FunctionName(hashed[0]);
  printf("hashed: %.2s, same %d, other %d\n", name, !strcmp(name, TF_FunctionName(hashed[1])),
         !strcmp(name, TF_FunctionName(hashed[2])));
  for (int i = 0; i < 3; i++) TF_DeleteFunction(hashed[i]);
  TF_DeleteFunction(NULL);
}

static void show_attr(const char *label, TF_Function *function, const char *name) {
  TF_Buffer *value = TF_NewBuffer();
  TF_FunctionGetAttrValueProto(function, name, value, st);
  TF_GetCode(st) == TF_OK ? show_bytes(label, contents(value)) : code(label);
  TF_DeleteBuffer(value);
}

static void call(void) {
  TF_Function *original = of_both("Times", 0, product), *other = of_both("Times", 0, a);
  TF_FunctionSetAttrValueProto(original, "_note", BYTES("\x18\x01"), st);
  TF_FunctionSetAttrValueProto(original, "_note", BYTES("\x18\x02"), st);
  TF_FunctionSetAttrValueProto(original, "_note", BYTES(GARBAGE), st);
  code("garbage for an attr");
  show_attr("no such attr", original, "nothing");
  TF_Buffer *def = def_of(original);
  TF_DeleteFunction(original);
  show_node_def("in the body", named(contents(def), 3, "Product"));
  TF_Function *times = TF_FunctionImportFunctionDef(def->data, def->length, st), *found[2];
  TF_DeleteBuffer(def);
  show_function("garbage for a function", TF_FunctionImportFunctionDef(BYTES(GARBAGE), st));

  TF_Graph *g = TF_NewGraph();
  TF_GraphCopyFunction(g, times, NULL, st);
  TF_GraphCopyFunction(g, times, NULL, st);
  code("copy twice");
  TF_GraphCopyFunction(g, other, NULL, st);
  code("another of that name");
  TF_GraphCopyFunction(g, NULL, NULL, st);
  code("copy nothing");
  TF_DeleteFunction(other);
  TF_GraphCopyFunction(g, other = of_both("Mul", 0, product), NULL, st);
  code("the name of an op");
  TF_DeleteFunction(other);
  TF_DeleteFunction(times);

  TF_Output x = input(g, "x"), y = node(g, "Times", "y", x, x);
  printf("lists of a call: %d\n", TF_OperationInputListLength(y.oper, "b", st));
  attempt("too few inputs", describe(g, "Times", "z", x, NONE));
  TF_OperationDescription *d = TF_NewOperation(g, "PartitionedCall", "z");
  TF_AddInputList(d, (TF_Output[]){x, y}, 2);
  TF_SetAttrTypeList(d, "Tout", (TF_DataType[]){TF_FLOAT}, 1);
  TF_SetAttrFuncName(d, "f", BYTES("Times"));
  evaluate("called both ways", g, x, FLOAT(3), added(d));
  TF_GraphGetOpDef(g, "Times", def = TF_NewBuffer(), st);
  show_op_def("its op def", contents(def));
  TF_DeleteBuffer(def);

  def = exported(g);
  TF_DeleteGraph(g);
  TF_ImportGraphDefOptions *options = TF_NewImportGraphDefOptions();
  TF_GraphImportGraphDef(g = TF_NewGraph(), def, options, st);
  evaluate("exported and imported", g, find(g, "x"), FLOAT(2), find(g, "z"));
  printf("functions: %d %d", TF_GraphNumFunctions(g), TF_GraphGetFunctions(g, NULL, 0, st));
  printf(" %d\n", TF_GraphGetFunctions(g, found, 2, st));
  TF_DeleteGraph(g);
  show_attr(TF_FunctionName(found[0]), found[0], "_note");
  TF_DeleteFunction(found[0]);
  TF_DeleteImportGraphDefOptions(options);
  TF_DeleteBuffer(def);
}

static void gradient_functions(void) {
  TF_Function *f = of_both("F", 0, product), *first = of_both("G", 0, a), *second = of_both("H", 0, b);
  TF_Graph *g = TF_NewGraph();
  TF_GraphCopyFunction(g, f, first, st);
  TF_GraphCopyFunction(g, f, first, st);
  TF_GraphCopyFunction(g, f, NULL, st);
  code("with a gradient");
  TF_GraphCopyFunction(g, f, second, st);
  code("with another gradient");
  TF_Buffer *def = exported(g);
  EACH(pair, field(contents(def), 2), 2) printf("gradient of %.*s: %.*s\n", TEXT(field(pair, 1)), TEXT(field(pair, 2)));
  TF_DeleteBuffer(def);
  TF_DeleteGraph(g);
  TF_DeleteFunction(f), TF_DeleteFunction(first), TF_DeleteFunction(second);
}

static void effects(void) {
  TF_Graph *inner = TF_NewGraph(), *g = TF_NewGraph();
  TF_Output amount = input(inner, "amount"), var = graph_variable(inner, "v");
  const TF_Operation *store[] = {on_variable(inner, "AssignVariableOp", "store", var, amount).oper};
  const char *output = "same", *control = "stored";
  TF_Function *f = TF_GraphToFunctionWithControlOutputs(inner, "Store", 0, -1, NULL, 1, &amount, 1, &amount, &output, 1,
                                                        store, &control, NULL, NULL, st);
  TF_DeleteGraph(inner);
  TF_GraphCopyFunction(g, f, NULL, st);
  show_function("control outputs", f);
  TF_Output x = input(g, "x"), stored = node(g, "Store", "stored", x, NONE);
  TF_Output value = on_variable(g, "ReadVariableOp", "value", graph_variable(g, "v"), NONE);
  TF_Session *s = open_session(g, "", 0);
  fetch("stores", s, x, FLOAT(8), stored);
  fetch("has stored", s, NONE, NULL, value);
  end_session(s);
  TF_DeleteGraph(g);
}

static void show_scope(const char *label, TF_Output gradient) {
  if (TF_GetCode(st) != TF_OK) return code(label);
  const char *name = TF_OperationName(gradient.oper);
  printf("%s: %.*s\n", label, (int)strcspn(name, "/"), name);
}

static void gradients(void) {
  TF_Graph *g = TF_NewGraph();
  TF_Output x = input(g, "x"), w = constant(g, "w", TENSOR(TF_FLOAT, 2, 2, 1, 2, 3, 4)), dx[2];
  TF_Output y = node(g, "Square", "y", node(g, "MatMul", "xw", x, w), NONE), z = node(g, "Tanh", "z", x, NONE);
  TF_AddGradients(g, &y, 1, (TF_Output[]){x, w}, 2, NULL, st, dx);
  show_scope("first", dx[0]);
  for (int i = 0; i < 2; i++) evaluate("gradient", g, x, TENSOR(TF_FLOAT, 1, 2, 1, -2), dx[i]);
  TF_Output seed = constant(g, "seed", TENSOR(TF_FLOAT, 1, 2, 10, 0.5));
  TF_AddGradients(g, (TF_Output[]){y, z}, 2, &x, 1, (TF_Output[]){seed, seed}, st, dx);
  show_scope("second", dx[0]);
  evaluate("two targets with seeds", g, x, TENSOR(TF_FLOAT, 1, 2, 1, -2), dx[0]);
  TF_AddGradientsWithPrefix(g, "mine", &y, 1, &x, 1, NULL, st, dx);
  show_scope("with a prefix", dx[0]);
  TF_AddGradientsWithPrefix(g, NULL, &z, 1, &x, 1, NULL, st, dx);
  show_scope("with none", dx[0]);
  TF_AddGradientsWithPrefix(g, "mine", &y, 1, &x, 1, NULL, st, dx);
  code("prefix taken");
  TF_AddGradientsWithPrefix(g, "y", &y, 1, &x, 1, NULL, st, dx);
  code("prefix is a node");
  TF_AddGradients(g, &z, 1, &w, 1, NULL, st, dx);
  code("unreachable");
  TF_Output stopped = node(g, "StopGradient", "stopped", x, NONE);
  TF_AddGradients(g, &stopped, 1, &x, 1, NULL, st, dx);
  printf("%d ", dx[0].oper == NULL);
  code("stopped");
  TF_Output scalar = placeholder(g, "scalar", TF_FLOAT, 0, NULL), square = node(g, "Square", "square", scalar, NONE);
  TF_AddGradients(g, &square, 1, &scalar, 1, NULL, st, dx);
  TF_Session *s = open_session(g, "", 0);
  TF_DeleteTensor(compute(s, scalar, TENSOR(TF_FLOAT, 2, -1, 1, 2), dx[0]));
  differs("a vector for a scalar that has a gradient", TF_INVALID_ARGUMENT);
  end_session(s);
  TF_DeleteGraph(g);
}

int main(void) {
  start();
  define();
  call();
  gradient_functions();
  effects();
  gradients();
  TF_DeleteGraph(body);
  return stop();
}
