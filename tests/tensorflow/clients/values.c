/* Statuses, buffers, element types, strings and tensors. */
#include <errno.h>
#include "client.h"
#include "tensorflow/c/tf_tstring.h"

static void collect(const char* key, const char* value, void* capture) {
  snprintf(((char(*)[16])capture)[key[0] - 'a'], 16, "%s=%s", key, value);
}
static void payloads(const char* label) {
  char found[2][16] = {"-", "-"};
  TF_ForEachPayload(st, collect, found);
  printf("%s: %s %s\n", label, found[0], found[1]);
}
static void statuses(void) {
  printf("new: %d '%s'\n", TF_GetCode(st), TF_Message(st));
  TF_SetPayload(st, "a", "lost"); payloads("payload on OK");
  TF_SetStatus(st, TF_OK, "dropped"); printf("OK: '%s'\n", TF_Message(st));
  TF_SetStatus(st, TF_DATA_LOSS, "caf\xe9"); printf("not UTF-8: %d\n", !strcmp(TF_Message(st), "caf\xe9"));
  TF_SetStatus(st, TF_ABORTED, "first");
  TF_SetStatus(st, TF_UNAVAILABLE, TF_Message(st)); printf("own message: %d '%s'\n", TF_GetCode(st), TF_Message(st));
  TF_SetPayload(st, "a", "1"); TF_SetPayload(st, "b", "2"); TF_SetPayload(st, "a", "3"); payloads("payloads");
  TF_SetStatus(st, TF_INTERNAL, "next"); payloads("after a new status");
  TF_SetStatus(st, (TF_Code)99, "odd"); code("no such code");
  for (int error = 0; error < 135; error++) { TF_SetStatusFromIOError(st, error, "x"); printf("errno %d: %d\n", error, TF_GetCode(st)); }
  TF_SetStatusFromIOError(st, ENOENT, "a/b"); printf("%s\n", TF_Message(st)); code("from errno");
  TF_DeleteStatus(NULL);
}

static int freed;
static void free_bytes(void* data, size_t length) { freed += (int)length; free(data); }
static void buffers(void) {
  char text[] = "a\0b";
  TF_Buffer* b = TF_NewBufferFromString(text, 3);
  text[2] = 'x';
  TF_Buffer fields = TF_GetBuffer(b);
  printf("buffer: %zu bytes, copied %d, same %d\n", fields.length, !memcmp(fields.data, "a\0b", 3), fields.data == b->data);
  TF_DeleteBuffer(b);
  b = TF_NewBuffer();
  printf("empty buffer: %d %zu %d\n", !b->data, b->length, !b->data_deallocator);
  *b = (TF_Buffer){malloc(5), 5, free_bytes};
  TF_DeleteBuffer(b); TF_DeleteBuffer(NULL); TF_DeleteBuffer(TF_NewBufferFromString("", 0));
  printf("deallocator got %d bytes\n", freed);
}

static void describe(const char* label, const TF_TString* s) {
  printf("%s: type %d, size %zu, capacity %zu, '%.*s'\n", label, TF_StringGetType(s), TF_StringGetSize(s),
         TF_StringGetCapacity(s), (int)TF_StringGetSize(s), TF_StringGetDataPointer(s));
}
static void strings(void) {
  const char* text = "abcdefghijklmnopqrstuvwxyz0123456789";
  const size_t sizes[] = {0, 22, 23, 31, 32, 3};
  TF_TString s;
  TF_StringInit(&s); describe("new", &s);
  for (int i = 0; i < 6; i++) { TF_StringCopy(&s, text, sizes[i]); describe("copy", &s); EXPECT(!TF_StringGetDataPointer(&s)[sizes[i]]); }
  TF_TString_AppendN(&s, text, 36); describe("grown by the inline functions", &s);
  TF_StringAssignView(&s, text, 5); describe("view", &s);
  printf("the view shares: %d\n", TF_StringGetDataPointer(&s) == text);
  TF_StringCopy(&s, text, 30);
  TF_TString_AppendN(&s, text, 36); describe("ours, grown by them", &s);
  TF_StringDealloc(&s); describe("freed", &s);
  struct { TF_TString string; char bytes[4]; } offset = {{.u.offset = {3 << 2 | TF_TSTR_OFFSET, sizeof s, 0}}, "xyz"};
  describe("offset", &offset.string);
}

