// Eager ops: inputs, attrs and their inference, placement, reuse, and functions.
#include <map>
#include <string>
#include "eager.h"
#include "messages.h"

static void show_attrs(const char* label, TFE_Op* o) {
  TF_Buffer* buffer = TF_NewBuffer();
  TFE_OpAttrsSerialize(TFE_OpGetAttrs(o), buffer, st); MUST();
  printf("%s: %.*s\n", label, TEXT(field(contents(buffer), 1)));
  std::map<std::string, Field> sorted;
  EACH(entry, contents(buffer), 2) sorted[{(const char*)field(entry, 1).data, field(entry, 1).length}] = field(entry, 2);
  for (auto& [name, value] : sorted) show_bytes(("  " + name).c_str(), value);
  TF_DeleteBuffer(buffer);
}

static void lengths(TFE_Op* o, const char* input, const char* output) {
  printf("%s has %d, ", input, TFE_OpGetInputLength(o, input, st)); code("input");
  printf("%s has %d, ", output, TFE_OpGetOutputLength(o, output, st)); code("output");
}

static void inputs(H x) {
  EXPECT(!TFE_NewOp(ctx, "Nonsense", st)); code("unknown op");
  TFE_Op* o = op("MatMul", x, x);
  printf("%s on '%s', %d inputs\n", TFE_OpGetName(o, st), TFE_OpGetDevice(o, st), TFE_OpGetFlatInputCount(o, st));
  EXPECT(TFE_OpGetContext(o, st) == ctx && TFE_OpGetFlatInput(o, 1, st) == x);
  lengths(o, "a", "product");
  lengths(o, "nonsense", "nonsense");
  show("product", run(o));
  show("too few inputs", run(op("MatMul", x, NULL)));
  show("too many inputs", run(op("Neg", x, x)));
  show("two types", run(op("AddV2", x, SCALAR(TF_INT32, 1))));
  show("bad shapes", run(op("AddV2", x, VECTOR(TF_FLOAT, 3, 1, 2, 3))));
  run(op("Cast", x, NULL)); differs("a missing attr", TF_INVALID_ARGUMENT);

  H three[] = {x, x, x}, out[3];
  o = op("ConcatV2", NULL, NULL);
  lengths(o, "values", "output");
  TFE_OpAddInputList(o, three, 3, st); MUST();
  TFE_OpAddInput(o, SCALAR(TF_INT32, 1), st); MUST();
  lengths(o, "values", "output");
  show_attrs("inferred", o);
  show("concat", run(o));
  o = op("AddN", x, x);
  TFE_OpSetAttrInt(o, "N", 2); TFE_OpSetAttrType(o, "T", TF_FLOAT);
  show("a list, item by item", run(o));
  o = op("Neg", NULL, NULL);
  TFE_OpAddInputList(o, three, 2, st); code("a list for a tensor");
  TFE_DeleteOp(o);

  o = op("Unpack", x, NULL);
  TFE_OpSetAttrInt(o, "num", 2);
  lengths(o, "value", "output");
  int room = 1;
  TFE_Execute(o, out, &room, st); code("too little room");
  room = 3;
  TFE_Execute(o, out, &room, st); MUST();
  for (int i = 0; i < room; i++) show("row", keep(out[i]));
  printf("inputs after a run: %d\n", TFE_OpGetFlatInputCount(o, st));
  TFE_OpAddInput(o, x, st); MUST();
  TFE_Execute(o, out, &room, st); MUST();
  for (int i = 0; i < room; i++) show("row again", keep(out[i]));
  TFE_DeleteOp(o);
}

static void attrs(H x) {
  TFE_Op *o = op("Squeeze", NULL, NULL), *function = op("Square2", NULL, NULL);
  for (const char* name : {"T", "squeeze_dims", "nonsense"}) {
    unsigned char is_list = 0;
    printf("%s: kind %d, ", name, TFE_OpGetAttrType(o, name, &is_list, st));
    printf("list %d, ", is_list); code("attr type");
  }
  unsigned char is_list = 9;
  printf("kind %d, ", TFE_OpNameGetAttrType(ctx, "MatMul", "transpose_a", &is_list, st)); code("by name");
  TFE_OpNameGetAttrType(ctx, "Nonsense", "T", &is_list, st); code("by an unknown name");

  const void* words[] = {"a", "bc"};
  const size_t sizes[] = {1, 2};
  const float floats[] = {0.5, 2};
  const unsigned char flags[] = {1, 0};
  const TF_DataType types[] = {TF_FLOAT, TF_INT32};
  const int64_t dims[] = {2, -1}, *shapes[] = {dims, NULL};
  const int ranks[] = {2, -1};
  const TFE_Op* functions[] = {function};
  TFE_OpSetAttrStringList(o, "words", words, sizes, 2);
  TFE_OpSetAttrFloatList(o, "floats", floats, 2);
  TFE_OpSetAttrBoolList(o, "flags", flags, 2);
  TFE_OpSetAttrTypeList(o, "types", types, 2);
  TFE_OpSetAttrShape(o, "shape", dims, 2, st); MUST();
  TFE_OpSetAttrShapeList(o, "shapes", shapes, ranks, 2, st); MUST();
  TFE_OpSetAttrFunction(o, "f", function);
  TFE_OpSetAttrFunctionName(o, "g", BYTES("Other"));
  TFE_OpSetAttrFunctionList(o, "fs", functions, 1);
  TFE_OpSetAttrValueProto(o, "seven", BYTES("\x18\x07"), st); MUST();
  TFE_OpSetAttrValueProto(o, "bad", BYTES(GARBAGE), st); code("a bad AttrValue");
  show_attrs("every kind", o);
  TFE_DeleteOp(o); TFE_DeleteOp(function);

  TF_Tensor* value = TENSOR(TF_INT32, 2, -1, 8, 9);
  o = typed(op("Const", NULL, NULL), TF_INT32);
  TFE_OpSetAttrTensor(o, "value", value, st); MUST();
  TF_DeleteTensor(value);
  show("tensor attr", run(o));

  TFE_Op* model = op("MatMul", x, x);
  TFE_OpSetAttrBool(model, "transpose_a", 1); TFE_OpSetAttrBool(model, "transpose_b", 1);
  o = op("MatMul", NULL, NULL);
  TFE_OpSetAttrBool(o, "transpose_b", 0);
  TFE_OpAddAttrs(o, TFE_OpGetAttrs(model));
  TFE_DeleteOp(model);
  show_attrs("added", o);
  TFE_OpAddInput(o, x, st); TFE_OpAddInput(o, x, st);
  show("added", run(o));
}

