/* Runs the ops of plugins/affine.c eagerly. */
#include <dlfcn.h>
#include "eager.h"

static TFE_Op* affine(H x) { return op("TestAffine", x, NULL); }

static void sum_list(const char* label, H* items, int count) {
  TFE_Op* o = list_op("TestSumList", items, count);
  H out[2];
  int outputs = 2;
  TFE_Execute(o, out, &outputs, st);
  if (TF_GetCode(st) != TF_OK) code(label);
  else for (int i = 0; i < outputs; i++) show(label, keep(out[i]));
  TFE_DeleteOp(o);
}

int main(void) {
  start();
  void* plugin = dlopen(plugin_path("affine"), RTLD_NOW | RTLD_LOCAL);
  EXPECT(plugin);
  ((void (*)(void))dlsym(plugin, "TF_InitKernel"))();
  int* live = dlsym(plugin, "live_kernels");
  new_context(0);

  H x = MATRIX(TF_FLOAT, 2, 2, 1, -2, 3, 0.25);
  show("defaults", run(affine(x)));
  show("input untouched", x);
  show("again", run(affine(x)));
  printf("live kernels: %d\n", *live);
  TFE_ContextClearCaches(ctx);
  printf("live kernels after clearing: %d\n", *live);
  show("int32", run(affine(VECTOR(TF_INT32, 3, 1, 2, 3))));
  show("empty", run(affine(MATRIX(TF_FLOAT, 0, 3, 0))));
  const int64_t taps[9] = {10, 20, 30};
  TFE_Op* o = affine(x);
  TFE_OpSetAttrFloat(o, "scale", 0.5f); TFE_OpSetAttrInt(o, "offset", -4);
  TFE_OpSetAttrBool(o, "negate", 1); TFE_OpSetAttrIntList(o, "taps", taps, 3);
  show("attrs", run(o));
  o = affine(x); TFE_OpSetAttrString(o, "mode", "abs", 3); show("string attr", run(o));
  o = affine(x); TFE_OpSetAttrFloat(o, "scale", 2); TFE_OpSetAttrFloat(o, "scale", 3); show("set twice", run(o));
  o = affine(x); TFE_OpSetAttrInt(o, "_note", 3); show("annotation", run(o));

  show("compute failure", run(affine(SCALAR(TF_FLOAT, 900))));
  show("after failure", run(affine(SCALAR(TF_FLOAT, 9))));
  o = affine(x); TFE_OpSetAttrFloat(o, "scale", 0); show("construction failure", run(o));
  o = affine(x); TFE_OpSetAttrIntList(o, "taps", taps, 9); show("too many taps", run(o));
  o = affine(x); TFE_OpSetAttrString(o, "mode", "odd", 3); show("string not allowed", run(o));
  o = affine(x); TFE_OpSetAttrBool(o, "scale", 1); show("attr of the wrong kind", run(o));
  o = affine(x); TFE_OpSetAttrInt(o, "extra", 3); run(o); differs("unknown attr", TF_INVALID_ARGUMENT);
  show("type with no kernel", run(affine(SCALAR(TF_DOUBLE, 1))));
  show("type not allowed", run(affine(SCALAR(TF_INT64, 1))));
  EXPECT(!TFE_NewOp(ctx, "TestUnknown", st)); code("kernel without op");

  H floats[] = {x, x, MATRIX(TF_FLOAT, 2, 2, 10, 20, 30, 40), SCALAR(TF_FLOAT, 1)};
  H ints[] = {SCALAR(TF_INT32, 4), SCALAR(TF_INT32, 5)}, mixed[] = {floats[3], ints[0]};
  sum_list("three floats", floats, 3);
  sum_list("two ints", ints, 2);
  sum_list("sizes differ", floats, 4);
  sum_list("list too short", floats, 1);
  sum_list("mixed types", mixed, 2);
  end_context();
  printf("live kernels at the end: %d\n", *live);
  return stop();
}