static void count_free(void* data, size_t len, void* count) { (void)data; (void)len; ++*(int*)count; }
static void tensors(void) {
  for (int type = 1; type <= 33; type++) printf("size of type %d: %zu\n", type, TF_DataTypeSize((TF_DataType)type));
  printf("alignment: %zu\n", TF_TensorDefaultAlignment());
  static float data[8] __attribute__((aligned(64))) = {1, 2, 3, 4, 5, 6, 7, 8};
  const int64_t dims[] = {2, 3}, flat[] = {6}, bytes[] = {24}, none[] = {0, 3};
  int frees = 0;
  TF_Tensor* t = TF_NewTensor(TF_FLOAT, dims, 2, data, 24, count_free, &frees);
  printf("aligned: shared %d, freed %d, %d, movable %d\n", TF_TensorData(t) == data, frees, TF_TensorIsAligned(t), !!TF_TensorMaybeMove(t));
  TF_Tensor* other = TF_AllocateTensor(TF_INT8, NULL, 0, 1);
  TF_TensorBitcastFrom(t, TF_UINT8, other, flat, 1, st); code("bitcast to too few bytes");
  TF_TensorBitcastFrom(t, TF_STRING, other, NULL, 0, st); code("bitcast to strings");
  TF_TensorBitcastFrom(t, TF_UINT8, other, bytes, 1, st); code("bitcast");
  TF_SetShape(t, flat, 1); show_tensor("reshaped", t);
  printf("outlives its source: freed %d, type %d, %zu bytes\n", frees, TF_TensorType(other), TF_TensorByteSize(other));
  TF_TensorBitcastFrom(other, TF_INT32, other, dims, 2, st); show_tensor("bitcast onto itself", other);
  printf("freed %d\n", frees);
  t = TF_NewTensor(TF_FLOAT, dims, 2, data + 1, 24, count_free, &frees);
  printf("misaligned: shared %d, freed %d, movable %d\n", TF_TensorData(t) == data + 1, frees, !!TF_TensorMaybeMove(t));
  show_tensor("misaligned", t);
  t = TF_NewTensor(TF_FLOAT, dims, 2, data, 20, count_free, &frees);
  printf("too few bytes: null %d, freed %d\n", !t, frees);
  printf("allocate too few: null %d\n", !TF_AllocateTensor(TF_FLOAT, dims, 2, 20));
  t = TF_AllocateTensor(TF_FLOAT, dims, 2, 40);
  memset(TF_TensorData(t), 0, 40);
  printf("quirk: spare room: %zu bytes\n", TF_TensorByteSize(t));
  EXPECT(!on_opdock() || TF_TensorByteSize(t) == 24);
  show_tensor("spare room", t);
  show_tensor("empty", TF_NewTensor(TF_INT64, none, 2, NULL, 0, count_free, &frees));
  t = TF_AllocateTensor(TF_QINT16, dims, 2, 12);
  printf("quantised: type %d, %zu bytes, %lld elements\n", TF_TensorType(t), TF_TensorByteSize(t), (long long)TF_TensorElementCount(t));
  TF_DeleteTensor(t);
  t = TF_AllocateTensor(TF_STRING, dims, 2, 6 * sizeof(TF_TString));
  printf("strings: %zu bytes\n", TF_TensorByteSize(t));
  TF_DeleteTensor(t); TF_DeleteTensor(NULL);
  t = TENSOR(TF_DOUBLE, -1, -1, 1.5);
  printf("movable %d\n", TF_TensorMaybeMove(t) == t);
  if (on_opdock()) { /* TensorFlow aborts, or reads out of bounds */
    const int64_t negative[] = {-1}, huge[] = {1LL << 40, 1LL << 40};
    EXPECT(!TF_AllocateTensor(TF_FLOAT, negative, 1, 4) && !TF_AllocateTensor(TF_FLOAT, huge, 2, 4));
    EXPECT(!TF_AllocateTensor((TF_DataType)77, NULL, 0, 8) && !TF_AllocateTensor(TF_RESOURCE, NULL, 0, 8));
    EXPECT(!TF_AllocateTensor(TF_STRING, dims, 2, 6) && !TF_NewTensor(TF_FLOAT, NULL, 0, NULL, 4, NULL, NULL));
    TF_SetShape(t, dims, 2);
    EXPECT(TF_NumDims(t) == 0 && TF_Dim(t, 0) == 0 && TF_Dim(t, -1) == 0 && TF_NumDims(NULL) == 0);
  }
  show_tensor("scalar", t);
}

/* A view of a view must not keep all those before it, or deleting the last would overflow the stack. */
static void reshape_often(void) {
  TF_Tensor* t = TENSOR(TF_FLOAT, 2, -1, 1, 2);
  for (int i = 0; i < 50000; i++) TF_SetShape(t, (const int64_t[]){1, 2}, 2);
  show_tensor("reshaped often", t);
}

int main(void) {
  start();
  reshape_often();
  statuses(); buffers(); strings(); tensors();
  return stop();
}
