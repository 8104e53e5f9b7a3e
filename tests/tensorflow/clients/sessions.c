/* Sessions: runs, their options and metadata, state, devices, and the deprecated session. */
#include <pthread.h>

#include "nodes.h"

#define TWO_CPUS "\x0a\x07\x0a\x03" "CPU" "\x10\x02"
#define SOFT_PLACEMENT "\x38\x01"

static TF_Graph *g;
static TF_Output x, two, y, var, init, bump, value;

static void build(void) {
  g = TF_NewGraph();
  x = input(g, "x");
  two = constant(g, "two", FLOAT(2));
  y = node(g, "Neg", "y", node(g, "Mul", "twice", x, two), NONE);
  var = graph_variable(g, "v");
  init = on_variable(g, "AssignVariableOp", "init", var, two);
  bump = on_variable(g, "AssignAddVariableOp", "bump", var, two);
  value = on_variable(g, "ReadVariableOp", "value", var, NONE);
}

static void target(TF_Session *session, TF_Output effect) {
  TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, (const TF_Operation *[]){effect.oper}, 1, NULL, st);
  MUST();
}

static void runs(TF_Session *s) {
  TF_Tensor *feed = TENSOR(TF_FLOAT, 2, -1, 1, 2), *results[3];
  TF_SessionRun(s, NULL, &x, &feed, 1, (TF_Output[]){y, y, two}, results, 3, NULL, 0, NULL, st);
  for (int i = 0; i < 3; i++) show_tensor("fetched", results[i]);
  TF_SessionRun(s, NULL, (TF_Output[]){x, x}, (TF_Tensor *[]){feed, feed}, 2, &y, results, 1, NULL, 0, NULL, st);
  code("fed twice");
  show_tensor("the feed is still the caller's", feed);
  fetch("fed in the middle", s, find(g, "twice"), FLOAT(7), y);
  fetch("no elements", s, x, tensor(TF_FLOAT, 0, 3, NULL), y);
  fetch("not fed", s, NONE, NULL, y);
  fetch("wrong type", s, x, TENSOR(TF_INT32, -1, -1, 1), y);
  fetch("no such output", s, x, FLOAT(1), nth(y, 1));
  fetch("feed of no output", s, nth(x, 1), FLOAT(1), two);
  TF_SessionRun(s, NULL, NULL, NULL, 0, NULL, NULL, 0, NULL, 0, NULL, st);
  code("nothing to do");
  fetch("added later", s, x, FLOAT(3), node(g, "Square", "later", y, NONE));
  TF_Output product = node(g, "MatMul", "product", x, x);
  TF_ExtendSession(s, st);
  code("extend");
  fetch("a kernel fails", s, x, TENSOR(TF_FLOAT, 1, 2, 1, 2), product);
  TF_Output scalar = placeholder(g, "scalar", TF_FLOAT, 0, NULL), loose = node(g, "Neg", "loose", scalar, NONE);
  TF_ExtendSession(s, st);
  fetch("a vector for a scalar", s, scalar, TENSOR(TF_FLOAT, 2, -1, 1, 2), loose);
  TF_Output pair = placeholder(g, "pair", TF_FLOAT, 1, (int64_t[]){2}), negated = node(g, "Neg", "negated", pair, NONE);
  TF_ExtendSession(s, st);
  TF_DeleteTensor(compute(s, pair, FLOAT(1), negated));
  differs("wrong shape", TF_INVALID_ARGUMENT);
  TF_DeleteTensor(compute(s, x, FLOAT(1), x));
  differs("fed and fetched", TF_OK);
  if (on_opdock()) { /* in TensorFlow this changes the constant */
    TF_Tensor *result = compute(s, NONE, NULL, two);
    *(float *)TF_TensorData(result) = 9;
    EXPECT(number(result) == 9 && number(compute(s, NONE, NULL, two)) == 2);
  }
}

static void strings(void) {
  TF_Output text = placeholder(g, "text", TF_STRING, -1, NULL), same = node(g, "Identity", "same", text, NONE);
  TF_Session *s = open_session(g, "", 0);
  TF_Tensor *feed = TF_AllocateTensor(TF_STRING, NULL, 0, sizeof(TF_TString)), *result;
  TF_StringInit(TF_TensorData(feed));
  TF_StringCopy(TF_TensorData(feed), BYTES("too long to lie in the string itself"));
  TF_SessionRun(s, NULL, &text, &feed, 1, &same, &result, 1, NULL, 0, NULL, st);
  MUST();
  end_session(s);
  const TF_TString *string = TF_TensorData(result);
  printf("string: %.*s\n", (int)TF_StringGetSize(string), TF_StringGetDataPointer(string));
  TF_DeleteTensor(result);
  TF_StringDealloc(TF_TensorData(feed));
  TF_StringInit(TF_TensorData(feed));
  TF_DeleteTensor(feed);
}

