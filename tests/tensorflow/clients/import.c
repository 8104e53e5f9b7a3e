/* Exporting a GraphDef, and importing it with each option. */
#include "nodes.h"

static TF_Buffer *def;
static TF_Graph *g;
static TF_ImportGraphDefOptions *options;

static void export(void) {
  TF_Graph *source = TF_NewGraph();
  TF_Output x = input(source, "x"), c = constant(source, "x_1", FLOAT(3));
  TF_Output wait = node(source, "NoOp", "wait", NONE, NONE);
  TF_OperationDescription *d = describe(source, "Mul", "net/y", x, c);
  TF_AddControlInput(d, wait.oper);
  TF_SetDevice(d, "/cpu:0");
  TF_ColocateWith(d, x.oper);
  added(d);
  def = exported(source);
  EACH(node, contents(def), 1) show_node_def("exported", node);
  TF_GraphToGraphDef(source, def, st);
  code("into a full buffer");
  TF_DeleteGraph(source);
}

static void renew_options(const char *prefix) {
  TF_DeleteImportGraphDefOptions(options);
  options = TF_NewImportGraphDefOptions();
  TF_ImportGraphDefOptionsSetPrefix(options, prefix);
}

/* Starts again with a graph of one constant. */
static TF_Output renew(const char *prefix) {
  TF_DeleteGraph(g);
  g = TF_NewGraph();
  renew_options(prefix);
  return constant(g, "own", FLOAT(5));
}

static void import(const char *label) {
  TF_GraphImportGraphDef(g, def, options, st);
  if (TF_GetCode(st) == TF_OK) return show_graph(label, g);
  printf("%d nodes, ", graph_size(g));
  code(label);
}

static void show_group(const char *name) {
  char group[32];
  void *start;
  size_t length;
  TF_OperationGetAttrStringList(find(g, name).oper, "_class", &start, &length, 1, group, sizeof group, st);
  MUST();
  printf("%s is with %.*s\n", name, (int)length, group);
}

static void names(void) {
  renew("");
  import("plain");
  evaluate("runs", g, find(g, "x"), FLOAT(2), find(g, "net/y"));
  import("names clash");
  TF_ImportGraphDefOptionsSetUniquifyNames(options, 1);
  import("unique names");
  show_group("net/y_1");

  renew("a/b");
  TF_ImportGraphDefOptionsSetDefaultDevice(options, "/device:CPU:0");
  import("prefix and device");
  show_group("a/b/net/y");
  renew_options("a");
  TF_ImportGraphDefOptionsSetUniquifyPrefix(options, 1);
  import("unique prefix");
  renew_options("a b");
  import("bad prefix");
  renew_options("a/b");
  TF_GraphImportGraphDef(g, def, options, st);
  differs("the same prefix again", TF_INVALID_ARGUMENT);
}

static void edges(void) {
  TF_Output own = renew("");
  TF_ImportGraphDefOptionsAddControlDependency(options, own.oper);
  import("control dependency");

  own = renew("in");
  char name[] = "x";
  TF_ImportGraphDefOptionsAddInputMapping(options, name, 0, own);
  name[0] = '?';
  TF_ImportGraphDefOptionsRemapControlDependency(options, "wait", own.oper);
  import("mapped");
  evaluate("runs", g, NONE, NULL, find(g, "in/net/y"));

  renew("");
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, constant(g, "integer", TENSOR(TF_INT32, -1, -1, 1)));
  import("mapped to another type");
}

static void results(void) {
  TF_Output own = renew("in");
  TF_ImportGraphDefOptionsAddInputMapping(options, "x", 0, own);
  TF_ImportGraphDefOptionsAddInputMapping(options, "nothing", 2, own);
  TF_ImportGraphDefOptionsAddInputMapping(options, "x_1", 1, own);
  TF_ImportGraphDefOptionsAddReturnOutput(options, "net/y", 0);
  TF_ImportGraphDefOptionsAddReturnOutput(options, "x", 0);
  TF_ImportGraphDefOptionsAddReturnOperation(options, "wait");
  printf("asked for: %d %d\n", TF_ImportGraphDefOptionsNumReturnOutputs(options),
         TF_ImportGraphDefOptionsNumReturnOperations(options));
  TF_Output two[2], *outputs;
  TF_ImportGraphDefResults *found = TF_GraphImportGraphDefWithResults(g, def, options, st);
  MUST();
  renew_options("again");

  int length, *indices;
  TF_Operation **opers;
  const char **missing;
  TF_ImportGraphDefResultsReturnOutputs(found, &length, &outputs);
  for (int i = 0; i < length; i++) printf("output: %s:%d\n", TF_OperationName(outputs[i].oper), outputs[i].index);
  TF_ImportGraphDefResultsReturnOperations(found, &length, &opers);
  for (int i = 0; i < length; i++) printf("operation: %s\n", TF_OperationName(opers[i]));
  TF_ImportGraphDefResultsMissingUnusedInputMappings(found, &length, &missing, &indices);
  for (int i = 0; i < length; i++) printf("missing: %s:%d\n", missing[i], indices[i]);
  TF_DeleteImportGraphDefResults(found);
  TF_DeleteImportGraphDefResults(NULL);

  TF_ImportGraphDefOptionsAddReturnOutput(options, "x_1", 0);
  TF_GraphImportGraphDefWithReturnOutputs(g, def, options, two, 2, st);
  code("wrong number of outputs");
  TF_GraphImportGraphDefWithReturnOutputs(g, def, options, two, 1, st);
  printf("returned: %s\n", TF_OperationName(two[0].oper));

  renew("");
  TF_ImportGraphDefOptionsAddReturnOutput(options, "x", 1);
  import("no such output to return");
  renew("");
  TF_ImportGraphDefOptionsAddReturnOperation(options, "nothing");
  printf("%d ", TF_GraphImportGraphDefWithResults(g, def, options, st) == NULL);
  code("no such operation to return");
}

static void damaged(const char *label, const TF_Buffer *bytes) {
  renew("");
  TF_GraphImportGraphDef(g, bytes, options, st);
  printf("%d nodes, ", graph_size(g));
  code(label);
}

int main(void) {
  start();
  export();
  names();
  edges();
  results();
  damaged("empty", &(TF_Buffer){0});
  damaged("garbage", BUFFER(GARBAGE));
  damaged("cut short", &(TF_Buffer){def->data, 20, NULL});
  damaged("unknown op", BUFFER("\x0a\x09\x0a\x01" "a" "\x12\x04" "NoOp" "\x0a\x09\x0a\x01" "b" "\x12\x04" "Nope"));
  damaged("unknown input", BUFFER("\x0a\x0d\x0a\x01" "a" "\x12\x04" "NoOp" "\x1a\x02^b"));
  damaged("cycle", BUFFER("\x0a\x0d\x0a\x01" "a" "\x12\x04" "NoOp" "\x1a\x02^a"));
  damaged("from the future", BUFFER("\x22\x04\x10\xff\xff\x7f"));
  TF_DeleteImportGraphDefOptions(options);
  TF_DeleteGraph(g);
  TF_DeleteBuffer(def);
  return stop();
}