static void placement(H x) {
  for (const char* device : {"/device:CPU:1", "/cpu:1", "/job:localhost", "/device:CPU:7", "/device:GPU:0", "/job:other", ""}) {
    TFE_Op* o = on(op("Neg", x, NULL), device);
    printf("'%s' is '%s', ", device, TFE_OpGetDevice(o, st));
    show_device("result", run(o));
  }
  TFE_Op* o = op("Neg", x, NULL);
  TFE_OpSetDevice(o, "not a name", st); code("a malformed device");
  TFE_OpSetDevice(o, "CPU:1", st); differs("a short name", TF_OK);
  TFE_OpReset(o, "Square", CPU1, st); MUST();
  printf("reset to %s on %s with %d inputs\n", TFE_OpGetName(o, st), TFE_OpGetDevice(o, st), TFE_OpGetFlatInputCount(o, st));
  TFE_OpAddInput(o, x, st);
  show("reset", run(o));
  o = op("Neg", x, NULL);
  TFE_OpReset(o, "Nonsense", NULL, st); code("reset to an unknown op");
  TFE_DeleteOp(o);
  TFE_ContextSetSoftDevicePlacement(ctx, 1, st); MUST();
  show_device("soft", run(on(op("Neg", x, NULL), "/device:GPU:0")));
}

static void functions(H x) {
  show("call", run(op("Square2", x, NULL)));
  show("call with another type", run(op("Square2", SCALAR(TF_INT32, 1), NULL)));
  show("call with too many", run(op("Square2", x, x)));
  show_device("call by request", run(on(op("Square2", x, NULL), CPU1)));
  TFE_Op* o = list_op("PartitionedCall", &x, 1);
  const TF_DataType type = TF_FLOAT;
  TFE_OpSetAttrTypeList(o, "Tout", &type, 1);
  TFE_OpSetAttrFunctionName(o, "f", BYTES("Square2"));
  show("partitioned call", run(o));

  TF_Buffer* def = TF_NewBuffer();
  TFE_ContextGetFunctionDef(ctx, "Nonsense", def, st); code("unknown definition");
  TFE_ContextGetFunctionDef(ctx, "Square2", def, st); MUST();
  show_op_def("definition", field(contents(def), 1));
  TF_Function* copy = TFE_ContextGetFunction(ctx, "Square2", st); MUST();
  printf("copy of %s\n", TF_FunctionName(copy));
  TF_DeleteFunction(copy);
  EXPECT(!TFE_ContextGetFunction(ctx, "Nonsense", st)); code("unknown copy");

  TFE_ContextRemoveFunction(ctx, "Square2", st); MUST();
  printf("has it %d\n", TFE_ContextHasFunction(ctx, "Square2"));
  EXPECT(!TFE_NewOp(ctx, "Square2", st)); code("removed");
  TFE_ContextRemoveFunction(ctx, "Square2", st); code("removed twice");
  TFE_ContextAddFunctionDef(ctx, BYTES(GARBAGE), st); code("a bad FunctionDef");
  for (int i = 0; i < 2; i++) { TFE_ContextAddFunctionDef(ctx, (const char*)def->data, def->length, st); code("added"); }
  TF_DeleteBuffer(def);
  TFE_ContextRemoveFunction(ctx, "Square2", st); code("added twice, removed once");
  printf("has it %d\n", TFE_ContextHasFunction(ctx, "Square2"));
  show("call again", run(op("Square2", x, NULL)));
  const char* device = CPU0;
  TF_Function* other = total_function("Square2", 1, &device);
  TFE_ContextAddFunction(ctx, other, st); code("another of its name");
  TF_DeleteFunction(other);
}

int main() {
  start();
  new_context(0);
  add_function(square_function("Square2"));
  H x = MATRIX(TF_FLOAT, 2, 2, 1, 2, 3, 4);
  inputs(x);
  attrs(x);
  functions(x);
  placement(x);
  return stop();
}