static void *bump_often(void *session) {
  TF_Status *status = TF_NewStatus();
  for (int i = 0; i < 25; i++) {
    TF_SessionRun(session, NULL, NULL, NULL, 0, NULL, NULL, 0, (const TF_Operation *[]){bump.oper}, 1, NULL, status);
  }
  TF_DeleteStatus(status);
  return NULL;
}

static void state(TF_Session *s) {
  fetch("not assigned", s, NONE, NULL, value);
  target(s, init);
  pthread_t threads[4];
  for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, bump_often, s);
  for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
  fetch("bumped from four threads", s, NONE, NULL, value);
  evaluate("in another session", g, NONE, NULL, value);
}

static TF_Buffer *run_with(const char *label, TF_Session *s, const TF_Buffer *options, TF_Buffer *metadata) {
  TF_Tensor *feed = FLOAT(1), *result;
  TF_SessionRun(s, options, &x, &feed, 1, &y, &result, 1, NULL, 0, metadata, st);
  show_tensor(label, result);
  TF_DeleteTensor(feed);
  return metadata;
}

static void options_and_metadata(void) {
  TF_Session *s = open_session(g, "", 0);
  run_with("garbage for options", s, BUFFER(GARBAGE), NULL);
  run_with("a generous time-out", s, BUFFER("\x10\xff\xff\x7f"), NULL);
  TF_Buffer *metadata = run_with("no options", s, NULL, TF_NewBuffer());
  printf("stats: %d\n", count(contents(metadata), 1));
  TF_DeleteBuffer(metadata);
  metadata = run_with("traced", s, BUFFER("\x08\x03\x28\x01"), TF_NewBuffer());
  Field device = named(field(contents(metadata), 1), 1, CPU0), stats = named(device, 2, "y");
  printf("%.*s, started %d; %d partition with y %d\n", TEXT(field(stats, 8)), field(stats, 2).number > 1e15,
         count(contents(metadata), 3), named(field(contents(metadata), 3), 1, "y").data != NULL);
  TF_DeleteBuffer(run_with("into a full buffer", s, NULL, metadata));
  end_session(s);
}

/* Far more than a millisecond of work. On a busy machine, TensorFlow may not notice that. */
static void time_outs(void) {
  TF_Graph *slow = TF_NewGraph();
  TF_Output dims = placeholder(slow, "dims", TF_INT32, -1, NULL);
  TF_Output last = node(slow, "Fill", "ones", dims, constant(slow, "one", FLOAT(1)));
  for (char name[] = "a"; name[0] <= 'j'; name[0]++) last = node(slow, "Tanh", name, last, NONE);
  TF_Session *s = open_session(slow, BYTES("\x58\x01"));
  TF_DeleteTensor(compute(s, dims, TENSOR(TF_INT32, 1, -1, 1 << 21), last));
  differs("the session's time-out", TF_DEADLINE_EXCEEDED);
  end_session(s);
  s = open_session(slow, "", 0);
  TF_Tensor *feed = TENSOR(TF_INT32, 1, -1, 1 << 21), *result;
  TF_SessionRun(s, BUFFER("\x10\x01"), &dims, &feed, 1, &last, &result, 1, NULL, 0, NULL, st);
  differs("the run's time-out", TF_DEADLINE_EXCEEDED);
  TF_DeleteTensor(result);
  TF_DeleteTensor(feed);
  end_session(s);
  TF_DeleteGraph(slow);
}

static void show_devices(TF_DeviceList *list) {
  int length = TF_DeviceListCount(list);
  for (int i = 0; i < length; i++) {
    printf("%s is a %s with memory %d and incarnation %d\n", TF_DeviceListName(list, i, st),
           TF_DeviceListType(list, i, st), TF_DeviceListMemoryBytes(list, i, st) > 0,
           TF_DeviceListIncarnation(list, i, st) != 0);
  }
  printf("past the end: %d %d %d %d, ", !TF_DeviceListName(list, length, st), !TF_DeviceListType(list, -1, st),
         (int)TF_DeviceListMemoryBytes(list, length, st), (int)TF_DeviceListIncarnation(list, length, st));
  code("device");
  TF_DeleteDeviceList(list);
}

static void place(const char *label, const char *device, const char *config, size_t length) {
  TF_Graph *placed = TF_NewGraph();
  TF_Output in = input(placed, "in");
  TF_OperationDescription *d = describe(placed, "Neg", "out", in, NONE);
  TF_SetDevice(d, device);
  TF_Output out = added(d);
  TF_Session *s = open_session(placed, config, length);
  /* A session keeps its graph. */
  TF_DeleteGraph(placed);
  fetch(label, s, in, FLOAT(1), out);
  end_session(s);
}

