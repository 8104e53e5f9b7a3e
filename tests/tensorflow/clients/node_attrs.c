/* Attributes of every kind, set on a node and read back. Names with an underscore need no schema. */
#include "nodes.h"

static TF_Graph *g;
static TF_Operation *o;
#define SHAPE_2_ANY "\x12\x02\x08\x02\x12\x0b\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"

static void set(void) {
  TF_OperationDescription *d = TF_NewOperation(g, "NoOp", "all");
  TF_SetAttrString(d, "_string", BYTES("a\0b"));
  TF_SetAttrStringList(d, "_strings", (const void *[]){"ab", "", "cde"}, (size_t[]){2, 0, 3}, 3);
  TF_SetAttrInt(d, "_int", -5000000000);
  TF_SetAttrIntList(d, "_ints", (int64_t[]){1, -2, 3}, 3);
  TF_SetAttrFloat(d, "_float", 0.1f);
  TF_SetAttrFloatList(d, "_floats", (float[]){1.5f, -2.5f}, 2);
  TF_SetAttrBool(d, "_bool", 7);
  TF_SetAttrBoolList(d, "_bools", (unsigned char[]){0, 2}, 2);
  TF_SetAttrType(d, "_type", TF_HALF);
  TF_SetAttrTypeList(d, "_types", (TF_DataType[]){TF_STRING, TF_INT64}, 2);
  TF_SetAttrFuncName(d, "_func", "name and more", 4);
  TF_SetAttrShape(d, "_shape", (int64_t[]){3, -1}, 2);
  TF_SetAttrShape(d, "_any_shape", NULL, -1);
  const int64_t *shapes[] = {(int64_t[]){1, 2}, NULL, (int64_t[]){-1}};
  TF_SetAttrShapeList(d, "_shapes", shapes, (int[]){2, -1, 1}, 3);
  TF_SetAttrTensorShapeProto(d, "_proto", BYTES(SHAPE_2_ANY), st);
  MUST();
  TF_SetAttrTensorShapeProtoList(d, "_protos", (const void *[]){SHAPE_2_ANY, "\x18\x01"}, (size_t[]){17, 2}, 2, st);
  MUST();
  TF_SetAttrValueProto(d, "_value", BYTES("\x18\x2a"), st);
  MUST();
  TF_Tensor *tensors[] = {TENSOR(TF_INT32, 2, -1, 4, 5), FLOAT(6)};
  TF_SetAttrTensor(d, "_tensor", tensors[0], st);
  MUST();
  TF_SetAttrTensorList(d, "_tensors", tensors, 2, st);
  MUST();
  /* The node has its own copy. */
  *(int32_t *)TF_TensorData(tensors[0]) = 0;
  TF_DeleteTensor(tensors[0]);
  TF_DeleteTensor(tensors[1]);

  TF_SetAttrTensorShapeProto(d, "_bad", BYTES(GARBAGE), st);
  code("garbage for a shape");
  TF_SetAttrTensorShapeProtoList(d, "_bad", (const void *[]){GARBAGE}, (size_t[]){3}, 1, st);
  code("garbage for shapes");
  TF_SetAttrValueProto(d, "_bad", BYTES(GARBAGE), st);
  code("garbage for a value");
  o = added(d).oper;
}

static void show_metadata(TF_Operation *oper, const char *name) {
  TF_AttrMetadata m = TF_OperationGetAttrMetadata(oper, name, st);
  if (TF_GetCode(st) != TF_OK) return code(name);
  printf("%s: type %d, list %d of %d, size %d\n", name, m.type, m.is_list, (int)m.list_size, (int)m.total_size);
}

static int by_text(const void *a, const void *b) { return strcmp(a, b); }

static void list(TF_Operation *oper) {
  char names[32][16] = {0};
  int length = TF_OperationGetNumAttrs(oper);
  for (int i = 0; i < length; i++) {
    TF_OperationGetAttrName(oper, i, names[i], st);
    EXPECT((int)strlen(names[i]) == TF_OperationGetAttrNameLength(oper, i));
  }
  qsort(names, length, sizeof *names, by_text);
  for (int i = 0; i < length; i++) show_metadata(oper, names[i]);
  printf("%d ", TF_OperationGetAttrNameLength(oper, length));
  TF_OperationGetAttrName(oper, length, names[0], st);
  code("past the last attr");
}

