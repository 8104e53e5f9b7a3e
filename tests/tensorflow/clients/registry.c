/* The version, and the lists of ops and of kernels. */
#include "messages.h"

static void show_attr_def(Field op, const char *name) {
  Field attr = named(op, 4, name);
  printf("  %s: %.*s, minimum %d %d, allows %d, ", name, TEXT(field(attr, 2)), (int)field(attr, 5).number,
         (int)field(attr, 6).number, count(attr, 7));
  show_bytes("default", field(attr, 3));
}

static void ops(void) {
  TF_Buffer *all = TF_GetAllOpList();
  const char *names[] = {"ConcatV2", "Placeholder", "PartitionedCall", "ReadVariableOp"};
  for (int i = 0; i < 4; i++) show_op_def("listed", named(contents(all), 1, names[i]));
  show_attr_def(named(contents(all), 1, "ConcatV2"), "N");
  show_attr_def(named(contents(all), 1, "ConcatV2"), "Tidx");
  show_attr_def(named(contents(all), 1, "Squeeze"), "squeeze_dims");
  show_attr_def(named(contents(all), 1, "Placeholder"), "shape");
  TF_DeleteBuffer(all);

  TF_Graph *g = TF_NewGraph();
  TF_Buffer *def = TF_NewBuffer();
  TF_GraphGetOpDef(g, "Nothing", def, st);
  code("no such op");
  TF_GraphGetOpDef(g, "MatMul", def, st);
  show_op_def("of a graph", contents(def));
  show_attr_def(contents(def), "transpose_a");
  TF_DeleteBuffer(def);
  TF_DeleteGraph(g);
}

/* Prints whether a CPU kernel of the op takes the type as T, and deletes the list. */
static void show_kernels(const char *label, TF_Buffer *list, const char *op, TF_DataType type) {
  int found = 0, others = 0;
  EACH(kernel, contents(list), 1) {
    Field types = field(field(field(named(kernel, 3, "T"), 2), 1), 6);
    if (!is(field(kernel, 1), op)) others = 1;
    else if (is(field(kernel, 2), "CPU") && types.data) found |= memchr(types.data, type, types.length) != NULL;
  }
  printf("%s: found %d, other ops %d, ", label, found, others);
  code("kernels");
  TF_DeleteBuffer(list);
}

int main(void) {
  start();
  printf("version: %s\n", TF_Version());
  ops();
  show_kernels("all", TF_GetAllRegisteredKernels(st), "Tanh", TF_FLOAT);
  show_kernels("double", TF_GetRegisteredKernelsForOp("Tanh", st), "Tanh", TF_DOUBLE);
  show_kernels("int32", TF_GetRegisteredKernelsForOp("Tanh", st), "Tanh", TF_INT32);
  show_kernels("no such op", TF_GetRegisteredKernelsForOp("Nothing", st), "Nothing", TF_FLOAT);
  return stop();
}