static void devices(void) {
  TF_Session *s = open_session(g, BYTES(TWO_CPUS));
  TF_DeviceList *list = TF_SessionListDevices(s, st);
  end_session(s);
  show_devices(list);
  TF_DeleteDeviceList(NULL);
  place("on the second CPU", "/cpu:1", BYTES(TWO_CPUS));
  place("on a CPU too many", CPU1, "", 0);
  place("on a GPU", "/device:GPU:0", "", 0);
  place("on a GPU if there is one", "/device:GPU:0", BYTES(SOFT_PLACEMENT));
  place("on nonsense", "no device", BYTES(SOFT_PLACEMENT));
}

static void run_by_name(const char *label, TF_DeprecatedSession *s, const char *feed, const char *output,
                        const char *effect) {
  TF_Tensor *fed = FLOAT(4), *result = NULL;
  TF_Run(s, NULL, &feed, &fed, 1, &output, &result, 1, &effect, effect != NULL, NULL, st);
  show_tensor(label, result);
  TF_DeleteTensor(fed);
}

static void deprecated(TF_SessionOptions *options) {
  TF_DeprecatedSession *s = TF_NewDeprecatedSession(options, st);
  TF_Run(s, NULL, NULL, NULL, 0, NULL, NULL, 0, NULL, 0, NULL, st);
  printf("%s\n", TF_Message(st));
  code("before any graph");
  show_devices(TF_DeprecatedSessionListDevices(s, st));
  TF_ExtendGraph(s, BYTES(GARBAGE), st);
  code("garbage for a graph");
  TF_Graph *first = TF_NewGraph();
  TF_Output in = input(first, "x"), v = graph_variable(first, "v");
  node(first, "Neg", "y", in, NONE);
  on_variable(first, "AssignVariableOp", "init", v, in);
  on_variable(first, "ReadVariableOp", "value", v, NONE);
  TF_Buffer *def = exported(first);
  TF_DeleteGraph(first);
  TF_ExtendGraph(s, def->data, def->length, st);
  code("first graph");
  run_by_name("by name", s, "x", "y:0", "init");
  run_by_name("the target has run", s, "x:0", "value", NULL);
  run_by_name("no such feed", s, "nothing", "y", NULL);
  run_by_name("no such fetch", s, "x", "nothing", NULL);
  run_by_name("no such target", s, "x", "y", "nothing");
  TF_ExtendGraph(s, def->data, def->length, st);
  code("the same nodes again");
  /* z = Square(y) */
  TF_ExtendGraph(s, BYTES("\x0a\x17\x0a\x01z\x12\x06Square\x1a\x01y\x2a\x07\x0a\x01T\x12\x02\x30\x01"
                          "\x22\x03\x08\xaa\x13"), st);
  run_by_name("extended", s, "x", "z", NULL);
  TF_CloseDeprecatedSession(s, st);
  run_by_name("closed", s, "x", "y", NULL);
  TF_ExtendGraph(s, "", 0, st);
  code("extend when closed");
  TF_DeleteDeprecatedSession(s, st);
  TF_DeleteDeprecatedSession(NULL, st);
  code("delete");
  TF_DeleteBuffer(def);
}

static void life_cycle(TF_Session *s, TF_SessionOptions *options) {
  TF_CloseSession(s, st);
  TF_CloseSession(s, st);
  code("close twice");
  fetch("closed", s, NONE, NULL, two);
  TF_DeleteSession(s, st);
  TF_DeleteSession(NULL, st);
  code("delete");

  s = TF_NewSession(g, options, st);
  target(s, init);
  TF_Reset(options, NULL, 0, st);
  code("reset");
  fetch("after a reset", s, NONE, NULL, value);
  TF_DeleteSession(s, st);
  evaluate("a session from after the reset", g, NONE, NULL, two);

  TF_SetConfig(options, BYTES(GARBAGE), st);
  code("garbage for a config");
  TF_SetTarget(options, "nowhere");
  printf("%d ", TF_NewSession(g, options, st) == NULL);
  code("unknown target");
  printf("%d ", TF_NewDeprecatedSession(options, st) == NULL);
  code("unknown target");
  TF_Reset(options, NULL, 0, st);
  code("unknown target");
}

int main(void) {
  start();
  build();
  TF_SessionOptions *options = TF_NewSessionOptions();
  TF_Session *s = TF_NewSession(g, options, st);
  MUST();
  state(s);
  runs(s);
  strings();
  options_and_metadata();
  time_outs();
  devices();
  deprecated(options);
  life_cycle(s, options);
  TF_DeleteSessionOptions(options);
  TF_DeleteSessionOptions(NULL);
  TF_DeleteGraph(g);
  return stop();
}