static void get_numbers(void) {
  int64_t ints[4] = {0};
  float floats[3] = {0};
  unsigned char bools[3] = {0};
  TF_DataType types[3] = {0};
  TF_OperationGetAttrInt(o, "_int", ints, st);
  TF_OperationGetAttrIntList(o, "_ints", ints + 1, 2, st);
  printf("ints: %lld %d %d %d\n", (long long)ints[0], (int)ints[1], (int)ints[2], (int)ints[3]);
  TF_OperationGetAttrFloat(o, "_float", floats, st);
  TF_OperationGetAttrFloatList(o, "_floats", floats + 1, 2, st);
  printf("floats: %.9g %g %g\n", floats[0], floats[1], floats[2]);
  TF_OperationGetAttrBool(o, "_bool", bools, st);
  TF_OperationGetAttrBoolList(o, "_bools", bools + 1, 2, st);
  printf("bools: %d %d %d\n", bools[0], bools[1], bools[2]);
  TF_OperationGetAttrType(o, "_type", types, st);
  TF_OperationGetAttrTypeList(o, "_types", types + 1, 2, st);
  printf("types: %d %d %d\n", types[0], types[1], types[2]);
  code("all of those");
  TF_OperationGetAttrInt(o, "_float", ints, st);
  code("int of a float");
  TF_OperationGetAttrInt(o, "_ints", ints, st);
  code("int of a list");
  TF_OperationGetAttrIntList(o, "_int", ints, 4, st);
  code("list of an int");
  TF_OperationGetAttrBool(o, "nothing", bools, st);
  code("no such attr");
  TF_OperationGetAttrFloatList(o, "_ints", floats, 3, st);
  differs("floats of ints", TF_INVALID_ARGUMENT);
}

static void get_strings(void) {
  unsigned char storage[8] = "-------";
  TF_OperationGetAttrString(o, "_string", storage, 2, st);
  TF_OperationGetAttrString(o, "_string", storage + 3, 5, st);
  show_bytes("cut and whole", (Field){storage, 7, 0});
  void *values[3];
  size_t lengths[3];
  TF_OperationGetAttrStringList(o, "_strings", values, lengths, 3, storage, 5, st);
  for (int i = 0; i < 3; i++) printf("string: '%.*s'\n", (int)lengths[i], (char *)values[i]);
  TF_OperationGetAttrStringList(o, "_strings", values, lengths, 3, storage, 4, st);
  code("too little storage");
  TF_OperationGetAttrStringList(o, "_strings", values, lengths, 1, storage, 2, st);
  code("the first only");
  TF_OperationGetAttrString(o, "_int", storage, 8, st);
  code("string of an int");
}

static void get_shapes(void) {
  int64_t storage[3] = {7, 7, 7}, *dims[3];
  int ranks[3];
  TF_OperationGetAttrShape(o, "_any_shape", storage, 3, st);
  TF_OperationGetAttrShape(o, "_shape", storage + 1, 2, st);
  printf("shape: %d %d %d\n", (int)storage[0], (int)storage[1], (int)storage[2]);
  TF_OperationGetAttrShapeList(o, "_shapes", dims, ranks, 3, storage, 3, st);
  printf("shapes: ranks %d %d %d, dims %d %d %d\n", ranks[0], ranks[1], ranks[2], (int)dims[0][0], (int)dims[0][1],
         (int)dims[2][0]);
  TF_OperationGetAttrShapeList(o, "_shapes", dims, ranks, 3, storage, 2, st);
  code("too little storage");
  TF_Buffer *buffers[3] = {TF_NewBuffer()};
  TF_OperationGetAttrTensorShapeProto(o, "_proto", buffers[0], st);
  TF_OperationGetAttrTensorShapeProtoList(o, "_protos", buffers + 1, 2, st);
  for (int i = 0; i < 3; i++) show_bytes("shape proto", contents(buffers[i])), TF_DeleteBuffer(buffers[i]);
}

static void get_tensors(void) {
  TF_Tensor *tensors[2];
  TF_OperationGetAttrTensor(o, "_tensor", tensors, st);
  /* So has the caller. */
  *(int32_t *)TF_TensorData(tensors[0]) = 0;
  TF_DeleteTensor(tensors[0]);
  TF_OperationGetAttrTensor(o, "_tensor", tensors, st);
  show_tensor("tensor", tensors[0]);
  TF_OperationGetAttrTensorList(o, "_tensors", tensors, 2, st);
  for (int i = 0; i < 2; i++) show_tensor("of a list", tensors[i]);
  TF_OperationGetAttrTensor(o, "_int", tensors, st);
  printf("%d ", tensors[0] == NULL);
  code("tensor of an int");

  const char *names[] = {"_value", "_ints", "_func", "_types", "nothing"};
  for (int i = 0; i < 5; i++) {
    TF_Buffer *value = TF_NewBuffer();
    TF_OperationGetAttrValueProto(o, names[i], value, st);
    TF_GetCode(st) == TF_OK ? show_bytes(names[i], contents(value)) : code(names[i]);
    TF_DeleteBuffer(value);
  }

  TF_Tensor *parsed = FLOAT(0);
  TF_TensorFromProto(BUFFER(GARBAGE), parsed, st);
  code("garbage for a tensor");
  TF_TensorFromProto(BUFFER("\x08\x03\x12\x04\x12\x02\x08\x03\x3a\x02\x07\x08"), parsed, st);
  show_tensor("from a proto", parsed);
}

static void with_schemas(void) {
  TF_Output x = input(g, "x"), y = input(g, "y");
  TF_OperationDescription *d = describe(g, "Squeeze", "squeezed", x, NONE);
  TF_ColocateWith(d, y.oper);
  TF_ColocateWith(d, x.oper);
  TF_ColocateWith(d, y.oper);
  TF_Operation *squeezed = added(d).oper;
  list(squeezed);
  TF_Buffer *value = TF_NewBuffer();
  TF_OperationGetAttrValueProto(squeezed, "_class", value, st);
  EACH(group, field(contents(value), 1), 2) printf("with: %.*s\n", TEXT(group));
  TF_DeleteBuffer(value);
  show_metadata(squeezed, "nothing");

  TF_SetAttrFloat(d = describe(g, "MatMul", "a", x, x), "transpose_a", 1);
  attempt("wrong kind", d);
  TF_SetAttrType(d = describe(g, "Neg", "b", x, NONE), "T", TF_DOUBLE);
  attempt("against the inputs", d);
  TF_SetAttrBool(d = describe(g, "MatMul", "c", x, x), "transpose_a", 1);
  TF_SetAttrBool(d, "transpose_a", 1);
  attempt("twice the same", d);
  TF_SetAttrBool(d = describe(g, "MatMul", "d", x, x), "transpose_a", 1);
  TF_SetAttrBool(d, "transpose_a", 0);
  attempt("twice, and not the same", d);
  TF_SetAttrInt(d = describe(g, "Unpack", "e", x, NONE), "num", -1);
  attempt("below the minimum", d);
  TF_SetAttrInt(d = describe(g, "Neg", "f", x, NONE), "nothing", 1);
  finish(d);
  differs("not in the schema", TF_INVALID_ARGUMENT);
  TF_SetAttrType(d = TF_NewOperation(g, "Placeholder", "g"), "dtype", TF_VARIANT);
  attempt("a variant", d);
  TF_SetAttrInt(d = describe(g, "LeakyRelu", "h", x, NONE), "alpha", 1);
  attempt("an int for a float", d);
}

int main(void) {
  start();
  g = TF_NewGraph();
  set();
  list(o);
  get_numbers();
  get_strings();
  get_shapes();
  get_tensors();
  with_schemas();
  TF_DeleteGraph(g);
  return stop();
}
